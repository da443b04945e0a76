//! The pods that functions run in.

use std::time::Duration;

use fission_api::{EnvironmentSpec, FunctionSpec, Invalid};
use k8s_openapi::{
    DeepMerge,
    api::core::v1::{
        Capabilities, ConfigMapProjection, Container, ContainerPort, DownwardAPIVolumeFile,
        DownwardAPIVolumeSource, EmptyDirVolumeSource, EnvVar, EnvVarSource, HTTPGetAction,
        KeyToPath, Lifecycle, LifecycleHandler, LocalObjectReference, ObjectFieldSelector, PodSpec,
        Probe, ProjectedVolumeSource, ResourceRequirements, SeccompProfile, SecurityContext,
        ServiceAccountTokenProjection, SleepAction, TCPSocketAction, Volume, VolumeMount,
        VolumeProjection,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};

use crate::{FETCHER_ACCOUNT, overlay, variables};

pub const FETCHER: &str = "fetcher";
pub const TOKEN_VOLUME: &str = "fissile-token";
const FETCHER_USER: i64 = 65532;
const SHARED_FOLDERS: [(&str, &str); 3] = [
    ("userfunc", fetcher_api::CODE_DIR),
    ("secrets", fetcher_api::SECRETS_DIR),
    ("configmaps", fetcher_api::CONFIGS_DIR),
];
/// Time for routers to learn that a pod is terminating, added to the longest call.
const DRAIN_MARGIN: Duration = Duration::from_secs(3);

/// The operator's settings for the fetcher container.
#[derive(Clone, Debug, Default)]
pub struct FetcherSettings {
    pub image: String,
    pub pull_policy: String,
    pub resources: ResourceRequirements,
    /// The host of the install's storagesvc.
    pub storage: String,
    /// The host of the install's tenant API.
    pub tenant_api: String,
    pub pull_secrets: Vec<String>,
    /// The variables for a proxy, a private CA and registries without TLS.
    pub outbound: Vec<EnvVar>,
    /// The platform assigns each pod a user, and refuses any other.
    pub assigned_user: bool,
}

impl FetcherSettings {
    /// A fetcher that passes Pod Security `restricted`, with [`token_volume`] mounted.
    pub fn container(&self, name: &str) -> Container {
        Container {
            name: name.to_owned(),
            image: Some(self.image.clone()),
            image_pull_policy: Some(self.pull_policy.clone()),
            resources: Some(self.resources.clone()),
            env: Some(
                [&[variable(fetcher_api::STORAGE_ENV, &self.storage)], &*self.outbound].concat(),
            ),
            volume_mounts: Some(vec![VolumeMount {
                read_only: Some(true),
                ..mount(TOKEN_VOLUME, fetcher_api::SERVICE_ACCOUNT_DIR)
            }]),
            security_context: Some(self.restricted()),
            ..Container::default()
        }
    }

    /// Adds the pull secrets for the fetcher's image. Call it after merging the overlays.
    pub fn add_pull_secrets(&self, pod: &mut PodSpec) {
        for secret in self.pull_secrets.iter().filter_map(|name| pull_secret(name.trim())).flatten()
        {
            let secrets = pod.image_pull_secrets.get_or_insert_default();
            if !secrets.contains(&secret) {
                secrets.push(secret);
            }
        }
    }

    /// The security context that Pod Security `restricted` requires, with a read-only root
    /// filesystem.
    pub fn restricted(&self) -> SecurityContext {
        SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            read_only_root_filesystem: Some(true),
            run_as_non_root: Some(true),
            run_as_user: (!self.assigned_user).then_some(FETCHER_USER),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".to_owned(),
                localhost_profile: None,
            }),
            ..SecurityContext::default()
        }
    }
}

/// What the install contributes to every function pod.
#[derive(Clone, Debug, Default)]
pub struct Templates {
    pub fetcher: FetcherSettings,
    /// The key with which a fetcher checks that a load comes from the executor.
    pub public_key: String,
    pub pull_policy: String,
    pub overlay: Option<PodSpec>,
}

