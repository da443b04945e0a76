//! The task that owns the scheduler: it hands over events, and performs the effects that come back.
//! It never waits for I/O.

mod handle;
mod outbox;
mod streams;
mod view;
mod watches;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Instant, SystemTime},
};

use jiff::Timestamp;
use model::{Fault, FunctionKey, Limit, reasons};
use ns_lifecycle::{Listener, NamespaceManager};
use prometheus_client::metrics::gauge::Gauge;
use runtime::{Peers, Term};
use scheduler::{
    Change, Effect, Event, Now, Outcome, RouterEvent, Scheduler, Task, TaskId, TaskResult,
};
use slots::RouterId;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::sleep_until,
};
use tracing::Instrument;

use self::{handle::Message, outbox::Outbox, view::View};
use crate::{
    configs::Watch,
    context::Context,
    effects::{Stages, TaskRunner},
    outcomes::Attempt,
    sleep::InUse,
};
pub use handle::SchedulerHandle;
pub use streams::SlotsService;

/// When this many messages wait, streams are not read, and routers merge their reports.
const MAX_WAITING_MESSAGES: usize = 1024;

pub struct EventLoop {
    scheduler: Scheduler,
    view: View,
    handle: SchedulerHandle,
    messages: mpsc::Receiver<Message>,
    outboxes: HashMap<RouterId, Arc<Outbox>>,
    runner: Arc<TaskRunner>,
    tasks: JoinSet<(TaskId, TaskResult)>,
    /// The abort handle of each running task, by task number.
    aborts: HashMap<u64, AbortHandle>,
    config_watches: HashMap<FunctionKey, Vec<Arc<Watch>>>,
    held_pools: HashMap<FunctionKey, InUse>,
    throttled: HashSet<Arc<str>>,
    queued_starts: Gauge,
    _listeners: Vec<Listener>,
}

impl EventLoop {
    pub fn new(
        cx: Arc<Context>,
        manager: NamespaceManager,
        peers: Peers,
        term: Term,
    ) -> (Self, SchedulerHandle) {
        let (sender, messages) = mpsc::channel(MAX_WAITING_MESSAGES);
        let handle = SchedulerHandle::new(sender);
        handle.changes.push(Change::Routers);
        let event_loop = Self {
            _listeners: watches::listen(&cx.caches, &peers, &handle.changes),
            scheduler: Scheduler::new(term.number, fastrand::u64(..), Instant::now()),
            runner: Arc::new(TaskRunner::new(cx.clone(), peers.clone())),
            queued_starts: cx.caches.metrics.queue("starts"),
            view: View { cx, manager, peers, term, tenants: handle.tenants.clone() },
            handle: handle.clone(),
            messages,
            outboxes: HashMap::new(),
            tasks: JoinSet::new(),
            aborts: HashMap::new(),
            config_watches: HashMap::new(),
            held_pools: HashMap::new(),
            throttled: HashSet::new(),
        };
        (event_loop, handle)
    }

