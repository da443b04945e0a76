//! `rollback`: returns a Function, or an alias, to an earlier version.

mod alias;
mod function;

use anyhow::{Context, bail};
use fission_api::{AliasSpec, FunctionSpec, Spec};
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;

use super::{Version, gitops};
use crate::{
    Outcome,
    cluster::Cluster,
    output::{self, Format, printable},
    resources::find_raw,
};

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// A Function or a FunctionAlias. If both have the name, write function/NAME or alias/NAME.
    pub name: String,
    /// The version's number or name. By default, the one before.
    #[arg(long, value_name = "VERSION")]
    pub to: Option<String>,
    /// Return as soon as the change is stored.
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    kind: &'static str,
    name: String,
    version: String,
    #[serde(rename = "changed")]
    has_changed: bool,
    /// Why the version does not serve.
    fault: Option<String>,
    pub warnings: Vec<String>,
}

impl Report {
    fn new(version: &Version, has_changed: bool) -> Self {
        Self { version: version.name(), has_changed, ..Self::default() }
    }

    pub fn summary(&self) -> String {
        let Self { kind, name, version, .. } = self;
        let done = if self.has_changed { "is rolled back to" } else { "is already at" };
        let but = self.fault.as_ref().map(|fault| format!(", but that does not serve: {fault}"));
        format!("{kind} {name} {done} {version}{}", but.unwrap_or_default())
    }

    fn warn_of_gitops<S: Spec>(&mut self, changed: &DynamicObject) {
        self.warnings.extend(gitops::manager_of(&changed.metadata).map(|tool| {
            format!("{tool} manages {} {}, and will undo this rollback when it next applies it. Revert the change at its source too.", S::KIND, changed.name_any())
        }));
    }
}

/// Takes `3`, `v3` or `hello-v3`.
fn named<'a>(versions: &'a [Version], wanted: &str) -> anyhow::Result<&'a Version> {
    let wanted = wanted.trim().to_ascii_lowercase();
    let number = wanted.trim_start_matches('v').parse().ok();
    versions.iter().find(|it| Some(it.spec.sequence) == number || it.name() == wanted).with_context(
        || {
            let kept =
                Vec::from_iter(versions.iter().map(|it| it.spec.sequence.to_string())).join(", ");
            format!(
                "there is no version {wanted}; the versions are: {}",
                if kept.is_empty() { "none" } else { &kept }
            )
        },
    )
}

pub async fn roll_back(cluster: &Cluster, args: RollbackArgs) -> anyhow::Result<Report> {
    let (kind, name) = args.name.split_once('/').unwrap_or(("", &args.name));
    let (function, alias) = match &*kind.to_ascii_lowercase() {
        "" => (
            find_raw::<FunctionSpec>(cluster, name).await?,
            find_raw::<AliasSpec>(cluster, name).await?,
        ),
        "function" | "fn" => (find_raw::<FunctionSpec>(cluster, name).await?, None),
        "alias" | "functionalias" => (None, find_raw::<AliasSpec>(cluster, name).await?),
        _ => bail!("{kind:?} is neither function nor alias"),
    };
    let (kind, report) = match (function, alias) {
        (Some(function), None) => {
            (FunctionSpec::KIND, function::roll_back(cluster, function, &args).await?)
        }
        (None, Some(alias)) => (AliasSpec::KIND, alias::roll_back(cluster, alias, &args).await?),
        (Some(_), Some(_)) => bail!(
            "both a Function and an alias are named {name}; write function/{name} or alias/{name}"
        ),
        (None, None) => bail!(
            "there is no Function or alias {} in namespace {}",
            args.name,
            cluster.namespace()
        ),
    };
    Ok(Report { kind, name: name.to_owned(), ..report })
}

pub async fn run(cluster: &Cluster, args: RollbackArgs, format: Format) -> anyhow::Result<Outcome> {
    let report = roll_back(cluster, args).await?;
    if format == Format::Json {
        output::print_json(&report)?;
    } else {
        report.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
        output::print(&printable(&report.summary()))?;
    }
    Ok(if report.fault.is_some() { Outcome::Fault } else { Outcome::Success })
}
