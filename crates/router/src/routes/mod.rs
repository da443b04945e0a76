//! The subscriber `routes`, which keeps each tenant's routes in the table.

mod canaries;
mod functions;
mod resources;
mod service;
mod status;
mod tenant;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dashmap::DashMap;
use invoker::{Callee, Invoker};
use ns_lifecycle::{
    Cache, NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant, Watches,
};
use parking_lot::Mutex;
use route_table::{Hosts, RegexBudget, Rule, Table};
use rpc::v1::TenantId;
use runtime::metrics::{gauge, label};
use runtime::{
    Metrics, Usage,
    tenant_config::{Limit, TenantConfigSnapshot, TenantConfigs},
};
use tokio::{task::block_in_place, time::sleep};

use self::{
    canaries::Canary,
    functions::{FunctionCaches, FunctionLists},
    resources::Trigger,
};
pub use self::{
    canaries::{ActiveCanary, CanaryRules, Subject, step_id},
    tenant::TenantRoutes,
};
use crate::{control_plane::ControlPlane, cors::Cors};

/// An update of more objects than this runs in `block_in_place`, because it would otherwise delay
/// the calls on the same thread.
const MAX_INLINE_OBJECTS: usize = 200;
/// After a large update, the tenant's next update waits this many times as long as the last one
/// took. Edits are batched meanwhile, so a flood of edits uses a bounded share of one core.
const THROTTLE_FACTOR: u32 = 9;
/// Caps that wait. A new function takes two edits (the Function and its trigger), and must serve
/// within a second.
const MAX_THROTTLE: Duration = Duration::from_millis(100);

/// What a route calls, and how.
pub struct Target {
    pub callee: Callee,
    pub rule: Arc<Rule>,
    pub keep_prefix: bool,
    pub is_async: bool,
    pub cors: Option<Arc<Cors>>,
}

impl Target {
    fn is_same(&self, other: &Self) -> bool {
        (&self.rule, self.keep_prefix, &self.cors) == (&other.rule, other.keep_prefix, &other.cors)
            && self.is_async == other.is_async
            && self.callee.is_same(&other.callee)
    }
}

type OnApplied = Box<dyn Fn(&str) + Send + Sync>;

/// The install-wide host settings. Hosts that are assigned to a tenant come from its own settings.
pub struct HostSettings {
    pub tenant_domain: Option<String>,
    pub shared_routes: bool,
}

pub struct Routes {
    pub table: Table<Target>,
    triggers: Cache<Trigger>,
    pub function_caches: FunctionCaches,
    canaries: Cache<Canary>,
    invoker: Arc<Invoker>,
    control_plane: Arc<ControlPlane>,
    tenant_configs: TenantConfigs,
    hosts: HostSettings,
    /// Serializes work on the table. Tenants wait in order, without blocking a thread.
    table_lock: tokio::sync::Mutex<()>,
    tenants: DashMap<Arc<str>, Arc<TenantRoutes>>,
    /// By subscriber of the leader. Called with each tenant whose routes may have changed.
    on_applied: Mutex<HashMap<&'static str, OnApplied>>,
}

impl Routes {
    pub fn watch(
        watches: &Watches,
        invoker: Arc<Invoker>,
        control_plane: Arc<ControlPlane>,
        hosts: HostSettings,
    ) -> Arc<Self> {
        Arc::new(Self {
            table: Table::default(),
            triggers: watches.watch(None, resources::trigger),
            function_caches: FunctionCaches::watch(watches),
            canaries: watches.watch_optional(canaries::canary),
            invoker,
            tenant_configs: control_plane.tenant_configs.clone(),
            control_plane,
            hosts,
            table_lock: tokio::sync::Mutex::default(),
            tenants: DashMap::new(),
            on_applied: Mutex::default(),
        })
    }

    pub fn export(self: &Arc<Self>, metrics: &Metrics, usage: &Usage) {
        let routes = self.clone();
        metrics.series("fission_router_routes", "Routes in the table.", move || {
            vec![(label("listener", "public"), gauge(routes.table.len() as u64))]
        });
        let routes = self.clone();
        let help = "Tenants that have a route which exceeds their regex budget.";
        metrics.gauge("fissile_tenants_over_regex_budget", help, move || {
            routes.tenants.iter().filter(|applied| applied.is_over_regex_budget()).count()
        });
        let triggers = self.triggers.clone();
        usage.add_limited(Limit::Routes, move |tenant| triggers.count(tenant));
    }

    /// Subscribes to tenants. The returned future applies edits of the tenants' settings, and never
    /// resolves.
    pub fn subscribe(
        self: &Arc<Self>,
        manager: &NamespaceManager,
    ) -> (Subscription, impl Future<Output = ()> + use<>) {
        let subscription = manager.subscribe("routes", self.clone());
        subscription.depend_on(&self.triggers);
        subscription.depend_on(&self.canaries);
        self.function_caches.add_to(&subscription);
        let (this, manager, resync) = (self.clone(), manager.clone(), subscription.resyncer());
        let edits = self.tenant_configs.follow(move |before, after| {
            let hosts = this.hosts(after);
            let hosts_changed = hosts != *this.table.hosts();
            if hosts_changed {
                block_in_place(|| this.table.set_hosts(hosts));
            }
            for tenant in manager.names() {
                let (before, after) = (before.of(&tenant), after.of(&tenant));
                if (before.routes, before.suspended) != (after.routes, after.suspended) {
                    resync(&tenant);
                } else if hosts_changed {
                    this.requeue_status(&tenant);
                }
            }
        });
        self.table.set_hosts(self.hosts(&self.tenant_configs.snapshot()));
        (subscription, edits)
    }

