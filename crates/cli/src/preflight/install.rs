//! Cluster-wide checks: the Kubernetes version, and the existing Fission install.

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment,
};
use kube::{Api, ResourceExt};

use crate::cluster::{Cluster, list, status_of, with_timeout};

const MIN_KUBERNETES_MINOR: u32 = 32;
const GENERAL_NOTES: [&str; 5] = [
    "A tenant may queue 100,000 asynchronous calls of 256 MiB in all, unless you set tenantDefaults.queuedEvents and queuedEventBytes.",
    "New code is loaded at once, and then kept as a FunctionVersion. That needs the CRDs of FunctionVersion and FunctionAlias, which the chart adds unless installCRDs is false.",
    "A pool that is unused for 30 minutes goes to zero, unless you set tenantDefaults.sleepAfter=off.",
    "Each tenant gets default limits, and a NetworkPolicy that lets only Fissile reach its function pods.",
    "A tenant may start 20 pods a second, after a burst of 100, unless you set tenantDefaults.startsPerSecond.",
];

pub(super) async fn notes(cluster: &Cluster) -> anyhow::Result<Vec<String>> {
    let mut notes = Vec::new();
    let version = with_timeout(cluster.client.apiserver_version()).await?;
    if version
        .minor
        .trim_end_matches('+')
        .parse()
        .is_ok_and(|minor: u32| minor < MIN_KUBERNETES_MINOR)
    {
        notes.push(format!(
            "Fissile needs Kubernetes 1.{MIN_KUBERNETES_MINOR}, and this is {}.",
            version.git_version
        ));
    }
    match fission_notes(cluster).await {
        Ok(found) => notes.extend(found),
        Err(error) if status_of(&error) == Some(403) => {
            notes.push("You may not read Fission's own install, so it was not checked.".to_owned());
        }
        Err(error) => return Err(error),
    }
    notes.extend(super::crds::notes(cluster).await?);
    notes.extend(GENERAL_NOTES.map(str::to_owned));
    Ok(notes)
}

async fn fission_notes(cluster: &Cluster) -> anyhow::Result<Vec<String>> {
    let api = Api::<Deployment>::all(cluster.client.clone());
    let deployments =
        list(&api, "svc in (executor,storagesvc),app.kubernetes.io/name!=fissile").await?;
    let mut notes = Vec::new();
    for deployment in &deployments {
        let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        let Some(container) = pod.and_then(|pod| pod.containers.first()) else { continue };
        let variable =
            |name| container.env.iter().flatten().find(|one| one.name == name)?.value.as_deref();
        let (install_namespace, image) =
            (deployment.namespace().unwrap_or_default(), container.image.as_deref());
        if deployment.name_any() == "executor" {
            let mode = variable("FISSION_TENANCY_MODE").unwrap_or("static");
            let image = image.unwrap_or_default();
            notes.push(format!(
                "Fission runs in namespace {install_namespace}, from {image}, with tenancy mode {mode}."
            ));
        } else if variable("PRUNE_ENABLED") != Some("false") {
            notes.push(format!(
                "Fission's pruner in {install_namespace} deletes the archives of a tenant that has left. Turn it off first."
            ));
        }
    }
    let is_installed = !notes.is_empty();
    if !is_installed {
        notes.push("No install of Fission was found.".to_owned());
    }
    let api = Api::<ValidatingWebhookConfiguration>::all(cluster.client.clone());
    if with_timeout(api.get_opt("fission-validating-webhooks")).await?.is_some() {
        notes.push(match is_installed {
            true => "Fission's webhooks check the resources of every namespace. Keep them running until Fission is uninstalled.",
            false => "Fission's webhooks are left over, and will refuse writes to Functions and other kinds. Delete fission-validating-webhooks and fission-mutating-webhooks.",
        }.to_owned());
    }
    Ok(notes)
}
