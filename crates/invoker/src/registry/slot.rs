//! A call's slot on a pod, through which the call also reports on the pod's health.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use model::PodId;
use tokio::time::sleep_until;

use super::FunctionQueue;
use crate::upstream::{ProbeResult, Upstream};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a process may take to close its sockets, on a busy node.
const EXIT_TIME: Duration = Duration::from_millis(500);

/// The right to one call in flight. Dropping it frees the slot.
pub struct Slot {
    pub upstream: Arc<Upstream>,
    pub acquired: Instant,
    pod: PodId,
    queue: Arc<FunctionQueue>,
    overdue_since: OnceLock<Instant>,
}

impl Slot {
    pub(super) fn new(
        queue: Arc<FunctionQueue>,
        pod: PodId,
        upstream: Arc<Upstream>,
        now: Instant,
    ) -> Self {
        Self { upstream, acquired: now, pod, queue, overdue_since: OnceLock::new() }
    }

    /// Tells the limiter that the pod cannot be reached.
    pub fn mark_broken(&self) {
        self.probe();
        self.queue.update(|state, now| state.limiter.mark_broken(&self.pod, now));
    }

    /// After a broken connection, checks whether the pod's process has exited, before the caller
    /// can send its next call to that pod. A running server answers the probe at once.
    pub async fn check_for_exit(&self) {
        if self.upstream.probe(EXIT_TIME).await == ProbeResult::Refused {
            self.mark_broken();
        }
    }

    /// Tells the limiter that the call has passed its time limit.
    pub fn mark_overdue(&self) {
        let now = Instant::now();
        if self.overdue_since.set(now).is_ok() {
            self.probe();
            self.queue.update(|state, _| state.limiter.mark_overdue(&self.pod, self.acquired, now));
        }
    }

    /// Keeps calls away from the pod until it has answered a probe.
    pub fn probe(&self) {
        if self.queue.update(|state, now| state.limiter.begin_probe(&self.pod, now)) {
            let upstream = Upstream::new(self.upstream.address());
            tokio::spawn(probe_until_answered(self.queue.clone(), self.pod.clone(), upstream));
        }
    }
}

async fn probe_until_answered(queue: Arc<FunctionQueue>, pod: PodId, upstream: Upstream) {
    while queue.update(|state, _| state.limiter.slots().holds(&pod)) {
        let next = tokio::time::Instant::now() + PROBE_INTERVAL;
        let result = upstream.probe(PROBE_TIMEOUT).await;
        if result == ProbeResult::Answered {
            break;
        }
        queue.update(|state, now| {
            state.limiter.probe_failed(&pod, result == ProbeResult::Unreachable, now)
        });
        sleep_until(next).await;
    }
    queue.update(|state, now| state.limiter.end_probe(&pod, now));
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.queue.update(|state, now| {
            state.meter.end_run(now);
            state.limiter.release(&self.pod, self.acquired, self.overdue_since.get().copied(), now);
            if !state.limiter.slots().holds(&self.pod) {
                state.upstreams.remove(&self.pod);
            }
        });
    }
}
