//! The cached form of a Function, which also serves for the snapshot in a FunctionVersion.

use std::sync::Arc;

use fission_api::{ExecutorType, FunctionSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::{Fault, FunctionKey};
use runtime::Stored;
use time_trigger::Provisioning;
use workload::{FunctionAnnotations, Inherited, digest, safety};

/// The length of each half of a code's digest. A collision would affect only its own function.
pub const HALF_DIGEST: usize = 8;

pub type Function = Stored<Definition>;

/// A validated Function spec, with the values derived from it.
#[derive(Debug, PartialEq)]
pub struct Definition {
    pub spec: FunctionSpec,
    pub inherited: Inherited,
    pub annotations: FunctionAnnotations,
    pub provisioning: Option<Box<Provisioning>>,
    /// A hash of the fields that decide whether the code loads.
    pub load_hash: Box<str>,
    /// The name of the FunctionVersion, if this is one.
    pub version: Option<Arc<str>>,
}

pub fn key_of(function: &Function) -> FunctionKey {
    FunctionKey {
        namespace: function.namespace.clone(),
        name: function.name.clone(),
        uid: function.uid.clone(),
    }
}

impl Definition {
    pub fn of(spec: FunctionSpec, namespace: &str, metadata: &ObjectMeta) -> Result<Self, Fault> {
        Self::named(metadata.name.as_deref().unwrap_or_default(), spec, namespace, metadata)
    }

    pub fn named(
        name: &str,
        spec: FunctionSpec,
        namespace: &str,
        metadata: &ObjectMeta,
    ) -> Result<Self, Fault> {
        safety::admit_function(namespace, name, &spec)?;
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let provisioning =
            spec.provisioned_concurrency.as_deref().map(|it| Provisioning::of(it, created));
        Ok(Self {
            inherited: Inherited::from(metadata),
            annotations: FunctionAnnotations::of(metadata)?,
            provisioning: provisioning.transpose()?.map(Box::new),
            load_hash: load_hash(&spec),
            version: None,
            spec,
        })
    }

    /// `None` unless the function has a Deployment whose replicas follow its calls.
    pub fn target_concurrency(&self) -> Option<u32> {
        self.annotations
            .target_concurrency
            .filter(|_| self.spec.executor_type() != ExecutorType::Poolmgr)
    }
}

/// It is stored in conditions and versions, so it must stay the same in every release.
fn load_hash(spec: &FunctionSpec) -> Box<str> {
    let files = [&spec.secrets, &spec.configmaps]
        .map(|list| Vec::from_iter(list.iter().map(|it| (&it.name, &it.mount_path))));
    let is_container = spec.executor_type() == ExecutorType::Container;
    let mut hash = digest(&(
        (spec.executor_type().as_str(), &spec.environment.name, spec.entry_point()),
        (files, &spec.env, &spec.env_from),
        is_container.then_some((&spec.podspec, &spec.resources)),
    ));
    hash.truncate(HALF_DIGEST);
    hash.into()
}
