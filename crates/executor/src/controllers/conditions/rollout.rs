//! The condition `RolledOut`: which revision serves, and why a newer one does not.

use std::sync::Arc;

use fission_api::{ExecutorType, conditions::ROLLED_OUT};
use model::{FunctionPod, LoadRecord, LoadState, reasons};
use serde_json::{Value, json};
use workload::object_name;

use super::condition::Condition;
use crate::{
    caches::Caches,
    context::Context,
    definition::{Function, key_of},
    loads,
    revision::{Blocked, Revision},
};

const DONE: &str = "every call runs revision ";

pub struct Rollout<'a> {
    cx: &'a Context,
    function: &'a Arc<Function>,
    revision: &'a Result<Revision, Blocked>,
    record: &'a LoadRecord,
    pods: Vec<Arc<FunctionPod>>,
}

impl<'a> Rollout<'a> {
    pub fn of(
        cx: &'a Context,
        function: &'a Arc<Function>,
        revision: &'a Result<Revision, Blocked>,
        record: &'a LoadRecord,
    ) -> Self {
        Self { pods: cx.caches.pods_of(&key_of(function)), cx, function, revision, record }
    }

    /// `fault` is the message of `Ready`, if that is false. `None` keeps the stored condition.
    pub fn condition(&self, fault: Option<&str>) -> Option<Condition> {
        let unread = matches!(self.revision, Err(Blocked::ConfigsUnread));
        if unread && !(self.is_pooled() && self.pods.is_empty()) {
            return None;
        }
        let not_yet =
            |reason, message: &str| Some(Condition::new(ROLLED_OUT, false, reason, message));
        match (self.record.state, fault) {
            _ if self.is_done() => {
                Some(Condition::new(ROLLED_OUT, true, "RolledOut", &self.done_message()))
            }
            (_, Some(fault)) => {
                not_yet(reasons::BLOCKED, &format!("{}: {fault}", self.what_serves()))
            }
            (LoadState::Failed, None) if self.pods.is_empty() => not_yet(
                reasons::BLOCKED,
                &format!(
                    "{}: it has failed to load, and a call tries it again",
                    self.what_serves()
                ),
            ),
            (LoadState::Deferred, None) if self.pods.is_empty() => {
                // The message stays, or a pool's sleep would cost a write for each of its Functions.
                let stored = self
                    .function
                    .status
                    .condition(ROLLED_OUT)
                    .filter(|it| it.reason == reasons::NOT_LOADED);
                let message = match (stored, loads::pool_sleeps(&self.cx.caches, self.function)) {
                    (Some(stored), _) => &stored.message,
                    (None, true) => "its pool was asleep, so its code is loaded at the next call",
                    (None, false) => "its code is loaded at the next call",
                };
                not_yet(reasons::NOT_LOADED, message)
            }
            _ => not_yet(reasons::PROGRESSING, "its pods do not all run the current code yet"),
        }
    }

    /// The fields of the status that go with a true condition.
    pub fn fields(&self) -> Value {
        json!({"servingRevision": self.revision_id(), "servingPackageGeneration": self.package_generation()})
    }

    /// Whether a rollout that looks complete here may not be, because some watch is behind.
    pub fn may_be_premature(&self) -> bool {
        let observed =
            self.function.status.condition(ROLLED_OUT).and_then(|it| it.observed_generation);
        let is_edited =
            observed.is_some_and(|generation| Some(generation) != self.function.generation);
        // The executor itself withdraws the slots on old pool pods.
        if self.is_pooled() && self.pods.iter().all(|pod| pod.needs_slots()) {
            return is_edited
                && self.stored_revision().is_some_and(|it| Some(it) == self.revision_id());
        }
        is_edited || (!self.was_done() && self.pods.iter().any(|pod| !self.is_current(pod)))
    }

    fn executor(&self) -> Option<ExecutorType> {
        Some(self.function.spec.as_ref().ok()?.spec.executor_type())
    }

