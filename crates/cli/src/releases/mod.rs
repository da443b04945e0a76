//! `versions` and `rollback`, which need only a tenant's rights.

mod gitops;
pub mod rollback;
mod versions;

use std::time::Duration;

use fission_api::{Function, FunctionAlias, FunctionVersion, VersionSpec};
use kube::ResourceExt;
use tokio::time::{Instant, sleep};
use workload::{annotation, keys};

use crate::{cluster::Cluster, resources::list_kind};
pub use versions::{VersionRow, VersionsArgs, run as versions};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_mins(3);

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

    fn has_code(&self, code: &str) -> bool {
        annotation(&self.object.metadata, keys::CODE) == Some(code)
    }

    fn has_code_of(&self, function: &Function) -> bool {
        function.status.load_record().is_some_and(|it| self.has_code(&it.code))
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
