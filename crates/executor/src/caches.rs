//! The executor's caches. Every replica keeps them, so that a standby can lead at once.

use std::{sync::Arc, time::Duration};

use fetcher_api::Signer;
use fission_api::{EnvironmentSpec, ExecutorType};
use k8s_openapi::{
    api::{apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Service},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use model::{Fault, FunctionKey, FunctionPod, Limit};
use ns_lifecycle::{Cache, Change, NamespaceView, Placement, Scope, Watches};
use runtime::{Stored, Usage, tenant_config::TenantConfigs};
use scheduler::sleep::parse_period;
use workload::{
    Accounts, FETCHER_ACCOUNT, Inherited, Install, Objects, OwnedObject, PackageSummary, RoleGrant,
    digest, keys, object_name, safety, template::Templates, watch_function_pods,
};

use crate::{
    broker_triggers::{self, BrokerTrigger, CONNECTORS, ConnectorPod},
    definition::{Definition, Function},
    metrics::Metrics,
    versions::{Version, Versions},
};

const OWN_ACCOUNT: &str = "fissile-executor";

/// A validated Environment spec, with the values derived from it.
#[derive(Debug, PartialEq)]
pub struct Runtime {
    pub spec: EnvironmentSpec,
    pub inherited: Inherited,
    /// A hash of everything in the Environment that a loaded pod depends on, and an input of each
    /// function's revision. It leaves out Fissile's own version and images, so an upgrade keeps
    /// loaded pods.
    pub revision_hash: String,
    /// A hash of the pool's whole pod template, the fetcher included.
    pub template_hash: String,
    /// The parsed `fissile.io/sleep-after` annotation, if the Environment has one. `Ok(None)` means
    /// `off`.
    pub sleep_annotation: Option<Result<Option<Duration>, &'static str>>,
}

pub type Environment = Stored<Runtime>;
pub type Package = Stored<PackageSummary>;

pub struct Caches {
    pub namespaces: Cache<NamespaceView>,
    pub environments: Cache<Environment>,
    pub functions: Cache<Function>,
    pub packages: Cache<Package>,
    pub versions: Versions,
    pub pods: Cache<FunctionPod>,
    /// `None` for a MessageQueueTrigger that `eventing` runs.
    pub broker_triggers: Cache<Option<Box<BrokerTrigger>>>,
    pub connector_pods: Cache<ConnectorPod>,
    pub deployments: Objects<Deployment>,
    pub services: Objects<Service>,
    pub autoscalers: Objects<HorizontalPodAutoscaler>,
    pub accounts: Accounts,
    pub install: Install,
    pub tenant_configs: TenantConfigs,
    pub placement: Arc<Placement>,
    pub templates: Arc<Templates>,
    pub signer: Signer,
    pub metrics: Metrics,
    /// Whether a Service gets only an IPv6 address unless it asks for more.
    pub is_ipv6_first: bool,
}

/// The fields of [`Caches`] that do not come from its own watches.
pub struct Dependencies {
    pub namespaces: Cache<NamespaceView>,
    pub install: Install,
    pub tenant_configs: TenantConfigs,
    pub placement: Arc<Placement>,
    pub templates: Templates,
    pub signer: Signer,
    pub metrics: Metrics,
}

impl Caches {
    pub fn watch(watches: &Watches, own_namespace: &str, dependencies: Dependencies) -> Self {
        let Dependencies {
            namespaces,
            install,
            tenant_configs,
            placement,
            templates,
            signer,
            metrics,
        } = dependencies;
        let templates = Arc::new(templates);
        let itself = (own_namespace.to_owned(), OWN_ACCOUNT.to_owned());
        let grants = vec![
            RoleGrant { role: "fetcher", to: None, in_pod_namespace: false },
            RoleGrant { role: "config-reader", to: Some(itself), in_pod_namespace: false },
        ];
        let shared = templates.clone();
        Self {
            namespaces,
            environments: watches.watch(None, move |environment: fission_api::Environment| {
                Stored::of(environment, |spec, namespace, metadata| {
                    runtime(&shared, spec, namespace, metadata)
                })
            }),
            functions: watches.watch(None, |function: fission_api::Function| {
                Stored::of(function, Definition::of)
            }),
            packages: watches.watch(None, PackageSummary::stored),
            versions: Versions::watch(watches, &install),
            pods: watch_function_pods(watches, &install, placement.clone()),
            broker_triggers: watches.watch(None, broker_triggers::of),
            connector_pods: watches
                .watch(Some(&install.subscriber_selector(CONNECTORS)), ConnectorPod::of),
            deployments: Objects::watch(watches, &install),
            services: Objects::watch(watches, &install),
            autoscalers: Objects::watch(watches, &install),
            accounts: Accounts::watch(
                watches,
                install.clone(),
                placement.clone(),
                FETCHER_ACCOUNT,
                Placement::function_namespace,
                grants,
            )
            .with_tenant_api(own_namespace),
            tenant_configs,
            placement,
            metrics,
            is_ipv6_first: std::env::var("KUBERNETES_SERVICE_HOST")
                .is_ok_and(|ip| ip.contains(':')),
            install,
            templates,
            signer,
        }
    }

    pub fn export_usage(&self, usage: &Usage) {
        let (functions, pods) = (self.functions.clone(), self.pods.clone());
        let (connectors, placement) = (self.connector_pods.clone(), self.placement.clone());
        usage.add("functions", move |tenant| functions.count(tenant));
        usage.add_limited(Limit::Pods, move |tenant| {
            let pods = pods.list(placement.function_namespace(tenant));
            pods.iter().filter(|pod| !pod.terminating).count()
                + connectors.list(tenant).iter().filter(|pod| !pod.terminating).count()
        });
    }

    /// Waits until the caches have listed the tenant's objects.
    pub async fn open(&self, scope: &Scope) -> anyhow::Result<()> {
        let (tenant, function_namespace) =
            (scope.namespace(), self.function_namespace(scope.namespace()));
        tokio::try_join!(
            self.environments.open(scope, tenant),
            self.functions.open(scope, tenant),
            self.packages.open(scope, tenant),
            self.versions.open(scope),
            self.broker_triggers.open(scope, tenant),
            self.pods.open(scope, function_namespace),
            self.deployments.cache.open(scope, function_namespace),
            self.autoscalers.cache.open(scope, function_namespace),
        )?;
        Ok(())
    }

    /// The namespace of a tenant's function pods.
    pub fn function_namespace<'a>(&'a self, tenant: &'a str) -> &'a str {
        self.placement.function_namespace(tenant)
    }

    /// A Function, or one of its versions.
    pub fn function(&self, key: &FunctionKey) -> Option<Arc<Function>> {
        let live = self.functions.get(&key.namespace, &key.name).filter(|it| it.uid == key.uid);
        live.or_else(|| Some(self.versions.get(key)?.function.clone()))
    }

    /// The tenant's functions and versions whose Deployments have replicas.
    pub fn running_deployments(&self, tenant: &str) -> Vec<FunctionKey> {
        let deployments = self.deployments.cache.list(self.function_namespace(tenant));
        let running = deployments.iter().filter(|deployment| deployment.replicas != Some(0));
        running.filter_map(|deployment| deployment.function.clone()).collect()
    }

    /// The versions that may have a Deployment. The others cost nothing.
    pub fn active_versions(&self, tenant: &str) -> Vec<Arc<Version>> {
        self.versions.active(tenant, self.running_deployments(tenant))
    }

    pub fn min_scale(&self, tenant: &str, definition: &Definition) -> i32 {
        if self.versions.keeps_pods(tenant, definition) {
            definition.spec.execution().min_scale
        } else {
            0
        }
    }

    /// The function's pods of every executor type, except terminating pods.
    pub fn pods_of(&self, key: &FunctionKey) -> Vec<Arc<FunctionPod>> {
        let mut pods = self.pods.list(self.function_namespace(&key.namespace));
        pods.retain(|pod| pod.is_for(key) && !pod.terminating);
        pods
    }

    pub fn pool_deployment(&self, environment: &Environment) -> Option<Arc<OwnedObject>> {
        let name = object_name(ExecutorType::Poolmgr.as_str(), &environment.name, &environment.uid);
        self.deployments.cache.get(self.function_namespace(&environment.namespace), &name)
    }

    /// The pool's pods that a function could be loaded into, now or once they have started.
    pub fn pool_pods(&self, environment: &Environment) -> Vec<Arc<FunctionPod>> {
        let template_hash = environment.spec.as_ref().map_or("", |runtime| &runtime.template_hash);
        let mut pods = self.pods.list(self.function_namespace(&environment.namespace));
        pods.retain(|pod| {
            pod.in_pool
                && *pod.environment_uid == *environment.uid
                && pod.template == template_hash
                && !pod.terminating
                && !self.has_revoked_token(pod)
        });
        pods
    }

    /// Whether the pod is older than its service account. Deleting an account revokes its tokens,
    /// even if the account is recreated under the same name.
    pub fn has_revoked_token(&self, pod: &FunctionPod) -> bool {
        let account = self.accounts.accounts.cache.get(&pod.namespace, FETCHER_ACCOUNT);
        account.is_some_and(|account| account.created > pod.created)
    }
}

/// Maps a change to its tenant, if the object's replica count has changed.
pub fn tenant_if_resized(
    placement: &Arc<Placement>,
) -> impl Fn(&Change<OwnedObject>) -> Option<String> + use<> {
    let placement = placement.clone();
    move |change| {
        let [old, new] = [&change.old, &change.new].map(|owned| owned.as_ref()?.replicas);
        (old != new).then(|| placement.tenant_of(&change.namespace).to_owned())
    }
}

/// Maps a change to its tenant, if a trigger has begun or ceased to ask for a connector's pod.
pub fn tenant_if_connectors_changed(change: &Change<Option<Box<BrokerTrigger>>>) -> Option<String> {
    let [old, new] = [&change.old, &change.new]
        .map(|it| it.as_deref()?.as_ref().filter(|it| it.spec.is_ok()).map(|it| &it.uid));
    (old != new).then(|| change.namespace.to_string())
}

fn runtime(
    templates: &Templates,
    spec: EnvironmentSpec,
    namespace: &str,
    metadata: &ObjectMeta,
) -> Result<Runtime, Fault> {
    let name = metadata.name.as_deref().unwrap_or_default();
    safety::admit_environment(namespace, name, &spec)?;
    let overlays = &spec.runtime;
    let inherited = Inherited::from_environment(&spec, metadata);
    let revision_hash = digest(&(
        (
            &metadata.uid,
            &overlays.image,
            &overlays.container,
            &overlays.podspec,
            &templates.overlay,
        ),
        (&spec.resources, &spec.image_pull_secret, spec.termination_grace_period),
        (
            spec.version(),
            spec.keep_archive,
            spec.is_shared(),
            spec.allow_access_to_external_network,
        ),
    ));
    let pod = templates.runtime_pod(name, &spec, None);
    let template_hash = digest(&(&revision_hash, pod, &inherited.labels, &inherited.annotations));
    let sleep_annotation = metadata.annotations.as_ref().and_then(|all| all.get(keys::SLEEP_AFTER));
    let sleep_annotation = sleep_annotation.map(|text| parse_period(text));
    Ok(Runtime { spec, inherited, revision_hash, template_hash, sleep_annotation })
}