    fn is_pooled(&self) -> bool {
        self.executor() == Some(ExecutorType::Poolmgr)
    }

    fn stored_revision(&self) -> Option<&str> {
        let message = &self.function.status.condition(ROLLED_OUT)?.message;
        message.strip_prefix(DONE)?.split(',').next()
    }

    /// An idle function's Secrets are not watched, so its last known revision stands in.
    fn revision_id(&self) -> Option<&str> {
        match self.revision {
            Ok(revision) => Some(&revision.id),
            Err(_) => self.stored_revision(),
        }
    }

    fn was_done(&self) -> bool {
        self.revision.as_ref().is_ok_and(|revision| self.stored_revision() == Some(&revision.id))
    }

    fn revision_of<'p>(&self, pod: &'p FunctionPod) -> &'p Arc<str> {
        let hosted = pod.hosted.iter().find(|hosted| hosted.function.uid == self.function.uid);
        hosted.map_or(&pod.revision, |hosted| &hosted.revision)
    }

    fn is_current(&self, pod: &FunctionPod) -> bool {
        Some(pod.executor) == self.executor()
            && Some(&**self.revision_of(pod)) == self.revision_id()
    }

    fn is_done(&self) -> bool {
        let mut serving = self.pods.iter().filter(|pod| pod.is_serving()).peekable();
        let has_pod = serving.peek().is_some();
        if matches!(self.revision, Err(Blocked::By(_))) || !serving.all(|pod| self.is_current(pod))
        {
            return false;
        }
        // Scaling to or from zero after a finished rollout does not start a new rollout.
        let has_loaded = self.record.state == LoadState::Loaded;
        (self.was_done() && self.record.fallback().is_none())
            || (has_loaded && (has_pod || self.is_pooled() || self.is_scaled_to_zero()))
    }

    fn is_scaled_to_zero(&self) -> bool {
        let (caches, Function { namespace, name, uid, spec, .. }) =
            (&self.cx.caches, &**self.function);
        spec.iter().any(|definition| {
            let name = object_name(definition.spec.executor_type().as_str(), name, uid);
            let deployment =
                caches.deployments.cache.get(caches.function_namespace(namespace), &name);
            definition.spec.execution().min_scale == 0
                && deployment.is_some_and(|it| it.replicas == Some(0))
        })
    }

    /// An edit of the Package alone does not change the Function's generation, so scripts wait for this.
    fn package_generation(&self) -> Option<i64> {
        let (caches, function): (&Caches, _) = (&self.cx.caches, self.function);
        let package = caches
            .packages
            .get(&function.namespace, function.spec.as_ref().ok()?.spec.package_name())?;
        // The Package may have been edited again since the record was read.
        package
            .generation
            .filter(|_| loads::code_of(caches, function).as_ref() == Some(&self.record.code))
    }

    fn done_message(&self) -> String {
        let code = self
            .revision_id()
            .map_or("every call runs the current code".to_owned(), |id| format!("{DONE}{id}"));
        let origin = self
            .package_generation()
            .map(|generation| format!(", from generation {generation} of its Package"));
        code + &origin.unwrap_or_default()
    }

    fn what_serves(&self) -> String {
        let Context { caches, configs, .. } = self.cx;
        if let Some(version) = loads::fallback(caches, self.function, self.record) {
            let name = &version.object.name;
            match Revision::from_source(caches, self.function, &version.function, configs) {
                Ok(it) => {
                    return format!(
                        "revision {} of version {name} serves, because the current code cannot",
                        it.id
                    );
                }
                Err(Blocked::ConfigsUnread) => {
                    return format!("version {name} serves, because the current code cannot");
                }
                Err(Blocked::By(_)) => {}
            }
        }
        match self.pods.iter().find(|pod| pod.is_serving()) {
            Some(pod) => format!(
                "revision {} serves while its pods last, because no new pod can",
                self.revision_of(pod)
            ),
            None => "the current code cannot serve".to_owned(),
        }
    }
}
