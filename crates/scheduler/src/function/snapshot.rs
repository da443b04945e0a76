//! The last reading of the caches for one function, and how its last start went.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use model::{ExecutorType, Fault, FunctionPod, LoadState};
use slots::{Policy, SlotAllocator};

use crate::{
    caches::{Code, Function, FunctionSpec, Revision, Unresolved},
    context::Context,
    effect::Outcome,
    start::{Request, Target},
};

/// Time for a router to cut off a call at its limit, and to report that.
const CALL_MARGIN: Duration = Duration::from_secs(5);
/// How long a stream with no limit of its own may hold up the deletion of its pod.
const MAX_STREAM_DRAIN: Duration = Duration::from_secs(3600);
/// Each kind has a watch of its own, so a Function can be seen before the objects that it refers
/// to, even if those were created first. Calls wait this long for them.
const WATCH_SKEW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Snapshot {
    pub function: Option<Function>,
    /// Its tenant is suspended, or has no pods to set aside for it.
    pub out_of_quota: bool,
    /// Why the last start of this revision failed.
    pub fault: Option<Fault>,
    /// Of a call that waits for a pod, or empty.
    pub trace: Arc<str>,
    /// The last start of the fallback has failed too.
    pub fallback_fails: bool,
    /// It is the function's turn to load its pending code.
    pub may_verify: bool,
    /// What this leader has recorded for the code with this digest. The caches may not show it yet.
    recorded: Option<(Arc<str>, LoadState)>,
    blocked_since: Option<Instant>,
    /// Set while a missing reference may still be due to [`WATCH_SKEW`].
    pub awaits_watches_until: Option<Instant>,
}

impl Snapshot {
    pub fn spec(&self) -> Option<&FunctionSpec> {
        self.function.as_ref()?.spec.as_ref()
    }

    pub fn revision(&self) -> Option<&Revision> {
        self.function.as_ref()?.revision.as_ref().ok()
    }

    pub fn code(&self) -> Option<&Code> {
        self.revision().or(self.fallback())?.code.as_ref()
    }

    pub fn load_state(&self) -> Option<LoadState> {
        let rollout = self.function.as_ref()?.rollout.as_ref()?;
        let own = self.recorded.as_ref().filter(|(code, _)| *code == rollout.code);
        Some(own.map_or(rollout.state, |(_, state)| *state))
    }

    /// Whether its code should be loaded although no call asks for it.
    pub fn needs_verifying(&self) -> bool {
        self.load_state() == Some(LoadState::Pending) && self.fault.is_none() && !self.out_of_quota
    }

    /// The last code that loaded, for as long as the current code has not.
    pub fn fallback(&self) -> Option<&Revision> {
        let fallback = self.function.as_ref()?.rollout.as_ref()?.fallback.as_ref();
        let is_other = |it: &&Revision| self.revision().is_none_or(|current| current.id != it.id);
        fallback.filter(|_| self.load_state() != Some(LoadState::Loaded)).filter(is_other)
    }

    /// The fallback, once calls have no reason to wait for the current code.
    pub fn needed_fallback(&self) -> Option<&Revision> {
        let is_blocked = self.blocked_since.is_some() && self.awaits_watches_until.is_none();
        self.fallback().filter(|_| is_blocked || self.load_state() == Some(LoadState::Failed))
    }

    pub fn is_current_revision(&self, id: &str) -> bool {
        self.revision().is_some_and(|revision| *revision.id == *id)
    }

    pub fn provisioned_pods(&self) -> usize {
        let spec = self.spec().filter(|_| self.is_pooled());
        spec.map_or(0, |spec| spec.provisioned_pods.min(spec.concurrency) as usize)
    }

    /// Whether it runs in pool pods of its own.
    pub fn is_pooled(&self) -> bool {
        self.executor() == Some(ExecutorType::Poolmgr) && !self.is_shared()
    }

    pub fn executor(&self) -> Option<ExecutorType> {
        self.spec().map(|spec| spec.executor)
    }

    pub fn is_once_only(&self) -> bool {
        self.spec().is_some_and(|spec| spec.once_only)
    }

    /// Whether it runs in the one pod of an `infinite` Environment.
    pub fn is_shared(&self) -> bool {
        self.executor() == Some(ExecutorType::Poolmgr) && self.code().is_some_and(|it| it.is_shared)
    }

    /// Whether a Deployment's pod or a shared one has, or is to get, the current revision.
    pub fn is_current(&self, pod: &FunctionPod, cx: &Context) -> bool {
        self.revision().is_some_and(|revision| self.has_revision(pod, revision, cx))
    }

    pub fn has_revision(&self, pod: &FunctionPod, revision: &Revision, cx: &Context) -> bool {
        match pod.hosted.iter().find(|hosted| hosted.function == *cx.key) {
            Some(hosted) => hosted.revision == revision.id && pod.in_pool && !pod.lost_its_code(),
            None => pod.revision == revision.id && self.executor() == Some(pod.executor),
        }
    }

    /// `revision` is the current one or the fallback.
    pub fn request(
        &self,
        revision: &str,
        target: Target,
        pod: Option<Arc<FunctionPod>>,
    ) -> Option<Request> {
        let found =
            self.revision().into_iter().chain(self.fallback()).find(|it| *it.id == *revision)?;
        let (revision, code) = (found.id.clone(), found.code.clone()?);
        Some(Request { target, pod, revision, code, trace: self.trace.clone() })
    }

