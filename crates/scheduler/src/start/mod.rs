//! One start: loads a function into a pod. This file turns events into inputs for the table in
//! `state.rs`, and does what each state calls for.

mod reservation;
mod selection;
mod state;
mod watchdog;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use fair_queue::Ticket;
use fetcher_api::Reason;
use model::{Fault, FunctionPod, reasons};

use self::{
    selection::Selector,
    state::{Input, PodState},
    watchdog::NodeWatchdog,
};
use crate::{
    caches::Code,
    context::Context,
    effect::{Effect, Grace, PodPatch, Retry, StartError, Task, TaskResult},
};
pub use reservation::Reservation;
pub use selection::count_warm_pods;
pub use state::Target;

/// Time for the fetcher to report its own timeout, which says more than ours.
const REPORT_MARGIN: Duration = Duration::from_secs(2);
const BACKOFF: Duration = Duration::from_millis(300);
/// A kubelet that has not reported on a new pod by then may be lost.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(5);
/// A shorter wait for the tenant's rate is routine, and worth no write of a condition.
const LONG_THROTTLE: Duration = Duration::from_secs(5);
const POOL_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a start is to load.
pub struct Request {
    pub target: Target,
    /// For [`Target::Deployment`].
    pub pod: Option<Arc<FunctionPod>>,
    pub revision: Arc<str>,
    pub code: Code,
    pub trace: Arc<str>,
}

/// A pod that has been sent a load, and still has the labels of its pool.
pub struct UnclaimedPod {
    pub pod: Arc<FunctionPod>,
    pub reservation: Reservation,
}

/// A start's pod, which has loaded the function.
pub struct Started {
    pub pod: Arc<FunctionPod>,
    pub address: SocketAddr,
    pub revision: Arc<str>,
    pub trace: Arc<str>,
    /// Set if the pod has yet to be claimed.
    pub reservation: Option<Reservation>,
}

pub struct Start {
    number: u64,
    state: PodState,
    /// Its `pod` is the one that the start works on, as it was last checked.
    request: Request,
    selector: Selector,
    reservation: Option<Reservation>,
    /// Pods whose load has failed in the pool. The owner must take them and delete them.
    pub spoiled: Vec<UnclaimedPod>,
    watchdog: Option<NodeWatchdog>,
    ticket: Option<Ticket>,
    /// The task that the state waits for.
    task: Option<u64>,
    /// When the state's own wait ends.
    timer: Option<Instant>,
    /// The wait in the queue and the start itself may each take the function's time limit.
    expires: Instant,
    stage_began: Instant,
}

impl Start {
    /// `number` identifies the start when it is admitted.
    pub fn new(number: u64, request: Request, cx: &mut Context) -> Self {
        let rate = cx.caches.starts_per_second(&cx.key.namespace);
        let may_start = cx.shared.start_rates.join(cx.key, number, rate, cx.now.instant);
        if !may_start {
            cx.emit(Effect::Throttled(cx.key.namespace.clone(), true));
        }
        let mut start = Self {
            number,
            state: PodState::Throttled,
            expires: cx.now.instant + request.code.time_limit,
            request,
            selector: Selector::default(),
            reservation: None,
            watchdog: None,
            spoiled: Vec::new(),
            ticket: None,
            task: None,
            timer: Some(cx.now.instant + LONG_THROTTLE),
            stage_began: cx.now.instant,
        };
        if may_start {
            start.admit(cx);
        }
        start
    }

    /// The tenant's rate, or else its turn in the queue, has come.
    pub fn admit(&mut self, cx: &mut Context) {
        if self.state == PodState::Queued {
            self.expires = cx.now.instant + self.request.code.time_limit + REPORT_MARGIN;
        }
        self.apply(Input::Done, cx);
    }

    /// Returns whether the task was this start's.
    pub fn task_ended(&mut self, task: u64, result: &TaskResult, cx: &mut Context) -> bool {
        let input = if self.task.take_if(|number| *number == task).is_some() {
            Some(self.input_of(result, cx))
        } else if let Some(watchdog) = self.watchdog.as_mut().filter(|it| it.probe == Some(task)) {
            watchdog.probe_ended(result, cx.now.instant).then(|| self.give_up_on_node(cx))
        } else {
            return false;
        };
        input.into_iter().for_each(|input| self.apply(input, cx));
        true
    }

