//! Decides which pods a function should have.

use std::{
    cell::LazyCell,
    time::{Duration, Instant},
};

use super::{
    Action, EndpointState, Mode, Pod, Policy, SlotAllocator, Start, Supply, backlog::Load,
};
use crate::{Capacity, PodId};

/// How long a start waits for fresh reports, when a router does not answer.
const POLL_TIMEOUT: Duration = Duration::from_millis(250);
/// The limit on concurrent starts, or the number of serving pods if that is higher.
const PARALLEL_STARTS: usize = 4;

impl SlotAllocator {
    /// Drains pods that are outdated, over `max_pods` or idle.
    pub(super) fn retire_pods(&mut self, policy: &Policy, now: Instant) {
        // Outdated pods all stay until one is replaced, and then as many as `min_pods` needs.
        let kept = match self.serving().filter(|(_, pod)| policy.is_current(pod)).count() {
            0 => usize::MAX,
            current => policy.min_pods.saturating_sub(current),
        };
        let outdated: Vec<_> =
            self.serving().filter(|(_, pod)| !policy.is_current(pod)).skip(kept).map(id).collect();
        outdated.iter().for_each(|pod| self.drain(pod, now));

        let surplus: Vec<_> = self.serving().skip(policy.max_pods).map(id).collect();
        surplus.iter().for_each(|pod| self.drain(pod, now));

        let idle: Vec<_> =
            self.idle_deadlines(policy).filter(|(_, at)| *at <= now).map(id).collect();
        idle.iter().for_each(|pod| self.drain(pod, now));
    }

    /// The serving pods that make up `min_pods`.
    pub fn provisioned_pods(&self) -> impl Iterator<Item = &PodId> {
        let count = if let Mode::Serve(policy) = &self.mode { policy.min_pods } else { 0 };
        self.serving().take(count).map(|(id, _)| id)
    }

    /// How many more pods of the policy's revision `min_pods` needs, beside those that are starting.
    pub(super) fn missing_pods(&self, policy: &Policy) -> usize {
        let current = self.serving().filter(|(_, pod)| policy.is_current(pod)).count();
        policy.min_pods.saturating_sub(current + self.starts.len())
    }

    /// When each serving pod was last in use. A call that hangs long past its time limit is no use.
    pub fn last_uses(&self, now: Instant) -> impl Iterator<Item = (&PodId, Instant)> {
        self.serving().map(move |(id, pod)| {
            let is_busy = self.by_router.values().any(|router_slots| {
                let stall = router_slots.stalls.get(id);
                router_slots.slots(id).busy > stall.map_or(0, |stall| stall.hung_calls(now))
            });
            (id, if is_busy { now } else { pod.last_use })
        })
    }

    /// When each pod that is not in use will have been idle for too long.
    pub(super) fn idle_deadlines(
        &self,
        policy: &Policy,
    ) -> impl Iterator<Item = (&PodId, Instant)> {
        let has_waiting_calls = self.usage().has_waiting_calls;
        let may_be_in_use = |pod: &PodId| {
            self.by_router.values().any(|router_slots| {
                let slots = router_slots.slots(pod);
                slots.busy > 0
                    || (slots.charged > 0 && !(router_slots.connected && router_slots.answered))
            })
        };
        // Calls go to the first pods, so those are the ones to retain.
        let retained = if policy.single_use { 0 } else { policy.retained_pods };
        self.serving()
            .skip(retained.max(policy.min_pods))
            .filter(move |(id, _)| !has_waiting_calls && !may_be_in_use(id))
            .filter_map(|(id, pod)| Some((id, pod.last_use.checked_add(policy.idle_timeout)?)))
    }

