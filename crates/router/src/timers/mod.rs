//! The leader's subscriber `timers`, which fires TimeTriggers.

mod queue;
mod results;
mod skips;
mod timer;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use fair_queue::{Bounds, FairQueue};
use fission_api::{
    TimeTriggerSpec,
    conditions::{DesiredCondition, LAST_RUN_SUCCEEDED, ON_TIME, READY, SCHEDULED, reasons},
};
use jiff::Timestamp;
use kube::Client;
use ns_lifecycle::{
    Cache, KeyQueue, NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant, Watches,
};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use runtime::{Fault, Metrics, tenant_config::TenantConfigs};
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::TaskTracker;

use crate::routes::Routes;
use queue::TimerQueue;
use results::{LastResults, RunResult};
use skips::SkippedTicks;
use timer::Timer;

/// How many timer calls may run at once. A tick that gets no permit is skipped.
const CALL_LIMITS: Bounds = Bounds { total: 5120, per_tenant: 256, reserved: 1024 };
/// A new leader skips the ticks in its first second. If its clock is behind the previous leader's,
/// those ticks have already been fired.
const CLOCK_SKEW: Duration = Duration::from_secs(1);
/// The loop wakes at least this often, in case the wall clock has been changed.
const MAX_SLEEP: Duration = Duration::from_secs(10);

pub struct Timers {
    timers: Cache<Timer>,
    routes: Arc<Routes>,
    tenant_configs: TenantConfigs,
    /// Whether the install has `eventing`, which then fires the durable timers.
    has_eventing: bool,
    /// The calls in flight, which go on when this router loses leadership.
    calls: TaskTracker,
    permits: FairQueue,
    ticks: Family<[(&'static str, &'static str); 1], Counter>,
}

/// Schedules and fires timers during one term as the leader.
struct TimerLoop {
    shared: Arc<Timers>,
    client: Client,
    not_before: Timestamp,
    queue: Mutex<TimerQueue<Arc<Timer>>>,
    skips: Mutex<SkippedTicks>,
    results: Mutex<LastResults>,
    /// The tenants in which a timer's last result has changed.
    new_results: KeyQueue<Arc<str>>,
    changed: Notify,
}

impl Timers {
    pub fn watch(
        watches: &Watches,
        metrics: &Metrics,
        tenant_configs: TenantConfigs,
        routes: Arc<Routes>,
        has_eventing: bool,
    ) -> Arc<Self> {
        let help = "Scheduled runs (ticks) of TimeTriggers, by outcome.";
        Arc::new(Self {
            timers: watches.watch(None, timer::timer),
            routes,
            tenant_configs,
            has_eventing,
            permits: FairQueue::new(CALL_LIMITS),
            calls: TaskTracker::new(),
            ticks: metrics.add("fissile_timer_ticks", help, Family::default()),
        })
    }

    /// Subscribes to tenants. The returned future fires ticks while it is polled, and never
    /// resolves.
    pub fn subscribe(
        self: &Arc<Self>,
        manager: &NamespaceManager,
        client: &Client,
    ) -> (Subscription, impl Future<Output = anyhow::Result<()>> + use<>) {
        let timer_loop = Arc::new(TimerLoop {
            shared: self.clone(),
            client: client.clone(),
            not_before: Timestamp::now() + CLOCK_SKEW,
            queue: Mutex::new(TimerQueue::new()),
            skips: Mutex::default(),
            results: Mutex::default(),
            new_results: KeyQueue::default(),
            changed: Notify::new(),
        });
        let subscription = manager.subscribe("timers", timer_loop.clone());
        subscription.depend_on(&self.timers);
        self.routes.function_caches.add_to(&subscription);
        let edits = self.tenant_configs.follow_suspensions(manager, &subscription);
        let ticks = timer_loop.run(subscription.resyncer());
        (subscription, async { tokio::join!(ticks, edits).0 })
    }

    pub async fn drain(&self, limit: Duration) {
        self.calls.close();
        if timeout(limit, self.calls.wait()).await.is_err() {
            tracing::warn!(calls = self.calls.len(), "cutting timers' calls at the drain limit");
        }
    }

    /// Starts the timer's call. Returns false, and skips the tick, if no permit is free.
    fn start(
        self: &Arc<Self>,
        timer: Arc<Timer>,
        on_end: impl FnOnce(RunResult) + Send + 'static,
    ) -> bool {
        let Some(permit) = self.permits.try_acquire(&timer.namespace) else {
            self.record(&timer, "skipped", None);
            return false;
        };
        let this = self.clone();
        self.calls.spawn(async move {
            let outcome = timer::fire(&this.routes, &timer).await;
            drop(permit);
            let result = match outcome {
                Ok(status) => RunResult::Responded(status.as_u16()),
                Err(failure) => RunResult::Failed(failure.status().as_u16()),
            };
            let outcome = if result.is_success() { "succeeded" } else { "failed" };
            this.record(&timer, outcome, Some(result.status()));
            on_end(result);
        });
        true
    }

    fn record(&self, timer: &Timer, outcome: &'static str, status: Option<u16>) {
        self.ticks.get_or_create(&[("outcome", outcome)]).inc();
        if status.is_none_or(|status| status >= 400) {
            tracing::warn!(
                tenant = &*timer.namespace,
                timer = &*timer.name,
                status,
                "tick {outcome}"
            );
        }
    }

