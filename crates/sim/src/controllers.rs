//! Stands in for the executor's workload controllers and Kubernetes's own: keeps pools full, rolls
//! Deployments, and deletes pods that are of no use.

use std::{sync::Arc, time::Duration};

use model::{ExecutorType, FunctionKey, FunctionPod};

use crate::{
    objects::{Function, POOL, SHARED},
    world::{World, seconds},
};

pub const GRACE_PERIOD: Duration = seconds(65);

impl World {
    pub(crate) fn reconcile_soon(&mut self, tenant: &Arc<str>) {
        if self.dirty_tenants.insert(tenant.clone()) {
            let (tenant, delay) = (tenant.clone(), self.delay(10..150));
            self.after(delay, move |world| {
                world.dirty_tenants.remove(&tenant);
                world.reconcile_pools(&tenant);
                world.reconcile_deployments(&tenant);
            });
        }
    }

    fn reconcile_pools(&mut self, tenant: &Arc<str>) {
        let pool_size = self.api.tenants.get(tenant).map(|tenant| tenant.pool_size);
        let has_shared = (self.api.functions.iter())
            .any(|(key, it)| key.namespace == *tenant && *it.spec.environment == *SHARED);
        let shared_size = pool_size.map(|_| usize::from(has_shared));
        for (environment, size) in [(POOL, pool_size), (SHARED, shared_size)] {
            let template = FunctionPod {
                namespace: tenant.clone(),
                environment_uid: environment.to_owned(),
                in_pool: true,
                ..FunctionPod::default()
            };
            let is_member = |pod: &FunctionPod| pod.in_pool && pod.environment_uid == environment;
            self.scale_to(size.unwrap_or(0), template, is_member);
        }
        for pod in self.live_pods(tenant) {
            let is_detached = !pod.in_pool && pod.function.is_none();
            if is_detached && (pod.hosted.is_empty() || pool_size.is_none()) {
                self.delete_pod(&pod.name, seconds(3));
            }
        }
    }

    fn reconcile_deployments(&mut self, tenant: &Arc<str>) {
        let keys = self.api.functions.keys().chain(self.api.deployments.keys());
        for key in keys.filter(|key| key.namespace == *tenant).cloned().collect::<Vec<_>>() {
            let replicas = self.api.deployments.get(&key).and_then(|it| it.replicas);
            let is_in_use = replicas > Some(0)
                || self.leader.as_ref().is_some_and(|it| it.in_use.contains(&key));
            let function = self.api.functions.get(&key).filter(|function| {
                function.spec.executor == ExecutorType::Newdeploy
                    && self.api.tenants.contains_key(tenant)
                    && (is_in_use || !function.is_version)
            });
            let desired = function.map(|it| (self.template_of(&key, it), it.spec.min_scale.max(1)));
            if desired.is_some() != replicas.is_some() {
                self.set_replicas(&key, desired.as_ref().map(|(_, replicas)| *replicas));
            }
            let (revision, replicas) = (desired.map(|it| it.0).unwrap_or_default(), replicas);
            let replicas = replicas.filter(|_| !revision.is_empty()).unwrap_or(0);
            self.roll(&key, revision, replicas.unsigned_abs() as usize);
        }
    }

    /// The revision that a function's Deployment is to have.
    fn template_of(&self, key: &FunctionKey, function: &Function) -> Arc<str> {
        let record = function.load_record(self.loads.get(key));
        let serves = self.pods_of(key).iter().any(|pod| pod.is_serving());
        let fallback = record.as_ref().and_then(|record| record.fallback_for_deployment(serves));
        fallback.cloned().unwrap_or_else(|| function.revision_id())
    }

    /// Old pods go once the new ones serve.
    fn roll(&mut self, key: &FunctionKey, revision: Arc<str>, replicas: usize) {
        let is_own = |pod: &FunctionPod| pod.executor == ExecutorType::Newdeploy && pod.is_for(key);
        let template = FunctionPod {
            namespace: key.namespace.clone(),
            executor: ExecutorType::Newdeploy,
            function: Some(key.clone()),
            revision: revision.clone(),
            ..FunctionPod::default()
        };
        self.scale_to(replicas, template, |pod| is_own(pod) && pod.revision == revision);
        let pods = self.live_pods(&key.namespace).into_iter().filter(|pod| is_own(pod));
        let (current, old): (Vec<_>, Vec<_>) = pods.partition(|pod| pod.revision == revision);
        let is_done = current.iter().all(|pod| pod.is_serving());
        for pod in old.iter().filter(|pod| is_done || !pod.is_serving()) {
            self.delete_pod(&pod.name, GRACE_PERIOD);
        }
    }

    fn scale_to(
        &mut self,
        size: usize,
        template: FunctionPod,
        is_member: impl Fn(&FunctionPod) -> bool,
    ) {
        let mut members = self.live_pods(&template.namespace);
        members.retain(|pod| is_member(pod));
        members.iter().skip(size).for_each(|pod| self.delete_pod(&pod.name, GRACE_PERIOD));
        for _ in members.len()..size {
            // Real UIDs are random, and the order of pods decides which get calls.
            let name = format!("{:03}-{}", self.rng.u16(..1000), self.next_id()).into();
            self.create_pod(FunctionPod { name, has_owner: true, ..template.clone() }, Vec::new());
        }
    }

    fn live_pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        self.api.pods_in(tenant).into_iter().filter(|pod| !pod.terminating).collect()
    }
}
