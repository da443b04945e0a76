//! A router's side: the slots it holds for one function.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use crate::{
    Assignment, Capacity, Grant, Observation, PodId, PodUse, Report, Version, health::Health,
};

/// How long a router avoids a pod that refused a connection. A reachable executor revokes the pod
/// sooner. Without an executor, the pod may be the only one, so it is tried again.
const BROKEN_POD_COOLDOWN: Duration = Duration::from_secs(2);

/// How soon a change must be reported to the executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportPriority {
    /// The executor or another router may be waiting for the change.
    Now,
    /// The change only affects idle timeouts.
    Eventually,
}

#[derive(Debug)]
struct Pod {
    address: SocketAddr,
    granted: u32,
    busy: u32,
    last_use: Option<Instant>,
    retired: bool,
    broken_at: Option<Instant>,
    health: Health,
}

impl Pod {
    fn new(address: SocketAddr) -> Self {
        let (last_use, broken_at, health) = Default::default();
        Self { address, granted: 0, busy: 0, last_use, retired: false, broken_at, health }
    }

    fn is_unusable(&self, now: Instant) -> bool {
        self.retired || self.broken_at.is_some_and(|at| now < at + BROKEN_POD_COOLDOWN)
    }

    fn has_free_slot(&self, now: Instant) -> bool {
        self.busy < self.granted && !self.is_unusable(now)
    }

    fn is_unresponsive(&self) -> bool {
        self.health.unresponsive_since().is_some()
    }

    fn is_held(&self) -> bool {
        self.granted > 0 || self.busy > 0
    }
}

#[derive(Debug, Default)]
pub struct LocalSlots {
    seen: Option<Version>,
    pods: BTreeMap<PodId, Pod>,
    deployment_pods: BTreeMap<PodId, Pod>,
    last_use: Option<Instant>,
    run_time: Option<Duration>,
    single_use: bool,
    capacity: Capacity,
}

impl LocalSlots {
    /// Takes a free slot, or else the least busy Deployment pod. Slots on the first pods are used
    /// first, so that the other pods can go idle.
    pub fn acquire(&mut self, now: Instant) -> Option<(PodId, SocketAddr)> {
        let is_free = |pod: &Pod| pod.has_free_slot(now) && !pod.is_unresponsive();
        let (id, pod) = match self.pods.iter_mut().find(|(_, pod)| is_free(pod)) {
            Some((id, pod)) => {
                pod.retired = self.single_use;
                (id, pod)
            }
            None => {
                let usable =
                    self.deployment_pods.iter_mut().filter(|(_, pod)| pod.has_free_slot(now));
                usable.min_by_key(|(_, pod)| (pod.is_unresponsive(), pod.busy, pod.last_use))?
            }
        };
        pod.busy += 1;
        Some((id.clone(), pod.address))
    }

    pub fn release(&mut self, id: &str, acquired: Instant, now: Instant) -> ReportPriority {
        let ran = now.saturating_duration_since(acquired);
        self.run_time = Some(self.run_time.map_or(ran, |average| (average * 3 + ran) / 4));
        self.last_use = Some(now);
        let pods =
            if self.pods.contains_key(id) { &mut self.pods } else { &mut self.deployment_pods };
        let Some(pod) = pods.get_mut(id) else { return ReportPriority::Eventually };
        let awaited = pod.busy > pod.granted || pod.retired || pod.is_unresponsive();
        pod.health.call_ended();
        pod.busy = pod.busy.saturating_sub(1);
        pod.last_use = Some(now);
        if !pod.is_held() {
            pods.remove(id);
        }
        if awaited { ReportPriority::Now } else { ReportPriority::Eventually }
    }

    /// Records an observation of a pod. Report it to the executor at once.
    pub fn observe(&mut self, id: &str, observation: Observation, now: Instant) {
        if let Some(pod) = self.pods.get_mut(id).or(self.deployment_pods.get_mut(id)) {
            pod.health.observe(observation, now);
        }
    }

    /// Stops using a pod that refused a connection.
    pub fn mark_broken(&mut self, id: &str, now: Instant) {
        if let Some(pod) = self.pods.get_mut(id).or(self.deployment_pods.get_mut(id)) {
            pod.broken_at = Some(now);
        }
    }

    /// Permanently stops using slots on a pod that has ended or lost its code.
    pub fn mark_gone(&mut self, id: &str) {
        if let Some(pod) = self.pods.get_mut(id) {
            pod.retired = true;
        }
    }

    /// Replaces the set of Deployment pods.
    pub fn set_deployment_pods(&mut self, pods: impl IntoIterator<Item = (PodId, SocketAddr)>) {
        let grants = pods.into_iter().map(|(pod, address)| Grant { pod, address, slots: u32::MAX });
        replace_grants(&mut self.deployment_pods, grants);
    }

    /// Applies the executor's assignment. The next report acknowledges it.
    pub fn assign(&mut self, assignment: Assignment) {
        self.seen = Some(assignment.version);
        self.single_use = assignment.single_use;
        self.capacity = assignment.capacity;
        replace_grants(&mut self.pods, assignment.grants);
    }

    /// Uses slots that the router chose without an executor, until the next assignment.
    pub fn fall_back(&mut self, grants: Vec<Grant>) {
        self.assign(Assignment { grants, ..Assignment::default() });
        self.seen = None;
    }

    /// Resets the capacity, because an unreachable leader can no longer correct it.
    pub fn disconnect(&mut self) {
        self.capacity = Capacity::default();
    }

    /// Whether each pod takes one call only, in which case every call must be reported at once.
    pub fn is_single_use(&self) -> bool {
        self.single_use
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Whether a call is in flight on this pod, or may yet be sent to it.
    pub fn holds(&self, id: &str) -> bool {
        self.pods.contains_key(id) || self.deployment_pods.contains_key(id)
    }

    pub fn holds_any(&self) -> bool {
        !self.pods.is_empty() || !self.deployment_pods.is_empty()
    }

    /// Whether a call to this pod takes a slot.
    pub fn has_slots_on(&self, id: &str) -> bool {
        self.pods.contains_key(id)
    }

    pub fn calls_in_flight(&self) -> u32 {
        self.pods.values().chain(self.deployment_pods.values()).map(|pod| pod.busy).sum()
    }

    pub fn report(&self, waiting: u32, now: Instant) -> Report {
        let usage = |(id, pod): (&PodId, &Pod)| PodUse {
            pod: id.clone(),
            held: pod.granted.max(pod.busy),
            // Unusable slots count as busy, so that another pod starts for the waiting calls.
            busy: if pod.is_unresponsive() { pod.granted.max(pod.busy) } else { pod.busy },
            idle: pod.last_use.map(|at| now.saturating_duration_since(at)),
            unusable: pod.is_unusable(now),
        };
        Report {
            seen: self.seen,
            waiting,
            pods: self.pods.iter().map(usage).collect(),
            open_calls: self.deployment_pods.values().map(|pod| pod.busy).sum(),
            idle: self.last_use.map(|at| now.saturating_duration_since(at)),
            run_time: self.run_time,
            stalls: (self.pods.iter().chain(&self.deployment_pods))
                .filter_map(|(id, pod)| pod.health.stall(id, now))
                .collect(),
        }
    }
}

fn replace_grants(pods: &mut BTreeMap<PodId, Pod>, grants: impl IntoIterator<Item = Grant>) {
    pods.values_mut().for_each(|pod| pod.granted = 0);
    for Grant { pod, address, slots } in grants {
        pods.entry(pod).or_insert_with(|| Pod::new(address)).granted = slots;
    }
    pods.retain(|_, pod| pod.is_held());
}
