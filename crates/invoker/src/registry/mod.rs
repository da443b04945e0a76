//! The limiters of all functions and tenants in one process, each behind its own lock.

mod call_metrics;
mod meter;
mod metrics;
mod queue;
mod slot;
mod tenant;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use dashmap::DashMap;
use model::{FunctionKey, FunctionPod, Limit};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use slots::{Assignment, Report, Version};
use telemetry::Metrics;
use tokio::time::{MissedTickBehavior, interval};

use self::tenant::Tenant;
use crate::{
    Failure, Function, FunctionConfig,
    headers::FunctionHeaders,
    limiter::{REPORT_INTERVAL, TenantLimits, endpoints},
};
pub use call_metrics::{CallLabels, CallStats};
pub use meter::CallUsage;
pub use queue::FunctionQueue;
pub use slot::{PROBE_TIMEOUT, Slot};

/// What the invoker needs of the server that embeds it. No method may block or call the invoker.
pub trait ControlPlane: Send + Sync + 'static {
    fn tenant_limits(&self, tenant: &str) -> TenantLimits;

    /// Called when the tenant starts or stops hitting a limit.
    fn set_limit_reached(&self, tenant: &str, limit: Limit, is_reached: bool);

    /// All of the tenant's function pods.
    fn pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>>;

    fn record_usage(&self, function: &FunctionKey, usage: CallUsage);

    /// The executor should be sent the function's [`Invoker::report`].
    fn report_changed(&self, function: &FunctionKey);
}

pub struct Invoker {
    control_plane: Arc<dyn ControlPlane>,
    tenants: DashMap<Arc<str>, Weak<Tenant>>,
    /// A queue lives for as long as a [`Function`] or a call refers to it.
    queues: DashMap<FunctionKey, Weak<FunctionQueue>>,
    /// The queues that have asked for a tick.
    ticking: Mutex<Vec<Arc<FunctionQueue>>>,
    /// The queues that have usage to record.
    metered: Mutex<Vec<Arc<FunctionQueue>>>,
    /// The versions of assignments for unregistered functions, which must still be acknowledged.
    declined: DashMap<FunctionKey, Version>,
    /// False once the executor has been unreachable for `FALL_BACK_AFTER`.
    has_executor: AtomicBool,
    failures: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Invoker {
    pub fn new(control_plane: Arc<dyn ControlPlane>, metrics: &Metrics) -> Arc<Self> {
        let help =
            "Calls that got an error from Fissile instead of the function's response, by cause.";
        let invoker = Arc::new(Self {
            control_plane,
            tenants: DashMap::new(),
            queues: DashMap::new(),
            ticking: Mutex::default(),
            metered: Mutex::default(),
            declined: DashMap::new(),
            has_executor: AtomicBool::new(true),
            failures: metrics.add("fission_invocation_failures", help, Family::default()),
        });
        metrics::export(&invoker, metrics);
        invoker
    }

    /// Makes a function callable with this config, and applies its limits.
    pub fn register(self: &Arc<Self>, config: Arc<FunctionConfig>) -> Arc<Function> {
        let key = &config.key;
        let queue = get_or_insert(&self.queues, key, || {
            let new_tenant = || Tenant::new(key.namespace.clone(), self.clone());
            let tenant = get_or_insert(&self.tenants, &key.namespace, new_tenant);
            FunctionQueue::new(key.clone(), tenant, self.clone())
        });
        queue.configure(config.limits);
        let headers = FunctionHeaders::new(
            &key.namespace,
            &key.name,
            config.function_uid(),
            &config.resource_version,
        );
        Arc::new(Function { config, headers, queue })
    }

    /// Handles an event from the pod watch. [`ControlPlane::pods`] must already reflect the event.
    pub fn pod_changed(&self, old: Option<&FunctionPod>, new: Option<&FunctionPod>) {
        let lost = endpoints::lost(old, new).map(|pod| &*pod.uid);
        let functions = old.into_iter().chain(new).flat_map(FunctionPod::functions);
        functions.filter_map(|key| self.queue(key)).for_each(|queue| queue.refresh_endpoints(lost));
    }

    /// The tenant's calls that count against this limit.
    pub fn usage(&self, tenant: &str, limit: Limit) -> usize {
        let tenant = self.tenants.get(tenant).and_then(|tenant| tenant.upgrade());
        tenant.map_or(0, |tenant| tenant.usage(limit))
    }

    /// The tenant's calls so far, by the function's name.
    pub fn call_stats(&self, tenant: &str) -> BTreeMap<Box<str>, CallStats> {
        let tenant = self.tenants.get(tenant).and_then(|tenant| tenant.upgrade());
        tenant.map(|tenant| tenant.calls.by_function()).unwrap_or_default()
    }

    /// Ticks each function that is in use once per `REPORT_INTERVAL`, so that it reports. Never
    /// returns.
    pub async fn run_ticks(&self) {
        let mut ticks = interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let due = std::mem::take(&mut *self.ticking.lock());
            due.iter().for_each(FunctionQueue::tick);
            self.record_usage();
        }
    }

