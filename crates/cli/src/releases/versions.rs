//! `versions`: lists a Function's versions, or publishes one.

use anyhow::Context;
use fission_api::{AliasSpec, Function, FunctionSpec, conditions::PUBLISHED};
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::json;
use workload::{annotation, keys};

use super::{Version, poll};
use crate::{
    Outcome,
    cluster::{Cluster, with_timeout},
    output::{self, Format, Table, printable},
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionRow {
    pub sequence: i64,
    pub name: String,
    pub published_at: String,
    package_digest: String,
    pub current: bool,
    /// Whether it serves in place of the Function's own code, which has not loaded.
    pub fallback: bool,
    pub load_failed: bool,
    pub aliases: Vec<String>,
}

impl VersionRow {
    /// Oldest first.
    pub async fn all_of(cluster: &Cluster, function: &Function) -> anyhow::Result<Vec<Self>> {
        let (versions, aliases) =
            (Version::all_of(cluster, function).await?, list_kind::<AliasSpec>(cluster).await?);
        let current = versions.iter().rposition(|it| it.is_current(function));
        let fallback = function.status.load_record().and_then(|record| {
            let code = record.fallback()?;
            versions.iter().rposition(|it| it.has_code(code))
        });
        let rows = versions.iter().enumerate().map(|(index, version)| Self {
            sequence: version.spec.sequence,
            name: version.name(),
            published_at: version.spec.published_at.clone(),
            package_digest: version.spec.package_digest.clone(),
            current: Some(index) == current,
            fallback: Some(index) == fallback,
            load_failed: version.has_failed_to_load(),
            aliases: aliases.iter().filter_map(|alias| version.share_of(alias)).collect(),
        });
        Ok(rows.collect())
    }

    pub fn short_digest(&self) -> String {
        self.package_digest.chars().take(SHOWN_DIGEST).collect()
    }

    fn cells(&self) -> [String; 6] {
        let states = [
            (self.current, "current"),
            (self.fallback, "fallback"),
            (self.load_failed, "failed to load"),
        ];
        let states = states.into_iter().filter_map(|(holds, word)| holds.then_some(word));
        [
            self.sequence.to_string(),
            self.name.clone(),
            self.published_at.clone(),
            self.short_digest(),
            Vec::from_iter(states).join(", "),
            self.aliases.join(","),
        ]
    }
}

pub async fn run(cluster: &Cluster, args: VersionsArgs, format: Format) -> anyhow::Result<Outcome> {
    let name = &args.function;
    let function: Function = parse(&get_raw::<FunctionSpec>(cluster, name).await?)?;
    if args.publish {
        publish(cluster, &function, name).await?;
    }
    let rows = VersionRow::all_of(cluster, &function).await?;
    if format == Format::Json {
        output::print_json(&json!({ "function": name, "versions": rows }))?;
    } else if !rows.is_empty() {
        let heading = ["VERSION", "NAME", "PUBLISHED", "CODE", "STATE", "ALIASES"];
        Table::default().print(Some(heading), rows.iter().map(VersionRow::cells))?;
    }
    if !rows.iter().any(|row| row.current) {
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
