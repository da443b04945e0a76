//! Keeps a tenant's loaded pool pods within its limit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use service::Fault;
use slots::FunctionKey;

use super::{Dispatcher, handle::Review};
use crate::{
    budget::{Budget, loaded_pods},
    conditions::POD_LIMIT,
    leader::Leader,
    outcomes::Attempt,
};

/// Routers report use once a second, so a pod that has been quiet for less may be busy.
const SURELY_IDLE_AFTER: Duration = Duration::from_secs(2);

/// How many more pods the tenant may load, beside the `starting` ones.
pub(super) fn allowance(leader: &Leader, tenant: &str, starting: usize) -> usize {
    let Some(budget) = Budget::of(&leader.resources, tenant) else { return usize::MAX };
    let pods = loaded_pods(&leader.resources, tenant);
    let loaded = pods.iter().filter(|pod| !leader.reservations.holds(pod)).count();
    budget.room_beside(loaded + starting) as usize
}

impl Dispatcher {
    /// Drains the pods beyond the limit, those first that were used longest ago. For a function that
    /// is `starved` of any pod, an idle one gives way too.
    pub(super) fn make_room(&mut self, tenant: &Arc<str>, starved: bool) {
        let may_act = self.roster.is_settled() && self.handle.serves(tenant);
        let Some(budget) = Budget::of(&self.leader.resources, tenant).filter(|_| may_act) else {
            return;
        };
        let (now, mut pods) = (Instant::now(), Vec::<(Instant, FunctionKey, _)>::new());
        for (key, entry) in self.entries_of(tenant) {
            let serving = entry.ledger.last_uses(now);
            pods.extend(serving.map(|(pod, used)| (used, key.clone(), pod.clone())));
        }
        pods.sort();
        let surplus = pods.len().saturating_sub(budget.left as usize);
        let is_full = budget.room_beside(pods.len() + self.starting_in(tenant)) == 0;
        let is_idle = pods.get(surplus).is_some_and(|(used, ..)| *used + SURELY_IDLE_AFTER <= now);
        pods.truncate(surplus + usize::from(starved && is_full && is_idle));
        for (_, key, pod) in pods {
            self.update(&key, false, |entry, at| entry.ledger.drain(&pod, at.now));
        }
    }

    /// A function's calls are being refused for want of room.
    pub(super) fn note_refusal(&self, key: &FunctionKey) {
        // Another function's pod is of no use to a barred one, whose condition is right already.
        if self.entries.get(key).is_some_and(|entry| !entry.is_barred()) {
            let (tenant, fault) =
                (key.namespace.clone(), Fault::new(POD_LIMIT, "there is no room"));
            self.leader.outcomes.set(&tenant, &key.uid, Attempt::Room, Err(fault));
            self.handle.reviews.push(Review::Room { tenant, starved: true });
        }
    }

    pub(super) fn starting_in(&self, tenant: &str) -> usize {
        self.starting.get(tenant).copied().unwrap_or(0)
    }

    pub(super) fn set_starting(&mut self, tenant: &Arc<str>, count: usize) {
        match count {
            0 => self.starting.remove(tenant),
            _ => self.starting.insert(tenant.clone(), count),
        };
    }
}
