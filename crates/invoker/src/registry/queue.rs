//! One function's limiter behind a lock, with its connection pools and the calls that wait.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use model::{FunctionKey, PodId};
use parking_lot::Mutex;
use slots::{Assignment, Report};
use telemetry::Span;
use tokio::{sync::oneshot, time::timeout_at};

use super::{CallUsage, Invoker, Slot, meter::Meter, tenant::Tenant};
use crate::{
    Failure,
    limiter::{Endpoint, FunctionLimiter, FunctionLimits, endpoints},
    upstream::Upstream,
};

/// How often a function that gives its calls away is asked for a pod.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);

pub struct FunctionQueue {
    pub key: FunctionKey,
    pub tenant: Arc<Tenant>,
    pub invoker: Arc<Invoker>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub limiter: FunctionLimiter<oneshot::Sender<Result<Slot, Failure>>>,
    /// By pod UID, so that a pod that reuses an address does not get the previous pod's
    /// connections.
    pub upstreams: HashMap<PodId, Arc<Upstream>>,
    /// The trace context of a queued call, to which the executor adds the spans of the cold start.
    trace: Option<String>,
    retried_at: Option<Instant>,
    pub meter: Meter,
}

/// A call's place in the queue, given up on drop.
struct Ticket<'a>(&'a FunctionQueue, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.state.lock().limiter.cancel(self.1);
    }
}

impl FunctionQueue {
    pub(super) fn new(key: FunctionKey, tenant: Arc<Tenant>, invoker: Arc<Invoker>) -> Self {
        Self { key, tenant, invoker, state: Mutex::default() }
    }

    /// Takes a slot, waiting in turn if none is free. `since` is when the call began.
    pub async fn acquire(
        self: &Arc<Self>,
        since: tokio::time::Instant,
        deadline: Option<tokio::time::Instant>,
        call: &Span,
    ) -> Result<Slot, Failure> {
        let queued = self.update(|state, now| {
            if let Some(endpoint) = state.limiter.try_acquire(now) {
                return Ok(Ok(self.slot_on(state, endpoint, now)));
            }
            state.limiter.check_queue()?;
            let (permit, span) = (self.tenant.enqueue()?, call.child("queue"));
            if span.is_recorded() && state.trace.is_none() {
                state.trace = span.reference();
            }
            let (sender, slot) = oneshot::channel();
            Ok(Err((slot, (Ticket(self, state.limiter.enqueue(sender)), permit, span))))
        });
        let (mut slot, _queued) = match queued? {
            Ok(slot) => return Ok(slot),
            Err(queued) => queued,
        };
        loop {
            let has_executor = self.invoker.has_executor();
            let until =
                since + self.state.lock().limiter.check_wait(since.elapsed(), has_executor)?;
            match timeout_at(deadline.map_or(until, |at| at.min(until)), &mut slot).await {
                Ok(slot) => return slot.unwrap_or(Err(Failure::ExecutorUnavailable)),
                Err(_) if deadline.is_some_and(|at| at <= until) => {
                    return Err(Failure::FunctionTimeout);
                }
                Err(_) => {}
            }
        }
    }

