//! The buildermgr's metrics.

use std::{sync::Arc, time::Instant};

use prometheus_client::metrics::{counter::Counter, family::Family};
use service::{
    Server,
    metrics::{Level, PerTenant, gauge, label},
    policy::Limit,
};

#[derive(Default, PartialEq)]
pub struct Builds {
    running: Level,
    waiting: usize,
}

pub struct Metrics {
    pub tenants: Arc<PerTenant<Builds>>,
    ended: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn new(server: &Server) -> Self {
        let tenants = Arc::new(PerTenant::<Builds>::new(server));
        let running = [
            ["fissile_tenant_builds", "A tenant's builds that have their turn."],
            ["fissile_tenant_build_seconds", "The time that those builds have taken."],
        ];
        tenants.export_level(running, |builds| &builds.running);
        tenants.export("fissile_tenant_builds_waiting", "Those that wait.", |tenant, builds| {
            vec![(label("tenant", tenant), gauge(builds.waiting as u64))]
        });
        let shared = tenants.clone();
        server.usage.add_limited(Limit::ParallelBuilds, move |tenant| {
            shared.read(tenant, |builds| builds.running.count()).unwrap_or(0)
        });
        let ended = server.metrics.add("fissile_builds", "Builds that ended.", Family::default());
        Self { tenants, ended }
    }

    pub fn count(&self, tenant: &Arc<str>, running: usize, waiting: usize) {
        self.tenants.update(tenant, |builds| {
            builds.running.set(running, Instant::now());
            builds.waiting = waiting;
        });
    }

    pub fn count_end(&self, outcome: &'static str) {
        self.ended.get_or_create(&[("outcome", outcome)]).inc();
    }
}