    /// Acts on the time, and on what the cache shows of the pod.
    pub fn poll(&mut self, cx: &mut Context) {
        self.watchdog.iter_mut().for_each(|watchdog| watchdog.poll(cx));
        if let Some(input) = self.check_pod(cx).or_else(|| self.check_time(cx)) {
            self.apply(input, cx);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let expires = self.state.holds_permit().then_some(self.expires);
        let tolerated = self.reservation.as_ref().and_then(|it| it.tolerated_until);
        let check = self.watchdog.as_ref().and_then(|watchdog| watchdog.next_check);
        [expires, self.timer, tolerated, check].into_iter().flatten().min()
    }

    pub fn is_long_throttled(&self) -> bool {
        self.state == PodState::Throttled && self.timer.is_none()
    }

    pub fn revision(&self) -> &Arc<str> {
        &self.request.revision
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, PodState::Ready | PodState::Failed(_))
    }

    /// Gives up all that the start holds. `None` if it had not ended: its pod, if it has claimed
    /// one, is then found as an abandoned claim and deleted.
    pub fn finish(&mut self, cx: &mut Context) -> Option<Result<Started, StartError>> {
        for task in [self.task, self.watchdog.as_ref().and_then(|it| it.probe)] {
            cx.cancel(task);
        }
        self.release_permit(cx);
        cx.shared.start_rates.leave(&cx.key.namespace, self.number);
        if self.state == PodState::LoadingInPool {
            self.spoil_pod();
        }
        let is_in_pool = self.request.pod.as_ref().is_some_and(|pod| pod.in_pool);
        let reservation = self.reservation.take_if(|_| is_in_pool && self.state == PodState::Ready);
        self.release_pod(cx);
        let Request { pod, revision, trace, .. } = &self.request;
        let (revision, trace) = (revision.clone(), trace.clone());
        match &self.state {
            PodState::Ready => {
                let (address, pod) = (pod.as_ref()?.address?, pod.clone()?);
                Some(Ok(Started { pod, address, revision, trace, reservation }))
            }
            PodState::Failed(error) => Some(Err(error.clone())),
            _ => None,
        }
    }

    fn apply(&mut self, input: Input, cx: &mut Context) {
        let mut input = Some(input);
        while let Some(next) = input.and_then(|it| self.state.next(it, self.request.target)) {
            let previous = std::mem::replace(&mut self.state, next);
            self.leave(&previous, cx);
            input = self.enter(cx).or_else(|| self.check_pod(cx));
        }
    }

    /// Ends what belonged to the previous state and not to the current one.
    fn leave(&mut self, previous: &PodState, cx: &mut Context) {
        let now = cx.now.instant;
        self.timer = None;
        self.reservation.iter_mut().for_each(|reservation| reservation.tolerated_until = None);
        if *previous == PodState::Queued {
            self.end_stage("turn", cx);
        } else if previous.awaits_startup() && !self.state.awaits_startup() {
            self.end_stage("start", cx);
        } else if !previous.awaits_startup() && *previous != PodState::Throttled {
            self.stage_began = now;
        }
        cx.cancel(self.task.take());
        if *previous == PodState::LoadingInPool && self.state != PodState::Ready {
            self.spoil_pod();
        }
        if !self.state.holds_permit() {
            self.release_permit(cx);
        }
        if !(self.state.depends_on_node() && self.request.target == Target::Pool) {
            cx.cancel(self.watchdog.take().and_then(|watchdog| watchdog.probe));
        } else if self.watchdog.is_none() {
            self.watchdog = Some(NodeWatchdog::new(self.node(), now));
        }
    }

