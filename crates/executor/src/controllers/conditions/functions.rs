//! The status of one Function, or of one FunctionVersion.

use std::sync::Arc;

use fission_api::{
    FunctionSpec, VersionSpec,
    conditions::{self, LOAD_RECORDED, POD_REPLACED, PUBLISHED, READY},
};
use jiff::Timestamp;
use model::{DesiredCondition, Fault, LoadRecord, reasons};
use serde_json::json;
use workload::keys;

use super::{
    Controller, condition::Condition, deployments, ignored, provisioned, quota::QuotaStatus,
    rollout::Rollout, support,
};
use crate::{
    context::Context,
    definition::Function,
    outcomes::{Attempt, Outcome},
    packages::package_ready,
    publishing::{self, VERSIONS},
    revision::{Blocked, Revision},
    versions::Version,
};

/// Failure reasons that show only when a pod is started, in addition to the fetcher's reasons.
const POD_REASONS: [&str; 7] = [
    reasons::UNSCHEDULABLE,
    reasons::IMAGE_PULL_FAILED,
    "QuotaExceeded",
    "PodRefused",
    reasons::POD_FAILED,
    reasons::CONTAINER_FAILED,
    reasons::START_RATE_REACHED,
];

impl Controller {
    /// The outcome for the `Ready` condition. `None` keeps the stored condition, as when it reports
    /// a failed start that this leader has not retried.
    fn outcome_of(
        &self,
        function: &Function,
        revision: &Result<Revision, Blocked>,
    ) -> Option<Outcome> {
        let (outcomes, tenant, uid) = (&self.cx.outcomes, &function.namespace, &function.uid);
        if let Err(Blocked::By(fault)) = revision {
            return Some(Err(fault.clone()));
        }
        let executor = function.spec.as_ref().ok()?.spec.executor_type().as_str();
        let tried = outcomes
            .get(tenant, uid, Attempt::Objects(executor))
            .or_else(|| outcomes.get(tenant, uid, Attempt::Pod));
        let stored = function
            .status
            .condition(READY)
            .filter(|ready| ready.observed_generation == function.generation);
        let start_failed_earlier = stored.is_some_and(|ready| {
            use fetcher_api::Reason::{
                ConfigMapNotFound, NotSupported, PackageNotFound, SecretNotFound,
            };
            // These faults are detected without starting a pod. None was detected above, so they
            // are fixed.
            let shows_without_start = |reason: &fetcher_api::Reason| match reason {
                PackageNotFound | NotSupported => true,
                SecretNotFound | ConfigMapNotFound => revision.is_ok(),
                _ => ready.message.starts_with("Package "),
            };
            let load_reasons = fetcher_api::Reason::ALL
                .iter()
                .filter(|reason| !shows_without_start(reason))
                .map(|reason| reason.as_str());
            load_reasons.chain(POD_REASONS).any(|reason| reason == ready.reason)
        });
        tried.or((!start_failed_earlier).then_some(Ok(())))
    }

    /// The condition `Ready`. `None` keeps the stored one.
    fn readiness(
        &self,
        function: &Function,
        revision: &Result<Revision, Blocked>,
        quota: &QuotaStatus,
    ) -> Option<Condition> {
        let outcome = self.outcome_of(function, revision);
        let limited = quota.on_function(&self.cx, function);
        let limited = limited.filter(|condition| !condition.status || outcome == Some(Ok(())));
        limited.or(outcome.map(|outcome| Condition::ready(outcome, "it can be called")))
    }

    /// A version has a condition only from its first fault on.
    pub(super) async fn reconcile_version(
        &self,
        version: &Version,
        quota: &QuotaStatus,
    ) -> anyhow::Result<()> {
        let (Context { caches, configs, client, .. }, function) = (&*self.cx, &version.function);
        let ready = self.readiness(function, &Revision::of(caches, function, configs), quota);
        let shown =
            ready.filter(|ready| !ready.status || function.status.condition(READY).is_some());
        let desired = Vec::from_iter(shown.iter().map(Condition::desired));
        version.object.set_conditions::<VersionSpec>(client, &desired).await
    }

