//! What each of a tenant's pools should be now, given its use and the tenant's limit.

use std::sync::Arc;

use workload::Made;

use crate::{
    budget::{Budget, Claim, divide, loaded_pods},
    leader::Leader,
    resources::Environment,
    sleep::State,
};

pub struct Pool {
    pub environment: Arc<Environment>,
    pub deployment: Option<Arc<Made>>,
    /// `None` if the Environment is invalid.
    pub state: Option<State>,
    /// Its size, if the limit keeps that below the Environment's.
    pub cap: Option<u32>,
}

pub fn of(leader: &Leader, tenant: &str, budget: Option<&Budget>) -> Vec<Pool> {
    let resources = &leader.resources;
    let by_default = resources.policies.of(tenant).sleep_after;
    let pool = |environment: Arc<Environment>| {
        let deployment = resources.pool_deployment(&environment);
        let state = environment.spec.as_ref().ok().map(|runtime| {
            let own = runtime.sleep_after.and_then(Result::ok);
            leader.sleep.state(&environment, deployment.as_deref(), own.unwrap_or(by_default))
        });
        let cap = budget.and_then(|budget| budget.cap(&environment.uid));
        Pool { environment, deployment, state, cap }
    };
    let mut pools: Vec<_> = resources.environments.list(tenant).into_iter().map(pool).collect();
    if let Some(budget) = budget {
        let claims: Vec<_> = pools.iter().map(|pool| Claim::exactly(pool.warm_pods())).collect();
        let given = divide(budget.room_beside(loaded_pods(resources, tenant).len()), &claims);
        for (pool, given) in pools.iter_mut().zip(given) {
            pool.cap = pool.cap.or((given < pool.warm_pods()).then_some(given));
        }
    }
    pools
}

impl Pool {
    /// The pods that it wants and that are not set aside for it.
    fn warm_pods(&self) -> u32 {
        match (&self.environment.spec, self.state) {
            (Ok(runtime), Some(State::Awake { .. })) if !runtime.spec.is_shared() => {
                runtime.spec.pool_size()
            }
            _ => 0,
        }
    }
}