    /// Returns only if a task has panicked.
    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let deadline = self.scheduler.deadline();
            let timer = sleep_until(deadline.unwrap_or_else(Instant::now).into());
            let event = tokio::select! {
                Some(message) = self.messages.recv() => self.event_of(message),
                change = self.handle.changes.pop() => Some(Event::Changed(change)),
                Some(joined) = self.tasks.join_next() => match joined {
                    Err(error) if error.is_cancelled() => None,
                    joined => {
                        let (id, result) = joined?;
                        self.aborts.remove(&id.number);
                        Some(Event::TaskEnded(id, result))
                    }
                },
                () = timer, if deadline.is_some() => Some(Event::Timer),
            };
            let Some(event) = event else { continue };
            let now = Now { instant: Instant::now(), wall: Timestamp::now() };
            for effect in self.scheduler.handle(event, now, &self.view) {
                self.perform(effect);
            }
            self.queued_starts.set(self.scheduler.queued_starts() as i64);
        }
    }

    /// `None` for a message from a stream that a newer one has replaced.
    fn event_of(&mut self, (router, outbox, event): Message) -> Option<Event> {
        if let RouterEvent::Connected = event {
            self.outboxes.insert(router.clone(), outbox).inspect(|older| older.closed.cancel());
        } else if !Arc::ptr_eq(self.outboxes.get(&router)?, &outbox) {
            return None;
        } else if let RouterEvent::Disconnected = event {
            self.outboxes.remove(&router);
        }
        Some(Event::Router(router, event))
    }

    fn perform(&mut self, effect: Effect) {
        let cx = &self.view.cx;
        match effect {
            Effect::Assign(router, function, assignment) => {
                cx.caches.metrics.assignments.inc();
                self.outboxes.get(&router).inspect(|outbox| outbox.send(&function, assignment));
            }
            Effect::Disconnect(router) => {
                self.outboxes.remove(&router).inspect(|outbox| outbox.closed.cancel());
            }
            Effect::Run(id, task) => self.spawn(id, task),
            Effect::Cancel(id) => {
                self.aborts.remove(&id.number).inspect(|task| task.abort());
            }
            Effect::Requeue(change) => self.handle.changes.push(change),
            Effect::Record(function, outcome) => {
                let no_room = || Fault::new(reasons::POD_LIMIT_REACHED, "there is no room");
                let (attempt, result) = match outcome {
                    Outcome::Start(result) => (Attempt::Pod, result),
                    Outcome::Load { code, has_loaded } => {
                        cx.caches.metrics.count_new_code(has_loaded);
                        cx.caches
                            .function(&function)
                            .inspect(|it| cx.loads.record(it, code, has_loaded));
                        return;
                    }
                    Outcome::OverQuota => (Attempt::Quota, Err(no_room())),
                    Outcome::PodLost(fault) => (Attempt::PodLost, Err(fault)),
                };
                cx.outcomes.set(&function.namespace, &function.uid, attempt, result);
            }
            Effect::Stage { name, took, trace } => {
                Stages::new(&cx.caches.metrics, &trace).record(
                    name,
                    SystemTime::now() - took,
                    took,
                );
            }
            Effect::WatchConfigs(key, true) => {
                if let Some(function) = cx.caches.function(&key) {
                    self.config_watches.insert(key, cx.hold_configs(&function));
                }
            }
            Effect::WatchConfigs(function, false) => drop(self.config_watches.remove(&function)),
            Effect::InUse(key, is_in_use) => {
                // A router may call a version before the cache has it.
                let live = cx.caches.functions.get(&key.namespace, &key.name);
                if !is_in_use || live.is_none_or(|function| function.uid != key.uid) {
                    cx.caches.versions.set_in_use(key, is_in_use);
                }
            }
            Effect::Throttled(tenant, is_throttled) => {
                cx.caches.tenant_configs.set_limit_reached(
                    &tenant,
                    Limit::StartsPerSecond,
                    is_throttled,
                );
                _ = if is_throttled {
                    self.throttled.insert(tenant)
                } else {
                    self.throttled.remove(&tenant)
                };
            }
            Effect::PoolUsed { function, environment, ago } => {
                cx.sleep.record_use(&function.namespace, &environment, ago);
            }
            Effect::HoldPool(function, Some(environment)) => {
                let held = cx.sleep.hold(&function.namespace, &environment);
                self.held_pools.insert(function, held);
            }
            Effect::HoldPool(function, None) => drop(self.held_pools.remove(&function)),
        }
    }

    fn spawn(&mut self, id: TaskId, task: Task) {
        let (runner, number, key) = (self.runner.clone(), id.number, &id.function);
        let span = tracing::info_span!("function", tenant = &*key.namespace, function = &*key.name);
        let running = async move {
            let result = runner.run(&id.function, task).await;
            (id, result)
        };
        self.aborts.insert(number, self.tasks.spawn(running.instrument(span)));
    }
}

/// Only a leader throttles, or knows which versions are in use.
impl Drop for EventLoop {
    fn drop(&mut self) {
        self.view.cx.caches.versions.end_term();
        for tenant in &self.throttled {
            self.view.cx.caches.tenant_configs.set_limit_reached(
                tenant,
                Limit::StartsPerSecond,
                false,
            );
        }
    }
}
