//! The real scheduler and slot protocol at a size that the full model cannot reach. Nothing fails
//! here and nothing takes time, so nearly all the work is the scheduler's.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use model::{ExecutorType, FunctionKey, FunctionPod, Rate};
use scheduler::{
    Caches, Change, Deployment, Effect, Event, FunctionLookup, Now, RouterEvent, Scheduler, Task,
    TaskId, TaskResult, TenantState, quota::Quota,
};
use slots::{LocalSlots, RouterId};

use crate::{
    objects::{Function, POOL},
    tasks::{apply_claim, apply_patch},
};

pub const FUNCTIONS_PER_TENANT: usize = 10;
/// The virtual time between two cold starts.
const PACE: Duration = Duration::from_micros(100);

/// Each tenant has the default limits, and a warm pod for each of its functions.
struct Cluster {
    pods: HashMap<Arc<str>, Vec<Arc<FunctionPod>>>,
    function: Box<scheduler::Function>,
}

pub struct Fleet {
    cluster: Cluster,
    scheduler: Scheduler,
    router: RouterId,
    functions: Vec<FunctionKey>,
    slots: HashMap<FunctionKey, LocalSlots>,
    events: VecDeque<Event>,
    queued_changes: HashSet<Change>,
    now: Now,
    answered: usize,
}

impl Fleet {
    pub fn new(tenants: usize) -> Self {
        let (mut pods, mut functions) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for number in 0..tenants * FUNCTIONS_PER_TENANT {
            let namespace = Arc::<str>::from(format!("tenant-{}", number % tenants));
            let name = Arc::<str>::from(format!("object-{number}"));
            pods.entry(namespace.clone()).or_default().push(Arc::new(FunctionPod {
                namespace: namespace.clone(),
                name: name.clone(),
                uid: name.clone(),
                environment_uid: POOL.to_owned(),
                address: Some((Ipv4Addr::LOCALHOST, 8888).into()),
                in_pool: true,
                started: true,
                healthy: true,
                ..FunctionPod::default()
            }));
            functions.push(FunctionKey { namespace, name: name.clone(), uid: name });
        }
        let mut function = Function::pooled(1, 500);
        function.spec.idle_timeout = Duration::from_secs(120);
        let now = Now { instant: Instant::now(), wall: Timestamp::UNIX_EPOCH };
        let router = RouterId { pod: "router".into(), process: 1 };
        let opening = [RouterEvent::Connected, RouterEvent::Synced];
        Self {
            cluster: Cluster { pods, function: function.resolve(None, now.wall).into() },
            scheduler: Scheduler::new(1, 1, now.instant),
            events: opening.map(|event| Event::Router(router.clone(), event)).into(),
            slots: functions.iter().map(|key| (key.clone(), LocalSlots::default())).collect(),
            queued_changes: HashSet::new(),
            answered: 0,
            functions,
            router,
            now,
        }
    }

    /// Calls every function once, and returns how many calls got a pod that is now labelled as served.
    pub fn cold_start_all(&mut self) -> usize {
        self.for_each_function(1);
        self.answered
            .min(self.cluster.pods.values().flatten().filter(|pod| pod.is_serving()).count())
    }

    /// Sends the report that a router sends each second for a function in use. Returns how many.
    pub fn report_all(&mut self) -> usize {
        self.for_each_function(0);
        self.functions.len()
    }

    fn for_each_function(&mut self, waiting: u32) {
        for key in self.functions.clone() {
            self.now.instant += PACE;
            self.report(key, waiting);
            if self.scheduler.deadline().is_some_and(|at| at <= self.now.instant) {
                self.events.push_back(Event::Timer);
            }
            while let Some(event) = self.events.pop_front() {
                if let Event::Changed(change) = &event {
                    self.queued_changes.remove(change);
                }
                let effects = self.scheduler.handle(event, self.now, &self.cluster);
                effects.into_iter().for_each(|effect| self.perform(effect));
            }
        }
    }

