//! Points an alias to one earlier version.

use anyhow::Context;
use fission_api::{AliasSpec, FunctionAlias, FunctionSpec, conditions::READY};
use kube::{
    ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;

use super::{Report, RollbackArgs, named};
use crate::{
    cluster::{Cluster, with_timeout},
    releases::{Version, poll},
    resources::{FIELD_MANAGER, get_raw, parse, raw_api},
};

/// An alias with two versions returns to its primary. Any other goes to the last one that it left.
fn previous<'a>(
    alias: &FunctionAlias,
    spec: &AliasSpec,
    versions: &'a [Version],
) -> Option<&'a Version> {
    let (primary, find) =
        (spec.primary(&alias.status), |name: &str| versions.iter().find(|it| it.name() == name));
    if spec.targets(&alias.status).iter().skip(1).any(|(_, weight)| *weight > 0) {
        return find(primary?);
    }
    let left = alias
        .status
        .history
        .iter()
        .map(|entry| &*entry.version)
        .chain(alias.status.resolved_version.as_deref());
    left.rev().filter(|name| Some(*name) != primary).find_map(find)
}

pub async fn roll_back(
    cluster: &Cluster,
    raw: DynamicObject,
    args: &RollbackArgs,
) -> anyhow::Result<Report> {
    let (alias, name): (FunctionAlias, _) = (parse(&raw)?, raw.name_any());
    let spec = alias.spec.clone()?;
    let function = parse(&get_raw::<FunctionSpec>(cluster, &spec.function_name).await?)?;
    let versions = Version::all_of(cluster, &function).await?;
    let version = match &args.to {
        Some(wanted) => named(&versions, wanted)?,
        None => previous(&alias, &spec, &versions).with_context(|| {
            format!(
                "alias {name} has pointed to no other version that still exists; name one with --to"
            )
        })?,
    };
    let mut report = Report::new(version, spec.targets(&alias.status) != [(&*version.name(), 100)]);
    if !report.has_changed {
        return Ok(report);
    }
    let spec = AliasSpec::patch_to(&version.name());
    let params =
        PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let written = with_timeout(raw_api::<AliasSpec>(cluster).patch(
        &name,
        &params,
        &Patch::Merge(json!({ "spec": spec })),
    ))
    .await?;
    report.warn_of_gitops::<AliasSpec>(&raw);
    if !args.no_wait {
        let ready = poll(async || {
            let now: FunctionAlias = parse(&get_raw::<AliasSpec>(cluster, &name).await?)?;
            Ok(now
                .status
                .condition(READY)
                .filter(|it| it.observed_generation >= written.metadata.generation)
                .cloned())
        });
        report.fault = match ready.await? {
            Some(ready) => (ready.status != "True").then_some(ready.message),
            None => Some("the executor has not looked at the alias".to_owned()),
        };
    }
    Ok(report)
}
