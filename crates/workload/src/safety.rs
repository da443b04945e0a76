//! Validates tenants' overlays. Fissile creates pods with its own permissions, so these checks are
//! what keeps a tenant from reaching the node. The chart's `_overlay-rules.tpl` has the same rules
//! for admission, and the cluster tests check that the two agree.

use fission_api::FunctionSpec;
use fission_api::{EnvironmentSpec, Invalid};
use k8s_openapi::api::core::v1::{
    AppArmorProfile, Container, HTTPGetAction, PodSpec, SELinuxOptions, SeccompProfile,
    TCPSocketAction, WindowsSecurityContextOptions,
};
use ns_lifecycle::NamespaceName;

use crate::template::{FETCHER, TOKEN_VOLUME};

const MAX_LABEL_VALUE_BYTES: usize = 63;
/// The SELinux types that Pod Security `baseline` allows.
const SELINUX_TYPES: [&str; 5] =
    ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
/// Pods with these priority classes would evict other tenants' pods.
const SYSTEM_PRIORITIES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

fn forbid(asked: bool, at: &str, field: &str) -> Result<(), Invalid> {
    if asked { Err(Invalid::new(format_args!("{at}.{field}"), "is not allowed")) } else { Ok(()) }
}

/// Whether an object's name can be the value of a label.
pub fn fits_label(name: &str) -> bool {
    name.len() <= MAX_LABEL_VALUE_BYTES
}

/// Validates an Environment before pods are created from it.
pub fn admit_environment(
    namespace: &str,
    name: &str,
    spec: &EnvironmentSpec,
) -> Result<(), Invalid> {
    spec.validate(namespace)?;
    if name.parse::<NamespaceName>().is_err() {
        return Err(Invalid::new("metadata.name", "must be at most 63 characters, with no dot"));
    }
    check_environment(spec)
}

/// Validates a Function before pods are created for it.
pub fn admit_function(namespace: &str, name: &str, spec: &FunctionSpec) -> Result<(), Invalid> {
    spec.validate(namespace)?;
    if !fits_label(name) {
        return Err(Invalid::new("metadata.name", "must be at most 63 characters"));
    }
    spec.podspec.iter().try_for_each(|pod| check_pod("spec.podspec", pod))
}

fn check_environment(spec: &EnvironmentSpec) -> Result<(), Invalid> {
    for (part, container, pod) in [
        ("runtime", &spec.runtime.container, &spec.runtime.podspec),
        ("builder", &spec.builder.container, &spec.builder.podspec),
    ] {
        container
            .iter()
            .try_for_each(|it| check_container(&format!("spec.{part}.container"), it))?;
        pod.iter().try_for_each(|it| check_pod(&format!("spec.{part}.podspec"), it))?;
    }
    Ok(())
}

