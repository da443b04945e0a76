//! Hands each event to the functions that it concerns, and keeps what spans functions: the routers,
//! the timers, the queue of cold starts and each tenant's quota.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use model::{FunctionKey, FunctionPod};
use slots::{Assignment, Capacity, Membership, RouterId};

use crate::{
    caches::{Caches, TenantState},
    change::Change,
    context::{Context, Shared},
    effect::{Effect, Outcome},
    event::{Event, Now, RouterEvent},
    function::FunctionController,
};

/// Routers report use once a second, so a pod that has been quiet for less may be busy.
const SURELY_IDLE_AFTER: Duration = Duration::from_secs(2);
/// Pending code waits while its tenant has this many pool pods starting, so that calls go first.
const MAX_STARTS_BESIDE_VERIFYING: usize = 2;

struct Entry {
    controller: FunctionController,
    tasks: BTreeSet<u64>,
    /// Its place in [`Scheduler::timers`].
    timer: Option<Instant>,
}

/// The state of one leader's term. A new leader starts with an empty one.
pub struct Scheduler {
    /// Only functions in use have an entry.
    functions: BTreeMap<FunctionKey, Entry>,
    timers: BTreeSet<(Instant, FunctionKey)>,
    /// The pool pods that are being started or claimed, by tenant.
    starting: HashMap<Arc<str>, usize>,
    membership: Membership,
    shared: Shared,
}

/// What one event is handled with.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    now: Now,
    caches: &'a dyn Caches,
}

impl Scheduler {
    /// `seed` decides the names of pods and the jitter of retries. The first event should be
    /// [`Change::Routers`].
    pub fn new(term: u64, seed: u64, now: Instant) -> Self {
        Self {
            functions: BTreeMap::new(),
            timers: BTreeSet::new(),
            starting: HashMap::new(),
            membership: Membership::new(now),
            shared: Shared::new(term, seed),
        }
    }

    pub fn handle(&mut self, event: Event, now: Now, caches: &dyn Caches) -> Vec<Effect> {
        let inputs = Inputs { now, caches };
        match event {
            Event::Router(router, event) => self.on_router(&router, event, inputs),
            Event::Changed(change) => self.on_change(change, inputs),
            Event::TaskEnded(id, result) if self.functions.contains_key(&id.function) => {
                self.update(&id.function, inputs, |it, cx| it.task_ended(id.number, &result, cx));
            }
            Event::TaskEnded(..) => {}
            Event::Timer => self.on_timer(inputs),
        }
        while let Some((key, start)) = self.shared.start_queue.admit() {
            self.update(&key, inputs, |function, cx| function.admit_start(start, cx));
        }
        std::mem::take(&mut self.shared.effects)
    }

    /// When the next [`Event::Timer`] is due.
    pub fn deadline(&self) -> Option<Instant> {
        let functions = self.timers.first().map(|(at, _)| *at);
        let deadlines = [functions, self.membership.deadline(), self.shared.start_rates.deadline()];
        deadlines.into_iter().flatten().min()
    }

    /// The cold starts that wait for their tenant's turn.
    pub fn queued_starts(&self) -> usize {
        self.shared.start_queue.waiting()
    }

