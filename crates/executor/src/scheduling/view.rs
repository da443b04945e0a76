//! The executor's caches as the scheduler reads them.

use std::sync::Arc;

use dashmap::DashMap;
use jiff::Timestamp;
use model::{ExecutorType, FunctionKey, FunctionPod, LoadRecord, LoadState, Rate};
use ns_lifecycle::{NamespaceManager, Phase};
use runtime::{Component, Peers, Term};
use scheduler::{
    Code, Deployment, Function, FunctionLookup, FunctionSpec, Rollout, TenantState, Unresolved,
    quota::Quota,
};
use workload::{object_name, template::default_pool_grace_seconds};

use crate::{
    context::Context,
    definition::{Definition, key_of},
    loads, quota,
    revision::{Blocked, Revision, awaits_build},
};

pub struct View {
    pub cx: Arc<Context>,
    pub manager: NamespaceManager,
    pub peers: Peers,
    pub term: Term,
    pub tenants: Arc<DashMap<Arc<str>, TenantState>>,
}

impl scheduler::Caches for View {
    fn tenant(&self, tenant: &str) -> TenantState {
        let state = self.tenants.get(tenant).map(|state| *state);
        state.unwrap_or_else(|| match self.manager.phase(tenant) {
            None | Some(Phase::Removed) => TenantState::Unknown,
            Some(_) => TenantState::Pending,
        })
    }

    fn function(&self, key: &FunctionKey, now: Timestamp) -> FunctionLookup {
        let (Context { caches, configs, loads, .. }, tenant) = (&*self.cx, &key.namespace);
        let Some(function) = caches.function(key) else {
            let is_known =
                caches.functions.is_current(tenant) && caches.versions.cache.is_current(tenant);
            return if is_known { FunctionLookup::Absent } else { FunctionLookup::Unknown };
        };
        let revision = match Revision::of(caches, &function, configs) {
            Ok(revision) => Ok(revision_of(revision)),
            Err(Blocked::ConfigsUnread) => Err(Unresolved::ConfigsUnread),
            Err(Blocked::By(_)) => Err(Unresolved::Blocked),
        };
        let record = caches.versions.get(key).is_none().then(|| loads.of(caches, &function));
        let source = record
            .as_ref()
            .and_then(|it| Some(loads::fallback(caches, &function, it)?.function.clone()));
        let is_shared =
            |it: &scheduler::Revision| it.code.as_ref().is_some_and(|code| code.is_shared);
        let fallback = (source.as_ref())
            .and_then(|source| Revision::from_source(caches, &function, source, configs).ok())
            .map(revision_of)
            .filter(|it| revision.iter().all(|own| is_shared(own) == is_shared(it)));

        // The fallback's spec stands in for one that is invalid.
        let definitions = || function.spec.iter().chain(source.iter().flat_map(|it| &it.spec));
        let spec = definitions().next().map(|definition| {
            let keeps_pods =
                function.spec.iter().all(|own| caches.versions.keeps_pods(tenant, own));
            let uses_configs = definitions().any(|it| it.spec.configs().next().is_some());
            FunctionSpec { uses_configs, ..spec_of(definition, keeps_pods, now) }
        });
        let rollout = record.map(|LoadRecord { code, state, .. }| Rollout {
            code,
            state,
            fallback,
            is_verified: loads::is_verified(caches, &function),
        });
        let awaits_build = function.spec.iter().any(|it| awaits_build(caches, tenant, &it.spec));
        FunctionLookup::Found(Box::new(Function { spec, revision, awaits_build, rollout }))
    }

