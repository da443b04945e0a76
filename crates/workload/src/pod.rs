//! Watches function pods, and reduces each Pod to a [`FunctionPod`].

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use fission_api::{ExecutorType, labels};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use model::{FunctionKey, FunctionPod, HostedFunction, quantity};
use ns_lifecycle::{Cache, Placement, Watches};

use crate::{
    Install, keys,
    pod_status::{self, condition, pod_problem},
    template::FETCHER,
};

/// Watches this install's function pods.
pub fn watch_function_pods(
    watches: &Watches,
    install: &Install,
    placement: Arc<Placement>,
) -> Cache<FunctionPod> {
    let selector = format!("{},{}", install.selector(), labels::EXECUTOR_TYPE);
    watches.watch(Some(&selector), move |pod| function_pod(&pod, &placement))
}

fn function_pod(pod: &Pod, placement: &Placement) -> FunctionPod {
    let namespace: Arc<str> = pod.namespace().unwrap_or_default().into();
    let label = |key| pod.labels().get(key).map_or("", String::as_str);
    let annotation = |key| pod.annotations().get(key).map_or("", String::as_str);
    let executor = [ExecutorType::Newdeploy, ExecutorType::Container]
        .into_iter()
        .find(|executor| executor.as_str() == label(labels::EXECUTOR_TYPE))
        .unwrap_or(ExecutorType::Poolmgr);
    // Any tenant can write any label, so a pod counts only where that tenant's pods belong.
    let belongs =
        |function: &FunctionKey| placement.function_namespace(&function.namespace) == &*namespace;
    let hosted = pod.annotations().iter().filter_map(|(key, value)| {
        let (uid, (name, revision)) =
            (key.strip_prefix(keys::HOSTED_PREFIX)?, value.split_once('/')?);
        let namespace = label(labels::ENVIRONMENT_NAMESPACE).into();
        let function = FunctionKey { namespace, name: name.into(), uid: uid.into() };
        belongs(&function).then(|| HostedFunction { function, revision: revision.into() })
    });
    let statuses = pod
        .status
        .as_ref()
        .and_then(|status| status.container_statuses.as_deref())
        .unwrap_or_default();
    let main = statuses.iter().find(|status| status.name == annotation(keys::MAIN_CONTAINER));
    let address = address(pod, executor, annotation(keys::MAIN_CONTAINER));
    let is_deleted = pod.metadata.deletion_timestamp.is_some();
    let terminating = is_deleted || pod_status::has_ended(pod);
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let container = containers.find(|it| it.name == annotation(keys::MAIN_CONTAINER));
    let requests = container.and_then(|it| it.resources.as_ref()?.requests.as_ref());
    let runs = |status: &ContainerStatus| {
        status.state.as_ref().is_some_and(|state| state.running.is_some())
    };
    let started = !terminating && address.is_some() && main.is_some_and(runs);
    let spec_grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    FunctionPod {
        name: pod.name_any().into(),
        uid: pod.uid().unwrap_or_default().into(),
        resource_version: pod.resource_version().unwrap_or_default(),
        created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        executor,
        environment_uid: label(labels::ENVIRONMENT_UID).to_owned(),
        template: label(keys::TEMPLATE).to_owned(),
        in_pool: label(labels::MANAGED) == "true",
        function: function_of(pod.labels()).filter(belongs),
        revision: annotation(keys::REVISION).into(),
        hosted: hosted.collect(),
        container: annotation(keys::MAIN_CONTAINER).into(),
        address,
        started,
        healthy: started && statuses.iter().all(|status| status.ready || status.name == FETCHER),
        on_lost_node: is_on_lost_node(pod),
        terminating,
        needs_deleting: terminating && !is_deleted,
        has_owner: !pod.owner_references().is_empty(),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("").into(),
        acknowledged: !statuses.is_empty(),
        requests_cpu: requests.is_some_and(|requests| requests.contains_key("cpu")),
        memory_request: memory_request(pod),
        grace_seconds: pod
            .metadata
            .deletion_grace_period_seconds
            .or(spec_grace)
            .unwrap_or_default(),
        restarts: main.map_or(0, |status| status.restart_count),
        loaded_at_restart: annotation(keys::LOADED_AT_RESTART).parse().ok(),
        served: label(labels::SERVED) == "true",
        provisioned: label(labels::PROVISIONED) == "true",
        problem: pod_problem(pod)
            .or_else(|| pod_status::unschedulable(pod))
            .filter(|_| !is_deleted),
        loss: pod_status::loss(pod, main),
        namespace,
    }
}

