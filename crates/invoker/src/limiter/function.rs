//! One function's limiter in one router: its slots, its queued calls, and when to report to the
//! executor.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use model::{FunctionPod, Limit, PodId};
use slots::{Assignment, Capacity, Grant, LocalSlots, Observation, Report, ReportPriority};

use crate::Failure;

/// Routine use is reported at most this often, so that a warm call sends no message to the
/// executor.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a router goes without an executor before it counts slots by itself. A change of leader
/// is faster, so an upgrade never loosens `requestsPerPod`.
pub const FALL_BACK_AFTER: Duration = Duration::from_secs(3);
/// The most calls that may be queued for one function in one router.
const MAX_QUEUED_CALLS: usize = 1024;

/// The limits from a Function's spec that apply before a call is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FunctionLimits {
    pub requests_per_pod: u32,
    /// How long a call waits for a pod to start.
    pub start: Duration,
    /// How long a call waits for a slot when no more pods may start.
    pub queue: Duration,
}

/// The pod that a call is to be sent to.
pub type Endpoint = (PodId, SocketAddr);

/// The actions that the limiter's owner must take.
#[derive(Debug, Default)]
pub struct Wakeups {
    /// Send the executor a report.
    pub report: bool,
    /// Call [`FunctionLimiter::tick`] within [`REPORT_INTERVAL`].
    pub tick: bool,
}

/// `W` is the owner's handle for a queued call. After each change, call
/// [`next_waiter`](Self::next_waiter) until it returns `None`, and then
/// [`take_wakeups`](Self::take_wakeups).
pub struct FunctionLimiter<W> {
    slots: LocalSlots,
    limits: FunctionLimits,
    waiting: BTreeMap<u64, W>,
    tickets: u64,
    /// Pods with a probe in progress.
    probed: BTreeSet<PodId>,
    /// The function or its tenant is gone.
    closed: bool,
    /// A tick is scheduled and will send a report, so a call need not ask for a report.
    is_ticking: bool,
    used_since_tick: bool,
    wakeups: Wakeups,
}

impl<W> Default for FunctionLimiter<W> {
    fn default() -> Self {
        let (slots, limits, waiting, probed, wakeups) = Default::default();
        Self {
            slots,
            limits,
            waiting,
            tickets: 0,
            probed,
            closed: false,
            is_ticking: false,
            used_since_tick: false,
            wakeups,
        }
    }
}

/// Acquiring and releasing slots.
impl<W> FunctionLimiter<W> {
    /// Takes a free slot, unless earlier calls wait for one.
    pub fn try_acquire(&mut self, now: Instant) -> Option<Endpoint> {
        self.waiting.is_empty().then(|| self.acquire(now))?
    }

    /// Whether a call that has found no slot may wait for one.
    pub fn check_queue(&self) -> Result<(), Failure> {
        let is_full = self.waiting.len() >= MAX_QUEUED_CALLS;
        self.rejection().or(is_full.then_some(Failure::CapacityExceeded)).map_or(Ok(()), Err)
    }

    /// Queues a call, and returns a ticket for [`cancel`](Self::cancel).
    pub fn enqueue(&mut self, waiter: W) -> u64 {
        self.tickets += 1;
        self.waiting.insert(self.tickets, waiter);
        self.record_use(ReportPriority::Now);
        self.tickets
    }

    pub fn cancel(&mut self, ticket: u64) -> Option<W> {
        self.waiting.remove(&ticket)
    }

    /// Checks a call that has `waited` this long. Returns the total wait at which to check again,
    /// or the failure if the call has timed out.
    pub fn check_wait(&self, waited: Duration, has_executor: bool) -> Result<Duration, Failure> {
        let FunctionLimits { start, queue, .. } = self.limits;
        let (limit, failure) = match self.slots.capacity() {
            Capacity::AtLimit => (queue, Failure::CapacityExceeded),
            _ if has_executor => (start, Failure::SpecializationFailed),
            _ => (start, Failure::ExecutorUnavailable),
        };
        // The capacity may change meanwhile, so check again at whichever timeout comes next.
        let next = [start, queue].into_iter().filter(|next| *next > waited).min();
        next.filter(|_| waited < limit).ok_or(failure)
    }

    /// Dequeues the first queued call, if it can be given a slot or must be rejected.
    pub fn next_waiter(
        &mut self,
        is_suspended: impl Fn() -> bool,
        now: Instant,
    ) -> Option<(W, Result<Endpoint, Failure>)> {
        self.waiting.first_key_value()?;
        // The limiter ticks while calls wait, so a suspension soon reaches them.
        let suspension = is_suspended().then_some(Err(Failure::Suspended));
        let result = suspension.or_else(|| self.acquire(now).map(Ok));
        let result = result.or_else(|| self.rejection().map(Err))?;
        Some((self.waiting.pop_first()?.1, result))
    }

    /// Frees a slot. `overdue_since` is when its call passed the time limit, if it did.
    pub fn release(
        &mut self,
        pod: &str,
        acquired: Instant,
        overdue_since: Option<Instant>,
        now: Instant,
    ) {
        if let Some(since) = overdue_since {
            self.slots.observe(pod, Observation::OverdueEnded { since }, now);
            self.wakeups.report = true;
        }
        let priority = self.slots.release(pod, acquired, now);
        self.record_use(priority);
    }