    /// Begins the current state's work. Gives an input if there is nothing to wait for.
    fn enter(&mut self, cx: &mut Context) -> Option<Input> {
        use PodState::*;
        let Request { revision, trace, code, target, .. } = &self.request;
        let (revision, trace, pod) = (revision.clone(), trace.clone(), self.request.pod.clone());
        let after = |wait| Some(cx.now.instant + wait);
        match &self.state {
            Queued => {
                let waiter = (cx.key.clone(), self.number);
                self.ticket = Some(cx.shared.start_queue.join(&cx.key.namespace, waiter));
            }
            Selecting => return Some(self.select(cx)),
            Probing => self.task = Some(cx.run(Task::ProbePod(pod?))),
            Claiming => {
                let claim = Task::Claim { pod: pod?, revision, trace, is_loaded: false };
                self.task = Some(cx.run(claim));
            }
            Creating => {
                let suffix = std::iter::repeat_with(|| cx.shared.rng.lowercase()).take(8);
                let name = Arc::from(format!("{}-{}", code.pool_name, String::from_iter(suffix)));
                let avoid_nodes = cx.shared.suspect_nodes.list(cx.now.instant);
                self.reservation = Some(Reservation::new(Arc::clone(&name), cx));
                self.task = Some(cx.run(Task::Create { name, revision, avoid_nodes, trace }));
            }
            // No node may fit now, but an autoscaler can add one in time.
            AwaitingNode => self.timer = after(code.time_limit),
            AwaitingKubelet => self.timer = after(KUBELET_TIMEOUT),
            AwaitingPool => self.timer = after(POOL_POLL_INTERVAL),
            Loading | LoadingInPool => {
                self.task = Some(cx.run(Task::Load { pod: pod?, revision, trace }))
            }
            Marking => {
                let is_shared = *target == Target::Shared;
                let patch =
                    if is_shared { PodPatch::AddHosted(revision) } else { PodPatch::MarkServed };
                self.task = Some(cx.run(Task::Patch(pod?, patch, Retry::WhileTransient)));
            }
            Detaching => {
                self.task = Some(cx.run(Task::Patch(pod?, PodPatch::Detach, Retry::Never)));
            }
            Discarding(_) => {
                let Some(pod) = pod.or_else(|| self.reservation.as_ref()?.pod(cx)) else {
                    return Some(Input::Done);
                };
                self.task = Some(cx.run(Task::Delete(pod, Grace::Short, Retry::Never)));
            }
            BackingOff(_) => {
                self.timer = after(BACKOFF);
                self.release_pod(cx);
            }
            Throttled | AwaitingContainer | AwaitingReady | Ready | Failed(_) => {}
        }
        None
    }

    fn select(&mut self, cx: &mut Context) -> Input {
        self.release_pod(cx);
        let is_shared = self.request.target == Target::Shared;
        let selected = match is_shared {
            true => selection::shared_pod(&self.request.code, cx),
            false => self.selector.warm_pod(&self.request.code, cx),
        };
        match selected {
            Ok((selection, pod)) => {
                let reserved = pod.as_ref().filter(|_| !is_shared);
                self.reservation = reserved.map(|pod| Reservation::new(pod.name.clone(), cx));
                self.request.pod = pod;
                Input::Selected(selection)
            }
            Err(problem) => Input::Failed(StartError::permanent(problem)),
        }
    }

    fn input_of(&mut self, result: &TaskResult, cx: &mut Context) -> Input {
        match result {
            TaskResult::Failed(error) if self.is_loading() => Input::Loaded(Err(error.clone())),
            _ if self.is_loading() => Input::Loaded(Ok(())),
            TaskResult::Done if self.state == PodState::Probing => {
                cx.shared.suspect_nodes.remove(&self.node());
                let is_ready = self.request.pod.as_ref().is_some_and(|pod| pod.healthy);
                Input::Reachable { is_ready }
            }
            TaskResult::Done => Input::Done,
            TaskResult::Unreachable => {
                cx.shared.suspect_nodes.insert(&self.node(), cx.now.instant);
                self.selector.exclude_node(&self.node());
                Input::Rejected
            }
            TaskResult::Conflict => Input::Rejected,
            TaskResult::Failed(error) => Input::Failed(error.clone()),
        }
    }

