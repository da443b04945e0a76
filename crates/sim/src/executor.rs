//! The leading executor: the real scheduler, and a model of the loop around it.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use model::{FunctionKey, FunctionPod, LoadRecord, PodId};
use scheduler::{Change, Effect, Event, Now, Outcome, Scheduler};
use slots::RouterId;

use crate::{
    objects::Update,
    view::View,
    world::{World, seconds},
};

/// How long the manual says that a new leader waits for the routers' reports.
const MAX_SYNC_WAIT: Duration = seconds(6);

pub struct Leader {
    pub term: u64,
    pub scheduler: Scheduler,
    /// The numbers of the tasks that are running.
    pub tasks: BTreeSet<u64>,
    pub streams: BTreeMap<RouterId, u64>,
    pub synced_routers: BTreeSet<RouterId>,
    pub disconnected_at: BTreeMap<RouterId, Duration>,
    pub held_pools: BTreeSet<FunctionKey>,
    pub in_use: BTreeSet<FunctionKey>,
    /// The pool pods that this leader has loaded, and whether it has granted slots on each.
    pub own_pods: BTreeMap<PodId, bool>,
    queued_changes: HashSet<Change>,
    timer: Option<Instant>,
}

impl World {
    /// A new leader starts with nothing but the cache.
    pub fn elect_leader(&mut self) {
        let term = self.next_id();
        self.log(format_args!("executor: term {term} begins"));
        self.leader = Some(Leader {
            term,
            scheduler: Scheduler::new(term, self.rng.u64(..), self.instant()),
            tasks: BTreeSet::new(),
            streams: BTreeMap::new(),
            synced_routers: BTreeSet::new(),
            disconnected_at: BTreeMap::new(),
            held_pools: BTreeSet::new(),
            in_use: BTreeSet::new(),
            own_pods: BTreeMap::new(),
            queued_changes: HashSet::new(),
            timer: None,
        });
        self.push_change(Change::Routers);
        let cache = &self.executor_watch.cache;
        let tenants = cache.tenants.keys().chain(cache.pods.values().map(|pod| &pod.namespace));
        for tenant in tenants.cloned().collect::<Vec<_>>() {
            self.push_change(Change::Tenant(tenant));
        }
        self.on_leader(MAX_SYNC_WAIT, |world| {
            for router in 0..world.routers.len() {
                let id = &world.routers[router].id;
                if world.leader.as_ref().is_some_and(|it| !it.synced_routers.contains(id)) {
                    world.exempt_from_slot_checks(router);
                }
            }
        });
    }

    /// Runs the job only if the current leader still leads then.
    pub(crate) fn on_leader(&mut self, delay: Duration, job: impl FnOnce(&mut Self) + 'static) {
        let Some(term) = self.leader.as_ref().map(|leader| leader.term) else { return };
        self.after(delay, move |world| {
            if world.leader.as_ref().is_some_and(|leader| leader.term == term) {
                job(world);
            }
        });
    }

    pub(crate) fn executor_saw(&mut self, update: Update, old_pod: Option<Arc<FunctionPod>>) {
        let changes = match update {
            Update::Tenant(tenant, _) => vec![Change::Tenant(tenant)],
            Update::Function(key, _) | Update::Deployment(key, _) => vec![Change::Function(key)],
            Update::Pod(_, new) => {
                let Some(tenant) = new.as_ref().or(old_pod.as_ref()).map(|pod| &pod.namespace)
                else {
                    return;
                };
                let mut changes = Change::of_pod(tenant, old_pod.as_deref(), new.as_deref());
                // A tenant that is leaving is forgotten with its last pod.
                if !self.executor_watch.cache.tenants.contains_key(tenant) {
                    changes.push(Change::Tenant(tenant.clone()));
                }
                changes
            }
        };
        changes.into_iter().for_each(|change| self.push_change(change));
    }

    fn push_change(&mut self, change: Change) {
        if self.leader.as_mut().is_some_and(|leader| leader.queued_changes.insert(change.clone())) {
            self.on_leader(Duration::from_micros(100), |world| {
                world.leader.as_mut().map(|leader| leader.queued_changes.remove(&change));
                world.handle(Event::Changed(change));
            });
        }
    }

    pub(crate) fn handle(&mut self, event: Event) {
        let now = Now { instant: self.instant(), wall: self.wall() };
        let Some(leader) = &mut self.leader else { return };
        let can_write = !(self.write_failure_rate == 1.0 && self.drops_failed_writes);
        let view = View {
            watch: &self.executor_watch,
            loads: &self.loads,
            routers: &self.routers,
            nodes: &self.nodes,
            can_write,
        };
        let effects = leader.scheduler.handle(event, now, &view);
        let deadline = leader.scheduler.deadline();
        if let Some(at) = deadline.filter(|at| leader.timer.is_none_or(|timer| *at < timer)) {
            leader.timer = Some(at);
            self.on_leader(at.saturating_duration_since(now.instant), move |world| {
                if world.leader.as_mut().and_then(|it| it.timer.take_if(|it| *it == at)).is_some() {
                    world.handle(Event::Timer);
                }
            });
        }
        effects.into_iter().for_each(|effect| self.perform(effect));
    }

    fn perform(&mut self, effect: Effect) {
        self.check_effect(&effect);
        let Some(leader) = &mut self.leader else { return };
        match effect {
            Effect::Assign(router, key, assignment) => {
                self.send_assignment(&router, key, assignment)
            }
            Effect::Disconnect(router) => self.drop_router(&router),
            Effect::Run(id, task) => {
                leader.tasks.insert(id.number);
                self.run_task(id, task);
            }
            Effect::Cancel(id) => {
                assert!(leader.tasks.remove(&id.number), "a task that had ended was cancelled");
                self.log(format_args!("executor: task {} is cancelled", id.number));
            }
            Effect::Requeue(change) => self.push_change(change),
            Effect::Record(_, Outcome::PodLost(fault)) => {
                self.stats.lost_pods.push(fault);
                self.stats.lost_pods.dedup();
            }
            Effect::Record(_, Outcome::Start(result)) => self.stats.last_start = Some(result),
            Effect::Record(key, Outcome::Load { code, has_loaded }) => {
                self.check_load(&key, &code, has_loaded);
                let record = LoadRecord::next(self.loads.get(&key), code, false);
                self.reconcile_soon(&key.namespace);
                self.loads.insert(key, record.after(has_loaded));
            }
            Effect::InUse(key, is_in_use) => {
                _ = if is_in_use {
                    leader.in_use.insert(key.clone())
                } else {
                    leader.in_use.remove(&key)
                };
                self.reconcile_soon(&key.namespace);
            }
            Effect::Stage { name: "turn", .. } => self.stats.starts += 1,
            Effect::HoldPool(key, Some(_)) => drop(leader.held_pools.insert(key)),
            Effect::HoldPool(key, None) => drop(leader.held_pools.remove(&key)),
            Effect::Record(_, Outcome::OverQuota)
            | Effect::Throttled(..)
            | Effect::Stage { .. }
            | Effect::WatchConfigs(..)
            | Effect::PoolUsed { .. } => {}
        }
    }
}
