//! Gives a Function the spec and the built code of one of its versions.

use anyhow::{Context, ensure};
use fission_api::{
    ExecutorType, Function, FunctionSpec, Package, PackageSpec, UNVERSIONED_FIELDS, VersionSpec,
    conditions::{ROLLED_OUT, reasons},
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, PostParams},
};
use model::{LoadState, Protocol};
use serde_json::{Value, json};
use workload::{keys, protocol};

use super::{Report, RollbackArgs, named};
use crate::{
    cluster::{Cluster, with_timeout},
    releases::{Version, poll},
    resources::{edit, find_raw, get_raw, list_kind, parse, raw_api},
};

/// Annotation on a Package that a rollback has made: the version that it was copied from.
const COPIED_FROM: &str = "fissile.io/copied-from";

pub async fn roll_back(
    cluster: &Cluster,
    raw: DynamicObject,
    args: &RollbackArgs,
) -> anyhow::Result<Report> {
    let (function, name): (Function, _) = (parse(&raw)?, raw.name_any());
    let versions = Version::all_of(cluster, &function).await?;
    let version = match &args.to {
        Some(wanted) => named(&versions, wanted)?,
        None => (versions.iter().rfind(|it| !it.is_current(&function) && !it.has_failed_to_load()))
            .with_context(|| format!("Function {name} has no earlier version to return to"))?,
    };
    let snapshot = &version.spec.snapshot;
    let code = match snapshot.executor_type() {
        ExecutorType::Container => None,
        _ => Some(
            get_raw::<PackageSpec>(cluster, snapshot.package_name()).await?.data["spec"].take(),
        ),
    };
    let own = find_own_package(cluster, &function).await?;
    let has_spec =
        function.spec.as_ref().is_ok_and(|it| it.versioned_part() == snapshot.versioned_part());
    let has_archive = |it: &DynamicObject| {
        code.as_ref().is_some_and(|code| it.data["spec"]["deployment"] == code["deployment"])
    };
    let has_code = own.as_ref().is_some_and(has_archive);
    let mut report = Report::new(version, !(has_spec && (code.is_none() || has_code)));
    report.warnings.extend(protocol_warning(&function, version));
    if !report.has_changed {
        return Ok(report);
    }
    // Either way it takes one write, so old code never runs with a newer spec.
    let is_plain = |it: &&DynamicObject| {
        parse(it).is_ok_and(|it: Package| it.spec.is_ok_and(|spec| spec.source.is_empty()))
    };
    let package_generation = match (own.as_ref().filter(is_plain).filter(|_| has_spec), code) {
        (Some(package), Some(code)) => {
            report.warn_of_gitops::<PackageSpec>(package);
            replace_spec::<PackageSpec>(cluster, &package.name_any(), |_| code.clone()).await?
        }
        (_, code) => {
            report.warn_of_gitops::<FunctionSpec>(&raw);
            let package = match code {
                None => Value::Null,
                Some(_) if has_code => raw.data["spec"]["package"]["packageref"].clone(),
                Some(code) => {
                    let copy = copy_package(cluster, &function, version, code).await?;
                    let left = function.spec.as_ref().map_or("", FunctionSpec::package_name);
                    report.warnings.push(format!("Function {name} now runs Package {copy}. Edits of Package {left} have no effect until you apply the Function again."));
                    json!({ "name": copy, "namespace": cluster.namespace() })
                }
            };
            replace_function(cluster, &name, version, package).await?;
            if let Some(unused) =
                own.filter(|it| !has_code && it.annotations().contains_key(COPIED_FROM))
            {
                with_timeout(
                    raw_api::<PackageSpec>(cluster)
                        .delete(&unused.name_any(), &DeleteParams::default()),
                )
                .await?;
            }
            None
        }
    };
    if !args.no_wait {
        report.fault = wait(cluster, &name, version, package_generation).await?;
    }
    Ok(report)
}

/// A change of the annotation makes no version, so the version's may be the mistaken one.
fn protocol_warning(function: &Function, version: &Version) -> Option<String> {
    let now = protocol(&function.metadata).ok()?;
    let then = protocol(&version.object.metadata).ok().filter(|then| *then != now)?;
    Some(format!(
        "{} was published with another protocol. If its code needs that one: kubectl annotate function -n {} {} --overwrite {}={}",
        version.name(),
        function.namespace().unwrap_or_default(),
        function.name_any(),
        keys::PROTOCOL,
        if then == Protocol::H2c { "h2c" } else { "http1" }
    ))
}