    pub(super) async fn reconcile_function(
        &self,
        function: &Arc<Function>,
        quota: &QuotaStatus,
    ) -> anyhow::Result<()> {
        let Context { caches, outcomes, loads, client, .. } = &*self.cx;
        let (tenant, uid) = (&function.namespace, &function.uid);
        let spec = function.spec.as_ref().ok().map(|definition| &definition.spec);
        let reference = spec.map(|spec| &spec.package.package_ref);
        if reference
            .is_some_and(|named| self.cx.package_edits.expects_function_update(function, named))
        {
            return Ok(());
        }
        loads.forget_stored(caches, function);
        let record = loads.of(caches, function);
        let requeue = || self.settling.due.push((tenant.clone(), uid.clone()));
        let Some(revision) = self.config_checks.revision(&self.cx, function, requeue) else {
            return Ok(());
        };
        let ready = self.readiness(function, &revision, quota);
        let scalable = deployments::scalable(caches, function, revision.as_ref().ok());
        let (provisioned, counts) =
            provisioned::status(caches, function, revision.as_ref().ok(), quota.full).unzip();
        let refusal = outcomes.get(tenant, uid, Attempt::Objects(VERSIONS)).and_then(Result::err);
        let published = published(function, refusal.as_ref());
        let owned = [&ready, &scalable, &provisioned, &published];
        let mut desired: Vec<_> = owned.into_iter().flatten().map(Condition::desired).collect();
        let ignored =
            spec.and_then(|spec| ignored(spec.ignored_fields(), &function.unknown_fields));
        let ignored = ignored.or_else(|| ignored_annotation(function));
        desired.extend(support(&function.status, ignored.as_ref()));
        let package = reference.and_then(|named| caches.packages.get(tenant, &named.name));
        desired.extend(package.and_then(|package| package_ready(function, &package)));
        let loss = outcomes.get(tenant, uid, Attempt::PodLost).and_then(Result::err);
        desired.extend(
            loss.iter()
                .map(|loss| DesiredCondition { status: true, ..loss.condition(POD_REPLACED) }),
        );

        // Fission's CLI sets the Package reference's `resourceVersion`. A status write after one of
        // its updates could make the next update conflict. So these conditions of a working Function
        // of the CLI's get no `observedGeneration`, and its rollout is reported once it is left alone.
        let is_from_cli = reference.is_some_and(|named| !named.resource_version.is_empty());
        let works = ready.as_ref().is_some_and(|ready| ready.status);
        let (stored, now) = (&function.status.conditions, Timestamp::now());
        let merge = |list: Vec<_>, desired: &[DesiredCondition], generation| {
            conditions::merge(&list, desired, generation, now).unwrap_or(list)
        };
        let urgent = merge(
            stored.clone(),
            &desired,
            function.generation.filter(|_| !(is_from_cli && works)),
        );
        let recorded = merge(urgent.clone(), &[load_recorded(&record).desired()], None);

        let stored_fault = function.status.condition(READY).filter(|it| it.status != "True");
        let fault = match &ready {
            Some(ready) => (!ready.status).then_some(&*ready.why.message),
            None => stored_fault.map(|it| &*it.message),
        };
        let rollout = Rollout::of(&self.cx, function, &revision, &record);
        // A script may go on to use the version, or to replace the code that it is to keep.
        let awaits_version = || refusal.is_none() && publishing::is_due(caches, function, &record);
        let rolled_out = rollout.condition(fault).filter(|it| !(it.status && awaits_version()));
        let is_done = rolled_out.as_ref().is_some_and(|it| it.status);
        let all = merge(
            recorded.clone(),
            &Vec::from_iter(rolled_out.iter().map(Condition::desired)),
            function.generation,
        );

        let is_held = if all != *stored && (is_from_cli || (is_done && rollout.may_be_premature()))
        {
            let code = revision.as_ref().map_or(&record.code, |revision| &revision.id);
            !self.settling.has_settled(tenant, uid, (function.generation, code.clone(), is_done))
        } else {
            self.settling.retain(tenant, |other| *other != **uid);
            false
        };
        let list = match is_held {
            false => all,
            true if is_from_cli && urgent == *stored => urgent,
            true => recorded,
        };
        if list == *stored {
            return Ok(());
        }
        let mut status = json!({ "conditions": list });
        for fields in counts.into_iter().chain((is_done && !is_held).then(|| rollout.fields())) {
            fields
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| status[name] = value.clone());
        }
        function.patch_status::<FunctionSpec>(client, status).await.map(drop)
    }
}

fn ignored_annotation(function: &Function) -> Option<Fault> {
    let definition = function.spec.as_ref().ok()?;
    let message =
        format_args!("annotation {} has no effect under poolmgr", keys::TARGET_CONCURRENCY);
    (definition.annotations.target_concurrency != definition.target_concurrency())
        .then(|| Fault::new(reasons::NOT_SUPPORTED, message))
}

fn load_recorded(record: &LoadRecord) -> Condition {
    Condition::new(LOAD_RECORDED, true, record.state.as_str(), &record.message())
}

/// The condition is added by the first refusal, and stays after that.
fn published(function: &Function, refusal: Option<&Fault>) -> Option<Condition> {
    match refusal {
        Some(fault) => Some(Condition::new(PUBLISHED, false, fault.reason, &fault.message)),
        None => (function.status.condition(PUBLISHED))
            .map(|_| Condition::new(PUBLISHED, true, "Published", "its versions are up to date")),
    }
}
