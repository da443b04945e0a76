//! The executor's metrics, and the part that keeps those of each tenant.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use async_trait::async_trait;
use ns_lifecycle::{NamespaceSubscriber, Scope, Subscription, Tenant};
use prometheus_client::{
    encoding::EncodeMetric,
    metrics::{
        TypedMetric,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
};
use service::{
    Server,
    metrics::{Level, MOST_SERIES_PER_TENANT, PerTenant, counter, latencies},
};
use slots::PodId;

use crate::resources::Resources;

type By<M> = Family<[(&'static str, &'static str); 1], M>;

pub struct Metrics {
    pub stages: By<Histogram>,
    pub onboarding: Histogram,
    queues: By<Gauge>,
    tenants: PerTenant<TenantUse>,
}

#[derive(Default, PartialEq)]
struct TenantUse {
    pods: Level,
    /// Each pod that holds one function: that function's name, and since when.
    loaded: HashMap<PodId, (Arc<str>, Instant)>,
    /// Those beyond the bound share the name "".
    functions: BTreeMap<Arc<str>, FunctionUse>,
}

struct FunctionUse {
    loads: u64,
    failed_loads: u64,
    pod_lives: Histogram,
}

impl PartialEq for FunctionUse {
    fn eq(&self, other: &Self) -> bool {
        (self.loads, self.failed_loads) == (other.loads, other.failed_loads)
    }
}

impl TenantUse {
    fn function(&mut self, name: &str) -> &mut FunctionUse {
        let fits =
            self.functions.len() < MOST_SERIES_PER_TENANT || self.functions.contains_key(name);
        self.functions.entry(if fits { name } else { "" }.into()).or_insert_with(|| FunctionUse {
            loads: 0,
            failed_loads: 0,
            pod_lives: Histogram::new(exponential_buckets(1.0, 2.0, 16)),
        })
    }
}

impl Metrics {
    pub fn new(server: &Server) -> Self {
        let registry = &server.metrics;
        let metrics = Self {
            stages: registry.add(
                "fissile_cold_start_stage_seconds",
                "The stages of cold starts.",
                Family::new_with_constructor(latencies),
            ),
            onboarding: registry.add(
                "fissile_onboarding_seconds",
                "From a tenant's label to its FissionReady.",
                latencies(),
            ),
            queues: registry.add(
                "fissile_executor_queue",
                "Cold starts and writes that wait for their tenant's turn.",
                Family::default(),
            ),
            tenants: PerTenant::new(server),
        };
        let pods = [
            ["fissile_tenant_pods", "A tenant's running function pods, warm ones included."],
            ["fissile_tenant_pod_seconds", "The time that those pods have run."],
        ];
        metrics.tenants.export_level(pods, |tenant| &tenant.pods);
        metrics.export("fission_function_cold_starts", "Loads into a pod.", |of| counter(of.loads));
        metrics.export("fission_function_cold_start_errors", "Loads that failed.", |of| {
            counter(of.failed_loads)
        });
        metrics.export("fission_function_running_seconds", "How long pods held it.", |of| {
            of.pod_lives.clone()
        });
        metrics
    }

    fn export<M: EncodeMetric + TypedMetric + 'static>(
        &self,
        name: &'static str,
        help: &'static str,
        value: fn(&FunctionUse) -> M,
    ) {
        self.tenants.export(name, help, move |tenant, used| {
            let series = used.functions.iter().map(|(name, function)| {
                let labels = [("function_namespace", tenant), ("function_name", name)];
                (labels.map(|(key, text)| (key, text.to_owned())).into(), value(function))
            });
            series.collect()
        });
    }

    pub fn queue(&self, name: &'static str) -> Gauge {
        self.queues.get_or_create(&[("queue", name)]).clone()
    }

    pub fn count_load(&self, tenant: &Arc<str>, function: &str, failed: bool) {
        self.tenants.update(tenant, |used| {
            let function = used.function(function);
            function.loads += 1;
            function.failed_loads += u64::from(failed);
        });
    }
}

struct Part(Arc<Resources>);

pub fn subscribe(server: &Server, resources: &Arc<Resources>) -> Subscription {
    let subscription = server.manager.subscribe("usage", Arc::new(Part(resources.clone())));
    let placement = resources.placement.clone();
    subscription.depend_on_some(&resources.pods, move |change| {
        let [old, new] = [&change.old, &change.new]
            .map(|pod| pod.as_ref().map(|pod| (pod.started, &pod.function)));
        (old != new).then(|| placement.tenant_of(&change.namespace).to_owned())
    });
    subscription.depend_on_some(&resources.functions, |change| {
        change.new.is_none().then(|| change.namespace.to_string())
    });
    subscription
}

/// Only the leader counts, so that a sum over replicas is right.
impl Drop for Part {
    fn drop(&mut self) {
        self.0.metrics.tenants.clear();
    }
}

#[async_trait]
impl NamespaceSubscriber for Part {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (resources, tenant, now) = (&self.0, scope.namespace(), Instant::now());
        let mut pods = resources.pods.list(resources.home(tenant));
        pods.retain(|pod| pod.started);
        resources.metrics.tenants.update(tenant, |used| {
            used.pods.set(pods.len(), now);
            let mut before = std::mem::take(&mut used.loaded);
            for (pod, key) in pods.iter().filter_map(|pod| Some((pod, pod.function.as_ref()?))) {
                let held = before.remove(&pod.uid).unwrap_or((key.name.clone(), now));
                used.loaded.insert(pod.uid.clone(), held);
            }
            for (function, since) in before.into_values() {
                used.function(&function).pod_lives.observe((now - since).as_secs_f64());
            }
            let exists = |name: &str| resources.functions.get(tenant, name).is_some();
            used.functions.retain(|name, _| name.is_empty() || exists(name));
        });
        Ok(())
    }

    /// The figures are kept in memory only, so `forget` does the work.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.0.metrics.tenants.forget(&tenant.name);
    }
}
