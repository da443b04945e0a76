//! Does the I/O that the scheduler asks for. It decides nothing.

pub mod load;
pub mod pods;
mod probe;
mod retry;
mod stages;

use std::sync::Arc;

use model::{FunctionKey, reasons};
use runtime::Peers;
use scheduler::{Retry, StartError, Task, TaskResult};

use self::{probe::Prober, retry::with_retry};
use crate::{context::Context, revision::Revision};
pub use stages::Stages;

pub struct TaskRunner {
    cx: Arc<Context>,
    prober: Prober,
}

impl TaskRunner {
    pub fn new(cx: Arc<Context>, peers: Peers) -> Self {
        Self { prober: Prober::follow(&cx.caches.pods, peers), cx }
    }

    pub async fn run(&self, function: &FunctionKey, task: Task) -> TaskResult {
        self.try_run(function, task).await.unwrap_or_else(TaskResult::Failed)
    }

    async fn try_run(&self, function: &FunctionKey, task: Task) -> Result<TaskResult, StartError> {
        let cx = &*self.cx;
        let stages = |trace: &str| Stages::new(&cx.caches.metrics, trace);
        Ok(match task {
            Task::ProbePod(pod) => self.prober.probe_pod(&pod).await,
            Task::ProbeNode(node) => self.prober.probe_node(&node).await,
            Task::Claim { pod, revision, trace, is_loaded: false } => {
                let revision = self.resolve(function, &revision)?;
                stages(&trace).time("claim", pods::claim(cx, &pod, &revision)).await?
            }
            Task::Claim { pod, revision, trace, is_loaded: true } => {
                let revision = self.resolve(function, &revision)?;
                let claim = || pods::claim_loaded(cx, &pod, &revision);
                stages(&trace).time("claim", with_retry(Retry::WhileTransient, claim)).await.into()
            }
            Task::Create { name, revision, avoid_nodes, trace } => {
                let revision = self.resolve(function, &revision)?;
                let creating = pods::create(cx, &name, &revision, &avoid_nodes);
                stages(&trace).time("claim", creating).await.into()
            }
            Task::Load { pod, revision, trace } => {
                let code = self.resolve(function, &revision)?.code.ok_or_else(outdated)?;
                load::load(&cx.caches, &pod, &code, &stages(&trace)).await.into()
            }
            Task::Patch(pod, patch, retry) => {
                with_retry(retry, || pods::patch(cx, function, &pod, &patch)).await.into()
            }
            Task::Delete(pod, grace, retry) => {
                cx.logs.keep_before_deletion(function, &pod).await;
                with_retry(retry, || pods::delete(cx, &pod, grace)).await.into()
            }
            Task::Scale { deployment, replicas } => {
                let scale = || pods::scale(cx, &function.namespace, &deployment, replicas);
                with_retry(Retry::Always, scale).await.into()
            }
        })
    }

    /// Resolves the revision that the scheduler named by `id`. Fails if the function has changed
    /// since, in which case the scheduler is about to get that change.
    fn resolve(&self, function: &FunctionKey, id: &str) -> Result<Revision, StartError> {
        let Context { caches, configs, .. } = &*self.cx;
        let function = caches.function(function).ok_or_else(outdated)?;
        let from = |source: &Arc<_>| {
            Revision::from_source(caches, &function, source, configs)
                .ok()
                .filter(|it| *it.id == *id)
        };
        from(&function).or_else(|| from(&self.cx.fallback(&function)?)).ok_or_else(outdated)
    }
}

fn outdated() -> StartError {
    StartError::transient(
        reasons::POD_FAILED,
        "the function changed while its pod was being prepared",
    )
}