impl Templates {
    /// The pod of a pool, or of `function` when that has a Deployment of its own. The first
    /// container is the runtime.
    pub fn runtime_pod(
        &self,
        name: &str,
        environment: &EnvironmentSpec,
        function: Option<&FunctionSpec>,
    ) -> PodSpec {
        let overlays = &environment.runtime;
        let named = overlays
            .container
            .as_ref()
            .filter(|container| overlays.podspec.is_some() && !container.name.is_empty());
        let name = named.map_or(name, |container| &container.name);
        let shared_mounts = || SHARED_FOLDERS.map(|(name, path)| mount(name, path));
        // Neither container is stopped while a router still has a connection to the runtime.
        let drain = Lifecycle {
            pre_stop: Some(LifecycleHandler {
                http_get: Some(fetcher_route(fetcher_api::DRAIN_ROUTE)),
                ..Default::default()
            }),
            ..Lifecycle::default()
        };
        let mut runtime = Container {
            name: if name == FETCHER { "runtime" } else { name }.to_owned(),
            image: Some(overlays.image.trim().to_owned()),
            image_pull_policy: Some(self.pull_policy.clone()),
            ports: Some(vec![ContainerPort {
                container_port: fetcher_api::RUNTIME_PORT.into(),
                ..Default::default()
            }]),
            env: Some(vec![variable(
                fetcher_api::URL_ENV,
                &format!("http://127.0.0.1:{}", fetcher_api::TENANT_API_PORT),
            )]),
            resources: environment.resources.as_deref().cloned(),
            volume_mounts: Some(
                shared_mounts().into_iter().chain([mount("podinfo", "/etc/podinfo")]).collect(),
            ),
            lifecycle: Some(drain.clone()),
            ..Container::default()
        };
        overlays
            .container
            .iter()
            .for_each(|container| overlay::merge_container(&mut runtime, container));

        let mut fetcher = self.fetcher.container(FETCHER);
        fetcher.volume_mounts.get_or_insert_default().extend(shared_mounts());
        fetcher.lifecycle = Some(drain);
        fetcher.env.get_or_insert_default().extend([
            variable(fetcher_api::PUBLIC_KEY_ENV, &self.public_key),
            variable(fetcher_api::TENANT_API_ENV, &self.fetcher.tenant_api),
            EnvVar {
                name: fetcher_api::POD_UID_ENV.to_owned(),
                value_from: Some(EnvVarSource {
                    field_ref: Some(field("metadata.uid")),
                    ..Default::default()
                }),
                value: None,
            },
        ]);
        // A Deployment must not count a pod as ready before it has code. Pool pods need no probe.
        fetcher.readiness_probe = function.map(|_| Probe {
            http_get: Some(fetcher_route(fetcher_api::READY_ROUTE)),
            ..base_probe()
        });

        let volumes = SHARED_FOLDERS.map(|(name, _)| empty_volume(name)).into_iter();
        let grace = environment.termination_grace_period();
        let mut pod = PodSpec {
            containers: vec![runtime, fetcher],
            volumes: Some(
                volumes
                    .chain([
                        pod_info_volume(),
                        token_volume(&[(
                            fetcher_api::TENANT_API_TOKEN_FILE,
                            model::events::AUDIENCE,
                        )]),
                    ])
                    .collect(),
            ),
            service_account_name: Some(FETCHER_ACCOUNT.to_owned()),
            image_pull_secrets: pull_secret(&environment.image_pull_secret),
            termination_grace_period_seconds: Some(seconds(if grace.is_zero() {
                drain_time(function)
            } else {
                grace
            })),
            ..bare_pod()
        };
        self.overlay
            .iter()
            .chain(overlays.podspec.as_deref())
            .for_each(|spec| overlay::merge_pod(&mut pod, spec));
        self.fetcher.add_pull_secrets(&mut pod);
        if let Some(runtime) = pod.containers.first_mut() {
            runtime
                .resources
                .merge_from(function.and_then(|function| function.resources.as_deref().cloned()));
            // A hook has one action, so an overlay's action replaces the drain request.
            let hook = runtime.lifecycle.as_mut().and_then(|lifecycle| lifecycle.pre_stop.as_mut());
            if let Some(hook) = hook.filter(|hook| hook.exec.is_some() || hook.sleep.is_some()) {
                hook.http_get = None;
            }
        }
        function.inspect(|function| variables::add(&mut pod, function));
        pod
    }

