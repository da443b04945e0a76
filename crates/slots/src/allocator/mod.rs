//! The executor's side of the protocol: one function's pods, and each router's slots on them.

mod backlog;
mod crash_loop;
mod handovers;
mod hung;
mod policy;
mod router_slots;
mod scaling;
mod sharing;
mod trial;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    backlog::Backlog, crash_loop::CrashLoop, handovers::Handovers, router_slots::RouterSlots,
    trial::Trial,
};
pub use self::{
    hung::Hang,
    policy::{Action, Mode, Policy, StartId, Supply, Usage},
};
use crate::{Assignment, Capacity, Grant, PodId, Report, RouterId, Version};

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// Used when the function's own time limit is unknown, because the function was deleted before this
/// leader was elected.
const DEFAULT_MAX_CALL_DURATION: Duration = Duration::from_secs(300);

/// Numbers one leader's assignments. All allocators share one counter, so that versions are unique.
#[derive(Clone, Copy, Debug)]
pub struct VersionCounter(Version);

impl VersionCounter {
    pub fn new(term: u64) -> Self {
        Self(Version { term, sequence: 0 })
    }

    pub fn next_version(&mut self) -> Version {
        self.0.sequence += 1;
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointState {
    Serving,
    Draining { since: Instant },
    Deleting,
}

#[derive(Debug)]
struct Pod {
    address: SocketAddr,
    revision: Arc<str>,
    state: EndpointState,
    served_label_cleared: bool,
    /// The pod accepts no connections. Its calls may hang until their time limit, so it does not
    /// count towards `max_pods`, where it would block its replacement.
    unreachable: bool,
    loaded: Instant,
    last_use: Instant,
}

#[derive(Debug)]
struct Start {
    revision: Arc<str>,
    began: Instant,
    is_warm: bool,
}

/// Allocates one function's pods and slots. Report events to it, then call [`step`](Self::step).
#[derive(Debug)]
pub struct SlotAllocator {
    mode: Mode,
    pods: BTreeMap<PodId, Pod>,
    by_router: BTreeMap<RouterId, RouterSlots>,
    starts: BTreeMap<StartId, Start>,
    last_start_id: u64,
    trial: Trial,
    /// The revision that loaded last.
    last_loaded: Option<Arc<str>>,
    last_use: Option<Instant>,
    last_call: Option<Instant>,
    /// The revision, or lack of one, that failures and crashes are counted for.
    backoff_revision: Option<Option<Arc<str>>>,
    failures: u32,
    crashes: CrashLoop,
    backlog: Backlog,
    handovers: Handovers,
    /// Calls are waiting, and the function may not start another pod.
    is_starved: bool,
    backoff_until: Option<Instant>,
    polling_until: Option<Instant>,
    max_call_duration: Duration,
}

impl Default for SlotAllocator {
    fn default() -> Self {
        Self {
            mode: Mode::Wait,
            pods: BTreeMap::new(),
            by_router: BTreeMap::new(),
            starts: BTreeMap::new(),
            last_start_id: 0,
            trial: Trial::default(),
            last_loaded: None,
            last_use: None,
            last_call: None,
            backoff_revision: None,
            failures: 0,
            crashes: CrashLoop::default(),
            backlog: Backlog::default(),
            handovers: Handovers::default(),
            is_starved: false,
            backoff_until: None,
            polling_until: None,
            max_call_duration: DEFAULT_MAX_CALL_DURATION,
        }
    }
}

impl SlotAllocator {
    pub fn set_mode(&mut self, mode: Mode) {
        if let Mode::Serve(policy) = &mode {
            self.max_call_duration = policy.max_call_duration;
        }
        // An exit may be recorded before the first revision is known, and must not be forgotten then.
        if mode != Mode::Wait {
            let revision = mode.revision().cloned();
            if self.backoff_revision.replace(revision.clone()).is_some_and(|old| old != revision) {
                (self.failures, self.backoff_until, self.crashes) = Default::default();
            }
        }
        self.mode = mode;
    }

    pub fn apply_report(&mut self, router: &RouterId, report: &Report, now: Instant) {
        self.last_call = self.last_call.max(report.idle.and_then(|idle| now.checked_sub(idle)));
        self.last_use = self.last_use.max(self.last_call);
        self.backlog.record_calls(report.run_time, self.last_call);
        if report.is_empty() && !self.by_router.contains_key(router) {
            return;
        }
        let router_slots =
            self.by_router.entry(router.clone()).or_insert_with(|| RouterSlots::new(now));
        if router_slots.apply_report(report, now) {
            self.drain_if_single_use(router, now);
        }
        for usage in &report.pods {
            let used = if usage.busy > 0 {
                Some(now)
            } else {
                usage.idle.and_then(|idle| now.checked_sub(idle))
            };
            if let Some((pod, used)) = self.pods.get_mut(&usage.pod).zip(used) {
                pod.last_use = pod.last_use.max(used);
            }
            if usage.unusable {
                self.drain(&usage.pod, now);
                let stall = report.stalls.iter().find(|stall| stall.pod == usage.pod);
                // A single-use pod is unusable from its first call on, and is probed when that is late.
                let is_single_use = matches!(&self.mode, Mode::Serve(policy) if policy.single_use);
                let stall = stall.filter(|stall| !is_single_use || stall.overdue_calls == 0);
                if stall.is_some_and(|stall| stall.unresponsive_for.is_some()) {
                    self.pods.entry(usage.pod.clone()).and_modify(|pod| pod.unreachable = true);
                }
            }
        }
    }

    /// A disconnected router keeps its slots. A router that reconnects is sent its assignment
    /// again.
    pub fn set_connected(&mut self, router: &RouterId, connected: bool) {
        if let Some(router_slots) = self.by_router.get_mut(router) {
            router_slots.connected = connected;
            router_slots.needs_resend = true;
        }
    }

    pub fn router_gone(&mut self, router: &RouterId, now: Instant) {
        self.drain_if_single_use(router, now);
        self.last_use = self.last_use.max(self.by_router.get(router).map(|_| now));
        // The router's last calls were not reported, so the idle time of its pods starts now.
        for id in
            self.by_router.remove(router).iter().flat_map(|router_slots| router_slots.pods.keys())
        {
            self.pods.entry(id.clone()).and_modify(|pod| pod.last_use = now);
        }
    }

    /// Adds a pod that has loaded `revision`. A pod that is already known is left unchanged.
    pub fn adopt(&mut self, id: PodId, address: SocketAddr, revision: Arc<str>, now: Instant) {
        let pod = Pod {
            address,
            revision,
            state: EndpointState::Serving,
            served_label_cleared: false,
            unreachable: false,
            loaded: now,
            last_use: now,
        };
        self.pods.entry(id).or_insert(pod);
    }

    /// Sends no more calls to this pod, and deletes it once those in flight have ended.
    pub fn drain(&mut self, id: &str, now: Instant) {
        if let Some(pod) = self.pods.get_mut(id).filter(|pod| pod.state == EndpointState::Serving) {
            pod.state = EndpointState::Draining { since: now };
        }
    }

    pub fn pod_gone(&mut self, id: &str) {
        self.pods.remove(id);
        self.by_router
            .values_mut()
            .for_each(|router_slots| router_slots.stalls.retain(|pod, _| **pod != *id));
    }

    /// Records that the function's process exited by itself. After repeated exits, starts back off.
    pub fn pod_exited(&mut self, now: Instant) {
        self.crashes.record_exit(now);
    }

    /// Whether calls are rejected because the function's process keeps exiting.
    pub fn is_crash_looping(&self) -> bool {
        self.crashes.is_backing_off() && self.serving().next().is_none() && self.starts.is_empty()
    }

    pub fn start_succeeded(
        &mut self,
        start: StartId,
        id: PodId,
        address: SocketAddr,
        now: Instant,
    ) {
        if let Some(revision) = self.trial.end(start) {
            self.adopt(id, address, revision, now);
        } else if let Some(Start { revision, began, is_warm }) = self.starts.remove(&start) {
            self.backlog.record_start(is_warm, began, now);
            self.handovers = Handovers::default();
            if self.mode.revision() == Some(&revision) {
                (self.failures, self.backoff_until) = (0, None);
            }
            self.last_loaded = Some(revision.clone());
            self.adopt(id, address, revision, now);
        }
    }

    /// Backs off starts of that revision. Calls are rejected meanwhile, unless a pod is serving.
    pub fn start_failed(&mut self, start: StartId, now: Instant) {
        let revision = self.starts.remove(&start).map(|start| start.revision);
        // A revision that has failed may come back as a trial, which must not follow at once.
        if let Some(failed) =
            self.trial.end(start).or(revision.clone().filter(|_| !self.has_trial_policy()))
        {
            self.trial.back_off(failed, now);
        }
        if revision.is_some()
            && revision.as_ref() == self.mode.revision()
            && self.backoff_until.is_none()
        {
            let backoff = MIN_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures));
            self.backoff_until = Some(now + backoff.min(MAX_BACKOFF));
            self.failures = self.failures.saturating_add(1);
            self.last_loaded = None;
        }
    }