    fn report(&mut self, key: FunctionKey, waiting: u32) {
        let report = RouterEvent::Report(
            key.clone(),
            self.slots[&key].report(waiting, self.now.instant),
            String::new(),
        );
        self.events.push_back(Event::Router(self.router.clone(), report));
    }

    fn perform(&mut self, effect: Effect) {
        let now = self.now.instant;
        match effect {
            Effect::Assign(_, key, assignment) => {
                let Some(slots) = self.slots.get_mut(&key) else { return };
                slots.assign(assignment);
                let pod = slots.acquire(now).map(|(pod, _)| slots.release(&pod, now, now));
                self.answered += usize::from(pod.is_some());
                self.report(key, pod.is_none().into());
            }
            Effect::Run(id, task) => {
                self.write(&id, task);
                self.events.push_back(Event::TaskEnded(id, TaskResult::Done));
            }
            Effect::Requeue(change) => self.push(change),
            _ => {}
        }
    }

    fn write(&mut self, TaskId { function, .. }: &TaskId, task: Task) {
        let (Task::Claim { pod, .. } | Task::Patch(pod, ..)) = &task else { return };
        let mut pods = self.cluster.pods.get_mut(&pod.namespace).into_iter().flatten();
        let Some(stored) = pods.find(|it| it.uid == pod.uid) else { return };
        let mut new = FunctionPod::clone(stored);
        match task {
            Task::Claim { revision, .. } => apply_claim(&mut new, function, &revision),
            Task::Patch(seen, patch, _) => apply_patch(&mut new, patch, function, seen.restarts),
            _ => {}
        }
        let changes = Change::of_pod(&function.namespace, Some(stored), Some(&new));
        *stored = Arc::new(new);
        changes.into_iter().for_each(|change| self.push(change));
    }

    fn push(&mut self, change: Change) {
        if self.queued_changes.insert(change.clone()) {
            self.events.push_back(Event::Changed(change));
        }
    }
}

impl Caches for Cluster {
    fn tenant(&self, _: &str) -> TenantState {
        TenantState::Serving
    }

    fn function(&self, _: &FunctionKey, _: Timestamp) -> FunctionLookup {
        FunctionLookup::Found(self.function.clone())
    }

    fn pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        self.pods.get(tenant).cloned().unwrap_or_default()
    }

    fn pod(&self, tenant: &str, name: &str) -> Option<Arc<FunctionPod>> {
        self.pods.get(tenant)?.iter().find(|pod| *pod.name == *name).cloned()
    }

    fn pool_pods(&self, tenant: &str, _: &str) -> Vec<Arc<FunctionPod>> {
        self.pods(tenant).into_iter().filter(|pod| pod.in_pool).collect()
    }

    fn is_pool_awake(&self, _: &str, _: &str) -> bool {
        true
    }

    fn is_environment_deleted(&self, _: &FunctionPod) -> bool {
        false
    }

    fn has_default_grace(&self, _: &FunctionPod) -> bool {
        true
    }

    fn deployment(&self, _: &FunctionKey, _: ExecutorType) -> Option<Deployment> {
        None
    }

    fn active_functions(&self, _: &str) -> Vec<FunctionKey> {
        Vec::new()
    }

    fn pod_limit(&self, _: &str) -> Option<u32> {
        Some(500)
    }

    fn quota(&self, tenant: &str) -> Option<Quota> {
        Some(Quota::new(self.pod_limit(tenant)?, Vec::new(), true))
    }

    fn starts_per_second(&self, _: &str) -> Option<Rate> {
        Rate::per_second(20.0)
    }

    fn can_write(&self) -> bool {
        true
    }

    fn routers(&self) -> Vec<Arc<str>> {
        vec!["router".into()]
    }

    fn has_other_node(&self, _: &str) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_function_of_a_fleet_gets_a_pod() {
        assert_eq!(super::Fleet::new(20).cold_start_all(), 200);
    }
}