    fn pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        self.cx.caches.pods.list(self.cx.caches.function_namespace(tenant))
    }

    fn pod(&self, tenant: &str, name: &str) -> Option<Arc<FunctionPod>> {
        self.cx.caches.pods.get(self.cx.caches.function_namespace(tenant), name)
    }

    fn pool_pods(&self, tenant: &str, environment: &str) -> Vec<Arc<FunctionPod>> {
        let environment = self.cx.caches.environments.get(tenant, environment);
        environment.map(|environment| self.cx.caches.pool_pods(&environment)).unwrap_or_default()
    }

    fn is_pool_awake(&self, tenant: &str, environment: &str) -> bool {
        let environment = self.cx.caches.environments.get(tenant, environment);
        environment.is_some_and(|it| self.cx.caches.pool_deployment(&it).is_some())
    }

    fn is_environment_deleted(&self, pod: &FunctionPod) -> bool {
        let caches = &self.cx.caches;
        let tenant = caches.placement.tenant_of(&pod.namespace);
        caches.environments.is_current(tenant)
            && !caches.environments.list(tenant).iter().any(|it| *it.uid == *pod.environment_uid)
    }

    fn has_default_grace(&self, pod: &FunctionPod) -> bool {
        pod.grace_seconds == default_pool_grace_seconds()
    }

    fn deployment(&self, key: &FunctionKey, executor: ExecutorType) -> Option<Deployment> {
        let (caches, name) = (&self.cx.caches, object_name(executor.as_str(), &key.name, &key.uid));
        let deployment =
            caches.deployments.cache.get(caches.function_namespace(&key.namespace), &name)?;
        Some(Deployment {
            name: name.into(),
            resource_version: deployment.resource_version.clone(),
            replicas: deployment.replicas,
            problem: deployment.problem.clone(),
        })
    }

    fn active_functions(&self, tenant: &str) -> Vec<FunctionKey> {
        let Context { caches, loads, .. } = &*self.cx;
        let mut functions = caches.functions.list(tenant);
        functions.retain(|function| {
            let record = loads.of(caches, function);
            (record.state == LoadState::Pending && !record.code.is_empty())
                || function.spec.iter().any(|definition| definition.provisioning.is_some())
        });
        functions.iter().map(|it| key_of(it)).chain(caches.running_deployments(tenant)).collect()
    }

    fn pod_limit(&self, tenant: &str) -> Option<u32> {
        quota::limit_of(&self.cx.caches, tenant)
    }

    fn quota(&self, tenant: &str) -> Option<Quota> {
        quota::of(&self.cx.caches, tenant)
    }

    fn starts_per_second(&self, tenant: &str) -> Option<Rate> {
        self.cx.caches.tenant_configs.of(tenant).starts_per_second
    }

    fn can_write(&self) -> bool {
        self.term.can_write()
    }

    fn routers(&self) -> Vec<Arc<str>> {
        let peers = self.peers.all().into_iter();
        peers
            .filter(|it| it.component == Component::Router && it.running)
            .map(|it| it.pod)
            .collect()
    }

    fn has_other_node(&self, node: &str) -> bool {
        let mut ready = self.peers.all().into_iter().filter(|peer| peer.ready);
        ready.any(|peer| peer.node.is_some_and(|other| *other != *node))
    }
}

fn spec_of(definition: &Definition, keeps_pods: bool, now: Timestamp) -> FunctionSpec {
    let spec = &definition.spec;
    let (provisioned_pods, provisioned_until) =
        definition.provisioning.as_ref().map(|it| it.at(now)).unwrap_or_default();
    FunctionSpec {
        executor: spec.executor_type(),
        environment: spec.environment.name.as_str().into(),
        once_only: spec.once_only,
        requests_per_pod: spec.requests_per_pod(),
        concurrency: spec.concurrency(),
        retain_pods: if keeps_pods { spec.retain_pods() } else { 0 },
        provisioned_pods,
        provisioned_until,
        min_scale: if keeps_pods { spec.execution().min_scale } else { 0 },
        max_scale: spec.execution().max_scale,
        target_concurrency: definition.target_concurrency(),
        idle_timeout: spec.idle_timeout(),
        call_timeout: match &spec.streaming {
            Some(streaming) => streaming.max_duration(),
            None => Some(spec.function_timeout()),
        },
        uses_configs: spec.configs().next().is_some(),
    }
}

fn revision_of(revision: Revision) -> scheduler::Revision {
    let code = revision.code.map(|code| {
        let environment = &code.environment;
        let pool = object_name(ExecutorType::Poolmgr.as_str(), &environment.name, &environment.uid);
        Code {
            environment: environment.name.clone(),
            environment_uid: environment.uid.clone(),
            pool_name: pool.into(),
            is_shared: code.load.shared,
            needs_own_pod: code.needs_own_pod,
            time_limit: code.load.time_limit,
        }
    });
    scheduler::Revision { id: revision.id, code }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;

    fn read(mut spec: Value, keeps_pods: bool) -> FunctionSpec {
        spec["environment"] = json!({"name": "e"});
        spec["package"] = json!({"packageref": {"name": "p"}});
        let metadata = json!({"annotations": {"fissile.io/target-concurrency": "10"}});
        let (spec, metadata) =
            (serde_json::from_value(spec).unwrap(), serde_json::from_value(metadata).unwrap());
        spec_of(&Definition::of(spec, "ns", &metadata).unwrap(), keeps_pods, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn the_scheduler_gets_each_field_that_it_acts_on() {
        let spec = json!({
            "onceOnly": true, "requestsPerPod": 2, "concurrency": 3, "retainPods": 4, "idletimeout": 5,
            "functionTimeout": 6, "secrets": [{"name": "s"}],
            "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 7, "MaxScale": 8}},
            "provisionedConcurrency": {"target": 9},
        });
        let expected = FunctionSpec {
            executor: ExecutorType::Newdeploy,
            environment: "e".into(),
            once_only: true,
            requests_per_pod: 2,
            concurrency: 3,
            retain_pods: 4,
            provisioned_pods: 9,
            provisioned_until: None,
            min_scale: 7,
            max_scale: 8,
            target_concurrency: Some(10),
            idle_timeout: Duration::from_secs(5),
            call_timeout: Some(Duration::from_secs(6)),
            uses_configs: true,
        };
        assert_eq!(read(spec.clone(), true), expected);
        assert_eq!(read(spec, false), FunctionSpec { retain_pods: 0, min_scale: 0, ..expected });
    }
}
