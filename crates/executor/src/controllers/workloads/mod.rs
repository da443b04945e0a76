//! The three executor types. Each says which objects a tenant should have, and one subscriber per
//! type reconciles them.

mod deployments;
mod pools;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use dashmap::DashMap;
use fission_api::ExecutorType;
use futures::future::join_all;
use k8s_openapi::api::{
    apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Service,
};
use kube::ResourceExt;
use model::FunctionPod;
use ns_lifecycle::{NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant};
use scheduler::Grace;
use workload::{ApplyError, Kind, Objects};

use crate::{configs::Watch, context::Context, effects, outcomes::Attempt, quota};

/// How many fetchers are asked at once whether they have loaded a function.
const PARALLEL_QUERIES: usize = 32;

/// The desired objects of one Function or Environment.
struct DesiredObjects {
    uid: Arc<str>,
    deployment: Deployment,
    service: Option<Service>,
    autoscaler: Option<HorizontalPodAutoscaler>,
}

/// A tenant's desired objects for one executor type. Any other object of that type is deleted.
#[derive(Default)]
struct Plan {
    desired: Vec<DesiredObjects>,
    /// Resources whose objects are left unchanged, as when an update is invalid.
    retained: HashSet<Arc<str>>,
    /// Environments whose pools sleep.
    asleep: HashSet<Arc<str>>,
    /// Keeps the watches running on the Secrets and ConfigMaps that the plan depends on.
    configs: Vec<Arc<Watch>>,
}

trait Executor: Send + Sync + 'static {
    fn executor_type(&self) -> ExecutorType;

    /// Makes `subscription` resync a tenant whenever its plan may have changed.
    fn watch_dependencies(&self, cx: &Arc<Context>, subscription: &Subscription);

    fn plan(&self, cx: &Context, tenant: &Arc<str>) -> Plan;

    /// Whether a pod of this type is of no use, and no controller will delete it soon.
    fn is_orphan(&self, _cx: &Context, _pod: &FunctionPod, _plan: &Plan) -> bool {
        false
    }

    fn forget(&self, _cx: &Context, _tenant: &Arc<str>) {}
}

struct Controller<E> {
    executor: E,
    cx: Arc<Context>,
    configs: DashMap<Arc<str>, Vec<Arc<Watch>>>,
}

pub fn subscribe_all(manager: &NamespaceManager, cx: &Arc<Context>) -> [Subscription; 3] {
    [
        subscribe(manager, cx, pools::Pools),
        subscribe(manager, cx, deployments::Deployments(ExecutorType::Newdeploy)),
        subscribe(manager, cx, deployments::Deployments(ExecutorType::Container)),
    ]
}

fn subscribe(
    manager: &NamespaceManager,
    cx: &Arc<Context>,
    executor: impl Executor,
) -> Subscription {
    let (name, caches) = (executor.executor_type().as_str(), &cx.caches);
    let controller = Arc::new(Controller { executor, cx: cx.clone(), configs: DashMap::new() });
    let subscription = manager.subscribe(name, controller.clone());
    caches.deployments.own(&subscription, name, &caches.placement);
    caches.services.own(&subscription, name, &caches.placement);
    caches.autoscalers.own(&subscription, name, &caches.placement);
    quota::depend_on(&subscription, caches);
    let placement = caches.placement.clone();
    subscription.own(&caches.pods, move |namespace, pod| {
        (pod.needs_deleting && pod.executor.as_str() == name)
            .then(|| placement.tenant_of(namespace).to_owned())
    });
    controller.executor.watch_dependencies(cx, &subscription);
    subscription
}

/// Nothing has waited for the calls on a shared pod. A pod also serves before it is claimed, so only
/// its fetcher knows whether a pod in the pool is unused.
async fn grace_for(pod: &FunctionPod) -> Grace {
    let is_shared = !pod.hosted.is_empty() || pools::is_vacant(pod);
    let may_have_calls =
        !pod.needs_deleting && (is_shared || (pod.in_pool && effects::load::has_loaded(pod).await));
    if may_have_calls { Grace::Full } else { Grace::Short }
}