    /// The pod of a `container` function. The first container is the function's.
    pub fn container_pod(&self, name: &str, function: &FunctionSpec) -> Result<PodSpec, Invalid> {
        let mut own = function.podspec.as_deref().cloned().unwrap_or_default();
        let main = own.containers.iter().position(|container| container.name == name).unwrap_or(0);
        own.containers.rotate_left(main);
        let mut pod = bare_pod();
        pod.containers.extend(
            own.containers
                .first()
                .map(|main| Container { name: main.name.clone(), ..Default::default() }),
        );
        self.overlay.iter().chain([&own]).for_each(|spec| overlay::merge_pod(&mut pod, spec));
        let drain = seconds(drain_time(Some(function)));
        let grace =
            pod.termination_grace_period_seconds.filter(|grace| *grace > 0).unwrap_or(drain);
        pod.termination_grace_period_seconds = Some(grace);

        let port_of = |main: &Container| Some(main.ports.as_ref()?.first()?.container_port);
        let no_port = || {
            Invalid::new(
                "spec.podspec.containers",
                "needs a container with the port that it listens on",
            )
        };
        let main = pod.containers.first_mut().ok_or_else(no_port)?;
        let port = IntOrString::Int(port_of(main).ok_or_else(no_port)?);
        main.image_pull_policy.get_or_insert_with(|| self.pull_policy.clone());
        main.resources.merge_from(function.resources.as_deref().cloned());
        main.readiness_probe.get_or_insert(Probe {
            tcp_socket: Some(TCPSocketAction { port, host: None }),
            ..base_probe()
        });
        // There is no fetcher to detect when calls have ended, so sleep for the longest call.
        let sleep = LifecycleHandler {
            sleep: Some(SleepAction { seconds: drain.min(grace) }),
            ..Default::default()
        };
        main.lifecycle.get_or_insert_default().pre_stop.get_or_insert(sleep);
        variables::add_container_configs(&mut pod, function);
        variables::add(&mut pod, function);
        Ok(pod)
    }
}

/// A pod with no token, and without a variable for each Service, which would slow its start.
pub fn bare_pod() -> PodSpec {
    PodSpec {
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        ..PodSpec::default()
    }
}

pub fn pull_secret(name: &str) -> Option<Vec<LocalObjectReference>> {
    (!name.is_empty()).then(|| vec![LocalObjectReference { name: name.to_owned() }])
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.to_owned(), mount_path: path.to_owned(), ..VolumeMount::default() }
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value.to_owned()), value_from: None }
}

