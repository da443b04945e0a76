//! The objects that the API server holds, and that each watch keeps a copy of.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use invoker::limiter::TenantLimits;
use jiff::Timestamp;
use model::{ExecutorType, FunctionKey, FunctionPod, LoadRecord, Rate};
use scheduler::{Code, Deployment, FunctionSpec, Revision, Rollout, Unresolved};

use crate::{view::START_TIME_LIMIT, world::seconds};

/// Each tenant has these two Environments. The second is `infinite`.
pub const POOL: &str = "pool";
pub const SHARED: &str = "shared";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenant {
    pub pool_size: usize,
    pub pod_limit: Option<u32>,
    pub starts_per_second: Option<Rate>,
    pub call_limits: TenantLimits,
}

/// What a revision's code does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Works,
    FailsToLoad,
    ExitsOnEachCall,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub spec: FunctionSpec,
    pub revision: u32,
    pub behaviour: Behaviour,
    /// Whether the objects that it refers to are found.
    pub has_references: bool,
    /// Changed code is loaded without waiting for a call.
    pub is_verified: bool,
    /// It has variables, so no warm pod will do.
    pub needs_own_pod: bool,
    /// It is a version, which has a Deployment only while it is in use.
    pub is_version: bool,
    /// A time since the beginning, and the pods to provision then.
    pub window: Option<(Range<Duration>, u32)>,
    /// What the code of each earlier revision does.
    pub earlier: BTreeMap<Arc<str>, Behaviour>,
}

impl Function {
    /// A `poolmgr` function with an idle time of 5 s and a time limit of 60 s.
    pub fn pooled(requests_per_pod: u32, concurrency: u32) -> Self {
        let spec = FunctionSpec {
            executor: ExecutorType::Poolmgr,
            environment: POOL.into(),
            once_only: false,
            requests_per_pod,
            concurrency,
            retain_pods: 0,
            provisioned_pods: 0,
            provisioned_until: None,
            min_scale: 0,
            max_scale: 4,
            target_concurrency: None,
            idle_timeout: seconds(5),
            call_timeout: Some(seconds(60)),
            uses_configs: false,
        };
        Self {
            spec,
            revision: 0,
            behaviour: Behaviour::Works,
            has_references: true,
            is_verified: false,
            needs_own_pod: false,
            is_version: false,
            window: None,
            earlier: BTreeMap::new(),
        }
    }

    pub fn shared() -> Self {
        let mut function = Self::pooled(1, 1);
        function.spec.environment = SHARED.into();
        function
    }

    pub fn newdeploy(min_scale: i32) -> Self {
        let mut function = Self::pooled(1, 1);
        (function.spec.executor, function.spec.min_scale) = (ExecutorType::Newdeploy, min_scale);
        function
    }

    /// The function as the scheduler reads it. `last` is what the executor has recorded of it.
    pub(crate) fn resolve(&self, last: Option<&LoadRecord>, now: Timestamp) -> scheduler::Function {
        let environment = &self.spec.environment;
        let code = Code {
            environment: environment.clone(),
            environment_uid: environment.clone(),
            pool_name: environment.clone(),
            is_shared: **environment == *SHARED,
            needs_own_pod: self.needs_own_pod,
            time_limit: START_TIME_LIMIT,
        };
        let revision = |id| Revision { id, code: Some(code.clone()) };
        let rollout = self.load_record(last).map(|record| Rollout {
            fallback: record.fallback().cloned().map(revision),
            state: record.state,
            is_verified: self.is_verified,
            code: record.code,
        });
        let mut spec = self.spec.clone();
        if let Some((open, pods)) = &self.window {
            let [opens, closes] = [open.start, open.end].map(|time| Timestamp::UNIX_EPOCH + time);
            spec.provisioned_until = [opens, closes].into_iter().find(|time| *time > now);
            if (opens..closes).contains(&now) {
                spec.provisioned_pods = *pods;
            }
        }
        let revision = self.has_references.then(|| revision(self.revision_id()));
        scheduler::Function {
            spec: Some(spec),
            revision: revision.ok_or(Unresolved::Blocked),
            awaits_build: false,
            rollout,
        }
    }

    /// A revision's ID serves as the digest of its code.
    pub(crate) fn load_record(&self, last: Option<&LoadRecord>) -> Option<LoadRecord> {
        (!self.is_version).then(|| LoadRecord::next(last, self.revision_id(), !self.is_verified))
    }

    pub(crate) fn behaviour_of(&self, revision: &str) -> Option<Behaviour> {
        let current = (*self.revision_id() == *revision).then_some(self.behaviour);
        current.or(self.earlier.get(revision).copied())
    }

    pub fn revision_id(&self) -> Arc<str> {
        format!("r{}", self.revision).into()
    }
}

#[derive(Clone, Default)]
pub struct Objects {
    pub tenants: BTreeMap<Arc<str>, Tenant>,
    pub functions: BTreeMap<FunctionKey, Function>,
    pub deployments: BTreeMap<FunctionKey, Deployment>,
    /// A pod's name is its UID too.
    pub pods: BTreeMap<Arc<str>, Arc<FunctionPod>>,
}

/// One object's new state. `None` is a deletion.
#[derive(Clone)]
pub enum Update {
    Tenant(Arc<str>, Option<Tenant>),
    Function(FunctionKey, Option<Function>),
    Deployment(FunctionKey, Option<Deployment>),
    Pod(Arc<str>, Option<Arc<FunctionPod>>),
}

impl Update {
    /// Each kind has a watch of its own, so only updates of one kind keep their order.
    pub fn kind(&self) -> usize {
        match self {
            Self::Tenant(..) => 0,
            Self::Function(..) => 1,
            Self::Deployment(..) => 2,
            Self::Pod(..) => 3,
        }
    }
}

impl Objects {
    /// Gives the pod as it was before, if the update is of a pod.
    pub fn apply(&mut self, update: Update) -> Option<Arc<FunctionPod>> {
        match update {
            Update::Tenant(name, tenant) => drop(set(&mut self.tenants, name, tenant)),
            Update::Function(key, function) => drop(set(&mut self.functions, key, function)),
            Update::Deployment(key, deployment) => {
                drop(set(&mut self.deployments, key, deployment))
            }
            Update::Pod(name, pod) => return set(&mut self.pods, name, pod),
        }
        None
    }

    /// The updates that make this equal to `other`.
    pub fn diff(&self, other: &Self) -> Vec<Update> {
        let mut updates = diff(&self.tenants, &other.tenants, Update::Tenant);
        updates.extend(diff(&self.functions, &other.functions, Update::Function));
        updates.extend(diff(&self.deployments, &other.deployments, Update::Deployment));
        updates.extend(diff(&self.pods, &other.pods, Update::Pod));
        updates
    }

    pub fn pods_in(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        self.pods.values().filter(|pod| *pod.namespace == *tenant).cloned().collect()
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

fn diff<K: Ord + Clone, V: PartialEq + Clone>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
    update: fn(K, Option<V>) -> Update,
) -> Vec<Update> {
    let keys = old.keys().filter(|key| !new.contains_key(key)).chain(new.keys());
    let changed = keys.filter(|key| old.get(key) != new.get(key));
    changed.map(|key| update(key.clone(), new.get(key).cloned())).collect()
}