    /// Whether it keeps nothing for any function or pod.
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
            && self.timers.is_empty()
            && self.starting.is_empty()
            && self.shared.reservations.is_empty()
            && self.shared.start_rates.is_empty()
            && self.shared.start_queue.is_empty()
    }

    fn on_change(&mut self, change: Change, inputs: Inputs) {
        match change {
            Change::Function(key) => self.update(&key, inputs, FunctionController::refresh),
            Change::Pod { tenant, name } => {
                if let Some(key) = self.shared.reservations.get(&(tenant, name)).cloned() {
                    self.update(&key, inputs, FunctionController::pod_changed);
                }
            }
            Change::PodLost { function, cause, counts_as_crash } => {
                self.update(&function, inputs, |function, cx| {
                    cx.record(Outcome::PodLost(cause));
                    if counts_as_crash {
                        function.pod_crashed(cx.now.instant);
                    }
                    function.refresh(cx);
                });
            }
            Change::Tenant(tenant) => self.requeue_functions_of(&tenant, inputs.caches),
            Change::Quota { tenant, starved } => {
                self.enforce_quota(&tenant, starved, inputs);
                self.admit_loads(&tenant, inputs);
            }
            Change::Routers => self.review_routers(inputs),
        }
    }

    fn on_timer(&mut self, inputs: Inputs) {
        let now = inputs.now.instant;
        if self.membership.deadline().is_some_and(|at| at <= now) {
            self.review_routers(inputs);
        }
        let Shared { start_rates, effects, .. } = &mut self.shared;
        for (start, key) in start_rates.admit(now, inputs.caches, effects) {
            self.update(&key, inputs, |function, cx| function.admit_start(start, cx));
        }
        let due: Vec<_> = self.timers.iter().take_while(|(at, _)| *at <= now).cloned().collect();
        due.iter().for_each(|(_, key)| self.update(key, inputs, FunctionController::refresh));
    }

    /// This is also how a new leader adopts: it reads which functions have pods or Deployments.
    fn requeue_functions_of(&mut self, tenant: &Arc<str>, caches: &dyn Caches) {
        let mut keys: Vec<_> = self.functions_of(tenant).map(|(key, _)| key.clone()).collect();
        keys.extend(caches.pods(tenant).iter().flat_map(|pod| pod.functions()).cloned());
        keys.extend(caches.active_functions(tenant));
        self.shared.effects.extend(keys.into_iter().map(Change::Function).map(Effect::Requeue));
    }

    fn functions_of(&self, tenant: &Arc<str>) -> impl Iterator<Item = (&FunctionKey, &Entry)> {
        let first = FunctionKey { namespace: tenant.clone(), name: "".into(), uid: "".into() };
        self.functions.range(first..).take_while(move |(key, _)| key.namespace == *tenant)
    }

    /// Applies a change to one function, reconciles it, and drops it if it holds nothing.
    fn update(
        &mut self,
        key: &FunctionKey,
        Inputs { now, caches }: Inputs,
        change: impl FnOnce(&mut FunctionController, &mut Context),
    ) {
        let is_new = !self.functions.contains_key(key);
        let starting = self.starting_in(&key.namespace);
        let Entry { controller, tasks, timer } =
            self.functions.entry(key.clone()).or_insert_with(|| Entry {
                controller: FunctionController::new(now.instant),
                tasks: BTreeSet::new(),
                timer: None,
            });
        let tenant = match caches.tenant(&key.namespace) {
            TenantState::Unknown if controller.must_drain() => TenantState::Leaving,
            state => state,
        };
        let routers_are_synced = self.membership.is_synced();
        let shared = &mut self.shared;
        let cx = &mut Context { key, now, caches, tenant, routers_are_synced, tasks, shared };

        let other_starts = starting.saturating_sub(controller.pending_pods());
        change(controller, cx);
        let (mut assignments, has_read) = controller.reconcile(other_starts, cx);
        timer.take().inspect(|at| _ = self.timers.remove(&(*at, key.clone())));

        let mut starting = other_starts;
        let quota = |starved| Change::Quota { tenant: key.namespace.clone(), starved };
        if has_read {
            cx.emit(Effect::Requeue(quota(false)));
        }
        // A router may see a tenant's label a moment before we do, so a new entry is kept once.
        if (tenant == TenantState::Unknown && !is_new) || controller.is_idle() {
            controller.close(cx);
            for router in controller.allocator().routers() {
                let version = cx.shared.versions.next_version();
                assignments.push((router.clone(), Assignment { version, ..Assignment::default() }));
            }
            self.functions.remove(key);
        } else {
            *timer = controller.deadline();
            self.timers.extend(timer.map(|at| (at, key.clone())));
            starting += controller.pending_pods();
            // Another function's pod is of no use to one for which pods must be set aside.
            let is_refused = assignments.iter().any(|(_, it)| it.capacity == Capacity::OverLimit);
            if is_refused && !controller.is_out_of_quota() {
                cx.record(Outcome::OverQuota);
                cx.emit(Effect::Requeue(quota(true)));
            }
        }
        match starting {
            0 => self.starting.remove(&key.namespace),
            _ => self.starting.insert(key.namespace.clone(), starting),
        };
        let assign = |(router, assignment)| Effect::Assign(router, key.clone(), assignment);
        self.shared.effects.extend(assignments.into_iter().map(assign));
    }
}

/// Routers.
impl Scheduler {
    fn on_router(&mut self, router: &RouterId, event: RouterEvent, inputs: Inputs) {
        match event {
            RouterEvent::Connected => {
                for earlier in self.membership.connect(router) {
                    self.drop_router(earlier, inputs);
                }
                self.set_connected(router, true, inputs);
            }
            RouterEvent::Report(key, report, _)
                if report.is_empty() && !self.functions.contains_key(&key) => {}
            RouterEvent::Report(key, report, trace) => self.update(&key, inputs, |function, cx| {
                function.apply_report(router, &report, &trace, cx.now.instant);
            }),
            RouterEvent::Synced => {
                self.membership.reported(router);
                self.review_routers(inputs);
            }
            RouterEvent::Disconnected => {
                self.membership.disconnect(router, inputs.now.instant);
                self.set_connected(router, false, inputs);
                self.review_routers(inputs);
            }
        }
    }

