//! The subscriber `routes`, which keeps each tenant's routes in the table.

mod canaries;
mod functions;
mod policies;
mod policy_status;
mod resources;
mod rivals;
mod seniority;
mod service;
mod status;
mod target;
mod tenant;
#[cfg(test)]
mod tests;
pub mod tools;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dashmap::DashMap;
use http::{HeaderMap, Method};
use invoker::{Callee, Invoker};
use ns_lifecycle::{
    Cache, NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant, Watches,
};
use parking_lot::Mutex;
use route_table::{Hosts, Lookup, RegexBudget, Table};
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
    policies::StoredPolicy,
    resources::Trigger,
    tenant::Parts,
    tools::Tools,
};
pub use self::{
    canaries::{ActiveCanary, CanaryRules, Subject, step_id},
    policies::ActivePolicy,
    target::Target,
    tenant::TenantRoutes,
};
use crate::control_plane::ControlPlane;

/// An update of more objects than this runs in `block_in_place`, because it would otherwise delay
/// the calls on the same thread.
const MAX_INLINE_OBJECTS: usize = 200;
/// After a large update, the tenant's next update waits this many times as long as the last one
/// took. Edits are batched meanwhile, so a flood of edits uses a bounded share of one core.
const THROTTLE_FACTOR: u32 = 9;
/// Caps that wait. A new function takes two edits (the Function and its trigger), and must serve
/// within a second.
const MAX_THROTTLE: Duration = Duration::from_millis(100);

type OnApplied = Box<dyn Fn(&str) + Send + Sync>;

/// The install-wide host settings. Hosts that are assigned to a tenant come from its own settings.
pub struct HostSettings {
    pub tenant_domain: Option<String>,
    pub shared_routes: bool,
}

/// One tenant's objects, as read from the caches.
#[derive(Default)]
struct Lists {
    functions: FunctionLists,
    canaries: Vec<Arc<Canary>>,
    triggers: Vec<Arc<Trigger>>,
    policies: Vec<Arc<StoredPolicy>>,
}

pub struct Routes {
    table: Table<Target>,
    triggers: Cache<Trigger>,
    pub function_caches: FunctionCaches,
    canaries: Cache<Canary>,
    policies: Cache<StoredPolicy>,
    shared_by_policies: Arc<route_policy::Shared>,
    invoker: Arc<Invoker>,
    /// Tells this process's counts of calls from those of any other.
    process_id: u64,
    control_plane: Arc<ControlPlane>,
    pub tenant_configs: TenantConfigs,
    hosts: HostSettings,
    /// Serializes work on the table. Tenants wait in order, without blocking a thread.
    table_lock: tokio::sync::Mutex<()>,
    tenants: DashMap<Arc<str>, Arc<TenantRoutes>>,
    /// The tenants with a trigger whose status names another tenant's protected route.
    shadowed: Mutex<HashSet<Arc<str>>>,
    /// By subscriber of the leader. Called with each tenant whose routes may have changed.
    on_applied: Mutex<HashMap<&'static str, OnApplied>>,
}

impl Routes {
    pub fn watch(
        watches: &Watches,
        invoker: Arc<Invoker>,
        control_plane: Arc<ControlPlane>,
        hosts: HostSettings,
        shared_by_policies: Arc<route_policy::Shared>,
    ) -> Arc<Self> {
        Arc::new(Self {
            table: Table::default(),
            triggers: watches.watch(None, resources::trigger),
            function_caches: FunctionCaches::watch(watches),
            canaries: watches.watch_optional(canaries::canary),
            policies: watches.watch_optional(policies::policy),
            shared_by_policies,
            shadowed: Mutex::default(),
            invoker,
            process_id: fastrand::u64(..),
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
        let shared = self.shared_by_policies.clone();
        let help = "Issuers of tokens whose keys could not be fetched at the last attempt.";
        metrics.gauge("fissile_issuers_failing", help, move || shared.issuers.failing());
        let shared = self.shared_by_policies.clone();
        let help = "The memory of route policies' token buckets and verified tokens.";
        metrics.gauge("fissile_policy_memory_bytes", help, move || shared.budget.shared_bytes());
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
        subscription.depend_on(&self.policies);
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
        let issuers = self.clone().follow_issuers();
        (subscription, async { tokio::join!(edits, issuers).0 })
    }

    /// Requeues the status of the policies that an issuer's health affects.
    async fn follow_issuers(self: Arc<Self>) {
        let mut changes = self.shared_by_policies.issuers.changes();
        while changes.changed().await.is_ok() {
            let mut affected = self.all_applied();
            affected.retain(|(_, applied)| !applied.policies.by_name.is_empty());
            affected.iter().for_each(|(tenant, _)| self.requeue_status(tenant));
        }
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

    /// The route for a call. `host` and `path` are as the caller sent them.
    pub fn lookup(
        &self,
        host: &str,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
    ) -> Lookup<Target> {
        rivals::lookup(&self.table, host, method, path, headers)
    }

    pub fn all_applied(&self) -> Vec<(Arc<str>, Arc<TenantRoutes>)> {
        self.tenants.iter().map(|entry| (entry.key().clone(), entry.clone())).collect()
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

    pub fn hosts_of(&self, tenant: &str) -> Vec<String> {
        self.table.hosts().owned_by(tenant)
    }

    pub fn applied(&self, tenant: &str) -> Arc<TenantRoutes> {
        self.tenants.get(tenant).map(|applied| applied.clone()).unwrap_or_default()
    }

    fn apply(
        &self,
        Tenant { name: tenant, uid }: &Tenant,
        Lists { mut functions, canaries, triggers, policies }: Lists,
        regexes: RegexBudget,
    ) {
        let before = self.applied(tenant);
        let canaries =
            ActiveCanary::next(&before.canaries, canaries, &triggers, &functions.aliases);
        let tools = Tools::of(std::mem::take(&mut functions.tools));
        let functions = before.functions.next(&self.invoker, functions, &canaries);
        let policies = before.policies.next(policies, &self.shared_by_policies);
        let parts = Parts { functions, canaries, policies, tools, regexes };
        let tenant_configs = &self.tenant_configs;
        let mut applied = before.next(parts, triggers, tenant_configs.of(tenant).routes);
        applied.uid = uid.clone();
        let others = self.table.set_tenant(tenant, applied.routes());
        if applied.is_over_limit != before.is_over_limit {
            tenant_configs.set_limit_reached(tenant, Limit::Routes, applied.is_over_limit);
        }
        before.functions.close_removed(&applied.functions);
        before.policies.revoke_removed(&applied.policies);
        if before.has_protected_routes() {
            let shadowed = std::mem::take(&mut *self.shadowed.lock());
            shadowed.iter().for_each(|name| self.requeue_status(name));
        }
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
            self.policies.open(scope, tenant),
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
        let lists = Lists { functions, canaries, triggers, policies: self.policies.list(tenant) };
        self.with_table_lock(objects.max(lists.policies.len()), || {
            self.apply(scope.tenant(), lists, regexes.unwrap_or_default())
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
        self.apply(tenant, Lists::default(), RegexBudget::default());
        self.tenants.remove(&tenant.name);
    }
}
