//! The executors' cache as the scheduler reads it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use model::{ExecutorType, FunctionKey, FunctionPod, LoadRecord, LoadState, Rate};
use scheduler::{Caches, Deployment, FunctionLookup, TenantState, quota::Quota};

use crate::{kubelet::Node, router::Router, watch::Watch, world::seconds};

/// Every function's `specializationTimeout`.
pub const START_TIME_LIMIT: Duration = seconds(30);

pub struct View<'a> {
    pub watch: &'a Watch,
    pub loads: &'a BTreeMap<FunctionKey, LoadRecord>,
    pub routers: &'a [Router],
    pub nodes: &'a [Node],
    pub can_write: bool,
}

impl Caches for View<'_> {
    fn tenant(&self, tenant: &str) -> TenantState {
        match self.watch.cache.tenants.get(tenant) {
            Some(_) => TenantState::Serving,
            None if self.pods(tenant).iter().any(|pod| pod.is_claimed()) => TenantState::Leaving,
            None => TenantState::Unknown,
        }
    }

    fn function(&self, key: &FunctionKey, now: Timestamp) -> FunctionLookup {
        let Some(function) = self.watch.cache.functions.get(key) else {
            return if self.watch.is_down {
                FunctionLookup::Unknown
            } else {
                FunctionLookup::Absent
            };
        };
        FunctionLookup::Found(function.resolve(self.loads.get(key), now).into())
    }

    fn pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        self.watch.cache.pods_in(tenant)
    }

    fn pod(&self, _: &str, name: &str) -> Option<Arc<FunctionPod>> {
        self.watch.cache.pods.get(name).cloned()
    }

    fn pool_pods(&self, tenant: &str, environment: &str) -> Vec<Arc<FunctionPod>> {
        let pods = self.pods(tenant).into_iter();
        pods.filter(|pod| pod.in_pool && pod.environment_uid == environment).collect()
    }

    fn is_pool_awake(&self, _: &str, _: &str) -> bool {
        true
    }

    fn is_environment_deleted(&self, _: &FunctionPod) -> bool {
        false
    }

    fn has_default_grace(&self, _: &FunctionPod) -> bool {
        true
    }

    fn deployment(&self, key: &FunctionKey, _: ExecutorType) -> Option<Deployment> {
        self.watch.cache.deployments.get(key).cloned()
    }

    fn active_functions(&self, tenant: &str) -> Vec<FunctionKey> {
        let deployments = self.watch.cache.deployments.iter();
        let running =
            deployments.filter(|(key, it)| *key.namespace == *tenant && it.replicas != Some(0));
        let wanted = self.watch.cache.functions.iter().filter(|(key, it)| {
            let record = it.load_record(self.loads.get(key));
            let is_pending = record.is_some_and(|record| record.state == LoadState::Pending);
            *key.namespace == *tenant
                && (is_pending || it.spec.provisioned_pods > 0 || it.window.is_some())
        });
        running.map(|(key, _)| key).chain(wanted.map(|(key, _)| key)).cloned().collect()
    }

    fn pod_limit(&self, tenant: &str) -> Option<u32> {
        self.watch.cache.tenants.get(tenant)?.pod_limit
    }

    /// No pods are set aside, so the limit applies to claimed pool pods only.
    fn quota(&self, tenant: &str) -> Option<Quota> {
        Some(Quota::new(self.pod_limit(tenant)?, Vec::new(), true))
    }

    fn starts_per_second(&self, tenant: &str) -> Option<Rate> {
        self.watch.cache.tenants.get(tenant)?.starts_per_second
    }

    fn can_write(&self) -> bool {
        self.can_write
    }

    fn routers(&self) -> Vec<Arc<str>> {
        self.routers.iter().map(|router| router.id.pod.clone()).collect()
    }

    fn has_other_node(&self, node: &str) -> bool {
        self.nodes.iter().any(|other| *other.name != *node && !other.is_marked_lost)
    }
}