    fn hosts(&self, snapshot: &TenantConfigSnapshot) -> Hosts {
        let domain = self.hosts.tenant_domain.as_deref();
        Hosts::new(domain, snapshot.hosts().clone(), self.hosts.shared_routes)
    }

    /// Requeues a tenant's triggers and canaries, if this router leads.
    fn requeue_status(&self, tenant: &str) {
        self.on_applied.lock().values().for_each(|notify| notify(tenant));
    }

    /// Has one of the leader's subscribers resync each tenant whose routes have been applied.
    pub fn notify(
        &self,
        name: &'static str,
        manager: &NamespaceManager,
        subscription: &Subscription,
    ) {
        self.on_applied.lock().insert(name, Box::new(subscription.resyncer()));
        // Requeue every tenant, in case its routes were applied before the callback above was set.
        manager.names().iter().for_each(|name| subscription.resync(name));
    }

    /// Runs one tenant's work under the table lock. If the work was large, throttles the tenant
    /// afterwards.
    async fn with_table_lock<T>(&self, objects: usize, work: impl FnOnce() -> T) -> T {
        let table_lock = self.table_lock.lock().await;
        if objects <= MAX_INLINE_OBJECTS {
            return work();
        }
        let began = Instant::now();
        let result = block_in_place(work);
        drop(table_lock);
        sleep((began.elapsed() * THROTTLE_FACTOR).min(MAX_THROTTLE)).await;
        result
    }

    /// A tenant's Function, whether or not a trigger leads to it.
    pub fn find(&self, namespace: &str, qualified_name: &str) -> Option<Callee> {
        self.tenants.get(namespace)?.functions.find(qualified_name)
    }

    pub fn find_weighted(&self, namespace: &str, weights: &[(String, u32)]) -> Option<Callee> {
        self.tenants.get(namespace)?.functions.find_weighted(weights, None).ok()
    }

    /// `None` unless this router serves the tenant.
    pub fn tenant_id(&self, name: &str) -> Option<TenantId> {
        Some(TenantId { uid: self.tenants.get(name)?.uid.to_string(), name: name.to_owned() })
    }

    pub fn applied(&self, tenant: &str) -> Arc<TenantRoutes> {
        self.tenants.get(tenant).map(|applied| applied.clone()).unwrap_or_default()
    }

    fn apply(
        &self,
        Tenant { name: tenant, uid }: &Tenant,
        functions: FunctionLists,
        canaries: Vec<Arc<Canary>>,
        triggers: Vec<Arc<Trigger>>,
        regexes: RegexBudget,
    ) {
        let before = self.applied(tenant);
        let canaries =
            ActiveCanary::next(&before.canaries, canaries, &triggers, &functions.aliases);
        let functions = before.functions.next(&self.invoker, functions, &canaries);
        let tenant_configs = &self.tenant_configs;
        let mut applied =
            before.next(functions, canaries, triggers, regexes, tenant_configs.of(tenant).routes);
        applied.uid = uid.clone();
        let others = self.table.set_tenant(tenant, applied.routes());
        if applied.is_over_limit != before.is_over_limit {
            tenant_configs.set_limit_reached(tenant, Limit::Routes, applied.is_over_limit);
        }
        before.functions.close_removed(&applied.functions);
        self.tenants.insert(tenant.clone(), Arc::new(applied));
        others
            .iter()
            .map(String::as_str)
            .chain([&**tenant])
            .for_each(|name| self.requeue_status(name));
    }
}

#[async_trait]
impl NamespaceSubscriber for Routes {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let tenant = scope.namespace();
        tokio::try_join!(
            self.triggers.open(scope, tenant),
            self.canaries.open(scope, tenant),
            self.function_caches.open(scope),
            self.control_plane.open(scope)
        )?;
        let (canaries, triggers) = (self.canaries.list(tenant), self.triggers.list(tenant));
        let functions = self.function_caches.list(tenant);
        let (before, began) = (self.applied(tenant), Instant::now());
        // Compile regexes outside the table lock, so that other tenants do not wait for the
        // compilation.
        let has_regexes = triggers.iter().any(|trigger| tenant::has_regex(trigger));
        let regexes = has_regexes.then(|| block_in_place(|| before.compile(&triggers)));
        let throttle = (began.elapsed() * THROTTLE_FACTOR).min(MAX_THROTTLE);
        let objects = before.triggers.len().max(triggers.len()).max(canaries.len());
        let objects = objects
            .max(functions.functions.len())
            .max(functions.versions.len())
            .max(functions.aliases.len());
        self.with_table_lock(objects, || {
            self.apply(scope.tenant(), functions, canaries, triggers, regexes.unwrap_or_default())
        })
        .await;
        if has_regexes {
            sleep(throttle).await;
        }
        Ok(())
    }

    /// Routes are kept in memory only, so `forget` does the work.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.apply(
            tenant,
            FunctionLists::default(),
            Vec::new(),
            Vec::new(),
            RegexBudget::default(),
        );
        self.tenants.remove(&tenant.name);
    }
}
