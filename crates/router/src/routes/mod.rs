//! The part that keeps each tenant's routes in the table.

mod resources;
mod status;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use dashmap::DashMap;
use ns_lifecycle::{Cache, NamespaceSubscriber, Scope, Subscription, Tenant};
use parking_lot::Mutex;
use service::Server;

pub use self::resources::Callable;
use self::resources::Trigger;
use crate::{
    cors::Cors,
    gate::{Gate, Gates},
    table::{Route, Table},
    wire::FunctionHeaders,
};

/// A Function, ready to be called.
pub struct Callee {
    pub function: Arc<Callable>,
    pub headers: FunctionHeaders,
    pub gate: Arc<Gate>,
}

/// What a route leads to.
pub struct Target {
    callees: Vec<(Arc<Callee>, u32)>,
    pub keep_prefix: bool,
    pub cors: Option<Arc<Cors>>,
}

impl Target {
    pub fn pick(&self) -> Option<&Arc<Callee>> {
        draw(&self.callees)
    }
}

/// Draws by weight. One whose weight is 0 is never drawn.
pub fn draw<T>(choices: &[(T, u32)]) -> Option<&T> {
    let total: u64 = choices.iter().map(|(_, weight)| u64::from(*weight)).sum();
    let mut left = fastrand::u64(..total.max(1));
    let drawn = choices
        .iter()
        .find(|(_, weight)| left.checked_sub((*weight).into()).map(|rest| left = rest).is_none());
    drawn.map(|(choice, _)| choice)
}

/// What the table holds for one tenant.
#[derive(Default)]
struct Applied {
    callees: HashMap<Arc<str>, Arc<Callee>>,
    /// Each trigger, with the name of a function that it lacks.
    triggers: Vec<(Arc<Trigger>, Option<String>)>,
}

type OnApplied = Box<dyn Fn(&str) + Send + Sync>;

pub struct Routes {
    pub table: Table<Target>,
    triggers: Cache<Trigger>,
    pub functions: Cache<Callable>,
    gates: Arc<Gates>,
    tenants: DashMap<Arc<str>, Arc<Applied>>,
    /// Told of each tenant whose triggers' verdicts may have changed, while this router leads.
    on_applied: Mutex<Option<OnApplied>>,
}

impl Routes {
    pub fn watch(server: &Server, gates: Arc<Gates>) -> Arc<Self> {
        let routes = Arc::new(Self {
            table: Table::default(),
            triggers: server.watches.watch(None, resources::trigger),
            functions: server.watches.watch(None, resources::callable),
            gates,
            tenants: DashMap::new(),
            on_applied: Mutex::default(),
        });
        let counted = routes.clone();
        server
            .metrics
            .gauge("fission_router_routes", "Routes in the table.", move || counted.table.len());
        routes
    }

    pub fn subscribe(self: &Arc<Self>, server: &Server) -> Subscription {
        let subscription = server.manager.subscribe("routes", self.clone());
        subscription.depend_on(&self.triggers);
        subscription.depend_on(&self.functions);
        subscription
    }

    /// A tenant's Function, whether or not a trigger leads to it.
    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<Callee>> {
        self.tenants.get(namespace)?.callees.get(name).cloned()
    }

    fn callee(&self, function: Arc<Callable>, before: &Applied) -> Arc<Callee> {
        if let Some(same) = before
            .callees
            .get(&function.key.name)
            .filter(|callee| Arc::ptr_eq(&callee.function, &function))
        {
            return same.clone();
        }
        let key = &function.key;
        let gate = self.gates.get_or_create(key);
        gate.set_limits(function.limits);
        let headers =
            FunctionHeaders::new(&key.namespace, &key.name, &key.uid, &function.resource_version);
        Arc::new(Callee { function, headers, gate })
    }

    fn apply(&self, tenant: &Arc<str>, functions: Vec<Arc<Callable>>, triggers: Vec<Arc<Trigger>>) {
        let before = self.tenants.get(tenant).map(|applied| applied.clone()).unwrap_or_default();
        let callees = functions
            .into_iter()
            .map(|function| (function.key.name.clone(), self.callee(function, &before)));
        let mut applied = Applied { callees: callees.collect(), triggers: Vec::new() };
        let mut routes = Vec::new();
        for trigger in triggers {
            let mut missing = None;
            if let Ok(spec) = &trigger.spec {
                let callee = |(name, weight): &(String, u32)| {
                    applied
                        .callees
                        .get(name.as_str())
                        .map(|callee| (callee.clone(), *weight))
                        .ok_or_else(|| name.clone())
                };
                match spec.functions.iter().map(callee).collect() {
                    Ok(callees) => routes.push(Route {
                        name: trigger.name.to_string(),
                        created: trigger.created,
                        rule: spec.rule.clone(),
                        target: Arc::new(Target {
                            callees,
                            keep_prefix: spec.keep_prefix,
                            cors: spec.cors.clone(),
                        }),
                    }),
                    Err(name) => missing = Some(name),
                }
            }
            applied.triggers.push((trigger, missing));
        }
        let others = self.table.set_tenant(tenant, routes);
        for (name, old) in &before.callees {
            if applied.callees.get(name).is_none_or(|new| new.function.key != old.function.key) {
                old.gate.close();
            }
        }
        self.tenants.insert(tenant.clone(), Arc::new(applied));
        if let Some(notify) = &*self.on_applied.lock() {
            others.iter().map(String::as_str).chain([&**tenant]).for_each(notify);
        }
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
        tokio::try_join!(triggers, functions, self.gates.supply.open(scope))?;
        self.apply(tenant, self.functions.list(tenant), self.triggers.list(tenant));
        Ok(())
    }

    /// Routes are kept in memory only, so `forget` does the work.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.apply(&tenant.name, Vec::new(), Vec::new());
        self.tenants.remove(&tenant.name);
    }
}
