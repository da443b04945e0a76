//! What the allocator is told about a function, and what it asks for in return.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Hang;
use crate::{Assignment, PodId, RouterId};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The revision that new pods load. `None` when no pod can start; serving pods then keep
    /// serving.
    pub revision: Option<Arc<str>>,
    /// A newer revision, which is tried on one more pod while pods of `revision` serve.
    pub trial: Option<Arc<str>>,
    /// Whether the function has Deployment pods, or soon will. Calls are then never rejected, and a
    /// pod of `revision` is started to take over from the Deployment pods.
    pub has_deployment_pods: bool,
    /// The tenant's quota leaves the function no pods of any kind. `revision` is then `None`.
    pub out_of_quota: bool,
    pub slots_per_pod: u32,
    pub max_pods: usize,
    pub retained_pods: usize,
    /// The pods to start and keep, with or without calls.
    pub min_pods: usize,
    pub single_use: bool,
    pub idle_timeout: Duration,
    /// A draining pod is deleted after this long, even if a router has not released its slots.
    pub max_call_duration: Duration,
}

/// Where more pods can come from.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    /// How many more pods the tenant may have.
    pub quota: usize,
    /// The pool's pods that could be loaded at once.
    pub warm_pods: usize,
}

/// How a function is used, as last reported.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub has_waiting_calls: bool,
    pub has_running_calls: bool,
    /// The calls that wait, or run on Deployment pods.
    pub open_calls: u32,
    pub last_use: Option<Instant>,
    /// Unlike `last_use`, this does not advance when a router disappears without a final report.
    pub last_call: Option<Instant>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Mode {
    /// The executor does not know enough to act yet. Reports are still recorded.
    #[default]
    Wait,
    Serve(Policy),
    /// The function or its tenant is gone: drain every pod.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StartId(pub(super) u64);

/// Something for the executor to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Assign(RouterId, Assignment),
    /// Load this revision into a new pod, then call `start_succeeded` or `start_failed`.
    Start(StartId, Arc<str>),
    /// Clear the pod's `served` label, so that routers that cannot reach the executor avoid the
    /// pod.
    ClearServedLabel(PodId),
    /// Delete the pod, then call `pod_gone`.
    Delete(PodId),
    /// The pod is hung. Delete it if it is a Deployment pod; the allocator already drains any
    /// other.
    Replace(PodId, Hang),
}

impl Mode {
    pub(super) fn revision(&self) -> Option<&Arc<str>> {
        match self {
            Self::Serve(policy) => policy.revision.as_ref(),
            Self::Wait | Self::Close => None,
        }
    }
}
