//! Publishes and prunes each Function's versions, and resolves aliases.

mod aliases;
mod publish;
mod retention;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dashmap::{DashMap, DashSet};
use model::Fault;
use ns_lifecycle::{
    KeyQueue, NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant, describe_error,
};

use crate::{
    context::Context,
    definition::Function,
    delay_queue::DelayQueue,
    outcomes::Attempt,
    publishing::{self, VERSIONS},
    versions::Version,
};

/// A tenant that has Functions left after this long is requeued behind the other tenants.
const MAX_RECONCILE_TIME: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(10);

struct Controller {
    cx: Arc<Context>,
    /// By tenant, the versions that triggers named when they were last listed.
    pinned: DashMap<Arc<str>, HashSet<String>>,
    unfinished: KeyQueue<Arc<str>>,
    /// The tenants in `retries`. Their refused Functions are left alone until then.
    backing_off: DashSet<Arc<str>>,
    retries: DelayQueue<Arc<str>>,
}

pub struct Publisher {
    controller: Arc<Controller>,
    subscription: Subscription,
}

pub fn subscribe(manager: &NamespaceManager, cx: &Arc<Context>) -> Publisher {
    let (pinned, unfinished, backing_off) = Default::default();
    let retries = DelayQueue::new(RETRY_DELAY);
    let controller =
        Arc::new(Controller { cx: cx.clone(), pinned, unfinished, backing_off, retries });
    let (subscription, caches) = (manager.subscribe(VERSIONS, controller.clone()), &cx.caches);
    subscription.depend_on(&caches.functions);
    subscription.depend_on(&caches.packages);
    subscription.depend_on(&caches.environments);
    subscription.depend_on(&caches.versions.cache);
    subscription.depend_on(&caches.versions.aliases);
    Publisher { controller, subscription }
}

impl Publisher {
    pub fn requeue(&self, tenant: &str) {
        self.subscription.resync(tenant);
    }

    /// Waits for a tenant that has work left, and requeues it. Cancel safe.
    pub async fn resume_next(&self) {
        let Controller { unfinished, retries, backing_off, .. } = &*self.controller;
        tokio::select! {
            tenant = unfinished.pop() => self.requeue(&tenant),
            tenant = retries.pop() => {
                backing_off.remove(&tenant);
                self.requeue(&tenant);
            }
        }
    }
}

impl Controller {
    async fn reconcile_function(&self, function: &Function) -> anyhow::Result<()> {
        let cx = &*self.cx;
        let record = cx.loads.of(&cx.caches, function);
        if publishing::is_due(&cx.caches, function, &record) {
            self.pinned.remove(&function.namespace);
            return publish::publish(cx, function, &record).await;
        }
        publish::repair_newest(cx, function, &record).await?;
        let mut surplus = retention::surplus(&cx.caches, function, &record);
        let is_pinned = |version: &Arc<Version>| {
            self.pinned
                .get(&function.namespace)
                .is_some_and(|names| names.contains(&*version.object.name))
        };
        if surplus.iter().all(is_pinned) {
            return Ok(());
        }
        let pinned = retention::pinned(cx, &function.namespace).await?;
        surplus.retain(|version| !pinned.contains(&*version.object.name));
        self.pinned.insert(function.namespace.clone(), pinned);
        retention::delete(cx, &surplus).await
    }
}

#[async_trait]
impl NamespaceSubscriber for Controller {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    /// A function serves without its versions, so a failure shows on the Function, not the tenant.
    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (Context { caches, outcomes, .. }, tenant) = (&*self.cx, scope.namespace());
        caches.open(scope).await?;
        let (began, attempt) = (Instant::now(), Attempt::Objects(VERSIONS));
        let is_late = || began.elapsed() > MAX_RECONCILE_TIME;
        for alias in caches.versions.aliases.list(tenant).iter().take_while(|_| !is_late()) {
            aliases::reconcile(&self.cx, alias).await?;
        }
        let (is_backing_off, mut refusals) = (self.backing_off.contains(tenant), Vec::new());
        for function in caches.functions.list(tenant) {
            let earlier = outcomes.get(tenant, &function.uid, attempt).and_then(Result::err);
            let refusal = if is_late() || (is_backing_off && earlier.is_some()) {
                earlier
            } else {
                let result = self.reconcile_function(&function).await;
                result.err().map(|error| Fault::new("PublishFailed", describe_error(&*error)))
            };
            refusals.extend(refusal.map(|fault| (function.uid.clone(), fault)));
            tokio::task::consume_budget().await;
        }
        if !refusals.is_empty() && self.backing_off.insert(tenant.clone()) {
            self.retries.push(tenant.clone());
        }
        outcomes.set_refusals(tenant, attempt, refusals);
        if is_late() {
            self.unfinished.push(tenant.clone());
        }
        Ok(())
    }

    /// Versions belong to their Functions, and stay with them.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.pinned.remove(&tenant.name);
    }
}
