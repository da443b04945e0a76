//! Tells the clock of a function's pool how the function is used.

use std::{sync::Arc, time::Instant};

use fission_api::ExecutorType;
use slots::Usage;

use super::entry::{Known, Surroundings};
use crate::sleep::InUse;

#[derive(Default)]
pub(super) struct PoolUse {
    held: Option<InUse>,
    noted: Option<Instant>,
}

impl PoolUse {
    pub fn report(&mut self, usage: Usage, starts: bool, known: &Known, at: &Surroundings) {
        let pooled = known.spec().filter(|spec| spec.executor_type() == ExecutorType::Poolmgr);
        let Some(spec) = pooled.filter(|_| !known.barred) else { return self.held = None };
        let (resources, sleep) = (&at.leader.resources, &at.leader.sleep);
        let (tenant, name) = (&known.key.namespace, Arc::<str>::from(&*spec.environment.name));
        if let Some(called) = usage.last_call.filter(|called| Some(*called) > self.noted) {
            self.noted = Some(called);
            sleep.note_use(tenant, &name, at.now.saturating_duration_since(called));
        }
        // A call to a sleeping pool gets a pod of its own, and refilling the pool beside it would only
        // slow that pod down. So the pool wakes once the call runs.
        let is_awake = || {
            let environment = resources.environments.get(tenant, &name);
            environment.is_some_and(|environment| resources.pool_deployment(&environment).is_some())
        };
        let waits = usage.calls_wait || starts;
        if !(usage.calls_run || (waits && (known.is_shared() || is_awake()))) {
            self.held = None;
        } else if self.held.as_ref().is_none_or(|held| held.environment != name) {
            self.held = Some(sleep.hold(tenant, &name));
        }
    }
}