    /// Hands the control plane what calls have used since the last time.
    pub fn record_usage(&self) {
        let mut metered = std::mem::take(&mut *self.metered.lock());
        metered.retain(|queue| {
            let (usage, stays_awake) = queue.take_usage();
            self.control_plane.record_usage(&queue.key, usage);
            stays_awake
        });
        self.metered.lock().append(&mut metered);
    }

    pub(crate) fn count_failure(&self, failure: Failure) {
        if let Some((component, reason)) = failure.component().zip(failure.reason()) {
            self.failures.get_or_create(&[("component", component), ("reason", reason)]).inc();
        }
    }

    fn queue(&self, function: &FunctionKey) -> Option<Arc<FunctionQueue>> {
        self.queues.get(function)?.upgrade()
    }

    fn all_queues(&self) -> Vec<Arc<FunctionQueue>> {
        self.queues.iter().filter_map(|queue| queue.upgrade()).collect()
    }

    fn all_tenants(&self) -> Vec<Arc<Tenant>> {
        self.tenants.iter().filter_map(|tenant| tenant.upgrade()).collect()
    }
}

/// The router's half of the slot protocol.
impl Invoker {
    pub fn assign(&self, function: FunctionKey, assignment: Assignment) {
        match self.queue(&function) {
            Some(queue) => queue.assign(assignment),
            None => {
                self.declined.insert(function.clone(), assignment.version);
                self.control_plane.report_changed(&function);
            }
        }
    }

    /// The function's report, and the trace context of a call that is queued for the function.
    pub fn report(&self, function: &FunctionKey) -> (Report, Option<String>) {
        let seen = self.declined.remove(function).map(|(_, version)| version);
        match self.queue(function) {
            Some(queue) => (queue.report(), queue.take_trace()),
            None => (Report { seen, ..Report::default() }, None),
        }
    }

    /// The report of each function that holds or wants slots, to send at the start of a stream.
    pub fn all_reports(&self) -> impl Iterator<Item = (FunctionKey, Report)> + use<> {
        let reports =
            self.all_queues().into_iter().map(|queue| (queue.key.clone(), queue.report()));
        reports.filter(|(_, report)| !report.is_empty())
    }

    /// A stream to the executor is open, so only granted slots are used from now on.
    pub fn connected(&self) {
        self.has_executor.store(true, Ordering::Release);
    }

    /// The stream has ended. Granted slots stay in use.
    pub fn disconnected(&self) {
        self.all_queues().iter().for_each(FunctionQueue::disconnect);
        self.declined.clear();
    }

    /// Sends calls to serving pods without grants, counting slots locally, until
    /// [`connected`](Self::connected).
    pub fn fall_back(&self) {
        if self.has_executor.swap(false, Ordering::AcqRel) {
            tracing::warn!("no executor is in reach; using served pods by this router's own count");
            self.all_queues().iter().for_each(|queue| queue.refresh_endpoints(None));
        }
    }

    fn has_executor(&self) -> bool {
        self.has_executor.load(Ordering::Acquire)
    }
}

fn get_or_insert<K: Clone + Eq + std::hash::Hash, V>(
    map: &DashMap<K, Weak<V>>,
    key: &K,
    new: impl FnOnce() -> V,
) -> Arc<V> {
    let mut entry = map.entry(key.clone()).or_default();
    entry.upgrade().unwrap_or_else(|| {
        let value = Arc::new(new());
        *entry = Arc::downgrade(&value);
        value
    })
}
