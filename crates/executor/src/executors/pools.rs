//! `poolmgr`: a Deployment of warm pods for each Environment.

use std::sync::Arc;

use fission_api::ExecutorType;
use ns_lifecycle::Subscription;
use workload::FunctionPod;

use super::{Executor, Plan, Wanted, manifests};
use crate::{jobs::Haste, leader::Leader};

pub(super) struct Pools;

/// It has left its pool and holds no function, as a shared pod whose functions have all moved on.
fn is_vacant(pod: &FunctionPod) -> bool {
    pod.executor == ExecutorType::Poolmgr
        && !pod.in_pool
        && !pod.terminating
        && pod.functions().next().is_none()
}

impl Executor for Pools {
    fn executor_type(&self) -> ExecutorType {
        ExecutorType::Poolmgr
    }

    fn depend(&self, leader: &Arc<Leader>, subscription: &Subscription) {
        let resources = &leader.resources;
        subscription.depend_on(&resources.environments);
        let placement = resources.placement.clone();
        subscription.depend_on_some(&resources.accounts.accounts.cache, move |change| {
            Some(placement.tenant_of(&change.namespace).to_owned())
        });
        let placement = resources.placement.clone();
        subscription.own(&resources.pods, move |namespace, pod| {
            let is_set_aside = !pod.in_pool && !pod.terminating && !pod.hosted.is_empty();
            (is_vacant(pod) || is_set_aside).then(|| placement.tenant_of(namespace).to_owned())
        });
    }

    fn plan(&self, leader: &Leader, tenant: &Arc<str>) -> Plan {
        let mut plan = Plan::default();
        for environment in leader.resources.environments.list(tenant) {
            let uid = environment.uid.clone();
            match &environment.spec {
                Ok(runtime) => {
                    let deployment = manifests::pool(&leader.resources, &environment, runtime);
                    plan.wanted.push(Wanted { uid, deployment, service: None, autoscaler: None });
                }
                Err(_) => drop(plan.untouched.insert(uid)),
            }
        }
        plan
    }

    fn is_stray(&self, leader: &Leader, pod: &FunctionPod, plan: &Plan) -> bool {
        let uid = &*pod.environment_uid;
        let has_pool =
            plan.untouched.contains(uid) || plan.wanted.iter().any(|wanted| &*wanted.uid == uid);
        let is_unused = pod.in_pool && pod.hosted.is_empty();
        match (is_unused, pod.terminating) {
            // A warm pod has no work to finish, so it need not sit out a long grace period.
            (true, true) => pod.grace_seconds > Haste::QUICK_SECONDS.into(),
            (true, false) => !has_pool || leader.resources.has_dead_token(pod),
            (false, true) => false,
            (false, false) => is_vacant(pod) || (!has_pool && !pod.hosted.is_empty()),
        }
    }
}