pub fn check_pod(at: &str, pod: &PodSpec) -> Result<(), Invalid> {
    for (field, asked) in [
        ("hostNetwork", pod.host_network),
        ("hostPID", pod.host_pid),
        ("hostIPC", pod.host_ipc),
        // Either would expose the fetcher's token to the function.
        ("shareProcessNamespace", pod.share_process_namespace),
        ("automountServiceAccountToken", pod.automount_service_account_token),
    ] {
        forbid(asked == Some(true), at, field)?;
    }
    forbid(pod.service_account_name.is_some(), at, "serviceAccountName")?;
    forbid(pod.service_account.is_some(), at, "serviceAccount")?;
    forbid(pod.ephemeral_containers.is_some(), at, "ephemeralContainers")?;
    let priority = pod.priority_class_name.as_deref().unwrap_or_default();
    forbid(SYSTEM_PRIORITIES.contains(&priority), at, "priorityClassName")?;
    if let Some(context) = &pod.security_context {
        check_confinement(
            at,
            context.windows_options.as_ref(),
            context.seccomp_profile.as_ref(),
            context.app_armor_profile.as_ref(),
            context.se_linux_options.as_ref(),
        )?;
    }
    for (index, volume) in pod.volumes.iter().flatten().enumerate() {
        let at = format!("{at}.volumes[{index}]");
        forbid(volume.host_path.is_some(), &at, "hostPath")?;
        forbid(volume.name == TOKEN_VOLUME, &at, "name")?;
        // The kubelet runs git for it, as root on the node.
        forbid(volume.git_repo.is_some(), &at, "gitRepo")?;
        for source in
            volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten())
        {
            forbid(
                source.service_account_token.is_some(),
                &at,
                "projected.sources.serviceAccountToken",
            )?;
            forbid(source.pod_certificate.is_some(), &at, "projected.sources.podCertificate")?;
        }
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
        check_confinement(
            at,
            context.windows_options.as_ref(),
            context.seccomp_profile.as_ref(),
            context.app_armor_profile.as_ref(),
            context.se_linux_options.as_ref(),
        )?;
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

    check_probes_and_hooks(at, container)?;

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

/// The fields that a pod's security context and a container's have in common.
fn check_confinement(
    at: &str,
    windows: Option<&WindowsSecurityContextOptions>,
    seccomp: Option<&SeccompProfile>,
    app_armor: Option<&AppArmorProfile>,
    se_linux: Option<&SELinuxOptions>,
) -> Result<(), Invalid> {
    let at = format!("{at}.securityContext");
    let host_process = windows.and_then(|options| options.host_process);
    forbid(host_process == Some(true), &at, "windowsOptions.hostProcess")?;
    forbid(
        seccomp.is_some_and(|profile| profile.type_ == "Unconfined"),
        &at,
        "seccompProfile.type",
    )?;
    forbid(
        app_armor.is_some_and(|profile| profile.type_ == "Unconfined"),
        &at,
        "appArmorProfile.type",
    )?;
    let Some(options) = se_linux else { return Ok(()) };
    let [user, role, type_] = [&options.user, &options.role, &options.type_]
        .map(|text| text.as_deref().unwrap_or_default());
    forbid(!user.is_empty(), &at, "seLinuxOptions.user")?;
    forbid(!role.is_empty(), &at, "seLinuxOptions.role")?;
    forbid(!SELINUX_TYPES.contains(&type_), &at, "seLinuxOptions.type")
}

/// The kubelet sends probes and hooks from the node, where no NetworkPolicy applies.
fn check_probes_and_hooks(at: &str, container: &Container) -> Result<(), Invalid> {
    let check = |field, http: &Option<HTTPGetAction>, tcp: &Option<TCPSocketAction>| {
        let mut hosts =
            http.iter().flat_map(|get| &get.host).chain(tcp.iter().flat_map(|tcp| &tcp.host));
        forbid(hosts.any(|host| !host.is_empty()), at, &format!("{field} with a host"))
    };
    for (field, probe) in [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ] {
        probe.iter().try_for_each(|probe| check(field, &probe.http_get, &probe.tcp_socket))?;
    }
    let Some(hooks) = &container.lifecycle else { return Ok(()) };
    for (field, hook) in
        [("lifecycle.postStart", &hooks.post_start), ("lifecycle.preStop", &hooks.pre_stop)]
    {
        hook.iter().try_for_each(|hook| check(field, &hook.http_get, &hook.tcp_socket))?;
    }
    Ok(())
}

/// Whether a label or annotation of a tenant's resource is harmless on its pods.
pub fn may_inherit(key: &str, value: &str) -> bool {
    const PREFIXES: [&str; 6] = [
        // Older spellings of the profiles in a security context.
        "container.apparmor.security.beta.kubernetes.io/",
        "container.seccomp.security.alpha.kubernetes.io/",
        "seccomp.security.alpha.kubernetes.io/",
        // The kubelet's marks for static pods.
        "kubernetes.io/config.",
        // Istio would add any volume and any mount to the pod.
        "sidecar.istio.io/userVolume",
        // Calico would give the pod an address of the tenant's choice.
        "cni.projectcalico.org/",
    ];
    // Where function pods share the install's namespace, its Services would select this one.
    let is_component = key == "svc"
        && ["executor", "router", "buildermgr", "eventing", "storagesvc"].contains(&value);
    // This label would make a build pod count as a function pod.
    let is_type = key == fission_api::labels::EXECUTOR_TYPE;
    !is_component && !is_type && !PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn check(pod: Value) -> Result<(), String> {
        check_pod("pod", &from_value(pod).unwrap()).map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn each_field_that_exposes_the_node_or_the_token_is_rejected_by_name() {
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
            (json!({ "volumes": [{ "name": "v", "gitRepo": {} }] }), "gitRepo"),
            (json!({ "priorityClassName": "system-node-critical" }), "priorityClassName"),
            (
                json!({ "securityContext": { "seLinuxOptions": { "type": "spc_t" } } }),
                "seLinuxOptions.type",
            ),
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
            (
                json!({ "securityContext": { "seccompProfile": { "type": "Unconfined" } } }),
                "seccompProfile",
            ),
            (
                json!({ "lifecycle": { "preStop": { "httpGet": { "host": "h", "port": 1 } } } }),
                "preStop",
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
    fn keys_that_weaken_a_pod_or_impersonate_a_component_are_not_inherited() {
        assert!(!may_inherit("container.apparmor.security.beta.kubernetes.io/py", "unconfined"));
        assert!(!may_inherit("sidecar.istio.io/userVolumeMount", "{}"));
        assert!(!may_inherit("svc", "router") && !may_inherit("svc", "eventing"));
        assert!(may_inherit("svc", "billing") && may_inherit("sidecar.istio.io/inject", "true"));
    }

    #[test]
    fn ordinary_overlays_pass() {
        let context = json!({ "runAsUser": 0, "capabilities": { "add": ["NET_BIND_SERVICE"] } });
        let fetcher = json!({ "name": FETCHER, "resources": { "limits": { "memory": "1Gi" } } });
        let pod = json!({ "hostNetwork": false, "containers": [{ "name": "a", "securityContext": context }, fetcher] });
        assert_eq!(check(pod), Ok(()));
    }
}