    /// Asks for a slot and frees it. With no call, the function would never be started again.
    pub fn retry_in_background(self: &Arc<Self>) {
        let retried_at = &mut self.state.lock().retried_at;
        if retried_at.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL) {
            *retried_at = Some(Instant::now());
            let (queue, now) = (self.clone(), tokio::time::Instant::now());
            tokio::spawn(async move {
                drop(queue.acquire(now, Some(now + RETRY_INTERVAL), &Span::default()).await);
            });
        }
    }

    pub fn count_call(self: &Arc<Self>, is_error: bool, now: Instant) {
        if self.state.lock().meter.count_call(is_error, now) {
            self.invoker.metered.lock().push(self.clone());
        }
    }

    pub(super) fn take_usage(&self) -> (CallUsage, bool) {
        self.state.lock().meter.take(Instant::now())
    }

    pub fn has_pods(&self) -> bool {
        self.state.lock().limiter.slots().holds_any()
    }

    /// Applies `change`, then gives free slots to queued calls and performs the limiter's wakeups.
    pub(super) fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        let (mut state, now, mut woken) = (self.state.lock(), Instant::now(), Vec::new());
        let result = change(&mut state, now);
        while let Some((waiter, endpoint)) =
            state.limiter.next_waiter(|| self.tenant.is_suspended(), now)
        {
            woken.push((waiter, endpoint.map(|endpoint| self.slot_on(&mut state, endpoint, now))));
        }
        let wakeups = state.limiter.take_wakeups();
        // Unlock first. If a caller has just left, its slot is dropped below, which takes the lock.
        drop(state);
        if wakeups.tick {
            self.invoker.ticking.lock().push(self.clone());
        }
        if wakeups.report {
            self.invoker.control_plane.report_changed(&self.key);
        }
        woken.into_iter().for_each(|(waiter, slot)| drop(waiter.send(slot)));
        result
    }

    pub(super) fn configure(self: &Arc<Self>, limits: FunctionLimits) {
        self.update(|state, _| {
            if state.limiter.configure(limits) {
                self.read_endpoints(state);
            }
        });
    }

    pub fn close(self: &Arc<Self>) {
        self.update(|state, now| {
            state.limiter.close(now);
            state.drop_unused_upstreams();
        });
    }

    pub(super) fn assign(self: &Arc<Self>, assignment: Assignment) {
        self.update(|state, _| {
            state.limiter.assign(assignment);
            state.drop_unused_upstreams();
        });
    }

    /// `lost` is a pod that has ended or lost its code.
    pub(super) fn refresh_endpoints(self: &Arc<Self>, lost: Option<&str>) {
        self.update(|state, _| {
            if let Some(pod) = lost {
                state.limiter.mark_gone(pod);
                // Dropping the upstream closes its idle connections, which lets a terminating pod
                // exit.
                state.upstreams.remove(pod).inspect(|upstream| upstream.abandon_overdue());
            }
            self.read_endpoints(state);
        });
    }

    pub(super) fn disconnect(self: &Arc<Self>) {
        self.update(|state, _| state.limiter.disconnect());
    }

    /// A tick also lets queued calls retry a pod that was being avoided.
    pub(super) fn tick(self: &Arc<Self>) {
        self.update(|state, _| state.limiter.tick());
    }

    pub(super) fn report(&self) -> Report {
        self.state.lock().limiter.report(Instant::now())
    }

    pub(super) fn calls_in_flight(&self) -> u32 {
        self.state.lock().limiter.slots().calls_in_flight()
    }

    pub(super) fn take_trace(&self) -> Option<String> {
        self.state.lock().trace.take()
    }

    fn read_endpoints(&self, state: &mut State) {
        let pods =
            endpoints::serving(self.invoker.control_plane.pods(&self.key.namespace), &self.key);
        state.limiter.set_endpoints(&pods, self.invoker.has_executor());
        state.drop_unused_upstreams();
    }

    fn slot_on(
        self: &Arc<Self>,
        state: &mut State,
        (pod, address): Endpoint,
        now: Instant,
    ) -> Slot {
        let new = || match state.limiter.slots().has_slots_on(&pod) {
            true => Arc::new(Upstream::with_slots(address)),
            false => Arc::new(Upstream::new(address)),
        };
        let upstream = state.upstreams.entry(pod.clone()).or_insert_with(new).clone();
        if state.meter.start_run(now) {
            self.invoker.metered.lock().push(self.clone());
        }
        Slot::new(self.clone(), pod, upstream, now)
    }
}

impl Drop for FunctionQueue {
    fn drop(&mut self) {
        self.invoker.queues.remove_if(&self.key, |_, queue| queue.strong_count() == 0);
    }
}

impl State {
    fn drop_unused_upstreams(&mut self) {
        self.upstreams.retain(|pod, _| self.limiter.slots().holds(pod));
    }
}