/// The Function's Package, unless another Function or a version has it too.
async fn find_own_package(
    cluster: &Cluster,
    function: &Function,
) -> anyhow::Result<Option<DynamicObject>> {
    let name = function.spec.as_ref().map_or("", FunctionSpec::package_name);
    let functions = list_kind::<FunctionSpec>(cluster).await?;
    let users =
        functions.iter().flat_map(|it| &it.spec).filter(|spec| spec.package_name() == name).count();
    let is_of_version = |it: &DynamicObject| {
        it.owner_references().iter().any(|owner| owner.kind == "FunctionVersion")
    };
    Ok(find_raw::<PackageSpec>(cluster, name).await?.filter(|it| users == 1 && !is_of_version(it)))
}

/// Returns the new generation.
async fn replace_spec<S: fission_api::Spec>(
    cluster: &Cluster,
    name: &str,
    new: impl Fn(&Value) -> Value,
) -> anyhow::Result<Option<i64>> {
    let replace = |object: &mut DynamicObject| {
        ensure!(object.uid().is_some(), "{} {name} has been deleted", S::KIND);
        object.data["spec"] = new(&object.data["spec"]);
        Ok(())
    };
    Ok(edit::<S>(cluster, name, replace).await?.1.metadata.generation)
}

/// The Function cannot share the version's own Package, which later updates would have to change.
async fn copy_package(
    cluster: &Cluster,
    function: &Function,
    version: &Version,
    code: Value,
) -> anyhow::Result<String> {
    let name = format!("{}-{:08x}", function.name_any(), fastrand::u32(..));
    let mut package = DynamicObject::new(&name, &ApiResource::erase::<Package>(&()))
        .data(json!({ "spec": code }));
    package.annotations_mut().insert(COPIED_FROM.to_owned(), version.name());
    package.owner_references_mut().extend(function.owner_ref(&()));
    with_timeout(raw_api::<PackageSpec>(cluster).create(&PostParams::default(), &package)).await?;
    Ok(name)
}

/// `package` is the new `packageref`, or null for a `container` function.
async fn replace_function(
    cluster: &Cluster,
    name: &str,
    version: &Version,
    package: Value,
) -> anyhow::Result<()> {
    let mut snapshot =
        get_raw::<VersionSpec>(cluster, &version.name()).await?.data["spec"]["snapshot"].take();
    if !package.is_null() {
        snapshot["package"]["packageref"] = package;
    }
    replace_spec::<FunctionSpec>(cluster, name, |live| {
        with_unversioned_fields(snapshot.clone(), live)
    })
    .await
    .map(drop)
}

fn with_unversioned_fields(mut snapshot: Value, live: &Value) -> Value {
    if let Some(fields) = snapshot.as_object_mut() {
        for name in UNVERSIONED_FIELDS {
            fields.remove(name);
            fields.extend(live.get(name).map(|value| (name.to_owned(), value.clone())));
        }
    }
    snapshot
}

/// Waits until every call runs the version's code. Returns the cause if none will.
async fn wait(
    cluster: &Cluster,
    name: &str,
    version: &Version,
    package_generation: Option<i64>,
) -> anyhow::Result<Option<String>> {
    // An edit of the Package alone leaves the Function's generation as it is.
    let origin = package_generation
        .map(|it| format!("from generation {it} of its Package"))
        .unwrap_or_default();
    let mut last = "the executor has not looked at the Function".to_owned();
    let outcome = poll(async || {
        let now: Function = parse(&get_raw::<FunctionSpec>(cluster, name).await?)?;
        let rollout = now
            .status
            .condition(ROLLED_OUT)
            .filter(|it| it.observed_generation == now.metadata.generation);
        let Some(rollout) = rollout else { return Ok(None) };
        last.clone_from(&rollout.message);
        let state =
            now.status.load_record().filter(|_| version.has_code_of(&now)).map(|it| it.state);
        Ok(match (&*rollout.reason, state) {
            _ if rollout.status == "True" => rollout.message.ends_with(&origin).then_some(None),
            (reasons::NOT_LOADED, Some(LoadState::Deferred)) => Some(None),
            (reasons::BLOCKED, Some(LoadState::Failed)) => Some(Some(last.clone())),
            _ => None,
        })
    });
    Ok(outcome.await?.unwrap_or(Some(last)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_that_make_no_version_stay_as_they_are() {
        let snapshot = json!({ "functionTimeout": 5, "idletimeout": 1, "retainPods": 2 });
        let live = json!({ "functionTimeout": 9, "idletimeout": 7, "env": [], "versioning": {} });
        let expected = json!({ "functionTimeout": 5, "idletimeout": 7, "versioning": {} });
        assert_eq!(with_unversioned_fields(snapshot, &live), expected);
    }
}
