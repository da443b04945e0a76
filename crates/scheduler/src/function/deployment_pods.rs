//! A function's pods that need no slots: those of its own Deployment, or a shared one. They are
//! loaded, and replaced when they lose their code.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use model::{ExecutorType, FunctionPod, PodId};
use slots::Usage;

use super::{
    replicas::Replicas,
    snapshot::Snapshot,
    starts::{EndedStart, MAX_TRANSIENT_FAILURES, Owner, Starts},
};
use crate::{
    caches::Deployment,
    context::Context,
    effect::{Grace, PodPatch, Retry, Task},
    start::Target,
};

/// Longer than for pool pods, since these loads are retried whether anybody calls or not.
const MIN_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// A shared pod may end before the cache has shown its load, as when its pool has just gone to sleep.
const MAX_CACHE_LAG: Duration = Duration::from_secs(5);

/// What has been done to a pod that the cache does not show yet.
enum Expectation {
    Loading,
    Loaded { at: Instant },
    Failed { retry_at: Instant },
    Leaving { task: u64 },
}

pub struct DeploymentPods {
    pub replicas: Replicas,
    pods: Vec<Arc<FunctionPod>>,
    deployment: Option<Deployment>,
    /// By pod. `None` stands for whichever pod the shared pool has.
    expectations: BTreeMap<Option<PodId>, Expectation>,
    failures: u32,
    is_failing: bool,
    /// When a pod's problem will have lasted too long to keep calls waiting.
    tolerated_until: Option<Instant>,
}

