//! How a tenant's limit `pods` is divided.
//!
//! Pods that Fissile does not start one by one are set aside first: all that an autoscaler may ask
//! for, and the pod of an `infinite` Environment. Loaded pool pods take from the rest, and warm pods
//! get what they leave.

use std::{collections::HashMap, sync::Arc};

use fission_api::ExecutorType;
use jiff::Timestamp;
use workload::FunctionPod;

use crate::resources::{Function, Resources};

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub least: u32,
    pub most: u32,
}

impl Claim {
    pub fn exactly(pods: u32) -> Self {
        Self { least: pods, most: pods }
    }
}

/// In the claims' order: one pod each, then the least, then the most.
pub fn divide(mut pods: u32, claims: &[Claim]) -> Vec<u32> {
    let mut given = vec![0; claims.len()];
    let rounds: [fn(&Claim) -> u32; 3] = [|_| 1, |claim| claim.least, |claim| claim.most];
    for goal in rounds {
        for (claim, given) in claims.iter().zip(&mut given) {
            let more = goal(claim).min(claim.most).saturating_sub(*given).min(pods);
            (*given, pods) = (*given + more, pods - more);
        }
    }
    given
}

/// Growth beyond the least gets only half of what remains, or one large `MaxScale` would take all.
fn divide_beside_pools(pods: u32, claims: &[Claim]) -> Vec<u32> {
    let spare = claims.iter().fold(pods, |spare, claim| spare.saturating_sub(claim.least));
    divide(pods - spare.div_ceil(2), claims)
}

pub struct Budget {
    /// 0 for a suspended tenant.
    pub limit: u32,
    /// For loaded and warm pool pods.
    pub left: u32,
    /// What each resource gets that asked for more, by UID.
    cut: HashMap<Arc<str>, u32>,
}

/// `None` is no limit.
pub fn limit_of(resources: &Resources, tenant: &str) -> Option<u32> {
    let policy = resources.policies.of(tenant);
    if policy.suspended { Some(0) } else { policy.pods }
}

impl Budget {
    /// `None` for a tenant with no limit.
    pub fn of(resources: &Resources, tenant: &str) -> Option<Self> {
        let limit = limit_of(resources, tenant)?;
        let mut claims = set_aside(resources, tenant);
        claims.sort_by_key(|(created, ..)| *created);
        let is_pooled = |function: &Arc<Function>| {
            function.spec.as_ref().is_ok_and(|it| it.spec.executor_type() == ExecutorType::Poolmgr)
        };
        let asked: Vec<_> = claims.iter().map(|(.., claim)| *claim).collect();
        let given = match resources.functions.list(tenant).iter().any(is_pooled) {
            true => divide_beside_pools(limit, &asked),
            false => divide(limit, &asked),
        };
        let left = limit - given.iter().sum::<u32>();
        let cut = claims.into_iter().zip(given).filter(|((.., claim), given)| *given < claim.most);
        Some(Self { limit, left, cut: cut.map(|((_, uid, _), given)| (uid, given)).collect() })
    }

    /// The pods set aside for a resource, if they are fewer than it asks for.
    pub fn cap(&self, uid: &str) -> Option<u32> {
        self.cut.get(uid).copied()
    }

    pub fn cuts_any(&self) -> bool {
        !self.cut.is_empty()
    }

    /// What these loaded pods leave.
    pub fn room_beside(&self, loaded: usize) -> u32 {
        self.left.saturating_sub(loaded.try_into().unwrap_or(u32::MAX))
    }
}

/// A tenant's pool pods that a function has claimed, without those that are ending.
pub fn loaded_pods(resources: &Resources, tenant: &str) -> Vec<Arc<FunctionPod>> {
    let mut pods = resources.pods.list(resources.home(tenant));
    pods.retain(|pod| is_loaded(pod));
    pods
}

pub fn is_loaded(pod: &FunctionPod) -> bool {
    pod.needs_slots() && !pod.terminating
}

/// Objects that outlive the spec they were made from, as in a broken update, count as they are.
fn set_aside(resources: &Resources, tenant: &str) -> Vec<(Timestamp, Arc<str>, Claim)> {
    let home = resources.home(tenant);
    let (pools, autoscalers) =
        (resources.deployments.cache.list(home), resources.autoscalers.cache.list(home));
    let pools = pools.iter().filter(|made| made.function.is_none());
    let live: HashMap<_, _> = (pools.chain(&autoscalers))
        .filter_map(|made| Some((&*made.made_for, Claim::exactly(made.replicas?.unsigned_abs()))))
        .collect();
    let environments = resources.environments.list(tenant).into_iter().filter_map(|environment| {
        let claim = match &environment.spec {
            Ok(runtime) => runtime.spec.is_shared().then_some(Claim::exactly(1)),
            Err(_) => live.get(&*environment.uid).copied(),
        };
        Some((environment.created, environment.uid.clone(), claim?))
    });
    let functions = resources.functions.list(tenant).into_iter().filter_map(|function| {
        let claim = match function.spec.as_ref().map(|definition| &definition.spec) {
            Ok(spec) if spec.executor_type() != ExecutorType::Poolmgr => {
                let scales = [spec.execution().min_scale, spec.execution().max_scale];
                let [least, most] = scales.map(|scale| scale.max(1).unsigned_abs());
                Some(Claim { least, most })
            }
            _ => live.get(&*function.uid).copied(),
        };
        Some((function.created, function.uid.clone(), claim?))
    });
    environments.chain(functions).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everybody_gets_a_pod_before_anybody_gets_two() {
        let claims = [Claim { least: 1, most: 9 }, Claim { least: 3, most: 4 }, Claim::exactly(0)];
        let given = [0, 1, 2, 4, 6, 99].map(|pods| divide(pods, &claims));
        assert_eq!(given, [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 3, 0], [3, 3, 0], [9, 4, 0]]);
    }

    #[test]
    fn an_autoscaler_leaves_room_for_pool_pods() {
        let given =
            [1, 2, 3, 500].map(|pods| divide_beside_pools(pods, &[Claim { least: 2, most: 999 }]));
        assert_eq!(given, [[1], [2], [2], [251]]);
    }

    #[test]
    fn all_is_given_that_may_be_and_a_higher_limit_takes_from_nobody() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let claim = |_| Claim { least: rng.u32(..5), most: rng.u32(..8) };
            let (claims, pods): (Vec<_>, _) = ((0..5).map(claim).collect(), rng.u32(..30));
            let (given, with_more) = (divide(pods, &claims), divide(pods + 1, &claims));
            let asked: u32 = claims.iter().map(|claim| claim.most).sum();
            assert_eq!(given.iter().sum::<u32>(), pods.min(asked));
            for ((claim, given), with_more) in claims.iter().zip(given).zip(with_more) {
                assert!(given <= with_more && with_more <= claim.most);
            }
        }
    }
}
