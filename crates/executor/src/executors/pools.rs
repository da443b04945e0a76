//! `poolmgr`: a Deployment of warm pods for each Environment.

use std::{collections::HashMap, sync::Arc};

use fission_api::ExecutorType;
use jiff::Timestamp;
use ns_lifecycle::Subscription;
use workload::FunctionPod;

use super::{Executor, Plan, Wanted, manifests};
use crate::{
    budget::{Budget, is_loaded},
    jobs::Haste,
    leader::Leader,
    pools::{self, Pool},
    sleep::State,
};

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
        subscription.depend_on_some(&resources.pods, move |change| {
            let [was, is] =
                [&change.old, &change.new].map(|pod| pod.as_deref().is_some_and(is_loaded));
            (was != is).then(|| placement.tenant_of(&change.namespace).to_owned())
        });
        let placement = resources.placement.clone();
        subscription.own(&resources.pods, move |namespace, pod| {
            let is_set_aside = !pod.in_pool && !pod.terminating && !pod.hosted.is_empty();
            (is_vacant(pod) || is_set_aside).then(|| placement.tenant_of(namespace).to_owned())
        });
    }

    fn plan(&self, leader: &Leader, tenant: &Arc<str>) -> Plan {
        let (resources, began) = (&leader.resources, Timestamp::now());
        let pools = pools::of(leader, tenant, Budget::of(resources, tenant).as_ref());
        let states = pools.iter().filter_map(|pool| Some((&*pool.environment.name, pool.state?)));
        leader.sleep.follow(tenant, &states.collect(), began);
        let mut plan = Plan::default();
        for Pool { environment, deployment, state, cap } in pools {
            let uid = environment.uid.clone();
            match (&environment.spec, state) {
                (Ok(runtime), Some(State::Awake { record, .. })) => {
                    let size = cap.unwrap_or(runtime.spec.pool_size());
                    let used_at = record.or(deployment.and_then(|made| made.used_at));
                    let deployment =
                        manifests::pool(resources, &environment, runtime, size, used_at);
                    plan.wanted.push(Wanted { uid, deployment, service: None, autoscaler: None });
                }
                (_, Some(State::Asleep)) => drop(plan.asleep.insert(uid)),
                // An invalid Environment's pool cannot be written anew, so over the limit it goes.
                (Err(_), _) if cap.is_some() => {}
                _ => drop(plan.untouched.insert(uid)),
            }
        }
        plan
    }

    fn forget(&self, leader: &Leader, tenant: &Arc<str>) {
        leader.sleep.follow(tenant, &HashMap::new(), Timestamp::MAX);
    }

    fn is_stray(&self, leader: &Leader, pod: &FunctionPod, plan: &Plan) -> bool {
        let uid = &*pod.environment_uid;
        // A sleeping pool's pods go with its Deployment, which would replace any that went before it.
        let has_pool = plan.untouched.contains(uid)
            || (pod.in_pool && plan.asleep.contains(uid))
            || plan.wanted.iter().any(|wanted| &*wanted.uid == uid);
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
