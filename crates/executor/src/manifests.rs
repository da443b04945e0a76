//! Builds the desired objects of each executor type, with the labels by which Fission's CLI finds
//! them.

use std::collections::BTreeMap;

use fission_api::{ExecutionStrategy, ExecutorType, labels};
use jiff::Timestamp;
use k8s_openapi::{
    DeepMerge,
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        autoscaling::v2::{
            ContainerResourceMetricSource, CrossVersionObjectReference, HorizontalPodAutoscaler,
            HorizontalPodAutoscalerSpec, MetricSpec, MetricTarget, ResourceMetricSource,
        },
        core::v1::{Pod, PodSpec, PodTemplateSpec, Service, ServicePort, ServiceSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};
use workload::{Inherited, keys, object_name, safety::fits_label, variables};

use crate::{
    caches::{Caches, Environment, Runtime},
    definition::Definition,
    revision::Revision,
};

type Map = BTreeMap<String, String>;

const DEFAULT_CPU_PERCENT: i32 = 80;

fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Map {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn environment_labels(environment: &Environment) -> Map {
    map([
        (labels::ENVIRONMENT_NAME, &*environment.name),
        (labels::ENVIRONMENT_NAMESPACE, &environment.namespace),
        (labels::ENVIRONMENT_UID, &environment.uid),
    ])
}

fn function_labels(revision: &Revision) -> Map {
    let key = &revision.key;
    let mut labels = map([
        (labels::FUNCTION_NAME, &*key.name),
        (labels::FUNCTION_NAMESPACE, &key.namespace),
        (labels::FUNCTION_UID, &key.uid),
    ]);
    let version = revision.function.spec.as_ref().ok().and_then(|it| it.version.as_deref());
    labels.extend(map(version
        .filter(|name| fits_label(name))
        .map(|name| (labels::FUNCTION_VERSION, name))));
    labels
}

/// The metadata of a pod that has left its pool. `kubectl drain` and the cluster autoscaler refuse
/// to evict a pod with no controller, so the tenant's Namespace is set as its controller.
pub fn detached(caches: &Caches, tenant: &str) -> ObjectMeta {
    let owner = caches.namespaces.get("", tenant).map(|namespace| OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Namespace".to_owned(),
        name: tenant.to_owned(),
        uid: namespace.identity.uid.to_string(),
        controller: Some(true),
        block_owner_deletion: None,
    });
    ObjectMeta {
        owner_references: Some(Vec::from_iter(owner)),
        labels: Some(map([(labels::MANAGED, "false")])),
        annotations: Some(map([(keys::SAFE_TO_EVICT, "true")])),
        ..ObjectMeta::default()
    }
}

/// The metadata that assigns a pool pod to a function.
pub fn claim(caches: &Caches, revision: &Revision) -> ObjectMeta {
    let generation = revision.function.generation.unwrap_or_default().to_string();
    let mut metadata = detached(caches, &revision.key.namespace);
    let labels = function_labels(revision)
        .into_iter()
        .chain(map([(labels::FUNCTION_GENERATION, &*generation)]));
    metadata.labels.get_or_insert_default().extend(labels);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.extend(map([(keys::REVISION, &*revision.id)]));
    // Keep the tenant's own `safe-to-evict` annotation, which may tell the autoscaler to leave its
    // pods alone.
    let runtime = revision.code.as_ref().and_then(|code| code.environment.spec.as_ref().ok());
    if runtime.is_some_and(|it| it.inherited.annotations.contains_key(keys::SAFE_TO_EVICT)) {
        annotations.remove(keys::SAFE_TO_EVICT);
    }
    metadata
}

/// The metadata, selector and pod template that the objects of one Function or Environment share.
struct Skeleton {
    metadata: ObjectMeta,
    selector: Map,
    template: PodTemplateSpec,
}

impl Skeleton {
    /// `fission_labels` override inherited labels.
    fn new(
        caches: &Caches,
        executor: ExecutorType,
        owner: [&str; 3],
        inherited: &[&Inherited],
        mut fission_labels: Map,
        pod: PodSpec,
    ) -> Self {
        let [tenant, name, uid] = owner;
        let executor_type = executor.as_str();
        fission_labels.insert(labels::EXECUTOR_TYPE.to_owned(), executor_type.to_owned());
        fission_labels.extend(caches.install.labels());
        let identifying = match executor {
            ExecutorType::Poolmgr => [labels::ENVIRONMENT_UID, labels::MANAGED],
            ExecutorType::Newdeploy | ExecutorType::Container => {
                [labels::FUNCTION_UID, labels::EXECUTOR_TYPE]
            }
        };
        let mut selector = fission_labels.clone();
        selector.retain(|key, _| identifying.contains(&key.as_str()) || key == labels::INSTANCE);
        let labels: Map =
            inherited.iter().flat_map(|from| from.labels.clone()).chain(fission_labels).collect();
        let mut annotations: Map =
            inherited.iter().flat_map(|from| from.annotations.clone()).collect();

        let mut metadata = caches.install.metadata(
            executor_type,
            caches.function_namespace(tenant),
            &object_name(executor_type, name, uid),
        );
        metadata.labels.get_or_insert_default().extend(labels.clone());
        let owner_uid = map([(keys::OWNER_UID, uid)]);
        metadata
            .annotations
            .get_or_insert_default()
            .extend(annotations.clone().into_iter().chain(owner_uid));
        annotations.extend(
            pod.containers.first().map(|main| (keys::MAIN_CONTAINER.to_owned(), main.name.clone())),
        );
        let pod_metadata = ObjectMeta {
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        Self {
            metadata,
            selector,
            template: PodTemplateSpec { metadata: Some(pod_metadata), spec: Some(pod) },
        }
    }

    fn of_pool(caches: &Caches, environment: &Environment, runtime: &Runtime) -> Self {
        let mut fission_labels = environment_labels(environment);
        fission_labels
            .extend(map([(labels::MANAGED, "true"), (keys::TEMPLATE, &runtime.template_hash)]));
        let pod = caches.templates.runtime_pod(&environment.name, &runtime.spec, None);
        let owner = [&*environment.namespace, &environment.name, &environment.uid];
        Self::new(caches, ExecutorType::Poolmgr, owner, &[&runtime.inherited], fission_labels, pod)
    }

    /// The Deployment's rolling update waits for new pods to be ready before it deletes old pods.
    fn deployment(self, replicas: i32) -> Deployment {
        let rolling = RollingUpdateDeployment {
            max_surge: Some(IntOrString::String("25%".into())),
            max_unavailable: Some(IntOrString::Int(0)),
        };
        let spec = DeploymentSpec {
            replicas: Some(replicas),
            selector: LabelSelector { match_labels: Some(self.selector), match_expressions: None },
            template: self.template,
            strategy: Some(DeploymentStrategy {
                rolling_update: Some(rolling),
                type_: Some("RollingUpdate".into()),
            }),
            revision_history_limit: Some(0),
            ..DeploymentSpec::default()
        };
        Deployment { metadata: self.metadata, spec: spec.into(), status: None }
    }
}

pub fn pool(
    caches: &Caches,
    environment: &Environment,
    runtime: &Runtime,
    size: u32,
    used_at: Option<Timestamp>,
) -> Deployment {
    let mut skeleton = Skeleton::of_pool(caches, environment, runtime);
    let last_use = used_at.map(|time| (keys::USED_AT.to_owned(), time.to_string()));
    skeleton.metadata.annotations.get_or_insert_default().extend(last_use);
    skeleton.deployment(size.try_into().unwrap_or(i32::MAX))
}

/// A pod from the pool's template that is already claimed when it is created.
pub fn claimed_pod(
    caches: &Caches,
    name: &str,
    revision: &Revision,
    environment: &Environment,
    runtime: &Runtime,
) -> Pod {
    let Skeleton { metadata: pool, template, .. } = Skeleton::of_pool(caches, environment, runtime);
    let mut metadata = template.metadata.unwrap_or_default();
    metadata.name = Some(name.to_owned());
    metadata.namespace = pool.namespace;
    metadata.merge_from(claim(caches, revision));
    let mut spec = template.spec;
    if let Some((pod, source)) = spec.as_mut().zip(revision.source.spec.as_ref().ok()) {
        variables::add(pod, &source.spec);
    }
    Pod { metadata, spec, status: None }
}

/// Builds a Function's objects. `definition` says how they scale, and `cap` is the most replicas that the tenant's limit allows the
/// Function.
pub fn function(
    caches: &Caches,
    revision: &Revision,
    definition: &Definition,
    cap: Option<u32>,
) -> Option<(Deployment, Service, Option<HorizontalPodAutoscaler>)> {
    let source = revision.source.spec.as_ref().ok()?;
    let (key, spec, mut fission_labels) = (&revision.key, &source.spec, function_labels(revision));
    let (pod, inherited) = match &revision.code {
        Some(code) => {
            let runtime = code.environment.spec.as_ref().ok()?;
            fission_labels.extend(environment_labels(&code.environment));
            let pod =
                caches.templates.runtime_pod(&code.environment.name, &runtime.spec, Some(spec));
            (pod, vec![&runtime.inherited, &source.inherited])
        }
        None => (caches.templates.container_pod(&key.name, spec).ok()?, vec![&source.inherited]),
    };
    let main = pod.containers.first()?;
    let (container, port) = (main.name.clone(), main.ports.as_ref()?.first()?.container_port);
    let mut skeleton = Skeleton::new(
        caches,
        spec.executor_type(),
        [&key.namespace, &key.name, &key.uid],
        &inherited,
        fission_labels,
        pod,
    );
    let pod_metadata = skeleton.template.metadata.get_or_insert_default();
    pod_metadata.annotations.get_or_insert_default().extend(map([(keys::REVISION, &*revision.id)]));

    let port = ServicePort {
        name: Some("http".into()),
        port: 80,
        protocol: Some("TCP".into()),
        target_port: Some(IntOrString::Int(port)),
        ..ServicePort::default()
    };
    let service = ServiceSpec {
        selector: Some(skeleton.selector.clone()),
        ports: Some(vec![port]),
        type_: Some("ClusterIP".into()),
        // Stock runtimes listen on IPv4 only.
        ip_family_policy: caches.is_ipv6_first.then(|| "PreferDualStack".into()),
        ..Default::default()
    };
    let service =
        Service { metadata: skeleton.metadata.clone(), spec: Some(service), status: None };
    let cap = cap.and_then(|cap| cap.try_into().ok()).unwrap_or(i32::MAX);
    let autoscaler = (definition.target_concurrency().is_none()).then(|| {
        autoscaler(skeleton.metadata.clone(), definition.spec.execution(), &container, cap)
    });
    // Keep the live replica count, which the autoscaler and the scheduler manage.
    let name = skeleton.metadata.name.as_deref()?;
    let live = caches
        .deployments
        .cache
        .get(caches.function_namespace(&key.namespace), name)
        .and_then(|live| live.replicas);
    let min_scale = caches.min_scale(&key.namespace, definition);
    let replicas = live.filter(|live| *live > 0 || min_scale == 0).unwrap_or(min_scale.max(1));
    Some((skeleton.deployment(replicas.min(cap)), service, autoscaler))
}

fn autoscaler(
    metadata: ObjectMeta,
    execution: &ExecutionStrategy,
    container: &str,
    cap: i32,
) -> HorizontalPodAutoscaler {
    let cpu = |percent| {
        let target = MetricTarget {
            type_: "Utilization".into(),
            average_utilization: Some(percent),
            ..Default::default()
        };
        MetricSpec {
            resource: Some(ResourceMetricSource { name: "cpu".into(), target }),
            ..Default::default()
        }
    };
    let percent = Some(execution.target_cpu_percent).filter(|percent| (1..100).contains(percent));
    let percent = percent.or(execution.hpa_metrics.is_empty().then_some(DEFAULT_CPU_PERCENT));
    // Only the function's own container counts, not the fetcher or a sidecar.
    let for_container = |metric: MetricSpec| match metric.resource {
        Some(ResourceMetricSource { name, target }) => MetricSpec {
            type_: "ContainerResource".into(),
            container_resource: Some(ContainerResourceMetricSource {
                container: container.to_owned(),
                name,
                target,
            }),
            ..Default::default()
        },
        None => metric,
    };
    let spec = HorizontalPodAutoscalerSpec {
        scale_target_ref: CrossVersionObjectReference {
            api_version: Some("apps/v1".into()),
            kind: "Deployment".into(),
            name: metadata.name.clone().unwrap_or_default(),
        },
        min_replicas: Some(execution.min_scale.max(1).min(cap)),
        max_replicas: execution.max_scale.min(cap),
        metrics: Some(
            percent
                .map(cpu)
                .into_iter()
                .chain(execution.hpa_metrics.clone())
                .map(for_container)
                .collect(),
        ),
        behavior: execution.hpa_behavior.as_deref().cloned(),
    };
    HorizontalPodAutoscaler { metadata, spec: spec.into(), status: None }
}
