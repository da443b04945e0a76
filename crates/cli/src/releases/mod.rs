//! `versions` and `rollback`, which need only a tenant's rights.

mod gitops;
pub mod rollback;
mod versions;

use std::time::Duration;

use anyhow::{Context, anyhow};
use fission_api::{Function, FunctionAlias, FunctionVersion, Object, Spec, VersionSpec};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::json;
use tokio::time::{Instant, sleep};
use workload::{annotation, keys};

use crate::cluster::{Cluster, is_name, list, status_of, with_timeout};
pub use versions::{VersionsArgs, run as versions};

/// The admission policy `dropped-fields` knows this name.
const FIELD_MANAGER: &str = "kubectl-fissile";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_mins(3);

/// An object as it is stored, with the fields that Fissile does not know.
fn raw_api<S: Spec>(cluster: &Cluster) -> Api<DynamicObject> {
    Api::namespaced_with(
        cluster.client.clone(),
        cluster.namespace(),
        &ApiResource::erase::<Object<S>>(&()),
    )
}

async fn find_raw<S: Spec>(cluster: &Cluster, name: &str) -> anyhow::Result<Option<DynamicObject>> {
    if is_name(name) { with_timeout(raw_api::<S>(cluster).get_opt(name)).await } else { Ok(None) }
}

async fn get_raw<S: Spec>(cluster: &Cluster, name: &str) -> anyhow::Result<DynamicObject> {
    let missing = || format!("there is no {} {name} in namespace {}", S::KIND, cluster.namespace());
    find_raw::<S>(cluster, name).await?.with_context(missing)
}

fn parse<S: Spec>(raw: &DynamicObject) -> anyhow::Result<Object<S>> {
    Ok(serde_json::from_value(json!(raw))?)
}

async fn list_kind<S: Spec>(cluster: &Cluster) -> anyhow::Result<Vec<Object<S>>> {
    let listed = list(&Api::namespaced(cluster.client.clone(), cluster.namespace()), "").await;
    listed.map_err(|error| match status_of(&error) {
        Some(404) => anyhow!(
            "this cluster has no CRD for {}; the operator can apply Fissile's CRDs",
            S::KIND
        ),
        _ => error,
    })
}

/// Polls until `check` gives a value. `None` means that it has given none in `MAX_WAIT`.
async fn poll<T>(
    mut check: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<Option<T>> {
    let deadline = Instant::now() + MAX_WAIT;
    loop {
        let found = check().await?;
        if found.is_some() || Instant::now() > deadline {
            return Ok(found);
        }
        sleep(POLL_INTERVAL).await;
    }
}

struct Version {
    object: FunctionVersion,
    spec: VersionSpec,
}

impl Version {
    /// Oldest first.
    async fn all_of(cluster: &Cluster, function: &Function) -> anyhow::Result<Vec<Self>> {
        let objects = list_kind::<VersionSpec>(cluster).await?.into_iter();
        let mut all: Vec<_> = objects
            .filter_map(|object| Some(Self { spec: object.spec.clone().ok()?, object }))
            .collect();
        all.retain(|it| Some(&it.spec.function_uid) == function.metadata.uid.as_ref());
        all.sort_by_key(|it| it.spec.sequence);
        Ok(all)
    }

    fn name(&self) -> String {
        self.object.name_any()
    }

    fn has_failed_to_load(&self) -> bool {
        annotation(&self.object.metadata, keys::LOAD_FAILED).is_some()
    }

    fn has_code_of(&self, function: &Function) -> bool {
        let record = function.status.load_record();
        record.is_some_and(|it| Some(&*it.code) == annotation(&self.object.metadata, keys::CODE))
    }

    /// Whether the Function is now as this version has it.
    fn is_current(&self, function: &Function) -> bool {
        let has_spec = |spec: &fission_api::FunctionSpec| {
            spec.versioned_part() == self.spec.snapshot.versioned_part()
        };
        self.has_code_of(function) && function.spec.as_ref().is_ok_and(has_spec)
    }

    /// The alias's name if it points to this version, with the weight if it has two versions.
    fn share_of(&self, alias: &FunctionAlias) -> Option<String> {
        let targets = alias.spec.as_ref().ok()?.targets(&alias.status);
        let (_, weight) = targets.iter().find(|(name, _)| *name == self.name())?;
        Some(
            alias.name_any()
                + &if targets.len() > 1 { format!("={weight}%") } else { String::new() },
        )
    }
}
