//! `versions`: lists a Function's versions, or publishes one.

use anyhow::Context;
use fission_api::{AliasSpec, Function, FunctionSpec, conditions::PUBLISHED};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use workload::{annotation, keys};

use super::{Version, poll};
use crate::{
    Outcome,
    cluster::{Cluster, with_timeout},
    output::{self, Format, Table, cell, items, printable, text},
    resources::{get_raw, list_kind, parse, raw_api},
};

/// Of a digest, `sha256:` and twelve digits.
const SHOWN_DIGEST: usize = 19;

#[derive(clap::Args)]
pub struct VersionsArgs {
    /// The Function's name.
    function: String,
    /// First publish the Function, as it is now, as a new version.
    #[arg(long)]
    publish: bool,
}

async fn publish(cluster: &Cluster, function: &Function, name: &str) -> anyhow::Result<()> {
    // This fails at once if the CRD is missing.
    Version::all_of(cluster, function).await?;
    let request = format!("{:016x}", fastrand::u64(..));
    let patch = Patch::Merge(json!({ "metadata": { "annotations": { keys::PUBLISH: request } } }));
    with_timeout(raw_api::<FunctionSpec>(cluster).patch(name, &PatchParams::default(), &patch))
        .await?;
    let answers = |it: &Version| annotation(&it.object.metadata, keys::PUBLISH) == Some(&request);
    let published =
        poll(async || Ok(Version::all_of(cluster, function).await?.into_iter().find(answers)));
    published.await?.map(drop).with_context(|| {
        format!("no version was published in time; see: kubectl fissile why {name}")
    })
}

pub async fn run(cluster: &Cluster, args: VersionsArgs, format: Format) -> anyhow::Result<Outcome> {
    let name = &args.function;
    let function: Function = parse(&get_raw::<FunctionSpec>(cluster, name).await?)?;
    if args.publish {
        publish(cluster, &function, name).await?;
    }
    let (versions, aliases) =
        (Version::all_of(cluster, &function).await?, list_kind::<AliasSpec>(cluster).await?);
    let current = versions.iter().rposition(|it| it.is_current(&function));
    let rows = versions.iter().enumerate().map(|(index, version)| {
        json!({
            "sequence": version.spec.sequence,
            "name": version.name(),
            "publishedAt": version.spec.published_at,
            "packageDigest": version.spec.package_digest,
            "current": Some(index) == current,
            "loadFailed": version.has_failed_to_load(),
            "aliases": Vec::from_iter(aliases.iter().filter_map(|alias| version.share_of(alias))),
        })
    });
    let rows: Vec<_> = rows.collect();
    if format == Format::Json {
        output::print_json(&json!({ "function": name, "versions": rows }))?;
    } else if !rows.is_empty() {
        let cells = rows.iter().map(|row| {
            let states = [("current", "current"), ("loadFailed", "failed to load")];
            let states =
                states.iter().filter(|(field, _)| row[field] == true).map(|(_, word)| *word);
            [
                cell(&row["sequence"]),
                cell(&row["name"]),
                cell(&row["publishedAt"]),
                text(&row["packageDigest"]).chars().take(SHOWN_DIGEST).collect(),
                Vec::from_iter(states).join(", "),
                Vec::from_iter(items(&row["aliases"]).iter().map(text)).join(","),
            ]
        });
        Table::default()
            .print(Some(["VERSION", "NAME", "PUBLISHED", "CODE", "STATE", "ALIASES"]), cells)?;
    }
    if current.is_none() {
        let refusal = function.status.condition(PUBLISHED).filter(|it| it.status != "True");
        let cause = refusal.map_or(
            "by default it gets one once its code has loaded, and --publish makes one now",
            |it| &it.message,
        );
        eprintln!(
            "{}",
            printable(&format!("Function {name}, as it is now, has no version: {cause}."))
        );
    }
    Ok(Outcome::Success)
}