fn memory_request(pod: &Pod) -> u64 {
    let Some(spec) = &pod.spec else { return 0 };
    let init = spec.init_containers.iter().flatten();
    let sidecars = init.filter(|it| it.restart_policy.as_deref() == Some("Always"));
    let requests = spec.containers.iter().chain(sidecars).filter_map(|container| {
        quantity::stored_bytes(&container.resources.as_ref()?.requests.as_ref()?.get("memory")?.0)
    });
    requests.fold(0, u64::saturating_add)
}

pub(crate) fn function_of(all: &BTreeMap<String, String>) -> Option<FunctionKey> {
    let label = |key| all.get(key).map(|value| Arc::from(value.as_str()));
    Some(FunctionKey {
        namespace: label(labels::FUNCTION_NAMESPACE)?,
        name: label(labels::FUNCTION_NAME)?,
        uid: label(labels::FUNCTION_UID)?,
    })
}

fn address(pod: &Pod, executor: ExecutorType, main: &str) -> Option<SocketAddr> {
    // On the node's network, a tenant's pod could point the router at any port of the node.
    let spec = pod.spec.as_ref().filter(|spec| spec.host_network != Some(true))?;
    let status = pod.status.as_ref()?;
    let ips = status.pod_ip.iter().chain(status.pod_ips.iter().flatten().map(|one| &one.ip));
    // Stock runtimes listen on IPv4 only.
    let ip = ips.filter_map(|ip| ip.parse().ok()).min_by_key(IpAddr::is_ipv6)?;
    let port = match executor {
        ExecutorType::Container => {
            let ports =
                spec.containers.iter().find(|container| container.name == main)?.ports.as_ref()?;
            ports.first()?.container_port.try_into().ok()?
        }
        ExecutorType::Poolmgr | ExecutorType::Newdeploy => fetcher_api::RUNTIME_PORT,
    };
    Some(SocketAddr::new(ip, port))
}

/// When a node stops reporting, only the pod's `Ready` turns false; its containers still read as
/// ready.
fn is_on_lost_node(pod: &Pod) -> bool {
    let is = |type_, status| condition(pod, type_, status).is_some();
    let gated = pod.spec.as_ref().is_some_and(|spec| spec.readiness_gates.is_some());
    is("ContainersReady", "True") && is("Ready", "False") && !gated
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(namespace: &str, restarts: i32) -> FunctionPod {
        let pod = json!({
            "metadata": {
                "namespace": namespace,
                "labels": { "functionNamespace": "a", "functionName": "f", "functionUid": "1", labels::SERVED: "true" },
                "annotations": { keys::MAIN_CONTAINER: "main", keys::LOADED_AT_RESTART: "0" },
            },
            "spec": { "containers": [] },
            "status": { "podIP": "fd00::1", "podIPs": [{ "ip": "fd00::1" }, { "ip": "10.0.0.1" }], "conditions": [
                { "type": "ContainersReady", "status": "True" }, { "type": "Ready", "status": "False" },
            ], "containerStatuses": [
                { "name": "main", "ready": true, "restartCount": restarts, "state": { "running": {} } },
                { "name": "fetcher", "ready": false, "restartCount": 7 },
            ] },
        });
        function_pod(&serde_json::from_value(pod).unwrap(), &Placement::default())
    }

    #[test]
    fn a_pod_with_another_tenants_labels_is_for_no_function() {
        assert_eq!(pod("a", 0).functions().count(), 1);
        assert_eq!(pod("b", 0).functions().count(), 0);
    }

    #[test]
    fn a_pod_on_a_silent_node_goes_on_serving() {
        assert!(pod("a", 0).on_lost_node && pod("a", 0).is_serving());
    }

    #[test]
    fn only_a_restart_of_the_runtime_loses_the_code() {
        assert!(pod("a", 0).is_serving());
        assert!(!pod("a", 1).is_serving() && pod("a", 1).lost_its_code());
    }

    #[test]
    fn a_pod_with_both_kinds_of_address_is_called_over_ipv4() {
        assert_eq!(pod("a", 0).address, "10.0.0.1:8888".parse().ok());
    }
}
