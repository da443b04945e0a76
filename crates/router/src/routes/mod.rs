//! The subscriber `routes`, which keeps each tenant's routes in the table.

mod explain;
mod resources;
mod status;
mod tenant;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dashmap::DashMap;
use invoker::{Function, FunctionConfig, Invoker};
use model::pick_weighted;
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

use self::{resources::Trigger, tenant::TenantRoutes};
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

/// A route's weighted functions, and the settings for calling them.
pub struct Target {
    functions: Vec<(Arc<Function>, u32)>,
    pub rule: Arc<Rule>,
    pub keep_prefix: bool,
    pub is_async: bool,
    pub cors: Option<Arc<Cors>>,
}

impl Target {
    pub fn pick(&self) -> Option<&Arc<Function>> {
        pick_weighted(&self.functions)
    }

    fn is_same(&self, other: &Self) -> bool {
        let identify = |(function, weight): &(Arc<Function>, u32)| (Arc::as_ptr(function), *weight);
        (&self.rule, self.keep_prefix, &self.cors) == (&other.rule, other.keep_prefix, &other.cors)
            && self.is_async == other.is_async
            && self.functions.iter().map(identify).eq(other.functions.iter().map(identify))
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
    pub functions: Cache<FunctionConfig>,
    invoker: Arc<Invoker>,
    control_plane: Arc<ControlPlane>,
    tenant_configs: TenantConfigs,
    hosts: HostSettings,
    /// Serializes work on the table. Tenants wait in order, without blocking a thread.
    table_lock: tokio::sync::Mutex<()>,
    tenants: DashMap<Arc<str>, Arc<TenantRoutes>>,
    /// Set while this router leads. Called with each tenant whose triggers' conditions may have
    /// changed.
    on_applied: Mutex<Option<OnApplied>>,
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
            functions: watches.watch(None, resources::function_config),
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
        subscription.depend_on(&self.functions);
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

    /// Requeues the conditions of a tenant's triggers, if this router leads.
    fn requeue_status(&self, tenant: &str) {
        if let Some(notify) = &*self.on_applied.lock() {
            notify(tenant);
        }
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
    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<Function>> {
        self.tenants.get(namespace)?.functions.get(name).cloned()
    }

    /// `None` unless this router serves the tenant.
    pub fn tenant_id(&self, name: &str) -> Option<TenantId> {
        Some(TenantId { uid: self.tenants.get(name)?.uid.to_string(), name: name.to_owned() })
    }

    fn applied(&self, tenant: &str) -> Arc<TenantRoutes> {
        self.tenants.get(tenant).map(|applied| applied.clone()).unwrap_or_default()
    }

    /// Registers a Function with the invoker. An unchanged Function is reused, so that its routes
    /// stay unchanged too.
    fn register(&self, config: Arc<FunctionConfig>, before: &TenantRoutes) -> Arc<Function> {
        let known = before.functions.get(&config.key.name);
        let same = known.filter(|function| Arc::ptr_eq(&function.config, &config));
        same.cloned().unwrap_or_else(|| self.invoker.register(config))
    }

    fn apply(
        &self,
        Tenant { name: tenant, uid }: &Tenant,
        functions: Vec<Arc<FunctionConfig>>,
        triggers: Vec<Arc<Trigger>>,
        regexes: RegexBudget,
    ) {
        let before = self.applied(tenant);
        let functions = functions
            .into_iter()
            .map(|function| (function.key.name.clone(), self.register(function, &before)));
        let tenant_configs = &self.tenant_configs;
        let mut applied =
            before.next(functions.collect(), triggers, regexes, tenant_configs.of(tenant).routes);
        applied.uid = uid.clone();
        let others = self.table.set_tenant(tenant, applied.routes());
        if applied.is_over_limit != before.is_over_limit {
            tenant_configs.set_limit_reached(tenant, Limit::Routes, applied.is_over_limit);
        }
        for (name, old) in &before.functions {
            if applied.functions.get(name).is_none_or(|new| new.config.key != old.config.key) {
                old.close();
            }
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
        let (triggers, functions) =
            (self.triggers.open(scope, tenant), self.functions.open(scope, tenant));
        tokio::try_join!(triggers, functions, self.control_plane.open(scope))?;
        let (functions, triggers) = (self.functions.list(tenant), self.triggers.list(tenant));
        let (before, began) = (self.applied(tenant), Instant::now());
        // Compile regexes outside the table lock, so that other tenants do not wait for the
        // compilation.
        let has_regexes = triggers.iter().any(|trigger| tenant::has_regex(trigger));
        let regexes = has_regexes.then(|| block_in_place(|| before.compile(&triggers)));
        let throttle = (began.elapsed() * THROTTLE_FACTOR).min(MAX_THROTTLE);
        let objects = before.triggers.len().max(functions.len()).max(triggers.len());
        self.with_table_lock(objects, || {
            self.apply(scope.tenant(), functions, triggers, regexes.unwrap_or_default())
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
        self.apply(tenant, Vec::new(), Vec::new(), RegexBudget::default());
        self.tenants.remove(&tenant.name);
    }
}