    fn review_routers(&mut self, inputs: Inputs) {
        let was_synced = self.membership.is_synced();
        for gone in self.membership.review(&inputs.caches.routers(), inputs.now.instant) {
            self.drop_router(gone, inputs);
        }
        if self.membership.is_synced() && !was_synced {
            let keys = self.functions.keys().cloned();
            self.shared.effects.extend(keys.map(Change::Function).map(Effect::Requeue));
        }
    }

    fn set_connected(&mut self, router: &RouterId, is_connected: bool, inputs: Inputs) {
        for key in self.functions_used_by(router) {
            self.update(&key, inputs, |function, _| {
                function.allocator_mut().set_connected(router, is_connected);
            });
        }
    }

    fn drop_router(&mut self, router: RouterId, inputs: Inputs) {
        for key in self.functions_used_by(&router) {
            self.update(&key, inputs, |function, cx| {
                function.allocator_mut().router_gone(&router, cx.now.instant);
            });
        }
        self.shared.effects.push(Effect::Disconnect(router));
    }

    fn functions_used_by(&self, router: &RouterId) -> Vec<FunctionKey> {
        let is_used = |entry: &Entry| entry.controller.allocator().routers().any(|it| it == router);
        self.functions.iter().filter(|(_, it)| is_used(it)).map(|(key, _)| key.clone()).collect()
    }
}

/// Quota.
impl Scheduler {
    /// Drains the pods beyond the tenant's limit, least recently used first. For a function that is
    /// `starved` of any pod, an idle pod gives way too, unless it is provisioned.
    fn enforce_quota(&mut self, tenant: &Arc<str>, starved: bool, inputs: Inputs) {
        let Inputs { now: Now { instant: now, .. }, caches } = inputs;
        let may_act = self.membership.is_synced() && caches.tenant(tenant) == TenantState::Serving;
        let Some(quota) = may_act.then(|| caches.quota(tenant)).flatten() else { return };
        let mut pods = Vec::new();
        for (key, entry) in self.functions_of(tenant) {
            let allocator = entry.controller.allocator();
            let provisioned: BTreeSet<_> = allocator.provisioned_pods().collect();
            let rank = |pod, used| (provisioned.contains(pod), used);
            pods.extend(
                allocator
                    .last_uses(now)
                    .map(|(pod, used)| (rank(pod, used), key.clone(), pod.clone())),
            );
        }
        pods.sort();
        let surplus = pods.len().saturating_sub(quota.left as usize);
        let is_full = quota.room_beside(pods.len() + self.starting_in(tenant)) == 0;
        let is_idle = pods.get(surplus).is_some_and(|((is_provisioned, used), ..)| {
            !is_provisioned && *used + SURELY_IDLE_AFTER <= now
        });
        pods.truncate(surplus + usize::from(starved && is_full && is_idle));
        for (_, key, pod) in pods {
            self.update(&key, inputs, |function, _| function.allocator_mut().drain(&pod, now));
        }
    }

    /// Gives the tenant's free room to functions that need a pod without a call.
    fn admit_loads(&mut self, tenant: &Arc<str>, inputs: Inputs) {
        let (starting, caches) = (self.starting_in(tenant), inputs.caches);
        let keys = |is_waiting: fn(&FunctionController) -> bool| {
            let waiting =
                self.functions_of(tenant).filter(move |(_, it)| is_waiting(&it.controller));
            waiting.map(|(key, _)| key.clone())
        };
        let turns = MAX_STARTS_BESIDE_VERIFYING.saturating_sub(starting);
        let mut waiting: Vec<_> = keys(|it| it.allocator().lacks_pods()).collect();
        waiting.extend(keys(FunctionController::awaits_verifying).take(turns));
        if waiting.is_empty() {
            return;
        }
        if let Some(quota) = caches.quota(tenant) {
            let is_counted =
                |pod: &&Arc<FunctionPod>| pod.is_claimed() && !self.shared.is_reserved(tenant, pod);
            let claimed = caches.pods(tenant).iter().filter(is_counted).count();
            waiting.truncate(quota.room_beside(claimed + starting) as usize);
        }
        waiting.iter().for_each(|key| self.update(key, inputs, FunctionController::admit_load));
    }

    fn starting_in(&self, tenant: &str) -> usize {
        self.starting.get(tenant).copied().unwrap_or(0)
    }
}
