//! API writes to function pods, and to the replica counts of Deployments.

use std::sync::Arc;

use anyhow::Context as _;
use fission_api::labels;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, PreferredSchedulingTerm},
};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use model::{FunctionKey, FunctionPod};
use scheduler::{Grace, PodPatch, StartError, TaskResult};
use serde_json::{Value, json};
use workload::{delete_by_uid, keys};

use super::{outdated, retry::classify};
use crate::{context::Context, manifests, revision::Revision};

fn api(cx: &Context, namespace: &str) -> Api<Pod> {
    Api::namespaced(cx.client.clone(), namespace)
}

/// Takes a pod out of its pool by relabelling it, unless the pod has changed since it was cached.
pub(super) async fn claim(
    cx: &Context,
    pod: &FunctionPod,
    revision: &Revision,
) -> Result<TaskResult, StartError> {
    let mut metadata = manifests::claim(&cx.caches, revision);
    metadata.resource_version = Some(pod.resource_version.clone());
    let (patch, params) = (Patch::Merge(json!({ "metadata": metadata })), PatchParams::default());
    let patched = api(cx, &pod.namespace).patch_metadata(&pod.name, &params, &patch).await;
    let patched = runtime::ignore_conflict_or_gone(patched).map_err(|error| classify(&error))?;
    Ok(patched.map_or(TaskResult::Conflict, |_| TaskResult::Done))
}

/// The pod's fetcher has accepted this function and will accept no other, so no claim can compete.
pub(super) async fn claim_loaded(
    cx: &Context,
    pod: &FunctionPod,
    revision: &Revision,
) -> anyhow::Result<()> {
    patch_metadata(cx, pod, json!(manifests::claim(&cx.caches, revision))).await
}

pub(super) async fn create(
    cx: &Context,
    name: &str,
    revision: &Revision,
    avoid_nodes: &[Arc<str>],
) -> Result<(), StartError> {
    let environment = &revision.code.as_ref().ok_or_else(outdated)?.environment;
    let runtime = environment.spec.as_ref().map_err(|it| StartError::permanent(it.clone()))?;
    let mut pod = manifests::claimed_pod(&cx.caches, name, revision, environment, runtime);
    avoid_nodes.iter().for_each(|node| avoid(pod.spec.get_or_insert_default(), node));
    let api = api(cx, cx.caches.function_namespace(&revision.key.namespace));
    api.create(&PostParams::default(), &pod).await.map(drop).map_err(|error| classify(&error))
}

/// Asks Kubernetes to put the pod on this node only if no other fits.
fn avoid(pod: &mut PodSpec, node: &str) {
    let other = NodeSelectorRequirement {
        key: "metadata.name".to_owned(),
        operator: "NotIn".to_owned(),
        values: Some(vec![node.to_owned()]),
    };
    let preference = NodeSelectorTerm { match_fields: Some(vec![other]), match_expressions: None };
    let affinity = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let terms = &mut affinity.preferred_during_scheduling_ignored_during_execution;
    terms.get_or_insert_default().push(PreferredSchedulingTerm { preference, weight: 100 });
}

pub async fn delete(cx: &Context, pod: &FunctionPod, grace: Grace) -> anyhow::Result<()> {
    let seconds = (grace == Grace::Short).then_some(Grace::SHORT_SECONDS);
    let deleted = delete_by_uid(&api(cx, &pod.namespace), &pod.name, &pod.uid, seconds).await;
    deleted.with_context(|| format!("cannot delete pod {}/{}", pod.namespace, pod.name))
}

pub(super) async fn patch(
    cx: &Context,
    function: &FunctionKey,
    pod: &FunctionPod,
    patch: &PodPatch,
) -> anyhow::Result<()> {
    patch_metadata(cx, pod, metadata_of(cx, function, pod, patch)).await
}

/// Patches the pod only if its UID still matches. A pod that is gone is not an error.
async fn patch_metadata(
    cx: &Context,
    pod: &FunctionPod,
    mut metadata: Value,
) -> anyhow::Result<()> {
    metadata["uid"] = json!(pod.uid);
    let (patch, params) = (Patch::Merge(json!({ "metadata": metadata })), PatchParams::default());
    match api(cx, &pod.namespace).patch_metadata(&pod.name, &params, &patch).await {
        // The API server complains about `metadata.uid` when another pod has taken the name.
        Err(kube::Error::Api(refusal))
            if runtime::is_conflict_or_gone(&refusal)
                || refusal.message.contains("metadata.uid") =>
        {
            Ok(())
        }
        result => result
            .map(drop)
            .with_context(|| format!("cannot update pod {}/{}", pod.namespace, pod.name)),
    }
}

fn metadata_of(cx: &Context, function: &FunctionKey, pod: &FunctionPod, patch: &PodPatch) -> Value {
    let hosted = format!("{}{}", keys::HOSTED_PREFIX, function.uid);
    let detached = || manifests::detached(&cx.caches, &function.namespace);
    let mut served = json!({
        "labels": { labels::SERVED: "true" },
        "annotations": { keys::LOADED_AT_RESTART: pod.restarts.to_string() },
    });
    match patch {
        PodPatch::MarkServed => served,
        PodPatch::ClearServed => json!({ "labels": { labels::SERVED: null } }),
        PodPatch::SetProvisioned(is_set) => {
            json!({ "labels": { labels::PROVISIONED: is_set.then_some("true") } })
        }
        PodPatch::AddHosted(revision) => {
            served["annotations"][hosted] = json!(format!("{}/{revision}", function.name));
            served
        }
        PodPatch::RemoveHosted => json!({ "annotations": { hosted: null } }),
        PodPatch::Detach => json!(detached()),
        PodPatch::SetOwner => json!({ "ownerReferences": detached().owner_references }),
    }
}

pub(super) async fn scale(
    cx: &Context,
    tenant: &str,
    name: &str,
    replicas: i32,
) -> anyhow::Result<()> {
    let namespace = cx.caches.function_namespace(tenant);
    let api = Api::<Deployment>::namespaced(cx.client.clone(), namespace);
    let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
    match api.patch_scale(name, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(refusal)) if refusal.code == 404 => Ok(()),
        result => result.map(drop).with_context(|| format!("cannot scale {namespace}/{name}")),
    }
}