pub fn empty_volume(name: &str) -> Volume {
    Volume {
        name: name.to_owned(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    }
}

/// What a fetcher needs to call the API server and storagesvc. No other container may mount it.
/// `more` has the file and the audience of each further token.
pub fn token_volume(more: &[(&str, &str)]) -> Volume {
    let token = ServiceAccountTokenProjection { path: "token".to_owned(), ..Default::default() };
    let storage = [(fetcher_api::STORAGE_TOKEN_FILE, fetcher_api::STORAGE_AUDIENCE)];
    let others = storage.iter().chain(more).map(|(path, audience)| ServiceAccountTokenProjection {
        path: (*path).to_owned(),
        audience: Some((*audience).to_owned()),
        expiration_seconds: None,
    });
    let authority = ConfigMapProjection {
        name: "kube-root-ca.crt".to_owned(),
        items: Some(vec![KeyToPath {
            key: "ca.crt".to_owned(),
            path: "ca.crt".to_owned(),
            ..Default::default()
        }]),
        ..Default::default()
    };
    let sources = [token]
        .into_iter()
        .chain(others)
        .map(|token| VolumeProjection { service_account_token: Some(token), ..Default::default() })
        .chain([VolumeProjection { config_map: Some(authority), ..Default::default() }])
        .collect();
    let projected = ProjectedVolumeSource { sources: Some(sources), ..Default::default() };
    Volume { name: TOKEN_VOLUME.to_owned(), projected: Some(projected), ..Volume::default() }
}

fn pod_info_volume() -> Volume {
    let file = |path: &str| DownwardAPIVolumeFile {
        path: path.to_owned(),
        field_ref: Some(field(&format!("metadata.{path}"))),
        ..Default::default()
    };
    let files = DownwardAPIVolumeSource {
        items: Some(vec![file("name"), file("namespace")]),
        ..Default::default()
    };
    Volume { name: "podinfo".to_owned(), downward_api: Some(files), ..Volume::default() }
}

fn field(path: &str) -> ObjectFieldSelector {
    ObjectFieldSelector { field_path: path.to_owned(), api_version: None }
}

fn fetcher_route(path: &str) -> HTTPGetAction {
    HTTPGetAction {
        path: Some(path.to_owned()),
        port: IntOrString::Int(fetcher_api::PORT.into()),
        ..Default::default()
    }
}

/// Probes every second. The long timeout keeps one slow response on a busy node from making a pod
/// unready.
fn base_probe() -> Probe {
    Probe { period_seconds: Some(1), timeout_seconds: Some(5), ..Probe::default() }
}

/// The grace period of a pool pod whose Environment sets none.
pub fn default_pool_grace_seconds() -> i64 {
    seconds(drain_time(None))
}

/// A pool pod may come to hold any function, so it allows for the default time limit.
fn drain_time(function: Option<&FunctionSpec>) -> Duration {
    function
        .map_or_else(|| FunctionSpec::default().function_timeout(), FunctionSpec::function_timeout)
        + DRAIN_MARGIN
}

fn seconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_secs()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use fission_api::Spec;
    use serde_json::{Value, json};

    use super::*;

    fn runtime_pod(environment: Value, function: Option<Value>) -> Value {
        let templates = Templates {
            overlay: serde_json::from_value(
                json!({ "nodeSelector": { "a": "install", "b": "install" } }),
            )
            .ok(),
            ..Default::default()
        };
        let function = function.map(|function| FunctionSpec::parse(function).unwrap());
        json!(templates.runtime_pod(
            "py",
            &EnvironmentSpec::parse(environment).unwrap(),
            function.as_ref()
        ))
    }

    #[test]
    fn only_the_fetcher_gets_the_token() {
        let pod = runtime_pod(json!({ "runtime": { "image": "py" } }), None);
        assert_eq!(pod["automountServiceAccountToken"], false);
        let has_token = |index: usize| {
            pod["containers"][index]["volumeMounts"].to_string().contains(TOKEN_VOLUME)
        };
        assert_eq!((has_token(0), has_token(1)), (false, true));
    }

    #[test]
    fn the_environment_overrides_the_install_and_the_function_both() {
        let hook = json!({ "preStop": { "exec": { "command": ["true"] } } });
        let podspec = json!({ "nodeSelector": { "a": "own" }, "containers": [{ "name": "py", "lifecycle": hook }] });
        let resources = json!({ "limits": { "cpu": "1", "memory": "1Gi" } });
        let environment =
            json!({ "runtime": { "image": "py", "podspec": podspec }, "resources": resources });
        let pod =
            runtime_pod(environment, Some(json!({ "resources": { "limits": { "cpu": "2" } } })));
        assert_eq!(pod["nodeSelector"], json!({ "a": "own", "b": "install" }));
        assert_eq!(
            pod["containers"][0]["resources"]["limits"],
            json!({ "cpu": "2", "memory": "1Gi" })
        );
        assert_eq!(
            (&pod["containers"][0]["image"], &pod["containers"][0]["lifecycle"]),
            (&json!("py"), &hook)
        );
    }

    #[test]
    fn a_container_function_needs_a_port() {
        let pod = |podspec| {
            Templates::default()
                .container_pod("f", &FunctionSpec::parse(json!({ "podspec": podspec })).unwrap())
        };
        assert!(pod(json!({ "containers": [{ "name": "f", "image": "i" }] })).is_err());
        assert!(pod(json!({ "nodeName": "n" })).is_err());
        let served = json!({ "name": "f", "image": "i", "ports": [{ "containerPort": 81 }] });
        let pod = json!(pod(json!({ "containers": [{ "name": "sidecar" }, served] })).unwrap());
        assert_eq!(pod["containers"][0]["readinessProbe"]["tcpSocket"]["port"], 81);
    }
}
