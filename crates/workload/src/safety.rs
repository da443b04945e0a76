//! What a tenant's overlay may not ask for. Fissile creates pods with its own rights, so these
//! checks stand between a tenant and the node.

use fission_api::Invalid;
use k8s_openapi::api::core::v1::{Container, PodSpec};

use crate::template::{FETCHER, TOKEN_VOLUME};

fn forbid(asked: bool, at: &str, field: &str) -> Result<(), Invalid> {
    if asked { Err(Invalid::new(format_args!("{at}.{field}"), "is not allowed")) } else { Ok(()) }
}

pub fn check_pod(at: &str, pod: &PodSpec) -> Result<(), Invalid> {
    for (field, asked) in [
        ("hostNetwork", pod.host_network),
        ("hostPID", pod.host_pid),
        ("hostIPC", pod.host_ipc),
        // Either would show the fetcher's token to the function.
        ("shareProcessNamespace", pod.share_process_namespace),
        ("automountServiceAccountToken", pod.automount_service_account_token),
    ] {
        forbid(asked == Some(true), at, field)?;
    }
    forbid(pod.service_account_name.is_some(), at, "serviceAccountName")?;
    forbid(pod.service_account.is_some(), at, "serviceAccount")?;
    forbid(pod.ephemeral_containers.is_some(), at, "ephemeralContainers")?;
    let windows =
        pod.security_context.as_ref().and_then(|context| context.windows_options.as_ref());
    forbid(
        windows.is_some_and(|options| options.host_process == Some(true)),
        at,
        "securityContext.windowsOptions.hostProcess",
    )?;
    for (index, volume) in pod.volumes.iter().flatten().enumerate() {
        let at = format!("{at}.volumes[{index}]");
        forbid(volume.host_path.is_some(), &at, "hostPath")?;
        forbid(volume.name == TOKEN_VOLUME, &at, "name")?;
        let mut sources =
            volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        forbid(
            sources.any(|source| source.service_account_token.is_some()),
            &at,
            "projected.sources.serviceAccountToken",
        )?;
    }
    let init_containers = pod.init_containers.as_deref().unwrap_or_default();
    for (list, containers) in
        [("containers", &*pod.containers), ("initContainers", init_containers)]
    {
        for (index, container) in containers.iter().enumerate() {
            check_container(&format!("{at}.{list}[{index}]"), container)?;
        }
    }
    Ok(())
}

pub fn check_container(at: &str, container: &Container) -> Result<(), Invalid> {
    if let Some(context) = &container.security_context {
        forbid(context.privileged == Some(true), at, "securityContext.privileged")?;
        forbid(
            context.allow_privilege_escalation == Some(true),
            at,
            "securityContext.allowPrivilegeEscalation",
        )?;
        forbid(context.proc_mount.as_deref() == Some("Unmasked"), at, "securityContext.procMount")?;
        let host_process =
            context.windows_options.as_ref().and_then(|options| options.host_process);
        forbid(host_process == Some(true), at, "securityContext.windowsOptions.hostProcess")?;
        let mut added =
            context.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
        forbid(
            added.any(|capability| capability != "NET_BIND_SERVICE"),
            at,
            "securityContext.capabilities.add",
        )?;
    }
    let mut ports = container.ports.iter().flatten();
    forbid(ports.any(|port| port.host_port.is_some_and(|port| port != 0)), at, "ports.hostPort")?;
    let mut mounts = container.volume_mounts.iter().flatten();
    forbid(
        mounts.any(|mount| mount.name == TOKEN_VOLUME),
        at,
        &format!("volumeMounts of {TOKEN_VOLUME}"),
    )?;

    let tunable = Container {
        name: container.name.clone(),
        resources: container.resources.clone(),
        security_context: container.security_context.clone(),
        image_pull_policy: container.image_pull_policy.clone(),
        ..Container::default()
    };
    if container.name == FETCHER && *container != tunable {
        return Err(Invalid::new(
            at,
            "may set only the fetcher's resources, securityContext and imagePullPolicy",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn check(pod: Value) -> Result<(), String> {
        check_pod("pod", &from_value(pod).unwrap()).map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn each_way_to_the_node_or_the_token_is_refused_by_name() {
        let token = json!({ "sources": [{ "serviceAccountToken": { "path": "t" } }] });
        for (pod, field) in [
            (json!({ "hostNetwork": true }), "hostNetwork"),
            (json!({ "hostPID": true }), "hostPID"),
            (json!({ "hostIPC": true }), "hostIPC"),
            (json!({ "shareProcessNamespace": true }), "shareProcessNamespace"),
            (json!({ "automountServiceAccountToken": true }), "automountServiceAccountToken"),
            (json!({ "serviceAccountName": "x" }), "serviceAccountName"),
            (json!({ "serviceAccount": "x" }), "serviceAccount"),
            (
                json!({ "volumes": [{ "name": "v", "hostPath": { "path": "/" } }] }),
                "volumes[0].hostPath",
            ),
            (json!({ "volumes": [{ "name": "v", "projected": token }] }), "serviceAccountToken"),
        ] {
            assert!(check(pod).unwrap_err().contains(field), "{field}");
        }
        for (container, field) in [
            (json!({ "securityContext": { "privileged": true } }), "privileged"),
            (
                json!({ "securityContext": { "allowPrivilegeEscalation": true } }),
                "allowPrivilegeEscalation",
            ),
            (
                json!({ "securityContext": { "capabilities": { "add": ["SYS_ADMIN"] } } }),
                "capabilities",
            ),
            (json!({ "ports": [{ "containerPort": 1, "hostPort": 1 }] }), "hostPort"),
            (
                json!({ "volumeMounts": [{ "name": TOKEN_VOLUME, "mountPath": "/t" }] }),
                "volumeMounts",
            ),
            (json!({ "name": FETCHER, "image": "other" }), "fetcher"),
        ] {
            for list in ["containers", "initContainers"] {
                assert!(
                    check(json!({ list: [container] })).unwrap_err().contains(field),
                    "{list} {field}"
                );
            }
        }
    }

    #[test]
    fn ordinary_overlays_pass() {
        let context = json!({ "runAsUser": 0, "capabilities": { "add": ["NET_BIND_SERVICE"] } });
        let fetcher = json!({ "name": FETCHER, "resources": { "limits": { "memory": "1Gi" } } });
        let pod = json!({ "hostNetwork": false, "containers": [{ "name": "a", "securityContext": context }, fetcher] });
        assert_eq!(check(pod), Ok(()));
    }
}
