//! The invariants. Each failure is a panic that says what was broken.

use std::time::Duration;

use model::{ExecutorType, FunctionKey, FunctionPod, LoadState, PodId};
use scheduler::{Effect, Grace, Task};

use crate::{
    objects::{Behaviour, SHARED},
    world::{World, seconds},
};

/// How long the manual says that a router out of reach keeps its slots.
const MAX_ROUTER_ABSENCE: Duration = seconds(10);

/// Whether the pod is from a pool and takes one function, claimed or not.
fn is_pooled(pod: &FunctionPod) -> bool {
    pod.executor == ExecutorType::Poolmgr && pod.environment_uid != SHARED
}

impl World {
    /// A router that has been out of the leader's reach for long counts slots by itself, and the
    /// manual allows a pod more calls then. That lasts until its next assignment.
    pub(crate) fn exempt_from_slot_checks(&mut self, router: usize) {
        self.routers[router].exempt = self.routers[router].functions().into_iter().collect();
        self.calls.values_mut().for_each(|call| call.is_exempt |= call.router == router);
    }

    /// A call has reached a pod.
    pub(crate) fn check_call(&self, id: u64, pod: &PodId) {
        let (call, process, pod) = (&self.calls[&id], &self.processes[pod], &self.api.pods[pod]);
        let (key, name) = (&call.function, &pod.name);
        let is_its_own =
            pod.environment_uid == SHARED || process.fetched.iter().all(|it| it == key);
        assert!(
            is_its_own && pod.namespace == key.namespace && process.fetched.contains(key),
            "a call of {key:?} reached pod {name}, which has loaded {:?}",
            process.fetched
        );
        if let Some((revision, _)) = process.loaded.get(key).filter(|_| pod.function.is_some()) {
            assert_eq!(
                *revision, pod.revision,
                "pod {name} runs another revision than its annotation"
            );
        }

        let Some(function) = self.api.functions.get(key) else { return };
        if is_pooled(pod) {
            let running = process.calls.iter().filter(|call| !self.calls[call].is_exempt).count();
            let limit = function.spec.requests_per_pod as usize;
            assert!(running <= limit, "pod {name} runs {running} calls, over requestsPerPod");
            assert!(
                !function.spec.once_only || process.calls_ever == 1,
                "pod {name} was used twice"
            );
        }
        let tenant = self.routers[call.router].watch.cache.tenants.get(&key.namespace);
        if let Some(limit) = tenant.and_then(|tenant| tenant.call_limits.calls_in_flight) {
            let calls = self.calls.values().filter(|other| other.router == call.router);
            let count = calls.filter(|other| other.function.namespace == key.namespace).count();
            assert!(count <= limit as usize, "a router has {count} calls, over callsInFlight");
        }
    }

    /// The scheduler has asked for this.
    pub(crate) fn check_effect(&mut self, effect: &Effect) {
        let Some(leader) = &mut self.leader else { return };
        match effect {
            Effect::Run(id, Task::Claim { pod, .. } | Task::ProbePod(pod)) => {
                let function = self.executor_watch.cache.functions.get(&id.function);
                let needs_own_pod = function.is_some_and(|it| it.needs_own_pod);
                assert!(!needs_own_pod, "warm pod {} lacks the function's variables", pod.name);
                assert!(
                    pod.in_pool && !pod.terminating,
                    "pod {} was picked after it had ended",
                    pod.name
                );
            }
            Effect::Run(_, Task::Load { pod, .. }) => {
                _ = leader.own_pods.insert(pod.uid.clone(), false)
            }
            Effect::Run(_, Task::Delete(pod, grace, _)) => {
                let was_granted = leader.own_pods.remove(&pod.uid) == Some(true);
                // Another leader's pod that was never claimed drains during its grace period.
                if was_granted || !pod.in_pool || *grace == Grace::Short {
                    self.check_deletion(pod);
                }
            }
            Effect::Assign(_, key, assignment) => {
                for grant in &assignment.grants {
                    leader.own_pods.entry(grant.pod.clone()).and_modify(|granted| *granted = true);
                }
                leader.own_pods.retain(|pod, _| self.api.pods.contains_key(pod));
                self.check_pod_limits(key);
            }
            Effect::Disconnect(router) if self.routers.iter().any(|it| it.id == *router) => {
                let absent_for = leader.disconnected_at.get(router).map(|at| self.now - *at);
                assert!(absent_for >= Some(MAX_ROUTER_ABSENCE), "a router lost its slots too soon");
            }
            _ => {}
        }
    }

    /// The scheduler says that this code has loaded, or has failed to.
    pub(crate) fn check_load(&self, key: &FunctionKey, code: &str, has_loaded: bool) {
        let function = self.executor_watch.cache.functions.get(key);
        let is_broken =
            function.and_then(|it| it.behaviour_of(code)) == Some(Behaviour::FailsToLoad);
        assert!(!(has_loaded && is_broken), "{code} of {key:?} cannot load, and counts as loaded");
    }