    /// For the states that wait for the pod to change.
    fn check_pod(&mut self, cx: &Context) -> Option<Input> {
        let restarts = self.request.pod.as_ref().map(|pod| pod.restarts);
        let has_restarted = |pod: &FunctionPod| Some(pod.restarts) != restarts;
        let is_ready = |pod: &FunctionPod| {
            pod.function.as_ref() == Some(cx.key) && (pod.healthy || has_restarted(pod))
        };
        let reservation = self.reservation.as_mut()?;
        let checked = match self.state {
            PodState::AwaitingNode => reservation.check(|pod| !pod.node.is_empty(), cx),
            PodState::AwaitingKubelet => reservation.check(|pod| pod.acknowledged, cx),
            PodState::AwaitingContainer => reservation.check(|pod| pod.started, cx),
            PodState::AwaitingReady => reservation.check(is_ready, cx),
            _ => return None,
        };
        Some(match checked.transpose()? {
            Ok(pod) if self.state == PodState::AwaitingReady && has_restarted(&pod) => {
                let cause = "the runtime exited after it had loaded the function";
                Input::Failed(StartError::permanent(Fault::new(reasons::CONTAINER_FAILED, cause)))
            }
            Ok(pod) => {
                self.request.pod = Some(pod);
                Input::Done
            }
            Err(error) => Input::Failed(error),
        })
    }

    fn check_time(&mut self, cx: &mut Context) -> Option<Input> {
        let (now, limit) = (cx.now.instant, self.request.code.time_limit);
        if self.timer.take_if(|at| *at <= now).is_some() && self.state != PodState::Throttled {
            return Some(match self.state {
                PodState::AwaitingNode => {
                    let pod = self.reservation.as_ref().and_then(|it| it.pod(cx));
                    let unknown =
                        || Fault::new(reasons::UNSCHEDULABLE, "its pod was given no node");
                    let problem = pod.and_then(|pod| pod.problem.clone()).unwrap_or_else(unknown);
                    Input::Failed(StartError::permanent(problem))
                }
                // With no other node, or when this one is the last resort, the start can only wait.
                PodState::AwaitingKubelet
                    if !cx.shared.suspect_nodes.contains(&self.node(), now)
                        && cx.caches.has_other_node(&self.node()) =>
                {
                    self.give_up_on_node(cx)
                }
                _ => Input::Done,
            });
        }
        let message = match self.state {
            _ if now < self.expires || !self.state.holds_permit() => return None,
            PodState::Throttled => {
                let cause =
                    format_args!("it waited {limit:?} for the tenant's limit `startsPerSecond`");
                let fault = Fault::new(reasons::START_RATE_REACHED, cause);
                return Some(Input::Expired(StartError::permanent(fault)));
            }
            PodState::Queued => format!("it waited {limit:?} for its turn among other cold starts"),
            _ => format!("no pod had started and loaded it within {limit:?}"),
        };
        Some(Input::Expired(StartError::permanent(Fault::new(Reason::TimedOut.as_str(), message))))
    }

    fn give_up_on_node(&self, cx: &mut Context) -> Input {
        cx.shared.suspect_nodes.insert(&self.node(), cx.now.instant);
        let error = StartError::transient(reasons::POD_FAILED, "the pod's node does not answer");
        if self.is_loading() { Input::Loaded(Err(error)) } else { Input::Failed(error) }
    }

    fn is_loading(&self) -> bool {
        matches!(self.state, PodState::Loading | PodState::LoadingInPool)
    }

    fn node(&self) -> Arc<str> {
        self.request.pod.as_ref().map(|pod| pod.node.clone()).unwrap_or_default()
    }

    fn end_stage(&self, name: &'static str, cx: &mut Context) {
        let took = cx.now.instant - self.stage_began;
        cx.emit(Effect::Stage { name, took, trace: self.request.trace.clone() });
    }

    fn release_permit(&mut self, cx: &mut Context) {
        self.ticket.take().inspect(|ticket| cx.shared.start_queue.leave(ticket));
    }

    fn spoil_pod(&mut self) {
        let held = self.request.pod.take().zip(self.reservation.take());
        self.spoiled.extend(held.map(|(pod, reservation)| UnclaimedPod { pod, reservation }));
    }

    fn release_pod(&mut self, cx: &mut Context) {
        self.reservation.take().into_iter().for_each(|reservation| reservation.release(cx));
    }
}