    pub fn read_quota(&mut self, cx: &Context) {
        let tenant = &cx.key.namespace;
        let set_aside_for = match self.executor() {
            _ if self.is_shared() => self.code().map(|code| &code.environment_uid),
            Some(ExecutorType::Poolmgr) | None => None,
            Some(_) => Some(&cx.key.uid),
        };
        let cap = set_aside_for.and_then(|uid| cx.caches.quota(tenant)?.cap(uid));
        self.out_of_quota = cx.caches.pod_limit(tenant) == Some(0) || cap == Some(0);
        if let Some((spec, cap)) = self.function.as_mut().and_then(|it| it.spec.as_mut()).zip(cap) {
            spec.max_scale = spec.max_scale.min(cap.try_into().unwrap_or(i32::MAX));
        }
    }

    pub fn read_references(&mut self, now: Instant) {
        let is_blocked = self.function.as_ref().is_some_and(|function| {
            matches!(function.revision, Err(Unresolved::Blocked)) && !function.awaits_build
        });
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or(now));
        let until = self.blocked_since.map(|since| since + WATCH_SKEW);
        self.awaits_watches_until = until.filter(|until| *until > now);
    }

    pub fn record(&mut self, result: Result<(), Fault>, cx: &mut Context) {
        if let Some(fault) = result.as_ref().err().filter(|it| self.fault.as_ref() != Some(it)) {
            // The message may quote the function's own output, so it stays in the tenant's namespace.
            let (tenant, function) = (&*cx.key.namespace, &*cx.key.name);
            tracing::info!(tenant, function, reason = fault.reason, "cannot start");
        }
        self.fault = result.clone().err();
        cx.record(Outcome::Start(result));
    }

    /// Records how a pod of the current revision, or else of the fallback, has fared.
    pub fn record_load(&mut self, revision: &str, result: Result<(), Fault>, cx: &mut Context) {
        if !self.is_current_revision(revision) {
            self.fallback_fails = result.is_err();
            return;
        }
        let has_loaded = result.is_ok();
        self.record(result, cx);
        self.record_code(has_loaded, cx);
    }

    pub fn record_code(&mut self, has_loaded: bool, cx: &mut Context) {
        let rollout = self.function.as_ref().and_then(|function| function.rollout.as_ref());
        if let Some((rollout, state)) = rollout.zip(self.load_state())
            && state.after(has_loaded) != state
        {
            self.recorded = Some((rollout.code.clone(), state.after(has_loaded)));
            self.may_verify = false;
            cx.record(Outcome::Load { code: rollout.code.clone(), has_loaded });
        }
    }

    /// The function has a new revision, so an earlier failure says nothing about it.
    pub fn forget_failure(&mut self, cx: &mut Context) {
        self.record(Ok(()), cx);
        let rollout = self.function.as_ref().and_then(|function| function.rollout.as_ref());
        if let Some(rollout) = rollout.filter(|it| it.is_verified)
            && self.load_state() == Some(LoadState::Failed)
        {
            self.recorded = Some((rollout.code.clone(), LoadState::Pending));
        }
    }

    pub fn set_function(&mut self, function: Option<Function>) {
        let code = function.as_ref().and_then(|it| it.rollout.as_ref()).map(|it| &it.code);
        self.recorded.take_if(|(recorded, _)| code != Some(recorded));
        self.function = function;
    }

    /// What the allocator is to do about pool pods. `serves` and `fails` describe the function's
    /// Deployment or shared pod. An invalid spec leaves the `last` policy to the pods that serve.
    pub fn policy(
        &self,
        last: Option<Policy>,
        allocator: &SlotAllocator,
        serves: bool,
        fails: bool,
    ) -> Policy {
        let out_of_quota = self.out_of_quota;
        let Some(spec) = self.spec() else {
            let last = last.unwrap_or_else(Self::policy_of_invalid_spec);
            return Policy {
                revision: None,
                trial: None,
                out_of_quota,
                has_deployment_pods: serves,
                ..last
            };
        };
        let is_pooled = self.is_pooled();
        let in_service = self.fallback().filter(|fallback| allocator.relies_on(&fallback.id));
        let (revision, trial) = match self.needed_fallback().or(in_service) {
            _ if out_of_quota => (None, None),
            Some(fallback) => (Some(fallback), self.revision()),
            None => (self.revision(), None),
        };
        let id =
            |revision: Option<&Revision>| revision.filter(|_| is_pooled).map(|it| it.id.clone());
        let verifies = self.may_verify && self.needs_verifying();
        let awaits_build = self.function.as_ref().is_some_and(|function| function.awaits_build);
        let awaits_code = awaits_build || self.awaits_watches_until.is_some();
        let single_use = spec.once_only && is_pooled;
        Policy {
            revision: id(revision),
            trial: id(trial),
            min_pods: self.provisioned_pods().max(verifies.into()),
            has_deployment_pods: serves
                || (awaits_code && !out_of_quota)
                || (!is_pooled && revision.is_some() && !fails),
            out_of_quota,
            slots_per_pod: if single_use { 1 } else { spec.requests_per_pod },
            // After a change of executor type, pool pods serve until a pod of the new type does.
            max_pods: if !is_pooled && serves { 0 } else { spec.concurrency as usize },
            retained_pods: spec.retain_pods as usize,
            single_use,
            idle_timeout: spec.idle_timeout,
            max_call_duration: spec.call_timeout.unwrap_or(MAX_STREAM_DRAIN) + CALL_MARGIN,
        }
    }

    /// Fission's defaults, for a spec that this leader has never seen valid.
    fn policy_of_invalid_spec() -> Policy {
        Policy {
            revision: None,
            trial: None,
            min_pods: 0,
            has_deployment_pods: false,
            out_of_quota: false,
            slots_per_pod: 1,
            max_pods: 500,
            retained_pods: 0,
            single_use: false,
            idle_timeout: Duration::from_secs(120),
            max_call_duration: Duration::from_secs(60) + CALL_MARGIN,
        }
    }
}
