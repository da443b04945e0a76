//! The executor's metrics.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use model::{FunctionPod, PodId};
use ns_lifecycle::NamespaceManager;
use prometheus_client::{
    encoding::EncodeMetric,
    metrics::{
        TypedMetric,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
};
use runtime::metrics::{PerTenant, TimedGauge};
use telemetry::metrics::{MAX_SERIES_PER_TENANT, counter, latencies};

type By<M> = Family<[(&'static str, &'static str); 1], M>;

pub struct Metrics {
    pub stages: By<Histogram>,
    pub onboarding: Histogram,
    pub assignments: Counter,
    pub versions: Counter,
    new_code: By<Counter>,
    queues: By<Gauge>,
    tenants: PerTenant<TenantUsage>,
}

#[derive(Default, PartialEq)]
struct TenantUsage {
    pods: TimedGauge,
    /// For each pod that holds a single function: the function's name, and when the pod was first
    /// seen with it.
    loaded: HashMap<PodId, (Arc<str>, Instant)>,
    /// By function name. Functions beyond `MAX_SERIES_PER_TENANT` share one entry with an empty
    /// name.
    functions: BTreeMap<Arc<str>, FunctionUsage>,
}

struct FunctionUsage {
    loads: u64,
    failed_loads: u64,
    pod_lifetimes: Histogram,
}

impl PartialEq for FunctionUsage {
    fn eq(&self, other: &Self) -> bool {
        (self.loads, self.failed_loads) == (other.loads, other.failed_loads)
    }
}

impl TenantUsage {
    fn function(&mut self, name: &str) -> &mut FunctionUsage {
        let fits =
            self.functions.len() < MAX_SERIES_PER_TENANT || self.functions.contains_key(name);
        self.functions.entry(if fits { name } else { "" }.into()).or_insert_with(|| FunctionUsage {
            loads: 0,
            failed_loads: 0,
            pod_lifetimes: Histogram::new(exponential_buckets(1.0, 2.0, 16)),
        })
    }
}

impl Metrics {
    pub fn new(manager: &NamespaceManager, registry: &telemetry::Metrics) -> Self {
        let metrics = Self {
            stages: registry.add(
                "fissile_cold_start_stage_seconds",
                "The duration of each stage of a cold start.",
                Family::new_with_constructor(latencies),
            ),
            onboarding: registry.add(
                "fissile_onboarding_seconds",
                "The time from labelling a namespace until its FissionReady condition is True.",
                latencies(),
            ),
            assignments: registry.add(
                "fissile_slot_assignments",
                "Assignments of slots that the executor has sent to routers.",
                Counter::default(),
            ),
            versions: registry.add(
                "fissile_versions_published",
                "FunctionVersions that the executor has published.",
                Counter::default(),
            ),
            new_code: registry.add(
                "fissile_new_code",
                "Changes of a Function's code that have loaded, or have failed to.",
                Family::default(),
            ),
            queues: registry.add(
                "fissile_executor_queue",
                "Cold starts and API writes that are waiting in the executor's fair queues.",
                Family::default(),
            ),
            tenants: PerTenant::new(manager, registry),
        };
        let pods = [
            ["fissile_tenant_pods", "A tenant's running function pods, including warm pods."],
            [
                "fissile_tenant_pod_seconds",
                "The total time that a tenant's function pods have run.",
            ],
        ];
        metrics.tenants.export_timed_gauge(pods, |tenant| &tenant.pods);
        metrics.export(
            "fission_function_cold_starts",
            "Attempts to load the function into a pod.",
            |usage| counter(usage.loads),
        );
        metrics.export(
            "fission_function_cold_start_errors",
            "Failed attempts to load the function into a pod.",
            |usage| counter(usage.failed_loads),
        );
        metrics.export(
            "fission_function_running_seconds",
            "How long each pod ran after it was assigned to the function.",
            |usage| usage.pod_lifetimes.clone(),
        );
        metrics
    }

    fn export<M: EncodeMetric + TypedMetric + 'static>(
        &self,
        name: &'static str,
        help: &'static str,
        value: fn(&FunctionUsage) -> M,
    ) {
        self.tenants.export(name, help, move |tenant, used| {
            let series = used.functions.iter().map(|(name, function)| {
                let labels = [("function_namespace", tenant), ("function_name", name)];
                (labels.map(|(key, text)| (key, text.to_owned())).into(), value(function))
            });
            series.collect()
        });
    }

    pub fn count_new_code(&self, has_loaded: bool) {
        self.new_code
            .get_or_create(&[("outcome", if has_loaded { "loaded" } else { "failed" })])
            .inc();
    }

    pub fn queue(&self, name: &'static str) -> Gauge {
        self.queues.get_or_create(&[("queue", name)]).clone()
    }

    /// `pods` are all of the tenant's running pods. The series of deleted functions are dropped.
    pub fn observe_pods(
        &self,
        tenant: &Arc<str>,
        pods: &[Arc<FunctionPod>],
        exists: impl Fn(&str) -> bool,
    ) {
        let now = Instant::now();
        self.tenants.update(tenant, |used| {
            used.pods.set(pods.len(), now);
            let mut before = std::mem::take(&mut used.loaded);
            for (pod, key) in pods.iter().filter_map(|pod| Some((pod, pod.function.as_ref()?))) {
                let held = before.remove(&pod.uid).unwrap_or((key.name.clone(), now));
                used.loaded.insert(pod.uid.clone(), held);
            }
            for (function, since) in before.into_values() {
                used.function(&function).pod_lifetimes.observe((now - since).as_secs_f64());
            }
            used.functions.retain(|name, _| name.is_empty() || exists(name));
        });
    }

    pub fn forget(&self, tenant: &str) {
        self.tenants.forget(tenant);
    }

    pub fn forget_all(&self) {
        self.tenants.clear();
    }

    pub fn count_load(&self, tenant: &Arc<str>, function: &str, failed: bool) {
        self.tenants.update(tenant, |used| {
            let function = used.function(function);
            function.loads += 1;
            function.failed_loads += u64::from(failed);
        });
    }
}
