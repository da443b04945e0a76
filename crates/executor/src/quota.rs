//! Reads a tenant's `pods` limit, and how many pods each of its resources asks for.

use std::{collections::HashMap, sync::Arc};

use fission_api::ExecutorType;
use jiff::Timestamp;
use ns_lifecycle::{Change, Subscription};
use runtime::Stored;
use scheduler::quota::{PodRequest, Quota};

use crate::{
    caches::{Caches, tenant_if_connectors_changed, tenant_if_resized},
    definition::Function,
};

/// `None` means no limit.
pub fn limit_of(caches: &Caches, tenant: &str) -> Option<u32> {
    let config = caches.tenant_configs.of(tenant);
    if config.suspended { Some(0) } else { config.pods }
}

/// `None` for a tenant with no limit.
pub fn of(caches: &Caches, tenant: &str) -> Option<Quota> {
    let limit = limit_of(caches, tenant)?;
    let mut requests = requests(caches, tenant);
    requests.sort_by_key(|(created, ..)| *created);
    let is_pooled = |function: &Arc<Function>| {
        function.spec.as_ref().is_ok_and(|it| it.spec.executor_type() == ExecutorType::Poolmgr)
    };
    let requests = requests.into_iter().map(|(_, uid, request)| (uid, request)).collect();
    Some(Quota::new(limit, requests, caches.functions.list(tenant).iter().any(is_pooled)))
}

/// Resyncs a tenant whenever its resources' shares of the limit may have changed.
pub fn depend_on(subscription: &Subscription, caches: &Caches) {
    subscription.depend_on_some(&caches.functions, tenant_if_spec_changed);
    subscription.depend_on(&caches.versions.aliases);
    let aliases = caches.versions.aliases.clone();
    subscription.depend_on_some(&caches.versions.cache, move |change| {
        (change.new.is_none() || aliases.count(&change.namespace) > 0)
            .then(|| change.namespace.to_string())
    });
    subscription.depend_on_some(&caches.environments, tenant_if_spec_changed);
    subscription.depend_on_some(&caches.broker_triggers, tenant_if_connectors_changed);
    subscription.depend_on_some(&caches.autoscalers.cache, tenant_if_resized(&caches.placement));
}

/// Maps a change to its tenant, unless only the status has changed.
fn tenant_if_spec_changed<T: PartialEq>(change: &Change<Stored<T>>) -> Option<String> {
    let [old, new] = [&change.old, &change.new].map(|it| it.as_ref().map(|it| (&it.uid, &it.spec)));
    (old != new).then(|| change.namespace.to_string())
}

/// How many of a tenant's pool pods are claimed by a function.
pub fn claimed_pods(caches: &Caches, tenant: &str) -> usize {
    caches
        .pods
        .list(caches.function_namespace(tenant))
        .iter()
        .filter(|pod| pod.is_claimed())
        .count()
}

/// Each resource's creation time, UID and request. Objects that outlive their spec, as after an
/// invalid update, count at their live size.
fn requests(caches: &Caches, tenant: &str) -> Vec<(Timestamp, Arc<str>, PodRequest)> {
    let function_namespace = caches.function_namespace(tenant);
    let (deployments, autoscalers) = (
        caches.deployments.cache.list(function_namespace),
        caches.autoscalers.cache.list(function_namespace),
    );
    // An autoscaler's maximum overrides its Deployment's replicas.
    let live: HashMap<_, _> = (deployments.iter().chain(&autoscalers))
        .filter_map(|owned| {
            Some((&*owned.owner_uid, PodRequest::exactly(owned.replicas?.unsigned_abs())))
        })
        .collect();
    let environments = caches.environments.list(tenant).into_iter().filter_map(|environment| {
        let request = match &environment.spec {
            Ok(runtime) => runtime.spec.is_shared().then_some(PodRequest::exactly(1)),
            Err(_) => live.get(&*environment.uid).copied(),
        };
        Some((environment.created, environment.uid.clone(), request?))
    });
    // A version that comes into use takes nothing from a Function.
    let versions =
        caches.active_versions(tenant).into_iter().map(|it| (Timestamp::MAX, it.function.clone()));
    let functions = caches.functions.list(tenant).into_iter().map(|it| (it.created, it));
    let functions = functions.chain(versions).filter_map(|(created, function)| {
        let request = match function.spec.as_ref().map(|definition| &definition.spec) {
            Ok(spec) if spec.executor_type() != ExecutorType::Poolmgr => {
                let scales = [spec.execution().min_scale, spec.execution().max_scale];
                let [min, max] = scales.map(|scale| scale.max(1).unsigned_abs());
                Some(PodRequest { min, max })
            }
            _ => live.get(&*function.uid).copied(),
        };
        Some((created, function.uid.clone(), request?))
    });
    let connectors = caches.broker_triggers.list(tenant).into_iter().filter_map(|trigger| {
        let trigger = (*trigger).as_ref().filter(|it| it.spec.is_ok())?;
        Some((trigger.created, trigger.uid.clone(), PodRequest::exactly(1)))
    });
    environments.chain(functions).chain(connectors).collect()
}