    /// Forgets a start that ended through no fault of the function. Another may follow at once.
    pub fn start_abandoned(&mut self, start: StartId) {
        self.trial.end(start);
        self.starts.remove(&start);
    }

    /// `supply` is called only if a pod may be needed.
    pub fn step(
        &mut self,
        sequence: &mut VersionCounter,
        now: Instant,
        supply: impl FnOnce() -> Supply,
    ) -> Vec<Action> {
        let mut actions = Vec::new();
        self.backoff_until.take_if(|until| *until <= now);
        self.backlog.review_at = None;
        let is_stable = |pod: &Pod| pod.loaded + crash_loop::STABLE_AFTER <= now;
        let has_stable_pod = self.serving().any(|(_, pod)| is_stable(pod));
        self.crashes.advance(now, has_stable_pod);
        self.by_router.values_mut().for_each(|router_slots| router_slots.advance(now));
        let (capacity, single_use) = match self.mode.clone() {
            Mode::Wait => return actions,
            Mode::Serve(policy) => {
                self.replace_hung(&policy, now, &mut actions);
                self.retire_pods(&policy, now);
                self.trim_grants(policy.slots_per_pod);
                self.share_slots(&policy, now);
                let capacity = self.start_pods(&policy, now, supply, &mut actions);
                self.start_trial(&policy, now, &mut actions);
                self.is_starved = capacity == Capacity::AtLimit && self.usage().has_waiting_calls;
                if self.hang_deadlines(&policy).any(|(.., at)| at <= now) {
                    self.replace_hung(&policy, now, &mut actions);
                    self.trim_grants(policy.slots_per_pod);
                }
                (capacity, policy.single_use)
            }
            Mode::Close => {
                self.pods
                    .keys()
                    .cloned()
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|id| self.drain(id, now));
                self.trim_grants(0);
                self.polling_until = None;
                (Capacity::Growing, false)
            }
        };
        self.send_assignments(capacity, single_use, sequence, now, &mut actions);
        self.delete_drained(now, &mut actions);
        actions
    }

    /// When `step` must run next, even if no event arrives.
    pub fn deadline(&self) -> Option<Instant> {
        let idle = match &self.mode {
            Mode::Wait => return None,
            Mode::Serve(policy) => {
                let hangs = self.hang_deadlines(policy).map(|(.., at)| at);
                self.idle_deadlines(policy)
                    .map(|(_, at)| at)
                    .chain(hangs)
                    .chain(self.trial.backoff_until)
                    .min()
            }
            Mode::Close => None,
        };
        let drained = self.pods.values().filter_map(|pod| match pod.state {
            EndpointState::Draining { since } => Some(since + self.max_call_duration),
            EndpointState::Serving | EndpointState::Deleting => None,
        });
        let timers = [
            idle,
            self.backoff_until,
            self.polling_until,
            self.crashes.deadline(),
            self.backlog.review_at,
        ];
        let silences = self.by_router.values().filter_map(RouterSlots::deadline);
        drained.chain(timers.into_iter().flatten()).chain(silences).min()
    }

    /// Whether the allocator has no state, and so can be dropped. Recent failures count as state,
    /// to keep their backoff.
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
            && self.by_router.is_empty()
            && self.starting() == 0
            && self.failures == 0
            && self.crashes.deadline().is_none()
    }

    pub fn endpoint_state(&self, id: &str) -> Option<EndpointState> {
        self.pods.get(id).map(|pod| pod.state)
    }

    /// The pods on which routers hold slots that this allocator did not grant.
    pub fn unknown_pods(&self) -> impl Iterator<Item = &PodId> {
        let held = self.by_router.values().flat_map(|router_slots| router_slots.pods.keys());
        held.filter(|pod| !self.pods.contains_key(*pod))
    }

    pub fn starting(&self) -> usize {
        self.starts.len() + self.trial.count()
    }

    /// Whether it would start a pod for `min_pods`, if the tenant's limit had room.
    pub fn lacks_pods(&self) -> bool {
        let Mode::Serve(policy) = &self.mode else { return false };
        policy.revision.is_some() && !self.is_backing_off() && self.missing_pods(policy) > 0
    }

    pub fn routers(&self) -> impl Iterator<Item = &RouterId> {
        self.by_router.keys()
    }

    pub fn usage(&self) -> Usage {
        let is_busy = |router_slots: &RouterSlots| {
            router_slots.open_calls > 0 || router_slots.pods.values().any(|slots| slots.busy > 0)
        };
        Usage {
            has_waiting_calls: self
                .by_router
                .values()
                .any(|router_slots| router_slots.is_responsive() && router_slots.waiting > 0),
            open_calls: (self.by_router.values().filter(|it| it.is_responsive()))
                .fold(0, |sum: u32, it| {
                    sum.saturating_add(it.open_calls).saturating_add(it.waiting)
                }),
            has_running_calls: self.by_router.values().any(is_busy),
            last_use: self.last_use,
            last_call: self.last_call,
        }
    }

    fn serving(&self) -> impl Iterator<Item = (&PodId, &Pod)> {
        self.pods.iter().filter(|(_, pod)| pod.state == EndpointState::Serving)
    }

    fn is_backing_off(&self) -> bool {
        self.backoff_until.is_some() || self.crashes.is_backing_off()
    }

    fn has_trial_policy(&self) -> bool {
        matches!(&self.mode, Mode::Serve(policy) if policy.trial.is_some())
    }

    /// The pods and starts that count towards `max_pods`.
    fn counted_pods(&self) -> usize {
        self.pods.values().filter(|pod| !pod.unreachable).count() + self.starting()
    }

    fn next_start_id(&mut self) -> StartId {
        self.last_start_id += 1;
        StartId(self.last_start_id)
    }

    fn is_serving(&self, id: &str) -> bool {
        self.endpoint_state(id) == Some(EndpointState::Serving)
    }

    /// Drains a router's single-use pods when the router has lost its state, because nothing then
    /// records whether they have served their one call.
    fn drain_if_single_use(&mut self, router: &RouterId, now: Instant) {
        let sent = self.by_router.get(router).and_then(|router_slots| router_slots.sent.clone());
        for grant in sent.iter().filter(|sent| sent.single_use).flat_map(|sent| &sent.grants) {
            self.drain(&grant.pod, now);
        }
    }

    fn send_assignments(
        &mut self,
        capacity: Capacity,
        single_use: bool,
        sequence: &mut VersionCounter,
        now: Instant,
        actions: &mut Vec<Action>,
    ) {
        let pods = &self.pods;
        self.by_router.retain(|router, router_slots| {
            if !router_slots.connected {
                return true;
            }
            let granted = router_slots.pods.iter().filter(|(_, slots)| slots.granted > 0);
            let grants = granted.filter_map(|(pod, slots)| {
                Some(Grant {
                    pod: pod.clone(),
                    address: pods.get(pod)?.address,
                    slots: slots.granted,
                })
            });
            let version = router_slots.sent.as_ref().map(|sent| sent.version).unwrap_or_default();
            let mut next = Assignment { version, grants: grants.collect(), single_use, capacity };
            if std::mem::take(&mut router_slots.needs_resend)
                || router_slots.sent.as_ref() != Some(&next)
            {
                next.version = sequence.next_version();
                router_slots.sent = Some(next.clone());
                router_slots.await_answer(now);
                actions.push(Action::Assign(router.clone(), next));
            }
            // Keep a router that is rejecting calls, so that it is told when the function recovers.
            !(router_slots.answered
                && router_slots.is_empty()
                && !matches!(capacity, Capacity::Failing | Capacity::OverLimit))
        });
    }
}