impl<E: Executor> Controller<E> {
    async fn reconcile(&self, scope: &Scope, plan: Plan) -> anyhow::Result<()> {
        let (Context { caches, client, outcomes, .. }, tenant) = (&*self.cx, scope.namespace());
        // Delete orphans first. Once a deleted Deployment has started a pod's grace period, the
        // period cannot be shortened.
        self.delete_orphans(scope, &plan).await?;
        self.prune(scope, &caches.autoscalers, &plan, |it| it.autoscaler.as_ref()).await?;
        self.prune(scope, &caches.deployments, &plan, |it| Some(&it.deployment)).await?;
        self.prune(scope, &caches.services, &plan, |it| it.service.as_ref()).await?;

        let (mut refusals, mut result) = (Vec::new(), Ok(()));
        for DesiredObjects { uid, deployment, service, autoscaler } in plan.desired {
            let writing = async {
                caches.deployments.ensure(client, deployment).await?;
                if let Some(service) = service {
                    caches.services.ensure(client, service).await?;
                }
                if let Some(autoscaler) = autoscaler {
                    caches.autoscalers.ensure(client, autoscaler).await?;
                }
                Ok(())
            };
            match writing.await {
                Ok(()) => {}
                Err(ApplyError::Refused(fault)) => refusals.push((uid, fault)),
                Err(ApplyError::Failed(error)) => result = result.and(Err(error)),
            }
        }
        outcomes.set_refusals(
            tenant,
            Attempt::Objects(self.executor.executor_type().as_str()),
            refusals,
        );
        result
    }

    async fn prune<K: Kind>(
        &self,
        scope: &Scope,
        objects: &Objects<K>,
        plan: &Plan,
        desired: fn(&DesiredObjects) -> Option<&K>,
    ) -> anyhow::Result<()> {
        let (tenant, subscriber) = (scope.namespace(), self.executor.executor_type().as_str());
        let function_namespace = self.cx.caches.function_namespace(tenant);
        let names: HashSet<_> = plan.desired.iter().filter_map(desired).map(K::name_any).collect();
        for owned in objects.list(scope, subscriber, [tenant, function_namespace]).await? {
            let stays = &*owned.namespace == function_namespace
                && (names.contains(&owned.name) || plan.retained.contains(&*owned.owner_uid));
            if !stays {
                objects.delete(&self.cx.client, scope, &owned).await?;
            }
        }
        Ok(())
    }

    async fn delete_orphans(&self, scope: &Scope, plan: &Plan) -> anyhow::Result<()> {
        let (cx, tenant) = (&self.cx, scope.namespace());
        for namespace in HashSet::from([&**tenant, cx.caches.function_namespace(tenant)]) {
            let mut orphans = cx.caches.pods.list(namespace);
            orphans.retain(|pod| {
                pod.executor == self.executor.executor_type()
                    && (pod.needs_deleting || self.executor.is_orphan(cx, pod, plan))
            });
            for batch in orphans.chunks(PARALLEL_QUERIES) {
                let graces = join_all(batch.iter().map(|pod| grace_for(pod))).await;
                for (pod, grace) in batch.iter().zip(graces) {
                    if grace == Grace::Full && pod.terminating {
                        continue;
                    }
                    effects::pods::delete(cx, pod, grace).await.or_else(|error| {
                        if scope.namespace_is_deleted() { Ok(()) } else { Err(error) }
                    })?;
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl<E: Executor> NamespaceSubscriber for Controller<E> {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let tenant = scope.namespace();
        self.cx.caches.open(scope).await?;
        let mut plan = self.executor.plan(&self.cx, tenant);
        match std::mem::take(&mut plan.configs) {
            none if none.is_empty() => drop(self.configs.remove(tenant)),
            configs => drop(self.configs.insert(tenant.clone(), configs)),
        }
        self.reconcile(scope, plan).await
    }

    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.reconcile(scope, Plan::default()).await
    }

    fn forget(&self, tenant: &Tenant) {
        self.configs.remove(&tenant.name);
        self.executor.forget(&self.cx, &tenant.name);
    }
}
