//! Replaces pods that have stopped responding to routers.

use std::time::{Duration, Instant};

use super::{Action, Policy, SlotAllocator};
use crate::{PodId, Stall};

/// A single-threaded runtime answers nothing during a slow call, so a pod gets this long to
/// recover.
const HANG_GRACE_PERIOD: Duration = Duration::from_secs(20);
/// How long a pod that still answers probes may keep running a call that has timed out.
const MAX_OVERDUE_DURATION: Duration = Duration::from_secs(300);

/// Why a pod is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hang {
    Unresponsive,
    /// A call has gone on long past its time limit.
    Overdue,
}

/// A [`Stall`] on the leader's clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct StallRecord {
    pub overdue_calls: u32,
    overdue_since: Option<Instant>,
    unresponsive_since: Option<Instant>,
}

impl StallRecord {
    pub fn of(stall: &Stall, now: Instant) -> Self {
        let since = |age: Option<Duration>| now.checked_sub(age?);
        Self {
            overdue_calls: stall.overdue_calls,
            overdue_since: since(stall.overdue_for),
            unresponsive_since: since(stall.unresponsive_for),
        }
    }

    /// The overdue calls, once the pod has had its time to recover.
    pub fn hung_calls(&self, now: Instant) -> u32 {
        let has_hung = self.overdue_since.is_some_and(|at| at + HANG_GRACE_PERIOD <= now);
        if has_hung { self.overdue_calls } else { 0 }
    }
}

impl SlotAllocator {
    /// When each stalled pod is due to be replaced. A pod that is not in `self.pods` is a
    /// Deployment pod.
    pub(super) fn hang_deadlines(
        &self,
        policy: &Policy,
    ) -> impl Iterator<Item = (&PodId, Hang, Instant)> {
        let blocks_others = self.is_starved && !policy.has_deployment_pods;
        let timeout = if blocks_others { HANG_GRACE_PERIOD } else { MAX_OVERDUE_DURATION };
        let stalls = self.by_router.values().filter(|router_slots| router_slots.connected);
        let stalls = stalls.flat_map(|router_slots| &router_slots.stalls);
        stalls.filter(|(id, _)| !self.pods.contains_key(*id) || self.is_serving(id)).flat_map(
            move |(id, stalled)| {
                let silent = stalled
                    .unresponsive_since
                    .map(|at| (id, Hang::Unresponsive, at + HANG_GRACE_PERIOD));
                let late = stalled.overdue_since.map(|at| (id, Hang::Overdue, at + timeout));
                silent.into_iter().chain(late)
            },
        )
    }

    pub(super) fn replace_hung(
        &mut self,
        policy: &Policy,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        loop {
            let due = self.hang_deadlines(policy).find(|(.., at)| *at <= now);
            let Some((pod, hang)) = due.map(|(pod, hang, _)| (pod.clone(), hang)) else { return };
            if self.pods.contains_key(&pod) {
                self.drain(&pod, now);
            } else {
                self.pod_gone(&pod);
            }
            actions.push(Action::Replace(pod, hang));
        }
    }
}
