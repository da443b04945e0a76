//! `newdeploy` and `container`: a Deployment, a Service and an autoscaler for each Function, and for
//! each version that is in use.

use std::{collections::HashMap, sync::Arc};

use fission_api::ExecutorType;
use ns_lifecycle::Subscription;
use workload::object_name;

use super::{DesiredObjects, Executor, Plan};
use crate::{
    caches::Caches,
    context::Context,
    definition::{Function, key_of},
    loads, manifests, quota,
    revision::Revision,
};

pub(super) struct Deployments(pub ExecutorType);

impl Deployments {
    /// Whether a Function that has changed to executor type `to` is still served only by this
    /// type's pods.
    fn is_handing_over(&self, caches: &Caches, function: &Function, to: ExecutorType) -> bool {
        let pods = caches.pods_of(&key_of(function));
        let serves = |executor| pods.iter().any(|pod| pod.executor == executor && pod.is_serving());
        serves(self.0) && !serves(to)
    }
}

/// A Deployment whose current code has failed goes back to the fallback once no pod serves.
fn template_revision(cx: &Context, function: &Arc<Function>) -> Option<Revision> {
    let Context { caches, configs, loads, .. } = cx;
    let record = loads.of(caches, function);
    let serves = || caches.pods_of(&key_of(function)).iter().any(|pod| pod.is_serving());
    let falls_back =
        record.fallback().is_some() && record.fallback_for_deployment(serves()).is_some();
    let fallback = falls_back.then(|| loads::fallback(caches, function, &record)).flatten();
    let from = |source| Revision::from_source(caches, function, source, configs).ok();
    fallback.as_ref().and_then(|version| from(&version.function)).or_else(|| from(function))
}

impl Executor for Deployments {
    fn executor_type(&self) -> ExecutorType {
        self.0
    }

    fn watch_dependencies(&self, cx: &Arc<Context>, subscription: &Subscription) {
        let (caches, executor_type) = (cx.caches.clone(), self.0.as_str());
        if self.0 == ExecutorType::Newdeploy {
            subscription.depend_on(&caches.packages);
        }
        // A pod that starts or stops serving may finish a hand-over between executor types, or
        // begin or end a fallback.
        subscription.depend_on_some(&cx.caches.pods, move |change| {
            let [was, is] = [&change.old, &change.new]
                .map(|pod| pod.as_ref().is_some_and(|pod| pod.is_serving()));
            let pod = change.new.as_ref().or(change.old.as_ref())?;
            let has_deployment = |key: &&model::FunctionKey| {
                caches
                    .deployments
                    .cache
                    .get(&pod.namespace, &object_name(executor_type, &key.name, &key.uid))
                    .is_some()
            };
            let function = pod
                .functions()
                .find(has_deployment)
                .filter(|_| was != is || !pod.hosted.is_empty())?;
            Some(function.namespace.to_string())
        });
    }

    fn plan(&self, cx: &Context, tenant: &Arc<str>) -> Plan {
        let (caches, mut plan) = (&cx.caches, Plan::default());
        let (function_namespace, quota) =
            (caches.function_namespace(tenant), quota::of(caches, tenant));
        let (deployments, autoscalers) = (
            caches.deployments.cache.list(function_namespace),
            caches.autoscalers.cache.list(function_namespace),
        );
        // The most replicas that each Deployment may have now. An autoscaler's maximum overrides
        // the Deployment's replica count.
        let live =
            deployments.iter().chain(&autoscalers).filter(|owned| owned.part == self.0.as_str());
        let live: HashMap<_, _> = live
            .map(|owned| (&*owned.owner_uid, owned.replicas.unwrap_or(0).unsigned_abs()))
            .collect();
        let versions = caches.active_versions(tenant).into_iter().map(|it| it.function.clone());
        for function in caches.functions.list(tenant).into_iter().chain(versions) {
            let uid = function.uid.clone();
            let cap = quota.as_ref().and_then(|quota| quota.cap(&uid));
            if cap == Some(0) {
                continue;
            }
            // Objects that cannot be regenerated are kept only while they fit in the limit.
            let may_stay = cap.zip(live.get(&*uid)).is_none_or(|(cap, most)| *most <= cap);
            let Ok(definition) = &function.spec else {
                plan.retained.extend(may_stay.then_some(uid));
                continue;
            };
            let spec = &definition.spec;
            if spec.executor_type() != self.0 {
                // No pod of a `onceOnly` function is ever marked as serving.
                if !spec.once_only
                    && may_stay
                    && live.contains_key(&*uid)
                    && self.is_handing_over(caches, &function, spec.executor_type())
                {
                    plan.retained.insert(uid);
                }
                continue;
            }
            plan.configs.extend(cx.hold_configs(&function));
            match template_revision(cx, &function)
                .and_then(|revision| manifests::function(caches, &revision, definition, cap))
            {
                Some((deployment, service, autoscaler)) => {
                    plan.desired.push(DesiredObjects {
                        uid,
                        deployment,
                        service: Some(service),
                        autoscaler,
                    });
                }
                None => plan.retained.extend(may_stay.then_some(uid)),
            }
        }
        plan
    }
}