    /// A working pool pod is deleted only when nobody waits for its answers.
    fn check_deletion(&self, pod: &FunctionPod) {
        let Some(process) = self.processes.get(&pod.uid).filter(|_| is_pooled(pod)) else {
            return;
        };
        let is_awaited = |id: &u64| {
            let call = &self.calls[id];
            // A router that thaws may use a slot whose withdrawal it has not read yet.
            let thaws_at = self.routers[call.router].thaws_at;
            let is_frozen = thaws_at.is_some_and(|at| call.sent <= at + seconds(1));
            !call.is_exempt && call.overdue_since.is_none() && !is_frozen
        };
        assert!(
            !process.calls.iter().any(is_awaited),
            "pod {} was deleted during a call",
            pod.name
        );
    }

    /// A pod's grace period has ended. In its pool, it has had no notice from routers' watches.
    pub(crate) fn check_no_call_is_cut(&self, pod: &PodId) {
        self.api.pods.get(pod).filter(|pod| pod.in_pool).inspect(|pod| self.check_deletion(pod));
    }

    /// It counts the pods that this leader has started, put to use and not asked to delete. An update may take one pod
    /// more, and a pod that has crashed or is on a lost node holds up no successor.
    fn check_pod_limits(&self, key: &FunctionKey) {
        let Some(leader) = &self.leader else { return };
        let cache = &self.executor_watch.cache;
        let pods = self.api.pods_in(&key.namespace).into_iter().filter(|pod| {
            (pod.executor == ExecutorType::Poolmgr && !pod.terminating)
                && leader.own_pods.get(&pod.uid) == Some(&true)
                && self
                    .processes
                    .get(&pod.uid)
                    .is_some_and(|it| !it.was_unreachable && !it.loaded.is_empty())
        });
        let pods: Vec<_> = pods.collect();
        let loaded = |pod: &FunctionPod| self.processes.get(&pod.uid)?.fetched.first();
        if let Some(function) = cache.functions.get(key) {
            let count = pods.iter().filter(|pod| loaded(pod) == Some(key)).count();
            let limit = function.spec.concurrency as usize + usize::from(function.revision > 0);
            assert!(count <= limit, "{key:?} has {count} pods, over its concurrency");
        }
        if let Some(limit) = cache.tenants.get(&key.namespace).and_then(|tenant| tenant.pod_limit) {
            let never_updated = |pod: &FunctionPod| {
                loaded(pod)
                    .and_then(|key| cache.functions.get(key))
                    .is_some_and(|it| it.revision == 0)
            };
            let count = pods.iter().filter(|pod| never_updated(pod)).count();
            assert!(count <= limit as usize, "{} has {count} pods, over its limit", key.namespace);
        }
    }

    /// Call it when there has been no call for long enough that every function is idle.
    pub fn check_idle(&self) {
        let stuck = self.calls.iter().map(|(id, call)| (id, call.began)).next();
        assert!(stuck.is_none(), "a call has not ended: {stuck:?}");
        for (key, function) in &self.api.functions {
            let claimed = self.pods_of(key).iter().filter(|pod| pod.is_claimed()).count();
            let spec = &function.spec;
            let provisioned = spec.provisioned_pods.min(spec.concurrency) as usize;
            assert!(
                claimed <= provisioned.max(spec.retain_pods as usize),
                "{key:?} keeps {claimed} idle pods"
            );
            let labelled = self.pods_of(key).iter().filter(|pod| pod.provisioned).count();
            if self.api.tenants.get(&key.namespace).is_some_and(|it| it.pod_limit.is_none()) {
                assert_eq!(labelled, provisioned, "{key:?} has another number of provisioned pods");
                let state = self.load_state(key);
                assert!(state != Some(LoadState::Pending), "the code of {key:?} was never tried");
            }
            let has_deployment = self.api.deployments.contains_key(key);
            assert!(
                !(function.is_version && has_deployment),
                "version {key:?} keeps its Deployment"
            );
            let replicas = self.api.deployments.get(key).and_then(|it| it.replicas).unwrap_or(0);
            assert!(replicas <= function.spec.min_scale, "{key:?} keeps {replicas} idle replicas");
        }
        for limiter in self.routers.iter().flat_map(|router| router.tenants.values()) {
            assert_eq!(
                limiter.calls_in_flight() + limiter.queued_calls(),
                0,
                "a permit has leaked"
            );
        }
    }

    /// Deletes every function, and checks that nothing of them is left anywhere.
    pub fn check_nothing_leaks(&mut self) {
        for key in self.api.functions.keys().cloned().collect::<Vec<_>>() {
            self.delete_function(&key);
        }
        self.run_for(seconds(90));
        self.check_idle();
        let leaked = self.api.pods.values().find(|pod| !pod.in_pool || pod.terminating);
        assert!(leaked.is_none(), "a pod has leaked: {leaked:?}");
        for (key, limiter) in self.routers.iter().flat_map(|router| &router.limiters) {
            let report = limiter.report(self.instant());
            assert!(report.is_empty(), "a router still holds {report:?} of {key:?}");
        }
        let is_empty = self.leader.as_ref().is_some_and(|leader| {
            leader.scheduler.is_empty()
                && leader.tasks.is_empty()
                && leader.held_pools.is_empty()
                && leader.in_use.is_empty()
        });
        assert!(is_empty, "the scheduler keeps something of a deleted function");
    }
}
