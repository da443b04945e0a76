//! What the scheduler reads of the cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use model::{ExecutorType, Fault, FunctionKey, FunctionPod, LoadState, Rate};

use crate::quota::Quota;

/// A view of watch caches, which may lag. Each change to them is followed by a
/// [`Change`](crate::Change). The scheduler keeps no copy, so an idle tenant costs it nothing.
pub trait Caches {
    fn tenant(&self, tenant: &str) -> TenantState;

    /// A version is a function of its own, whose key has the version's UID.
    fn function(&self, key: &FunctionKey, now: Timestamp) -> FunctionLookup;

    /// All of the tenant's function pods.
    fn pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>>;

    fn pod(&self, tenant: &str, name: &str) -> Option<Arc<FunctionPod>>;

    /// The pods in an Environment's pool that have its current template and a valid token.
    fn pool_pods(&self, tenant: &str, environment: &str) -> Vec<Arc<FunctionPod>>;

    fn is_pool_awake(&self, tenant: &str, environment: &str) -> bool;

    /// Whether the Environment that the pod came from is known to have been deleted.
    fn is_environment_deleted(&self, pod: &FunctionPod) -> bool;

    /// Whether the pod has the grace period that pool pods get when the Environment names none.
    fn has_default_grace(&self, pod: &FunctionPod) -> bool;

    fn deployment(&self, key: &FunctionKey, executor: ExecutorType) -> Option<Deployment>;

    /// The tenant's functions that need attention without a call: their Deployments have replicas,
    /// they are provisioned, or their code is pending.
    fn active_functions(&self, tenant: &str) -> Vec<FunctionKey>;

    /// The tenant's limit `pods`, which is 0 while it is suspended. `None` is no limit.
    fn pod_limit(&self, tenant: &str) -> Option<u32>;

    /// How that limit is divided. This costs more than [`pod_limit`](Self::pod_limit).
    fn quota(&self, tenant: &str) -> Option<Quota>;

    /// The tenant's limit `startsPerSecond`. `None` is no limit.
    fn starts_per_second(&self, tenant: &str) -> Option<Rate>;

    /// False once the API server has been out of reach for some seconds.
    fn can_write(&self) -> bool;

    /// The names of the router pods that run.
    fn routers(&self) -> Vec<Arc<str>>;

    /// Whether some other node is known to work.
    fn has_other_node(&self, node: &str) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TenantState {
    /// The namespace is no tenant.
    Unknown,
    /// Its resources have not been listed yet.
    Pending,
    Serving,
    /// It is being removed, so its pods are drained and deleted.
    Leaving,
}

#[derive(Clone, Debug)]
pub enum FunctionLookup {
    Found(Box<Function>),
    Absent,
    /// It is not in the cache, but the watch is down and may have missed it.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Function {
    /// `None` if the spec is invalid.
    pub spec: Option<FunctionSpec>,
    pub revision: Result<Revision, Unresolved>,
    /// Its Package has no code now, and a build will give it some.
    pub awaits_build: bool,
    /// `None` for a version, whose code never changes.
    pub rollout: Option<Rollout>,
}

/// How far a Function's current code has come.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// The code's digest.
    pub code: Arc<str>,
    pub state: LoadState,
    /// Code that has failed is tried again without a call, once something that it uses has changed.
    pub is_verified: bool,
    /// The last code that loaded, if that is other code and runs in the same kind of pod.
    pub fallback: Option<Revision>,
}

/// The part of a Function's spec that scheduling depends on, with the defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSpec {
    pub executor: ExecutorType,
    pub environment: Arc<str>,
    pub once_only: bool,
    pub requests_per_pod: u32,
    pub concurrency: u32,
    pub retain_pods: u32,
    /// The pods that `provisionedConcurrency` asks for now.
    pub provisioned_pods: u32,
    /// When that number may change.
    pub provisioned_until: Option<Timestamp>,
    pub min_scale: i32,
    pub max_scale: i32,
    /// The calls in flight that each replica should have. With `None`, an HPA sets the replicas.
    pub target_concurrency: Option<u32>,
    pub idle_timeout: Duration,
    /// `None` for a stream with no limit.
    pub call_timeout: Option<Duration>,
    /// It refers to Secrets or ConfigMaps.
    pub uses_configs: bool,
}

/// One version of all that goes into a function's pod.
#[derive(Clone, Debug)]
pub struct Revision {
    pub id: Arc<str>,
    /// A `container` function has none.
    pub code: Option<Code>,
}

/// Where a function's code is loaded.
#[derive(Clone, Debug)]
pub struct Code {
    pub environment: Arc<str>,
    pub environment_uid: Arc<str>,
    /// The name of the pool's Deployment, with which the names of its pods begin.
    pub pool_name: Arc<str>,
    /// The Environment is `infinite`: all its functions share one pod.
    pub is_shared: bool,
    /// No warm pod will do, because the function's variables or files are fixed when its pod is made.
    pub needs_own_pod: bool,
    /// How long a pod may take to start and load.
    pub time_limit: Duration,
}

/// Why a function has no revision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unresolved {
    /// Its Secrets and ConfigMaps have not been read yet.
    ConfigsUnread,
    /// Its spec is invalid, or something that it refers to is missing.
    Blocked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub name: Arc<str>,
    pub resource_version: String,
    pub replicas: Option<i32>,
    /// Why it cannot make pods.
    pub problem: Option<Fault>,
}
