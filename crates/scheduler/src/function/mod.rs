//! One function in use: reads what the caches say of it, and reconciles its pods with that.

mod autoscaler;
mod deployment_pods;
mod pool_pods;
mod pool_use;
mod replicas;
mod snapshot;
mod starts;
mod state;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use model::{Fault, FunctionPod, PodId, reasons};
use slots::{Action, Assignment, Hang, Mode, Policy, Report, RouterId, SlotAllocator, Supply};

use self::{
    deployment_pods::DeploymentPods,
    pool_pods::PoolPods,
    pool_use::PoolUse,
    snapshot::Snapshot,
    starts::{Owner, Starts},
    state::{FunctionState, Input},
};
use crate::{
    caches::{Function, FunctionLookup, TenantState, Unresolved},
    context::Context,
    effect::{Effect, Outcome, PodPatch, TaskResult},
    start::{Target, count_warm_pods},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait for a window to open or close, so that a jump of the wall clock is noticed.
const MAX_WINDOW_WAIT: Duration = Duration::from_secs(60);
const OUTAGE_POLL_INTERVAL: Duration = Duration::from_secs(10);

pub struct FunctionController {
    state: FunctionState,
    snapshot: Snapshot,
    pool: PoolPods,
    deployment: DeploymentPods,
    starts: Starts,
    pool_use: PoolUse,
    policy: Option<Policy>,
    watches_configs: bool,
    /// What [`Effect::InUse`] last said.
    is_in_use: bool,
    /// When the number of provisioned pods may change.
    provisioned_until: Option<Instant>,
    /// Whether the cache showed pods for it at the last reading.
    has_pods: bool,
    /// Whether the API server was out of reach at the last reading.
    is_cut_off: bool,
    /// When the caches were last read. `None` if they must be read before the next reconcile.
    read_at: Option<Instant>,
}

/// Events. Each must be followed by [`reconcile`](Self::reconcile).
impl FunctionController {
    pub fn new(now: Instant) -> Self {
        Self {
            state: FunctionState::AwaitingTenant,
            snapshot: Snapshot::default(),
            pool: PoolPods::default(),
            deployment: DeploymentPods::new(now),
            starts: Starts::default(),
            pool_use: PoolUse::default(),
            policy: None,
            watches_configs: false,
            is_in_use: false,
            provisioned_until: None,
            has_pods: false,
            is_cut_off: false,
            read_at: None,
        }
    }

    /// The caches have changed, or a deadline has passed.
    pub fn refresh(&mut self, cx: &mut Context) {
        self.read_at = None;
        self.starts.poll(cx);
    }

    /// A pod that it has reserved has changed.
    pub fn pod_changed(&mut self, cx: &mut Context) {
        self.read_at.take_if(|_| self.pool.has_reservations());
        self.starts.poll(cx);
    }

    /// The tenant has room for a pod that no call asks for.
    pub fn admit_load(&mut self, _: &mut Context) {
        if self.awaits_verifying() {
            (self.snapshot.may_verify, self.read_at) = (true, None);
        }
    }

    pub fn admit_start(&mut self, number: u64, cx: &mut Context) {
        self.starts.admit(number, cx);
    }

    pub fn task_ended(&mut self, task: u64, result: &TaskResult, cx: &mut Context) {
        if cx.tasks.remove(&task) && !self.starts.task_ended(task, result, cx) {
            self.pool.task_ended(task, result, cx);
            self.deployment.replicas.task_ended(task);
            self.read_at = None;
        }
    }

    pub fn apply_report(&mut self, router: &RouterId, report: &Report, trace: &str, now: Instant) {
        let unknown_pods = self.allocator().unknown_pods().count();
        self.pool.allocator.apply_report(router, report, now);
        if self.allocator().unknown_pods().count() > unknown_pods {
            self.read_at = None;
        }
        let is_replaceable =
            self.snapshot.trace.is_empty() || !self.allocator().usage().has_waiting_calls;
        if is_replaceable && *self.snapshot.trace != *trace {
            self.snapshot.trace = trace.into();
        }
    }

    /// A `onceOnly` function may well exit after its one call.
    pub fn pod_crashed(&mut self, now: Instant) {
        if !self.snapshot.is_once_only() {
            self.pool.allocator.pod_exited(now);
        }
    }

    pub fn allocator_mut(&mut self) -> &mut SlotAllocator {
        &mut self.pool.allocator
    }
}

/// Reading the caches.
impl FunctionController {
    fn read_caches(&mut self, cx: &mut Context) {
        let pods = cx.pods();
        (self.read_at, self.has_pods) = (Some(cx.now.instant), !pods.is_empty());
        self.is_cut_off = !cx.caches.can_write();
        let input = match cx.tenant {
            TenantState::Unknown | TenantState::Pending => Input::TenantPending,
            _ if !cx.routers_are_synced => Input::RoutersPending,
            TenantState::Leaving => self.read_function(None, &pods, cx),
            TenantState::Serving => match cx.caches.function(cx.key, cx.now.wall) {
                FunctionLookup::Unknown => Input::WatchDown,
                FunctionLookup::Absent => self.read_function(None, &pods, cx),
                FunctionLookup::Found(function) => self.read_function(Some(*function), &pods, cx),
            },
        };
        self.state = self.state.next(input);
        let mode = match self.state {
            FunctionState::Deleted => Mode::Close,
            FunctionState::Unused | FunctionState::Blocked | FunctionState::Serving => {
                let (serves, fails) = (self.deployment.is_serving(), self.deployment.is_failing());
                let policy =
                    self.snapshot.policy(self.policy.take(), &self.pool.allocator, serves, fails);
                let mut policy = self.policy.insert(policy).clone();
                // An idle pod could be neither deleted nor replaced, so it stays in service.
                if self.is_cut_off {
                    policy.retained_pods = usize::MAX;
                }
                Mode::Serve(policy)
            }
            _ => Mode::Wait,
        };
        self.pool.allocator.set_mode(mode);
    }

    fn read_function(
        &mut self,
        function: Option<Function>,
        pods: &[Arc<FunctionPod>],
        cx: &mut Context,
    ) -> Input {
        self.pool.read(pods, &self.snapshot, cx);
        let was_in_use = self.has_pods || !self.allocator().is_empty() || self.awaits_fix();
        let id = |snapshot: &Snapshot| snapshot.revision().map(|revision| revision.id.clone());
        let (old_revision, was_out_of_quota) = (id(&self.snapshot), self.snapshot.out_of_quota);
        self.snapshot.set_function(function);
        self.snapshot.read_quota(cx);
        self.snapshot.read_references(cx.now.instant);
        let is_in_use =
            was_in_use || self.snapshot.needs_verifying() || self.snapshot.provisioned_pods() > 0;
        let until = self.snapshot.spec().and_then(|spec| spec.provisioned_until);
        let wait =
            |until| Duration::try_from(cx.now.wall.duration_until(until)).unwrap_or_default();
        self.provisioned_until =
            until.map(|until| cx.now.instant + wait(until).min(MAX_WINDOW_WAIT));
        self.watch_configs(is_in_use && self.uses_configs(), cx);

        let is_new_revision = id(&self.snapshot) != old_revision;
        if is_new_revision {
            self.deployment.forget_failures();
            self.snapshot.fallback_fails = false;
            if self.snapshot.fault.is_some() {
                self.snapshot.forget_failure(cx);
            }
        }
        let cancels = is_new_revision || (self.snapshot.out_of_quota && !was_out_of_quota);
        if cancels && self.finish_starts(true, cx) {
            // The pods that they had claimed must count before any new start does.
            self.pool.read(pods, &self.snapshot, cx);
        }
        let is_pooled_and_loaded = |pod: &Arc<FunctionPod>| {
            pod.needs_slots() && pod.is_serving() && self.snapshot.is_current(pod, cx)
        };
        if pods.iter().any(is_pooled_and_loaded) {
            self.snapshot.record_code(true, cx);
        }
        self.deployment.read(pods, &mut self.snapshot, cx);
        match self.snapshot.function.as_ref().map(|function| &function.revision) {
            None => Input::Absent,
            Some(Err(Unresolved::ConfigsUnread)) => Input::ConfigsUnread,
            Some(Err(Unresolved::Blocked)) => Input::Unresolved { is_in_use },
            Some(Ok(_)) => Input::Resolved,
        }
    }

    fn uses_configs(&self) -> bool {
        self.snapshot.spec().is_some_and(|spec| spec.uses_configs)
    }

    /// It is said again at each reading, since the spec may name others by then.
    fn watch_configs(&mut self, watches: bool, cx: &mut Context) {
        if std::mem::replace(&mut self.watches_configs, watches) || watches {
            cx.emit(Effect::WatchConfigs(cx.key.clone(), watches));
        }
    }

    fn awaits_fix(&self) -> bool {
        self.state == FunctionState::Blocked || self.snapshot.fault.is_some()
    }

    /// Whether the last reading is outdated in a way that no change of this function announces.
    fn needs_reading(&self) -> bool {
        // Its first call makes a function one in use, whose Secrets must be read.
        let lacks_configs =
            !self.watches_configs && !self.allocator().is_empty() && self.uses_configs();
        // Quota is freed by changes to other resources.
        let wants_quota = self.snapshot.out_of_quota && self.allocator().usage().has_waiting_calls;
        self.state.exists() && (lacks_configs || wants_quota)
    }
}

/// Acting.
impl FunctionController {
    /// Gives the assignments to send, and whether the caches were read. `other_starts` counts the
    /// [pending pods](Self::pending_pods) of the tenant's other functions.
    pub fn reconcile(
        &mut self,
        other_starts: usize,
        cx: &mut Context,
    ) -> (Vec<(RouterId, Assignment)>, bool) {
        let is_outdated = self.finish_starts(false, cx) || self.read_at.is_none();
        if is_outdated {
            self.read_caches(cx);
        }
        if !is_outdated && self.needs_reading() {
            self.read_caches(cx);
        }
        let assignments = self.step_allocator(other_starts, cx);
        if self.snapshot.fault.is_none()
            && let Some(fault) = self.cause_of_delay(cx)
        {
            self.snapshot.record(Err(fault), cx);
        }
        let usage = self.allocator().usage();
        if self.state.exists() {
            self.deployment.reconcile(usage, &self.snapshot, &mut self.starts, cx);
        }
        if matches!(self.state, FunctionState::Serving | FunctionState::Blocked) {
            self.pool.label_provisioned(self.snapshot.provisioned_pods() > 0, cx);
        }
        let is_unused = self.allocator().routers().next().is_none() && self.deployment.is_idle();
        self.report_use(usage.has_waiting_calls || (self.is_in_use && !is_unused), cx);
        let starts = self.allocator().starting() > 0 || self.deployment.awaits_shared_pod();
        self.pool_use.report(usage, starts, &self.snapshot, cx);
        (assignments, is_outdated)
    }

    fn report_use(&mut self, is_in_use: bool, cx: &mut Context) {
        if std::mem::replace(&mut self.is_in_use, is_in_use) != is_in_use {
            cx.emit(Effect::InUse(cx.key.clone(), is_in_use));
        }
    }

    /// Why calls wait although no start has failed.
    fn cause_of_delay(&self, cx: &Context) -> Option<Fault> {
        if self.allocator().is_crash_looping() {
            let cause = "its process keeps exiting, so starts are paused; the condition PodReplaced has the exit code";
            return Some(Fault::new(reasons::CONTAINER_FAILED, cause));
        }
        let is_throttled =
            self.starts.any_is_long_throttled() && !cx.pods().iter().any(|pod| pod.is_serving());
        let cause = "its start is waiting for the tenant's limit `startsPerSecond`";
        is_throttled.then(|| Fault::new(reasons::START_RATE_REACHED, cause))
    }

    fn step_allocator(
        &mut self,
        other_starts: usize,
        cx: &mut Context,
    ) -> Vec<(RouterId, Assignment)> {
        let (tenant, starts) = (&cx.key.namespace, other_starts + self.pool.pending());
        let mut versions = cx.shared.versions;
        let quota = || {
            let Some(quota) = cx.caches.quota(tenant) else { return usize::MAX };
            // A reserved pod is among the starts.
            let pods = cx.caches.pods(tenant);
            let claimed =
                pods.iter().filter(|pod| pod.is_claimed() && !cx.is_reserved(pod)).count();
            quota.room_beside(claimed + starts) as usize
        };
        let warm_pods = || self.snapshot.code().map_or(0, |code| count_warm_pods(code, cx));
        let supply = || Supply { quota: quota(), warm_pods: warm_pods() };
        let actions = self.pool.allocator.step(&mut versions, cx.now.instant, supply);
        cx.shared.versions = versions;
        let mut assignments = Vec::new();
        for action in actions {
            match action {
                Action::Assign(router, assignment) => assignments.push((router, assignment)),
                Action::Start(id, revision) => {
                    match self.snapshot.request(&revision, Target::Pool, None) {
                        Some(request) => self.starts.begin(Owner::PoolPods(id), request, cx),
                        None => self.pool.allocator.start_abandoned(id),
                    }
                }
                Action::ClearServedLabel(pod) => self.pool.patch(&pod, PodPatch::ClearServed, cx),
                Action::Delete(pod) => self.pool.delete(&pod, cx),
                Action::Replace(pod, hang) => self.replace_hung(&pod, hang, cx),
            }
        }
        assignments
    }

    /// Returns whether there were any.
    fn finish_starts(&mut self, cancels: bool, cx: &mut Context) -> bool {
        let finished = self.starts.finish(cancels, cx);
        let any = !finished.is_empty();
        self.starts.take_spoiled().into_iter().for_each(|pod| self.pool.discard(pod, cx));
        for (owner, ended) in finished {
            match owner {
                Owner::PoolPods(id) => {
                    let was_verifying = self.snapshot.may_verify;
                    self.pool.start_ended(id, ended, &mut self.snapshot, cx);
                    if was_verifying && !self.snapshot.may_verify {
                        self.release_uncalled_pod(cx);
                    }
                }
                Owner::DeploymentPods(pod) => {
                    self.deployment.start_ended(pod, ended, &mut self.snapshot, cx);
                }
            }
        }
        any
    }

    /// A pod that has only proved its code must not crowd out functions that are called.
    fn release_uncalled_pod(&mut self, cx: &Context) {
        let (tenant, now) = (&cx.key.namespace, cx.now.instant);
        let is_wanted =
            self.allocator().routers().next().is_some() || self.snapshot.provisioned_pods() > 0;
        let Some(quota) = cx.caches.quota(tenant).filter(|_| !is_wanted) else { return };
        let pods = cx.caches.pods(tenant);
        let others = pods.iter().filter(|pod| pod.is_claimed() && !pod.is_for(cx.key)).count();
        if 2 * quota.room_beside(others + 1) < quota.left {
            let own: Vec<_> = self.allocator().last_uses(now).map(|(pod, _)| pod.clone()).collect();
            own.iter().for_each(|pod| self.pool.allocator.drain(pod, now));
        }
    }

    /// The allocator drains a hung pool pod by itself.
    fn replace_hung(&mut self, id: &PodId, hang: Hang, cx: &mut Context) {
        let Some(pod) = cx.pods().into_iter().find(|pod| pod.uid == *id) else { return };
        let cause = match hang {
            Hang::Unresponsive => "had stopped answering",
            Hang::Overdue => "was still busy with a call long after its time limit",
        };
        let fault = Fault::new(reasons::UNRESPONSIVE, format_args!("pod {} {cause}", pod.name));
        cx.record(Outcome::PodLost(fault));
        if !pod.needs_slots() {
            self.deployment.delete(&pod, cx);
        }
    }

    /// Gives up all that it holds. Its pods stay as they are.
    pub fn close(&mut self, cx: &mut Context) {
        self.starts.finish(true, cx);
        self.starts.take_spoiled().into_iter().for_each(|pod| pod.reservation.release(cx));
        self.pool.close(cx);
        cx.tasks.clone().into_iter().for_each(|task| cx.cancel(Some(task)));
        self.watch_configs(false, cx);
        self.report_use(false, cx);
        self.pool_use.hold(None, cx);
    }
}

/// Queries.
impl FunctionController {
    pub fn allocator(&self) -> &SlotAllocator {
        &self.pool.allocator
    }

    /// Its pool pods that the cache does not show as claimed yet.
    pub fn pending_pods(&self) -> usize {
        self.pool.pending()
    }

    /// Whether it waits for its turn to load pending code into a pool pod.
    pub fn awaits_verifying(&self) -> bool {
        self.state == FunctionState::Serving
            && self.snapshot.is_pooled()
            && self.snapshot.needs_verifying()
            && !self.snapshot.may_verify
    }

    /// Whether it has pods to drain after its tenant has left. A tenant's removal waits only for the
    /// pods that the cache shows as claimed, and a newer pod may have calls too.
    pub fn must_drain(&self) -> bool {
        match self.state {
            FunctionState::Deleted => !self.pool.is_empty(),
            _ => !self.has_pods && self.pool.has_reservations(),
        }
    }

    pub fn is_out_of_quota(&self) -> bool {
        self.snapshot.out_of_quota
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deployment = self.deployment.deadline().filter(|_| self.state.exists());
        let poll = self.read_at.filter(|_| self.state.needs_polling()).map(|at| at + POLL_INTERVAL);
        let retry = self.read_at.filter(|_| self.is_cut_off).map(|at| at + OUTAGE_POLL_INTERVAL);
        let watches = self.snapshot.awaits_watches_until.filter(|_| self.state.exists());
        let window = self.provisioned_until.filter(|_| self.state.exists());
        let deadlines = [
            self.allocator().deadline(),
            self.starts.deadline(),
            deployment,
            poll,
            retry,
            watches,
            window,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Whether nothing is lost by dropping it.
    pub fn is_idle(&self) -> bool {
        let is_needed = match self.state {
            // Only a reading shows whether the function needs pods without a call.
            FunctionState::AwaitingRouters => true,
            state if state.is_on_hold() => self.has_pods,
            state => {
                let is_provisioned =
                    self.snapshot.provisioned_pods() > 0 || self.provisioned_until.is_some();
                state.exists()
                    && (self.awaits_fix() || self.snapshot.needs_verifying() || is_provisioned)
            }
        };
        !is_needed
            && self.allocator().is_empty()
            && !self.pool.has_reservations()
            && self.deployment.is_idle()
    }
}
