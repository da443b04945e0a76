//! What the router knows of function pods without the executor.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use ns_lifecycle::{Cache, Listener, Placement, Scope, WatchFailed};
use service::Server;
use slots::FunctionKey;
use workload::FunctionPod;

use crate::gate::Gates;

#[derive(Clone)]
pub struct Supply {
    pods: Cache<FunctionPod>,
    placement: Arc<Placement>,
    /// No executor has been in reach for a while, so routers go by their own count.
    alone: Arc<AtomicBool>,
}

impl Supply {
    pub fn watch(server: &Server) -> Self {
        Self {
            pods: FunctionPod::watch(server),
            placement: server.placement.clone(),
            alone: Arc::default(),
        }
    }

    /// Keeps the gates in step with the pods.
    pub fn follow(&self, gates: &Arc<Gates>) -> Listener {
        let gates = gates.clone();
        self.pods.on_change(move |change| {
            // Only a change for the worse counts: a grant can be newer than what this watch shows.
            let lost = change.old.as_ref().filter(|old| {
                let goes_on = |new: &Arc<FunctionPod>| {
                    new.uid == old.uid && new.healthy && new.restarts == old.restarts
                };
                old.healthy && !change.new.as_ref().is_some_and(goes_on)
            });
            for function in change.old.iter().chain(&change.new).flat_map(|pod| pod.functions()) {
                if let Some(gate) = gates.get(function) {
                    gate.pods_changed(lost.map(|pod| &*pod.uid));
                }
            }
        })
    }

    pub async fn open(&self, scope: &Scope) -> Result<(), WatchFailed> {
        self.pods.open(scope, self.placement.function_namespace(scope.namespace())).await
    }

    pub fn serving(&self, function: &FunctionKey) -> Vec<Arc<FunctionPod>> {
        let mut pods = self.pods.list(self.placement.function_namespace(&function.namespace));
        pods.retain(|pod| pod.is_for(function) && pod.is_serving());
        if pods.iter().any(|pod| !pod.on_lost_node) {
            pods.retain(|pod| !pod.on_lost_node);
        }
        pods
    }

    pub fn is_alone(&self) -> bool {
        self.alone.load(Ordering::Acquire)
    }

    pub fn set_alone(&self, alone: bool) {
        self.alone.store(alone, Ordering::Release);
    }
}
