//! A function pod as caches keep it. Its labels say all that a new leader needs to know.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{ExecutorType, Fault, FunctionKey, reasons};

/// A pod's UID.
pub type PodId = Arc<str>;

/// Time for the kubelet to pull an image once more, which it does 10 s after a failure.
const PULL_RETRY_WINDOW: Duration = Duration::from_secs(25);

/// A function that a shared pod has loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct HostedFunction {
    pub function: FunctionKey,
    pub revision: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionPod {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: PodId,
    pub resource_version: String,
    pub created: Timestamp,
    pub executor: ExecutorType,
    pub environment_uid: String,
    pub template: String,
    /// Its pool's ReplicaSet still counts it.
    pub in_pool: bool,
    /// The one function that it is for.
    pub function: Option<FunctionKey>,
    pub revision: Arc<str>,
    pub hosted: Vec<HostedFunction>,
    /// The name of the function's container.
    pub container: Arc<str>,
    /// Where the function listens.
    pub address: Option<SocketAddr>,
    /// The function's container runs.
    pub started: bool,
    /// Every container but the fetcher is ready.
    pub healthy: bool,
    /// Its node has fallen silent. That is often over soon, as after an outage of the API server, so
    /// it is a reason to prefer other pods and none to delete this one.
    pub on_lost_node: bool,
    /// It is being deleted, or it has ended.
    pub terminating: bool,
    /// It has ended, as by an eviction, and stays until somebody deletes it.
    pub needs_deleting: bool,
    pub has_owner: bool,
    /// Empty until it is scheduled.
    pub node: Arc<str>,
    /// Its kubelet has reported on it.
    pub acknowledged: bool,
    /// The function's container has a CPU request, if only from a LimitRange.
    pub requests_cpu: bool,
    /// The bytes of memory that its containers request.
    pub memory_request: u64,
    pub grace_seconds: i64,
    pub restarts: i32,
    pub loaded_at_restart: Option<i32>,
    pub served: bool,
    /// It has the label of a provisioned pod.
    pub provisioned: bool,
    /// Why it does not start.
    pub problem: Option<Fault>,
    /// Why its process is gone, if it exited by itself or was evicted.
    pub loss: Option<Fault>,
}

impl FunctionPod {
    /// How much longer its problem is worth waiting out. `None` if it has none, or if a node may yet
    /// be added for it.
    pub fn problem_tolerance(&self, now: Timestamp) -> Option<Duration> {
        let age = now.duration_since(self.created).try_into().unwrap_or_default();
        match self.problem.as_ref()?.reason {
            reasons::UNSCHEDULABLE => None,
            reasons::IMAGE_PULL_FAILED => Some(PULL_RETRY_WINDOW.saturating_sub(age)),
            _ => Some(Duration::ZERO),
        }
    }

    /// Its problem, if waiting is unlikely to help.
    pub fn permanent_problem(&self, now: Timestamp) -> Option<Fault> {
        self.problem.clone().filter(|_| self.problem_tolerance(now) == Some(Duration::ZERO))
    }

    /// Whether it was loaded, and its runtime has restarted since.
    pub fn lost_its_code(&self) -> bool {
        self.loaded_at_restart.is_some_and(|restarts| restarts != self.restarts)
    }

    /// Whether it can answer calls now.
    pub fn is_serving(&self) -> bool {
        let loaded = self.served && self.loaded_at_restart == Some(self.restarts);
        self.healthy && (loaded || self.executor == ExecutorType::Container)
    }

    /// Whether a call to it needs a slot.
    pub fn needs_slots(&self) -> bool {
        self.executor == ExecutorType::Poolmgr && self.function.is_some()
    }

    /// The functions that it is for.
    pub fn functions(&self) -> impl Iterator<Item = &FunctionKey> {
        self.function.iter().chain(self.hosted.iter().map(|hosted| &hosted.function))
    }

    pub fn is_for(&self, function: &FunctionKey) -> bool {
        self.functions().any(|key| key == function)
    }

    /// Whether it is a pool pod that a function has claimed, and so counts against the quota.
    pub fn is_claimed(&self) -> bool {
        self.needs_slots() && !self.terminating
    }
}