    fn acquire(&mut self, now: Instant) -> Option<Endpoint> {
        let endpoint = self.slots.acquire(now)?;
        self.record_use(if self.slots.is_single_use() {
            ReportPriority::Now
        } else {
            ReportPriority::Eventually
        });
        Some(endpoint)
    }

    fn rejection(&self) -> Option<Failure> {
        match self.slots.capacity() {
            _ if self.closed => Some(Failure::NotFound),
            Capacity::Failing => Some(Failure::SpecializationFailed),
            Capacity::OverLimit => Some(Failure::OverLimit(Limit::Pods)),
            Capacity::Growing | Capacity::AtLimit => None,
        }
    }
}

/// Pod health, as observed by calls.
impl<W> FunctionLimiter<W> {
    /// Records that the pod accepts no connections.
    pub fn mark_broken(&mut self, pod: &str, now: Instant) {
        self.slots.mark_broken(pod, now);
        self.wakeups.report = true;
    }

    /// Records that a call, sent to the pod at time `sent`, has just passed its time limit.
    pub fn mark_overdue(&mut self, pod: &str, sent: Instant, now: Instant) {
        self.slots.observe(pod, Observation::TimedOut { sent }, now);
        self.wakeups.report = true;
    }

    /// Keeps calls away from the pod until [`end_probe`](Self::end_probe). Returns false if the pod
    /// is already being probed.
    pub fn begin_probe(&mut self, pod: &PodId, now: Instant) -> bool {
        let is_new = self.probed.insert(pod.clone());
        if is_new {
            self.slots.observe(pod, Observation::ProbeSent, now);
        }
        is_new
    }

    /// Records a failed probe attempt. Every failure is reported, since the leader that got the
    /// previous report may have been lost too.
    pub fn probe_failed(&mut self, pod: &str, is_unreachable: bool, now: Instant) {
        if is_unreachable {
            self.slots.mark_broken(pod, now);
        }
        self.wakeups.report = true;
    }

    pub fn end_probe(&mut self, pod: &str, now: Instant) {
        self.probed.remove(pod);
        self.slots.observe(pod, Observation::ProbeAnswered, now);
        self.wakeups.report = true;
    }
}

/// Updates from the watches and the executor.
impl<W> FunctionLimiter<W> {
    /// Sets the limits, and undoes [`close`](Self::close). If it returns true, set the endpoints
    /// again.
    pub fn configure(&mut self, limits: FunctionLimits) -> bool {
        if self.closed {
            // It has echoed assignments without taking their slots, so the executor must resend.
            self.slots.fall_back(Vec::new());
        }
        std::mem::take(&mut self.closed) | (std::mem::replace(&mut self.limits, limits) != limits)
    }

    /// Rejects the queued calls, and releases every slot that is not in use.
    pub fn close(&mut self, now: Instant) {
        self.closed = true;
        self.wakeups.report |= !self.report(now).is_empty();
        self.set_endpoints(&[], false);
    }

    /// Replaces the set of serving pods. Without an executor, this router counts their slots by
    /// itself.
    pub fn set_endpoints(&mut self, pods: &[Arc<FunctionPod>], has_executor: bool) {
        let pods = if self.closed { &[] } else { pods };
        let endpoints = |needs_slots| {
            let pods = pods.iter().filter(move |pod| pod.needs_slots() == needs_slots);
            pods.filter_map(|pod| Some((pod.uid.clone(), pod.address?)))
        };
        self.slots.set_deployment_pods(endpoints(false));
        if self.closed || !has_executor {
            let slots = self.limits.requests_per_pod;
            self.slots.fall_back(
                endpoints(true).map(|(pod, address)| Grant { pod, address, slots }).collect(),
            );
        }
    }

    /// Records that the pod has ended or lost its loaded code.
    pub fn mark_gone(&mut self, pod: &str) {
        self.wakeups.report |= self.slots.holds(pod);
        self.slots.mark_gone(pod);
    }

    pub fn assign(&mut self, mut assignment: Assignment) {
        if self.closed {
            assignment.grants.clear();
        }
        self.slots.assign(assignment);
        self.wakeups.report = true;
    }

    /// The stream to the executor has ended.
    pub fn disconnect(&mut self) {
        self.slots.disconnect();
    }
}

/// Reports to the executor.
impl<W> FunctionLimiter<W> {
    pub fn slots(&self) -> &LocalSlots {
        &self.slots
    }

    pub fn report(&self, now: Instant) -> Report {
        self.slots.report(self.waiting.len().try_into().unwrap_or(u32::MAX), now)
    }

    pub fn tick(&mut self) {
        // Waiting calls count as use until the next tick, which then reports those that gave up.
        let has_waiting = !self.waiting.is_empty();
        self.is_ticking = std::mem::replace(&mut self.used_since_tick, has_waiting) || has_waiting;
        self.wakeups.tick |= self.is_ticking;
        self.wakeups.report |= self.is_ticking;
    }

    pub fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.wakeups)
    }

    fn record_use(&mut self, priority: ReportPriority) {
        self.used_since_tick = true;
        // The first call after an idle period is reported at once, or the executor might reap its
        // pod as idle.
        let was_quiet = !std::mem::replace(&mut self.is_ticking, true);
        self.wakeups.tick |= was_quiet;
        self.wakeups.report |= was_quiet || priority == ReportPriority::Now;
    }
}
