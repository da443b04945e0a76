//! What the scheduler asks its owner to do.

use std::{fmt::Display, sync::Arc, time::Duration};

use model::{Fault, FunctionKey, FunctionPod};
use slots::{Assignment, RouterId};

use crate::change::Change;

#[derive(Debug)]
pub enum Effect {
    /// Send this on the router's stream, if it has one.
    Assign(RouterId, FunctionKey, Assignment),
    /// Close the router's stream.
    Disconnect(RouterId),
    /// Do this, and answer with [`Event::TaskEnded`](crate::Event::TaskEnded).
    Run(TaskId, Task),
    /// Stop the task. A request that it has sent may still take effect.
    Cancel(TaskId),
    /// Hand this back as an event, after the changes that wait already.
    Requeue(Change),
    /// Keep this for the function's conditions.
    Record(FunctionKey, Outcome),
    /// A stage of a cold start has just ended. `trace` names a call that waits, or is empty.
    Stage { name: &'static str, took: Duration, trace: Arc<str> },
    /// Begin or end watching the Secrets and ConfigMaps that the function's spec now names.
    WatchConfigs(FunctionKey, bool),
    /// The tenant has begun, or has ceased, to have starts wait for its limit `startsPerSecond`.
    Throttled(Arc<str>, bool),
    /// The function was called `ago`, which restarts its pool's time to sleep.
    PoolUsed { function: FunctionKey, environment: Arc<str>, ago: Duration },
    /// Keep this Environment's pool awake for the function, in place of any other.
    HoldPool(FunctionKey, Option<Arc<str>>),
    /// The function has begun or ceased to be in use. A version has a Deployment only meanwhile.
    InUse(FunctionKey, bool),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// How the last start of a pod went.
    Start(Result<(), Fault>),
    /// The code with this digest has loaded for the first time, or has failed to.
    Load {
        code: Arc<str>,
        has_loaded: bool,
    },
    /// The tenant's limit left no room for a pod.
    OverQuota,
    PodLost(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub function: FunctionKey,
    pub number: u64,
}

/// One piece of I/O for one function.
#[derive(Clone, Debug)]
pub enum Task {
    /// Connects to the pod, and gives up after half a second.
    ProbePod(Arc<FunctionPod>),
    /// The same for a few pods of the node. One answer is enough, and so is having no pod to ask.
    ProbeNode(Arc<str>),
    /// Relabels a pool pod as the function's own, unless the pod has changed since it was cached.
    Claim {
        pod: Arc<FunctionPod>,
        revision: Arc<str>,
        trace: Arc<str>,
        /// The pod has loaded the function already. It is then relabelled even if it has changed,
        /// and the write is retried as with [`Retry::WhileTransient`].
        is_loaded: bool,
    },
    /// Makes a pod like the pool's that is claimed from the start.
    Create {
        name: Arc<str>,
        revision: Arc<str>,
        avoid_nodes: Vec<Arc<str>>,
        trace: Arc<str>,
    },
    /// Has the pod's fetcher load the function.
    Load {
        pod: Arc<FunctionPod>,
        revision: Arc<str>,
        trace: Arc<str>,
    },
    /// A pod that is gone is no error, here or for `Delete`.
    Patch(Arc<FunctionPod>, PodPatch, Retry),
    Delete(Arc<FunctionPod>, Grace, Retry),
    /// It is retried until it succeeds.
    Scale {
        deployment: Arc<str>,
        replicas: i32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodPatch {
    /// Lets routers use the pod without the executor.
    MarkServed,
    ClearServed,
    SetProvisioned(bool),
    /// Like `MarkServed`, for this revision of the function on a shared pod.
    AddHosted(Arc<str>),
    RemoveHosted,
    /// Takes a shared pod out of its pool, which then makes another.
    Detach,
    /// Gives an owner to a pod that an earlier release claimed.
    SetOwner,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    /// Until the write succeeds, or admission refuses it.
    WhileTransient,
    /// Until the write succeeds, or the task is cancelled.
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grace {
    /// The pod's own grace period.
    Full,
    /// The pod runs no call, and nobody has asked for time to shut down.
    Short,
}

impl Grace {
    pub const SHORT_SECONDS: u32 = 3;
}

#[derive(Clone, Debug, PartialEq)]
pub enum TaskResult {
    Done,
    /// A claim found that the pod had changed or gone.
    Conflict,
    /// A probe got no answer.
    Unreachable,
    Failed(StartError),
}

/// Why a function could not be put into a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct StartError {
    pub fault: Fault,
    /// It may well not happen again, as when a pod vanishes or a cache lags.
    pub is_transient: bool,
}

impl StartError {
    pub fn permanent(fault: Fault) -> Self {
        Self { fault, is_transient: false }
    }

    pub fn transient(reason: &'static str, message: impl Display) -> Self {
        Self { fault: Fault::new(reason, message), is_transient: true }
    }
}

impl From<Result<(), StartError>> for TaskResult {
    fn from(result: Result<(), StartError>) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Done)
    }
}