    /// Starts pods for calls that no slot can be found for, for routers that keep taking each
    /// other's last slot, for `min_pods`, and to replace an outdated revision.
    pub(super) fn start_pods(
        &mut self,
        policy: &Policy,
        now: Instant,
        supply: impl FnOnce() -> Supply,
        actions: &mut Vec<Action>,
    ) -> Capacity {
        let serving = self.serving().count();
        let Some(revision) = policy.revision.as_ref().filter(|_| !self.is_backing_off()) else {
            self.polling_until = None;
            return match serving + self.starts.len() {
                _ if policy.has_deployment_pods => Capacity::Growing,
                // Reported only while calls wait, so that the next call checks the quota again.
                0 if policy.out_of_quota
                    && self.pods.is_empty()
                    && self.usage().has_waiting_calls =>
                {
                    Capacity::OverLimit
                }
                0 if policy.out_of_quota => Capacity::Growing,
                0 => Capacity::Failing,
                _ => Capacity::AtLimit,
            };
        };
        let need: u64 = self.by_router.values().map(|router_slots| self.need(router_slots)).sum();
        let wanted = usize::try_from(need.div_ceil(policy.slots_per_pod.max(1).into()))
            .unwrap_or(usize::MAX);
        let shortfall = wanted.saturating_sub(serving + self.starts.len());
        self.backlog.advance(wanted > serving, now);

        let serves_current = self.serving().any(|(_, pod)| policy.is_current(pod));
        let last_loaded = serves_current || self.last_loaded.as_ref() == Some(revision);
        let replacing = (serving > 0 || policy.has_deployment_pods) && !serves_current;
        // A pod that was never claimed has no known revision.
        let rolling = self.trial.count() > 0
            || self.pods.values().any(|pod| !policy.is_current(pod) && !pod.revision.is_empty());
        let headroom =
            policy.max_pods.saturating_add(rolling.into()).saturating_sub(self.counted_pods());
        // Code that has never loaded is tried on one pod, so that it cannot use up the pool.
        let running =
            self.starts.values().filter(|starting| starting.revision == *revision).count();
        let parallel =
            if last_loaded { serving.max(PARALLEL_STARTS) } else { 1 }.saturating_sub(running);

        let missing = self.missing_pods(policy);
        let has_outdated = self.serving().any(|(_, pod)| !policy.is_current(pod));
        let replacements =
            usize::from((replacing || (missing > 0 && has_outdated)) && running == 0);
        let (allowed, supply) = (headroom.min(parallel), LazyCell::new(supply));
        let useful = (0..shortfall.min(allowed))
            .take_while(|extra| self.is_start_useful(policy, need, *extra, supply.warm_pods, now))
            .count();
        let needed = useful.max(missing).max(replacements).min(allowed);
        // An update may exceed the tenant's limit by a pod, or a tenant at its limit could never update.
        let mut count =
            if needed > replacements { needed.min(supply.quota.max(replacements)) } else { needed };
        // The tenant's last pod is left for a function that needs it.
        let adds_spare = self.handovers.justify_start(now)
            && (count + self.starts.len() == 0 && allowed > 0 && supply.quota > 1);
        if adds_spare {
            (count, self.handovers) = (1, Default::default());
        }
        if count == 0 || replacing || adds_spare || self.reports_are_fresh(now) {
            self.polling_until = None;
            for extra in 0..count {
                let (id, is_warm) = (self.next_start_id(), extra < supply.warm_pods);
                self.starts.insert(id, Start { revision: revision.clone(), began: now, is_warm });
                actions.push(Action::Start(id, revision.clone()));
            }
        }
        let has_no_pod = self.pods.is_empty() && !policy.has_deployment_pods;
        match count < needed {
            true if has_no_pod && count + self.starts.len() == 0 => Capacity::OverLimit,
            // Without a pod, report `Growing`, so that calls may wait as long as a start can take.
            true if !has_no_pod => Capacity::AtLimit,
            _ if shortfall > headroom => Capacity::AtLimit,
            _ => Capacity::Growing,
        }
    }

    /// Whether one more pod would get a call, if `extra` others were started with it.
    fn is_start_useful(
        &mut self,
        policy: &Policy,
        need: u64,
        extra: usize,
        warm_pods: usize,
        now: Instant,
    ) -> bool {
        let serving = self.serving().count();
        let pods = serving + self.starts.len() + extra;
        let warm =
            self.starts.values().filter(|start| start.is_warm).count() + extra.min(warm_pods);
        let slots_of = |pods: usize| pods as u64 * u64::from(policy.slots_per_pod);
        let load = Load {
            excess_calls: need.saturating_sub(slots_of(pods)),
            slots: slots_of(serving + warm),
        };
        pods == 0 || policy.single_use || self.backlog.justifies_start(load, extra < warm_pods, now)
    }

    /// Routers do not report the end of a call at once. So before starting a pod, the allocator
    /// polls them to check that their calls are still in flight.
    fn reports_are_fresh(&mut self, now: Instant) -> bool {
        if self.polling_until.is_none() {
            self.polling_until = Some(now + POLL_TIMEOUT);
            for router_slots in self
                .by_router
                .values_mut()
                .filter(|router_slots| router_slots.connected && router_slots.reported_at < now)
            {
                router_slots.needs_resend |= !router_slots.pods.is_empty();
            }
        }
        let pending = |router_slots: &super::RouterSlots| {
            router_slots.is_responsive()
                && !router_slots.pods.is_empty()
                && (router_slots.needs_resend || !router_slots.answered)
        };
        self.polling_until.is_some_and(|until| until <= now)
            || !self.by_router.values().any(pending)
    }

    /// Deletes draining pods whose slots every router has released, or whose calls must have ended.
    /// An overdue call does not delay the deletion, because its caller no longer waits.
    pub(super) fn delete_drained(&mut self, now: Instant, actions: &mut Vec<Action>) {
        for (id, pod) in &mut self.pods {
            let EndpointState::Draining { since } = pod.state else { continue };
            let held = self
                .by_router
                .values()
                .any(|router_slots| router_slots.slots(id).charged > router_slots.overdue_on(id));
            if !held || since + self.max_call_duration <= now {
                pod.state = EndpointState::Deleting;
                actions.push(Action::Delete(id.clone()));
            } else if !std::mem::replace(&mut pod.served_label_cleared, true) {
                actions.push(Action::ClearServedLabel(id.clone()));
            }
        }
    }
}

impl Policy {
    /// When no revision can be started, every pod counts as current.
    fn is_current(&self, pod: &Pod) -> bool {
        self.revision.as_ref().is_none_or(|revision| *revision == pod.revision)
    }
}

fn id<T>((id, _): (&PodId, T)) -> PodId {
    id.clone()
}
