//! What `eventing` knows of each tenant: whether it is served, its quota, and its Functions. This
//! is also the subscriber `functions`.

use std::sync::Arc;

use async_trait::async_trait;
use event_store::{Quota, Tenant};
use fission_api::{ExecutorType, FunctionAlias, FunctionVersion, Invalid};
use model::split_qualifier;
use ns_lifecycle::{
    Cache, NamespaceManager, NamespaceSubscriber, NamespaceView, Scope, Subscription, WatchFailed,
    Watches,
};
use runtime::tenant_config::TenantConfigs;

use crate::policy::Policy;

/// The most calls of one queue that one replica delivers at once.
pub const MAX_DELIVERIES_PER_QUEUE: u32 = 64;

#[derive(Debug, PartialEq)]
pub struct Function {
    pub uid: String,
    /// `None` is the standard policy.
    policy: Result<Option<Box<Policy>>, Invalid>,
    max_deliveries: u32,
}

impl Function {
    fn of(function: fission_api::Function) -> Self {
        // More would only wait in a router, ahead of synchronous calls.
        let pooled = function.spec.iter().find(|it| it.executor_type() == ExecutorType::Poolmgr);
        let slots = pooled.map(|spec| spec.concurrency().saturating_mul(spec.requests_per_pod()));
        let policy = |config: Box<fission_api::InvocationConfig>| {
            config.validate().map(|()| Box::new(Policy::of_function(&config)))
        };
        Self {
            uid: function.metadata.uid.unwrap_or_default(),
            policy: function.spec.and_then(|spec| spec.invocation.map(policy).transpose()),
            max_deliveries: slots.unwrap_or(u32::MAX).min(MAX_DELIVERIES_PER_QUEUE),
        }
    }

    pub fn policy(&self) -> Result<Policy, Invalid> {
        Ok(self.policy.clone()?.map_or_else(Policy::standard, |policy| *policy))
    }
}

#[derive(PartialEq)]
pub enum Standing {
    Served,
    /// Unlabelled or suspended. Its calls wait.
    Paused,
    Deleted,
}

pub struct Tenants {
    namespaces: Cache<NamespaceView>,
    pub configs: TenantConfigs,
    functions: Cache<Function>,
    /// Each of these two holds its Function's name.
    versions: Cache<String>,
    aliases: Cache<String>,
}

impl Tenants {
    pub fn watch(
        watches: &Watches,
        manager: &NamespaceManager,
        configs: &TenantConfigs,
    ) -> Arc<Self> {
        Arc::new(Self {
            namespaces: manager.namespaces().clone(),
            configs: configs.clone(),
            functions: watches.watch(None, Function::of),
            versions: watches
                .watch_optional(|it: FunctionVersion| it.spec.unwrap_or_default().function_name),
            aliases: watches
                .watch_optional(|it: FunctionAlias| it.spec.unwrap_or_default().function_name),
        })
    }

    pub fn add_functions_to(&self, subscription: &Subscription) {
        subscription.depend_on(&self.functions);
        subscription.depend_on(&self.versions);
        subscription.depend_on(&self.aliases);
    }

    pub async fn open(&self, scope: &Scope) -> Result<(), WatchFailed> {
        let (Self { functions, versions, aliases, .. }, tenant) = (self, scope.namespace());
        let opened = tokio::try_join!(
            functions.open(scope, tenant),
            versions.open(scope, tenant),
            aliases.open(scope, tenant)
        );
        opened.map(drop)
    }

    /// The calls of aliases and versions follow their Function's settings.
    pub fn function(&self, tenant: &Tenant, qualified_name: &str) -> Option<Arc<Function>> {
        self.functions.get(&tenant.name, split_qualifier(qualified_name).0)
    }

    pub fn has_function(&self, tenant: &Tenant, qualified_name: &str) -> bool {
        let (name, qualifier) = split_qualifier(qualified_name);
        let is_in = |cache: &Cache<String>, it| {
            cache.get(&tenant.name, it).is_some_and(|owner| *owner == name)
        };
        self.function(tenant, name).is_some()
            && qualifier.is_none_or(|it| is_in(&self.versions, it) || is_in(&self.aliases, it))
    }

    pub fn standing(&self, tenant: &Tenant) -> Standing {
        match self.namespaces.get("", &tenant.name).filter(|it| it.identity.uid == tenant.uid) {
            None => Standing::Deleted,
            Some(view) if view.is_tenant && !self.configs.of(&tenant.name).suspended => {
                Standing::Served
            }
            Some(_) => Standing::Paused,
        }
    }

    pub fn quota(&self, tenant: &Tenant) -> Quota {
        let config = self.configs.of(&tenant.name);
        Quota { events: config.queued_events.map(u64::from), bytes: config.queued_event_bytes }
    }

    /// For a call that cannot be refused. A missing or invalid Function gives the standard policy.
    pub fn policy(&self, tenant: &Tenant, function: &str) -> Policy {
        let found = self.function(tenant, function);
        found.and_then(|function| function.policy().ok()).unwrap_or_else(Policy::standard)
    }

    pub fn max_deliveries(&self, tenant: &Tenant, queue: &str) -> u32 {
        let function = self.function(tenant, queue);
        function.map_or(MAX_DELIVERIES_PER_QUEUE, |function| function.max_deliveries)
    }
}

#[async_trait]
impl NamespaceSubscriber for Tenants {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        Ok(self.open(scope).await?)
    }

    /// The tenant's calls stay, in case it returns.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }
}