    fn missing_function(&self, timer: &Timer) -> Option<Fault> {
        let mut names = timer.spec.as_ref().ok()?.functions.iter().map(|(name, _)| name);
        let name =
            names.find(|name| !self.routes.function_caches.contains(&timer.namespace, name))?;
        Some(Fault::missing_function(name))
    }
}

impl TimerLoop {
    async fn run(self: Arc<Self>, resync: impl Fn(&str)) -> anyhow::Result<()> {
        loop {
            let now = Timestamp::now();
            let due = self.queue.lock().take_due(now);
            for timer in due {
                let (this, ended) = (self.clone(), timer.clone());
                let on_end = move |result| this.record_result(&ended, result);
                let skipped = !self.shared.start(timer.clone(), on_end);
                if self.skips.lock().record(&timer.namespace, &timer.uid, skipped, Instant::now()) {
                    resync(&timer.namespace);
                }
                tokio::task::consume_budget().await;
            }
            let (next, now) = (self.queue.lock().next_tick(), Timestamp::now());
            let pause = next.map(|next| next.max(now).duration_since(now).unsigned_abs());
            let pause = pause.unwrap_or(MAX_SLEEP).min(MAX_SLEEP);
            tokio::select! {
                _ = timeout(pause, self.changed.notified()) => {}
                tenant = self.new_results.pop() => resync(&tenant),
            }
        }
    }

    fn record_result(&self, timer: &Timer, result: RunResult) {
        if self.results.lock().record(&timer.namespace, &timer.uid, result, Instant::now()) {
            self.new_results.push(timer.namespace.clone());
        }
    }

    fn on_time(&self, timer: &Timer) -> Option<DesiredCondition<'static>> {
        let status = !self.skips.lock().contains(&timer.namespace, &timer.uid);
        let (reason, message) = match status {
            true => (reasons::CRON_REGISTERED, "no tick has been skipped lately"),
            false => (
                reasons::TICKS_SKIPPED,
                "ticks were skipped, because too many calls of timers were running at once",
            ),
        };
        let is_shown = !status || timer.status.condition(ON_TIME).is_some();
        is_shown.then_some(DesiredCondition { type_: ON_TIME, status, reason, message })
    }

    fn schedule(&self, tenant: &Arc<str>, timers: &[Arc<Timer>]) {
        let uids: HashSet<_> = timers.iter().map(|timer| &*timer.uid).collect();
        self.skips.lock().retain(tenant, |uid| uids.contains(uid));
        self.results.lock().set_tenant(tenant, timers.iter().map(|timer| timer.uid.clone()));
        let schedules = timers.iter().filter_map(|timer| {
            Some((timer.name.clone(), timer.spec.as_ref().ok()?.cron.clone(), timer.clone()))
        });
        let now = Timestamp::now().max(self.not_before);
        self.queue.lock().set_tenant(tenant, schedules.collect(), now);
        self.changed.notify_one();
    }
}

#[async_trait]
impl NamespaceSubscriber for TimerLoop {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (tenant, shared) = (scope.namespace(), &self.shared);
        tokio::try_join!(
            shared.timers.open(scope, tenant),
            shared.routes.function_caches.open(scope)
        )?;
        let (durable, timers): (Vec<_>, Vec<_>) = shared
            .timers
            .list(tenant)
            .into_iter()
            .partition(|timer| timer.spec.as_ref().is_ok_and(|spec| spec.is_durable));
        let suspension = shared.tenant_configs.of(tenant).suspended.then(Fault::suspension);
        self.schedule(tenant, if suspension.is_some() { &[] } else { &timers });
        for timer in timers {
            let stopped = timer.spec.as_ref().err().or(suspension.as_ref());
            let missing = shared.missing_function(&timer);
            let faults = [(SCHEDULED, stopped), (READY, stopped.or(missing.as_ref()))];
            let wanted = faults.map(|(type_, fault)| {
                let (reason, message) = (reasons::CRON_REGISTERED, "the router fires this timer");
                let scheduled = DesiredCondition { type_, status: true, reason, message };
                fault.map_or(scheduled, |fault| fault.condition(type_))
            });
            let result = self.results.lock().get(tenant, &timer.uid);
            let result = result.map(|result| (result.is_success(), result.message()));
            let last_run = result.as_ref().map(|(status, message)| {
                let reason = if *status { "Succeeded" } else { "Failed" };
                DesiredCondition { type_: LAST_RUN_SUCCEEDED, status: *status, reason, message }
            });
            let wanted: Vec<_> =
                wanted.into_iter().chain(self.on_time(&timer)).chain(last_run).collect();
            timer.set_conditions::<TimeTriggerSpec>(&self.client, &wanted).await?;
        }
        for timer in durable.iter().filter(|_| !shared.has_eventing) {
            let fault = Fault::new(
                reasons::EVENTING_DISABLED,
                "a durable timer needs eventing, which this install does not have",
            );
            let wanted = [SCHEDULED, READY].map(|type_| fault.condition(type_));
            timer.set_conditions::<TimeTriggerSpec>(&self.client, &wanted).await?;
        }
        Ok(())
    }

    /// Schedules are kept in memory only, so `forget` does the work.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.schedule(&tenant.name, &[]);
    }
}
