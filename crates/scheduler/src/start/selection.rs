//! Chooses the pod for a start.

use std::sync::Arc;

use model::{Fault, FunctionPod};

use super::state::Selection;
use crate::{caches::Code, context::Context};

/// Warm pods to try before a new one is made. A claim fails when the pod has changed meanwhile.
const MAX_CLAIMS: usize = 4;

/// The error is the problem of the best pod there is, which a new pod would have too.
pub type Selected = Result<(Selection, Option<Arc<FunctionPod>>), Fault>;

/// What one start has learnt about the pool.
#[derive(Default)]
pub struct Selector {
    /// The resource versions of the pods that were tried.
    tried: Vec<String>,
    silent_nodes: Vec<Arc<str>>,
}

impl Selector {
    pub fn exclude_node(&mut self, node: &Arc<str>) {
        self.silent_nodes.push(node.clone());
    }

    /// The oldest started pod, on a node that answers.
    pub fn warm_pod(&mut self, code: &Code, cx: &Context) -> Selected {
        if code.needs_own_pod || self.tried.len() >= MAX_CLAIMS {
            return Ok((Selection::Nothing, None));
        }
        let is_suspect =
            |pod: &FunctionPod| cx.shared.suspect_nodes.contains(&pod.node, cx.now.instant);
        let best = pool(code, cx)
            .filter(|pod| !pod.on_lost_node && !self.silent_nodes.contains(&pod.node))
            .filter(|pod| pod.started || !is_suspect(pod))
            .filter(|pod| !self.tried.contains(&pod.resource_version) && !cx.is_reserved(pod))
            .min_by_key(|pod| (pod.problem.is_some(), is_suspect(pod), !pod.started, pod.created));
        self.tried.extend(best.iter().map(|pod| pod.resource_version.clone()));
        classify(best, false, cx)
    }
}

/// How many of the pool's pods could be loaded at once.
pub fn count_warm_pods(code: &Code, cx: &Context) -> usize {
    if code.needs_own_pod {
        return 0;
    }
    pool(code, cx).filter(|pod| pod.healthy && !pod.on_lost_node && !cx.is_reserved(pod)).count()
}

/// The pod of an `infinite` Environment. It takes each function once.
pub fn shared_pod(code: &Code, cx: &Context) -> Selected {
    let oldest = pool(code, cx).min_by_key(|pod| pod.created);
    let is_used_up = oldest.as_ref().is_some_and(|pod| pod.lost_its_code() || pod.is_for(cx.key));
    classify(oldest, is_used_up, cx)
}

fn pool(code: &Code, cx: &Context) -> impl Iterator<Item = Arc<FunctionPod>> {
    let pods = cx.caches.pool_pods(&cx.key.namespace, &code.environment).into_iter();
    pods.filter(|pod| *pod.environment_uid == *code.environment_uid && !pod.terminating)
}

fn classify(pod: Option<Arc<FunctionPod>>, is_used_up: bool, cx: &Context) -> Selected {
    let Some(pod) = pod else { return Ok((Selection::Nothing, None)) };
    let selection = match pod.permanent_problem(cx.now.wall) {
        Some(problem) => return Err(problem),
        None if is_used_up => Selection::UsedUp,
        None if pod.started => Selection::Started,
        None => Selection::NotStarted,
    };
    Ok((selection, Some(pod)))
}
