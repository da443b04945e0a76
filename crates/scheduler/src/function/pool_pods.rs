//! A function's pool pods: carries out what the allocator decides, and tells it what happens.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use model::{FunctionPod, PodId};
use slots::{EndpointState, SlotAllocator, StartId};

use super::{
    snapshot::Snapshot,
    starts::{EndedStart, MAX_TRANSIENT_FAILURES},
};
use crate::{
    caches::TenantState,
    context::Context,
    effect::{Grace, Outcome, PodPatch, Retry, Task, TaskResult},
    start::{Reservation, Started, UnclaimedPod},
};

struct PoolPod {
    /// As it was when it was adopted.
    pod: Arc<FunctionPod>,
    /// The last write to it. A newer one cancels it.
    write: Option<u64>,
    labels: Labels,
    /// Whether it has been given the label of a provisioned pod.
    is_provisioned: bool,
    /// Whether the cache has last shown that label.
    looks_provisioned: bool,
}

/// Whose pod the labels in the cache say that it is. A reservation keeps other starts away from a
/// loaded pod that still looks warm.
enum Labels {
    Claimed,
    /// The claim is on its way. Other writes wait for it, since it could overtake them.
    Claiming(Reservation),
    /// It will not be claimed, and is deleted once its calls have ended.
    Unclaimed(Reservation),
}

#[derive(Default)]
pub struct PoolPods {
    pub allocator: SlotAllocator,
    pods: BTreeMap<PodId, PoolPod>,
    transient_failures: u32,
}

impl PoolPods {
    /// `pods` are all the function's pods in the cache.
    pub fn read(&mut self, pods: &[Arc<FunctionPod>], snapshot: &Snapshot, cx: &mut Context) {
        for id in self.pods.keys().cloned().collect::<Vec<_>>() {
            self.read_pod(&id, snapshot, cx);
        }
        for pod in pods.iter().filter(|pod| pod.needs_slots()) {
            if cx.is_reserved(pod) {
                continue;
            }
            if !self.pods.contains_key(&pod.uid) {
                self.adopt(pod, Labels::Claimed, cx);
            }
            if cx.caches.is_environment_deleted(pod) {
                self.allocator.drain(&pod.uid, cx.now.instant);
            }
        }
        // An earlier leader may have granted slots on a pod that it never came to claim.
        for id in self.allocator.unknown_pods().cloned().collect::<Vec<_>>() {
            let mut pods = cx.caches.pods(&cx.key.namespace).into_iter();
            let is_it = |pod: &Arc<FunctionPod>| pod.uid == id && pod.in_pool && !pod.terminating;
            if let Some(pod) = pods.find(is_it).filter(|pod| !cx.is_reserved(pod)) {
                let labels = Labels::Unclaimed(Reservation::new(pod.name.clone(), cx));
                self.adopt(&pod, labels, cx);
            }
        }
    }

    fn read_pod(&mut self, id: &PodId, snapshot: &Snapshot, cx: &mut Context) {
        let Some(own) = self.pods.get_mut(id) else { return };
        let is_claimed = matches!(own.labels, Labels::Claimed);
        let is_own = |pod: &FunctionPod| pod.function.as_ref() == Some(cx.key);
        let cached = cx.caches.pod(&cx.key.namespace, &own.pod.name);
        let cached = cached.filter(|pod| pod.uid == *id && !pod.terminating);
        let Some(pod) = cached.filter(|pod| is_own(pod) || !is_claimed) else {
            self.allocator.pod_gone(id);
            cx.cancel(own.write);
            return self.pods.remove(id).into_iter().for_each(|own| own.labels.release(cx));
        };
        // An earlier leader's write may show only now.
        if std::mem::replace(&mut own.looks_provisioned, pod.provisioned) != pod.provisioned {
            own.is_provisioned = pod.provisioned;
        }
        if !pod.healthy || pod.restarts != own.pod.restarts {
            self.allocator.drain(id, cx.now.instant);
        }
        if matches!(own.labels, Labels::Claiming(_)) && is_own(&pod) {
            std::mem::replace(&mut own.labels, Labels::Claimed).release(cx);
            self.catch_up(id, snapshot, cx);
        }
    }

    fn adopt(&mut self, pod: &Arc<FunctionPod>, labels: Labels, cx: &mut Context) {
        let address = pod.address.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        self.allocator.adopt(pod.uid.clone(), address, pod.revision.clone(), cx.now.instant);
        self.pods.insert(pod.uid.clone(), PoolPod::new(pod.clone(), labels));
        if !pod.is_serving() {
            // An abandoned claim, or a pod that an earlier leader was draining.
            self.allocator.drain(&pod.uid, cx.now.instant);
        } else if !pod.has_owner {
            self.patch(&pod.uid, PodPatch::SetOwner, cx);
        }
    }

    pub fn start_ended(
        &mut self,
        start: StartId,
        EndedStart { revision, result }: EndedStart,
        snapshot: &mut Snapshot,
        cx: &mut Context,
    ) {
        match result {
            Some(Ok(Started { pod, address, revision, trace, reservation })) => {
                self.transient_failures = 0;
                snapshot.record_load(&revision, Ok(()), cx);
                self.allocator.start_succeeded(start, pod.uid.clone(), address, cx.now.instant);
                let claim = Task::Claim { pod: pod.clone(), revision, trace, is_loaded: true };
                let (id, write) = (pod.uid.clone(), reservation.as_ref().map(|_| cx.run(claim)));
                let labels = reservation.map_or(Labels::Claimed, Labels::Claiming);
                self.pods.insert(id.clone(), PoolPod { write, ..PoolPod::new(pod, labels) });
                self.catch_up(&id, snapshot, cx);
            }
            Some(Err(error))
                if !error.is_transient || self.transient_failures >= MAX_TRANSIENT_FAILURES =>
            {
                self.allocator.start_failed(start, cx.now.instant);
                snapshot.record_load(&revision, Err(error.fault), cx);
            }
            Some(Err(error)) => {
                tracing::debug!(?error, "trying another pod");
                self.transient_failures += 1;
                self.allocator.start_abandoned(start);
            }
            None => self.allocator.start_abandoned(start),
        }
    }

