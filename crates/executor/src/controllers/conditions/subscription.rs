//! The changes that requeue a tenant's conditions.

use std::sync::Arc;

use fission_api::conditions::READY;
use model::{Limit, reasons::POD_LIMIT_REACHED};
use ns_lifecycle::{Cache, Change, NamespaceManager, Subscription};

use super::{Controller, dirty::Dirty};
use crate::{
    caches::{Environment, tenant_if_connectors_changed, tenant_if_resized},
    context::Context,
};

pub struct Conditions {
    controller: Arc<Controller>,
    subscription: Subscription,
    manager: NamespaceManager,
}

/// Clears the reached `pods` limits, so that a standby does not keep reporting what it saw as
/// leader.
impl Drop for Conditions {
    fn drop(&mut self) {
        let tenant_configs = &self.controller.cx.caches.tenant_configs;
        self.manager
            .names()
            .iter()
            .for_each(|tenant| tenant_configs.set_limit_reached(tenant, Limit::Pods, false));
    }
}

impl Conditions {
    pub fn requeue_environments(&self, tenant: &str) {
        self.subscription.resync(tenant);
    }

    pub fn requeue(&self, tenant: &Arc<str>, uid: Arc<str>) {
        self.controller.mark(tenant, |dirty| dirty.functions.extend([uid]));
        self.subscription.resync(tenant);
    }

    pub fn requeue_package_users(&self, tenant: &Arc<str>, package: Arc<str>) {
        self.controller.mark(tenant, |dirty| dirty.packages.extend([package]));
        self.subscription.resync(tenant);
    }

    pub fn requeue_all(&self, tenant: &Arc<str>) {
        self.controller.mark(tenant, |dirty| dirty.all = true);
        self.subscription.resync(tenant);
    }

    /// Waits for a tenant whose reconcile ran out of time, or for a Function whose rollout has
    /// settled, and requeues it. Cancel safe.
    pub async fn resume_next(&self) {
        tokio::select! {
            tenant = self.controller.unfinished.pop() => self.subscription.resync(&tenant),
            (tenant, uid) = self.controller.settling.due.pop() => self.requeue(&tenant, uid),
        }
    }

    fn depend_on<T: Send + Sync + 'static>(
        &self,
        cache: &Cache<T>,
        mark: impl Fn(&Change<T>, &mut Dirty) + Send + Sync + 'static,
    ) {
        let controller = self.controller.clone();
        self.subscription.depend_on_some(cache, move |change| {
            controller.mark(&change.namespace, |dirty| mark(change, dirty));
            Some(change.namespace.to_string())
        });
    }
}

pub fn subscribe(manager: &NamespaceManager, cx: &Arc<Context>) -> Conditions {
    let caches = &cx.caches;
    let (tenants, backlog, unfinished, settling, config_checks) = Default::default();
    let controller = Arc::new(Controller {
        cx: cx.clone(),
        tenants,
        backlog,
        unfinished,
        settling,
        config_checks,
    });
    let subscription = manager.subscribe("functions", controller.clone());
    let conditions = Conditions { controller, subscription, manager: manager.clone() };
    conditions.depend_on(&caches.functions, |change, dirty| {
        dirty.functions.extend(change.new.iter().map(|function| function.uid.clone()));
    });
    conditions.depend_on(&caches.environments, |change, dirty| {
        dirty.all |=
            change.old.as_ref().map(|old| &old.spec) != change.new.as_ref().map(|new| &new.spec);
        // An `infinite` Environment's pod may start or stop fitting in the limit, which affects its
        // Functions.
        let reports_pod_limit = |environment: &Arc<Environment>| {
            environment
                .status
                .condition(READY)
                .is_some_and(|ready| ready.reason == POD_LIMIT_REACHED && ready.status == "False")
        };
        dirty.all |= change.new.as_ref().is_some_and(reports_pod_limit);
    });
    conditions.depend_on(&caches.packages, |change, dirty| {
        dirty.packages.insert(change.name.clone());
    });
    conditions.depend_on(&caches.versions.cache, |change, dirty| {
        let versions = change.old.iter().chain(&change.new);
        dirty.functions.extend(versions.map(|version| (*version.function_uid).into()));
    });
    let subscription = &conditions.subscription;
    subscription.depend_on_some(&caches.broker_triggers, tenant_if_connectors_changed);
    subscription.depend_on_some(&caches.autoscalers.cache, tenant_if_resized(&caches.placement));
    let placement = caches.placement.clone();
    subscription.depend_on_some(&caches.deployments.cache, move |change| {
        let [old, new] = [&change.old, &change.new]
            .map(|owned| owned.as_ref().map(|owned| (&owned.problem, owned.used_at)));
        (old != new).then(|| placement.tenant_of(&change.namespace).to_owned())
    });
    subscription.depend_on(&caches.versions.aliases);
    // The next two listeners follow a Function's rollout, and its provisioned pods.
    let controller = conditions.controller.clone();
    subscription.depend_on_some(&caches.pods, move |change| {
        let [was, is] = [&change.old, &change.new].map(|pod| {
            let pod =
                pod.as_ref().filter(|pod| !pod.terminating && pod.functions().next().is_some())?;
            Some((pod.is_serving(), pod.provisioned && pod.healthy, &pod.hosted))
        });
        let keys = || change.old.iter().chain(&change.new).flat_map(|pod| pod.functions());
        let tenant = &keys().next().filter(|_| was != is)?.namespace;
        controller.mark(tenant, |dirty| dirty.functions.extend(keys().map(|key| key.uid.clone())));
        Some(tenant.to_string())
    });
    let controller = conditions.controller.clone();
    subscription.depend_on_some(&caches.deployments.cache, move |change| {
        let new = change.new.as_ref().filter(|new| new.replicas == Some(0))?;
        let key = new.function.as_ref()?;
        controller.mark(&key.namespace, |dirty| dirty.functions.extend([key.uid.clone()]));
        Some(key.namespace.to_string())
    });
    // Claimed pods use up the quota, and a pod that does not start is a fault of its pool.
    let placement = caches.placement.clone();
    subscription.depend_on_some(&caches.pods, move |change| {
        let mut pods = change.old.iter().chain(&change.new);
        let matters = pods.any(|pod| pod.problem.is_some() || pod.is_claimed());
        matters.then(|| placement.tenant_of(&change.namespace).to_owned())
    });
    // Requeue every tenant, in case it changed before the listeners above were added.
    manager.names().iter().for_each(|tenant| conditions.requeue_all(tenant));
    conditions
}
