//! A router's side: the slots it holds for one function.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use crate::{Assignment, Grant, PodId, PodUse, Report, Supply, Version};

/// How long a pod that refused a connection is left alone. An executor in reach takes it away
/// sooner; without one, it may be all there is.
const AVOID_BROKEN: Duration = Duration::from_secs(2);

/// How soon the executor must hear of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Somebody may be waiting for it.
    Now,
    /// It only moves the idle clock.
    Eventually,
}

#[derive(Debug)]
struct Pod {
    address: SocketAddr,
    granted: u32,
    busy: u32,
    last_use: Option<Instant>,
    spent: bool,
    broken_at: Option<Instant>,
}

impl Pod {
    fn is_unusable(&self, now: Instant) -> bool {
        self.spent || self.broken_at.is_some_and(|at| now < at + AVOID_BROKEN)
    }
}

#[derive(Debug, Default)]
pub struct Holder {
    seen: Option<Version>,
    pods: BTreeMap<PodId, Pod>,
    single_use: bool,
    supply: Supply,
}

impl Holder {
    /// Takes a free slot. The first pods fill first, so that the others can go idle.
    pub fn acquire(&mut self, now: Instant) -> Option<(PodId, SocketAddr)> {
        let (id, pod) = self
            .pods
            .iter_mut()
            .find(|(_, pod)| pod.busy < pod.granted && !pod.is_unusable(now))?;
        pod.busy += 1;
        pod.spent = self.single_use;
        Some((id.clone(), pod.address))
    }

    pub fn release(&mut self, id: &str, now: Instant) -> Urgency {
        let Some(pod) = self.pods.get_mut(id) else { return Urgency::Eventually };
        let awaited = pod.busy > pod.granted || pod.spent;
        pod.busy = pod.busy.saturating_sub(1);
        pod.last_use = Some(now);
        if pod.busy == 0 && pod.granted == 0 {
            self.pods.remove(id);
        }
        if awaited { Urgency::Now } else { Urgency::Eventually }
    }

    /// Stops using a pod that refused a connection.
    pub fn mark_broken(&mut self, id: &str, now: Instant) {
        if let Some(pod) = self.pods.get_mut(id) {
            pod.broken_at = Some(now);
        }
    }

    /// Stops using a pod for good, since it has ended or lost its code.
    pub fn mark_gone(&mut self, id: &str) {
        if let Some(pod) = self.pods.get_mut(id) {
            pod.spent = true;
        }
    }

    /// Obeys the executor. The next report is the answer that it waits for.
    pub fn assign(&mut self, assignment: Assignment) {
        self.seen = Some(assignment.version);
        self.single_use = assignment.single_use;
        self.supply = assignment.supply;
        self.replace_grants(assignment.grants);
    }

    /// Uses these slots on the router's own authority, until the next assignment.
    pub fn fall_back(&mut self, grants: Vec<Grant>) {
        self.assign(Assignment { grants, ..Assignment::default() });
        self.seen = None;
    }

    /// A leader that is out of reach cannot take back what it said of the supply.
    pub fn disconnect(&mut self) {
        self.supply = Supply::default();
    }

    pub fn supply(&self) -> Supply {
        self.supply
    }

    /// Whether a call is in flight on this pod, or may yet be sent to it.
    pub fn holds(&self, id: &str) -> bool {
        self.pods.contains_key(id)
    }

    pub fn report(&self, waiting: u32, now: Instant) -> Report {
        let usage = |(id, pod): (&PodId, &Pod)| PodUse {
            pod: id.clone(),
            held: pod.granted.max(pod.busy),
            busy: pod.busy,
            idle: pod.last_use.map(|at| now.saturating_duration_since(at)),
            unusable: pod.is_unusable(now),
        };
        Report { seen: self.seen, waiting, pods: self.pods.iter().map(usage).collect() }
    }

    fn replace_grants(&mut self, grants: Vec<Grant>) {
        self.pods.values_mut().for_each(|pod| pod.granted = 0);
        for Grant { pod, address, slots } in grants {
            let new =
                Pod { address, granted: 0, busy: 0, last_use: None, spent: false, broken_at: None };
            self.pods.entry(pod).or_insert(new).granted = slots;
        }
        self.pods.retain(|_, pod| pod.granted > 0 || pod.busy > 0);
    }
}