impl DeploymentPods {
    pub fn new(now: Instant) -> Self {
        Self {
            replicas: Replicas::new(now),
            pods: Vec::new(),
            deployment: None,
            expectations: BTreeMap::new(),
            failures: 0,
            is_failing: false,
            tolerated_until: None,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.pods.iter().any(|pod| pod.is_serving())
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    pub fn awaits_shared_pod(&self) -> bool {
        matches!(self.expectations.get(&None), Some(Expectation::Loading))
    }

    pub fn is_idle(&self) -> bool {
        self.pods.is_empty() && self.expectations.is_empty() && self.replicas.is_idle()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let retries = self.expectations.iter().filter_map(|expectation| match expectation {
            (_, Expectation::Failed { retry_at }) => Some(*retry_at),
            (None, Expectation::Loaded { at }) => Some(*at + MAX_CACHE_LAG),
            _ => None,
        });
        retries.chain(self.replicas.review_at).chain(self.tolerated_until).min()
    }

    pub fn forget_failures(&mut self) {
        self.failures = 0;
        self.expectations.retain(|pod, it| pod.is_some() || matches!(it, Expectation::Loading));
    }

    /// `pods` are all the function's pods in the cache.
    pub fn read(&mut self, pods: &[Arc<FunctionPod>], snapshot: &mut Snapshot, cx: &mut Context) {
        self.pods = pods.iter().filter(|pod| !pod.needs_slots()).cloned().collect();
        let executor = snapshot.executor().filter(|executor| *executor != ExecutorType::Poolmgr);
        self.deployment = executor.and_then(|executor| cx.caches.deployment(cx.key, executor));
        let current: Vec<_> =
            self.pods.iter().filter(|pod| snapshot.is_current(pod, cx)).cloned().collect();
        let (exists, serves_current) =
            (snapshot.function.is_some(), current.iter().any(|pod| pod.is_serving()));
        self.drop_met_expectations(exists, serves_current, cx);
        self.record_problems(&current, serves_current, snapshot, cx);
        if let Some(fallback) = snapshot.fallback().filter(|_| !snapshot.is_pooled()) {
            let mut pods = self.pods.iter().filter(|pod| snapshot.has_revision(pod, fallback, cx));
            let is_stuck = pods.any(|pod| pod.permanent_problem(cx.now.wall).is_some());
            let is_refused = self.deployment.as_ref().is_some_and(|it| it.problem.is_some());
            // Calls wait for a pod of the fallback. A refused call starts none, so refusals must end.
            let backs_off = snapshot.fallback_fails && self.load_has_failed();
            self.is_failing = backs_off || is_stuck || is_refused;
        }

        // A shared pod drops a function that is gone, has a newer revision, or runs elsewhere now.
        let runs_elsewhere = pods.iter().any(|pod| pod.hosted.is_empty() && pod.is_serving())
            && snapshot.revision().is_some()
            && !snapshot.is_shared();
        for pod in pods.iter().filter(|pod| !pod.needs_slots() && !pod.hosted.is_empty()) {
            let is_superseded = !snapshot.is_current(pod, cx)
                && (serves_current || pod.lost_its_code() && !pod.in_pool);
            if !exists || runs_elsewhere || is_superseded {
                self.remove(pod, cx);
            }
        }
        if !exists {
            self.replicas.stop(cx);
        }
    }

    fn drop_met_expectations(&mut self, exists: bool, serves_current: bool, cx: &mut Context) {
        self.expectations.retain(|id, expectation| {
            let pod = self.pods.iter().find(|pod| Some(&pod.uid) == id.as_ref());
            match (id, expectation) {
                (_, Expectation::Loading) => true,
                (None, Expectation::Loaded { at }) => {
                    exists && !serves_current && cx.now.instant < *at + MAX_CACHE_LAG
                }
                // Routers refuse calls until this is dropped, and only a call asks for another load.
                (None, Expectation::Failed { retry_at }) => exists && cx.now.instant < *retry_at,
                (None, _) => exists,
                (Some(_), Expectation::Loaded { .. }) => pod.is_some_and(|pod| !pod.served),
                (Some(_), Expectation::Leaving { task }) if pod.is_none() => {
                    cx.cancel(Some(*task));
                    false
                }
                (Some(_), _) => pod.is_some(),
            }
        });
    }

    fn load_has_failed(&self) -> bool {
        self.expectations.values().any(|it| matches!(it, Expectation::Failed { .. }))
    }

    fn record_problems(
        &mut self,
        current: &[Arc<FunctionPod>],
        serves_current: bool,
        snapshot: &mut Snapshot,
        cx: &mut Context,
    ) {
        let tolerances = current.iter().filter_map(|pod| pod.problem_tolerance(cx.now.wall));
        self.tolerated_until =
            tolerances.filter(|left| !left.is_zero()).min().map(|left| cx.now.instant + left);
        let permanent = (current.iter().find_map(|pod| pod.permanent_problem(cx.now.wall)))
            .or_else(|| self.deployment.as_ref()?.problem.clone());
        self.is_failing = permanent.is_some()
            || (self.failures > MAX_TRANSIENT_FAILURES && self.load_has_failed());
        let transient = current.iter().find_map(|pod| pod.problem.clone());
        if serves_current || permanent.is_some() {
            snapshot.record_code(serves_current, cx);
        }
        match permanent.or(transient.filter(|_| !serves_current)) {
            Some(fault) => snapshot.record(Err(fault), cx),
            None if serves_current && !self.is_failing => {
                self.failures = 0;
                snapshot.record(Ok(()), cx);
            }
            None => {}
        }
    }

    pub fn reconcile(
        &mut self,
        usage: Usage,
        snapshot: &Snapshot,
        starts: &mut Starts,
        cx: &mut Context,
    ) {
        let now = cx.now.instant;
        let is_due =
            |it: &Expectation| matches!(it, Expectation::Failed { retry_at } if *retry_at <= now);
        for pod in self.pods.clone().iter().filter(|pod| pod.executor == ExecutorType::Newdeploy) {
            match self.expectations.get(&Some(pod.uid.clone())) {
                // A fetcher takes one load, so the ReplicaSet must make another pod.
                Some(expectation) if is_due(expectation) => self.remove(pod, cx),
                None if pod.lost_its_code() => self.remove(pod, cx),
                None if pod.started && !pod.served && snapshot.executor() == Some(pod.executor) => {
                    self.load(&pod.revision, Some(pod.clone()), snapshot, starts, cx);
                }
                _ => {}
            }
        }
        let verifies = snapshot.needs_verifying() && snapshot.revision().is_some();
        if snapshot.is_shared()
            && !snapshot.out_of_quota
            && !self.pods.iter().any(|pod| snapshot.is_current(pod, cx))
            && !self.expectations.contains_key(&None)
            && (usage.has_waiting_calls
                || usage.has_running_calls
                || !self.pods.is_empty()
                || verifies)
        {
            let fallback = snapshot.needed_fallback().filter(|_| !self.is_serving());
            if let Some(revision) = fallback.or(snapshot.revision()) {
                self.load(&revision.id, None, snapshot, starts, cx);
            }
        }
        self.replicas.review_at = None;
        let deployment = self.deployment.as_ref().filter(|_| !snapshot.out_of_quota);
        if let Some((deployment, spec)) = deployment.zip(snapshot.spec()) {
            self.replicas.scale(deployment, spec, usage, verifies, cx);
        }
    }

    /// It does nothing for a revision that is neither current nor the fallback.
    fn load(
        &mut self,
        revision: &str,
        pod: Option<Arc<FunctionPod>>,
        snapshot: &Snapshot,
        starts: &mut Starts,
        cx: &mut Context,
    ) {
        let id = pod.as_ref().map(|pod| pod.uid.clone());
        let target = if pod.is_some() { Target::Deployment } else { Target::Shared };
        if let Some(request) = snapshot.request(revision, target, pod) {
            self.expectations.insert(id.clone(), Expectation::Loading);
            starts.begin(Owner::DeploymentPods(id), request, cx);
        }
    }

    pub fn start_ended(
        &mut self,
        pod: Option<PodId>,
        EndedStart { revision, result }: EndedStart,
        snapshot: &mut Snapshot,
        cx: &mut Context,
    ) {
        let now = cx.now.instant;
        let expectation = match result {
            Some(Ok(_)) => {
                snapshot.fallback_fails &= snapshot.is_current_revision(&revision);
                Expectation::Loaded { at: now }
            }
            Some(Err(error)) if !error.is_transient || self.failures >= MAX_TRANSIENT_FAILURES => {
                self.failures = self.failures.max(MAX_TRANSIENT_FAILURES).saturating_add(1);
                snapshot.record_load(&revision, Err(error.fault), cx);
                let factor = 2u32.saturating_pow(self.failures - MAX_TRANSIENT_FAILURES - 1);
                let ceiling = MIN_BACKOFF.saturating_mul(factor).min(MAX_BACKOFF);
                let jitter = 0.5 + cx.shared.rng.f64() / 2.0;
                // The shared pod's next load is that of the fallback.
                let falls_back = pod.is_none()
                    && snapshot.is_current_revision(&revision)
                    && snapshot.needed_fallback().is_some()
                    && !self.is_serving();
                let pause = if falls_back { Duration::ZERO } else { ceiling.mul_f64(jitter) };
                Expectation::Failed { retry_at: now + pause }
            }
            cancelled_or_transient => {
                self.failures += u32::from(cancelled_or_transient.is_some());
                Expectation::Failed { retry_at: now }
            }
        };
        if !matches!(self.expectations.get(&pod), Some(Expectation::Leaving { .. })) {
            self.expectations.insert(pod, expectation);
        }
    }

    /// Deletes a pod of the function's own, or takes the function off a shared one.
    fn remove(&mut self, pod: &Arc<FunctionPod>, cx: &mut Context) {
        if pod.hosted.is_empty() {
            return self.delete(pod, cx);
        }
        self.leave(pod, Task::Patch(pod.clone(), PodPatch::RemoveHosted, Retry::Always), cx);
    }

    /// Deletes a pod, even one that other functions share.
    pub fn delete(&mut self, pod: &Arc<FunctionPod>, cx: &mut Context) {
        self.leave(pod, Task::Delete(pod.clone(), Grace::Short, Retry::Always), cx);
    }

    fn leave(&mut self, pod: &FunctionPod, task: Task, cx: &mut Context) {
        let id = Some(pod.uid.clone());
        if !matches!(self.expectations.get(&id), Some(Expectation::Leaving { .. })) {
            self.expectations.insert(id, Expectation::Leaving { task: cx.run(task) });
        }
    }
}