    /// Deletes a pod that a start has spoiled. The allocator never learns of it.
    pub fn discard(&mut self, UnclaimedPod { pod, reservation }: UnclaimedPod, cx: &mut Context) {
        let (id, labels) = (pod.uid.clone(), Labels::Unclaimed(reservation));
        self.pods.insert(id.clone(), PoolPod::new(pod, labels));
        self.delete(&id, cx);
    }

    /// A pod whose claim has failed for good is of no use.
    pub fn task_ended(&mut self, task: u64, result: &TaskResult, cx: &mut Context) {
        let TaskResult::Failed(error) = result else { return };
        let Some((id, own)) = self.pods.iter_mut().find(|(_, own)| own.write == Some(task)) else {
            return;
        };
        if !error.is_transient {
            cx.record(Outcome::PodLost(error.fault.clone()));
        }
        own.labels = match std::mem::replace(&mut own.labels, Labels::Claimed) {
            Labels::Claiming(reservation) => Labels::Unclaimed(reservation),
            other => other,
        };
        let id = id.clone();
        self.allocator.drain(&id, cx.now.instant);
        if self.allocator.endpoint_state(&id) == Some(EndpointState::Deleting) {
            self.delete(&id, cx);
        }
    }

    /// Makes the write that a newly claimed pod's state calls for.
    fn catch_up(&mut self, pod: &PodId, snapshot: &Snapshot, cx: &mut Context) {
        match self.allocator.endpoint_state(pod) {
            // Routers with no executor would use a served pod more than once.
            Some(EndpointState::Serving) if !snapshot.is_once_only() => {
                self.patch(pod, PodPatch::MarkServed, cx);
            }
            Some(EndpointState::Deleting) => self.delete(pod, cx),
            _ => {}
        }
    }

    pub fn patch(&mut self, pod: &PodId, patch: PodPatch, cx: &mut Context) {
        if let Some(own) = self.pods.get_mut(pod).filter(|it| matches!(it.labels, Labels::Claimed))
        {
            own.write(Task::Patch(own.pod.clone(), patch, Retry::Always), cx);
        }
    }

    /// Labels the provisioned pods, and no others. A pod's other writes go first.
    pub fn label_provisioned(&mut self, is_provisioned: bool, cx: &mut Context) {
        let wanted: BTreeSet<_> =
            self.allocator.provisioned_pods().filter(|_| is_provisioned).collect();
        for (id, own) in &mut self.pods {
            if wanted.contains(id) != own.is_provisioned
                && matches!(own.labels, Labels::Claimed)
                && self.allocator.endpoint_state(id) == Some(EndpointState::Serving)
                && own.write.is_none_or(|task| !cx.tasks.contains(&task))
            {
                own.is_provisioned = !own.is_provisioned;
                let patch = PodPatch::SetProvisioned(own.is_provisioned);
                own.write(Task::Patch(own.pod.clone(), patch, Retry::Always), cx);
            }
        }
    }

    pub fn delete(&mut self, pod: &PodId, cx: &mut Context) {
        let Some(own) = self.pods.get_mut(pod) else { return };
        let grace = match own.labels {
            Labels::Claiming(_) => return,
            // It may be running a call that an earlier leader gave it.
            Labels::Unclaimed(_) => Grace::Full,
            Labels::Claimed if cx.tenant == TenantState::Leaving => Grace::Short,
            // The default grace period is time for calls to end, and they have.
            Labels::Claimed if cx.caches.has_default_grace(&own.pod) => Grace::Short,
            Labels::Claimed => Grace::Full,
        };
        own.write(Task::Delete(own.pod.clone(), grace, Retry::Always), cx);
    }

    /// The pods that count against the tenant's limit, though the cache does not show that yet.
    pub fn pending(&self) -> usize {
        let claiming = self.pods.values().filter(|own| matches!(own.labels, Labels::Claiming(_)));
        self.allocator.starting() + claiming.count()
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn has_reservations(&self) -> bool {
        self.pods.values().any(|own| !matches!(own.labels, Labels::Claimed))
    }

    pub fn close(&mut self, cx: &mut Context) {
        std::mem::take(&mut self.pods).into_values().for_each(|own| own.labels.release(cx));
    }
}

impl PoolPod {
    fn new(pod: Arc<FunctionPod>, labels: Labels) -> Self {
        let (is_provisioned, looks_provisioned) = (pod.provisioned, pod.provisioned);
        Self { is_provisioned, looks_provisioned, pod, write: None, labels }
    }

    fn write(&mut self, task: Task, cx: &mut Context) {
        cx.cancel(self.write);
        self.write = Some(cx.run(task));
    }
}

impl Labels {
    fn release(self, cx: &mut Context) {
        if let Self::Claiming(reservation) | Self::Unclaimed(reservation) = self {
            reservation.release(cx);
        }
    }
}
