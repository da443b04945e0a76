//! The objects that affect one function, read with a tenant's permissions.

use std::{collections::HashSet, fmt::Debug};

use anyhow::{Context, ensure};
use fission_api::{
    CanaryConfig, ConfigKind, Environment, Function, FunctionAlias, FunctionRef, FunctionSpec,
    HttpTrigger, MessageQueueTrigger, Object, Package, RoutePolicy, Spec, TimeTrigger,
    WatchTrigger, labels, sequence_in,
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Namespace, Pod, Secret},
};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::cluster::{Cluster, is_name, list, status_of, with_timeout};

const MAX_DANGLING: usize = 5;

#[derive(Default)]
pub struct Facts {
    pub tenant: String,
    pub name: String,
    /// The outer `None` means that the read was forbidden, here and in `pods`.
    pub namespace: Option<Option<Namespace>>,
    pub function: Option<Function>,
    /// The triggers that target the function.
    pub triggers: Vec<HttpTrigger>,
    /// All of the namespace's.
    pub policies: Vec<RoutePolicy>,
    pub timers: Vec<TimeTrigger>,
    pub topic_readers: Vec<MessageQueueTrigger>,
    pub watches: Vec<WatchTrigger>,
    /// The first few of the namespace's triggers that name a Function that does not exist, each with that name.
    pub dangling: Vec<(String, String)>,
    /// The Functions whose `onSuccess` or `onFailure` names it.
    pub senders: Vec<String>,
    /// The Functions that its own `onSuccess` or `onFailure` names, and that do not exist.
    pub missing_destinations: Vec<String>,
    pub aliases: Vec<FunctionAlias>,
    /// The canaries that move calls to or from the function, or between its versions.
    pub canaries: Vec<CanaryConfig>,
    pub package: Option<Package>,
    pub environment: Option<Environment>,
    /// The kind and name of each Secret and ConfigMap that is known to be missing.
    pub missing: Vec<(String, String)>,
    pub pods: Option<Vec<Pod>>,
}

fn if_allowed<T>(read: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match read {
        Err(error) if status_of(&error) == Some(403) => Ok(None),
        other => other.map(Some),
    }
}

pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
    fn api(cluster: &Cluster) -> Api<Self> {
        Api::namespaced(cluster.client.clone(), cluster.namespace())
    }

    async fn find(cluster: &Cluster, name: &str) -> anyhow::Result<Option<Self>> {
        if is_name(name) { with_timeout(Self::api(cluster).get_opt(name)).await } else { Ok(None) }
    }

    /// Reads only metadata, never values.
    async fn missing(
        cluster: &Cluster,
        spec: &FunctionSpec,
        kind: ConfigKind,
    ) -> anyhow::Result<Vec<(String, String)>> {
        let mut missing = Vec::new();
        let files = if kind == ConfigKind::Secret { &spec.secrets } else { &spec.configmaps };
        let variables = spec.variable_sources().filter(|it| it.kind == kind && !it.is_optional);
        let names = files.iter().map(|it| &*it.name).chain(variables.map(|it| it.name));
        for name in names.filter(|name| is_name(name)) {
            if let Some(None) =
                if_allowed(with_timeout(Self::api(cluster).get_metadata_opt(name)).await)?
            {
                missing.push((Self::kind(&()).into_owned(), name.to_owned()));
            }
        }
        Ok(missing)
    }
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
{
}

/// Nothing, if the list is forbidden or the kind is not installed.
pub async fn list_if_any<K: Kind>(cluster: &Cluster) -> anyhow::Result<Vec<K>> {
    match list(&K::api(cluster), "").await {
        Err(error) if matches!(status_of(&error), Some(403 | 404)) => Ok(Vec::new()),
        other => other,
    }
}

fn destinations(function: &Function) -> impl Iterator<Item = &str> {
    let config = function.spec.iter().flat_map(|spec| &spec.invocation);
    config.flat_map(|config| config.destination_functions()).map(|reference| &*reference.name)
}

/// The kind and the name.
pub fn title<S: Spec>(object: &Object<S>) -> String {
    format!("{} {}", S::KIND, object.name_any())
}

fn dangling<S: Spec>(
    triggers: &[Object<S>],
    reference: fn(&S) -> &FunctionRef,
    functions: &HashSet<&str>,
) -> Vec<(String, String)> {
    let missing = |trigger: &Object<S>| {
        let mut targets = reference(trigger.spec.as_ref().ok()?).targets().into_iter();
        let (name, _) = targets.find(|(name, _)| !functions.contains(name))?;
        Some((title(trigger), name.to_owned()))
    };
    triggers.iter().filter_map(missing).collect()
}

fn keep<S: Spec>(objects: &[Object<S>], is_kept: impl Fn(&S) -> bool) -> Vec<Object<S>> {
    objects.iter().filter(|it| it.spec.as_ref().is_ok_and(&is_kept)).cloned().collect()
}

impl Facts {
    pub async fn gather(cluster: &Cluster, name: &str) -> anyhow::Result<Self> {
        ensure!(is_name(name), "{name:?} is not the name of a Function");
        let (all, functions) = (Self::of_namespace(cluster).await?, list_if_any(cluster).await?);
        let function = Function::find(cluster, name).await?;
        all.with_dangling(&functions)
            .narrow(name, function, &functions)
            .read_references(cluster)
            .await
    }

    /// Its lists have all of the namespace's objects, until [`Self::narrow`].
    pub async fn of_namespace(cluster: &Cluster) -> anyhow::Result<Self> {
        let triggers = list(&HttpTrigger::api(cluster), "").await;
        Ok(Self {
            triggers: triggers.context("cannot list HTTPTriggers")?,
            policies: list_if_any(cluster).await?,
            timers: list_if_any(cluster).await?,
            topic_readers: list_if_any(cluster).await?,
            watches: list_if_any(cluster).await?,
            aliases: list_if_any(cluster).await?,
            canaries: list_if_any(cluster).await?,
            ..Self::of_tenant(cluster).await?
        })
    }

    /// It has only the Namespace.
    pub async fn of_tenant(cluster: &Cluster) -> anyhow::Result<Self> {
        let (tenant, namespaces) = (cluster.namespace(), Api::all(cluster.client.clone()));
        let namespace = if_allowed(with_timeout(namespaces.get_opt(tenant)).await)?;
        Ok(Self { tenant: tenant.to_owned(), namespace, ..Self::default() })
    }

    pub fn with_dangling(mut self, functions: &[Function]) -> Self {
        let names: HashSet<_> =
            functions.iter().filter_map(|it| it.metadata.name.as_deref()).collect();
        // The list may have been forbidden.
        if !names.is_empty() {
            self.dangling = [
                dangling(&self.triggers, |it| &it.function_ref, &names),
                dangling(&self.timers, |it| &it.function_ref, &names),
                dangling(&self.topic_readers, |it| &it.function_ref, &names),
                dangling(&self.watches, |it| &it.function_ref, &names),
            ]
            .concat();
            self.dangling.truncate(MAX_DANGLING);
        }
        self
    }

    /// What concerns the Function `name`, of a whole namespace's facts.
    pub fn narrow(&self, name: &str, function: Option<Function>, functions: &[Function]) -> Self {
        let calls_it =
            |reference: &FunctionRef| reference.targets().iter().any(|(target, _)| *target == name);
        let is_own = |other: &str| other == name || sequence_in(other, name).is_some();
        let senders = functions.iter().filter(|one| destinations(one).any(|it| it == name));
        let is_missing = |name: &&str| {
            !functions.is_empty() && functions.iter().all(|one| one.name_any() != *name)
        };
        let missing_destinations = function.iter().flat_map(destinations).filter(is_missing);
        Self {
            tenant: self.tenant.clone(),
            name: name.to_owned(),
            namespace: self.namespace.clone(),
            triggers: keep(&self.triggers, |it| calls_it(&it.function_ref)),
            policies: self.policies.clone(),
            timers: keep(&self.timers, |it| calls_it(&it.function_ref)),
            topic_readers: keep(&self.topic_readers, |it| calls_it(&it.function_ref)),
            watches: keep(&self.watches, |it| calls_it(&it.function_ref)),
            dangling: self.dangling.clone(),
            senders: senders.map(ResourceExt::name_any).collect(),
            missing_destinations: missing_destinations.map(str::to_owned).collect(),
            aliases: keep(&self.aliases, |it| it.function_name == name),
            canaries: keep(&self.canaries, |it| {
                is_own(&it.new_function) || is_own(&it.old_function)
            }),
            function,
            ..Self::default()
        }
    }

    /// Reads the Function's pods, and what its spec names.
    pub async fn read_references(mut self, cluster: &Cluster) -> anyhow::Result<Self> {
        let selector = format!("{}={}", labels::FUNCTION_NAME, self.name);
        self.pods = if_allowed(list(&Pod::api(cluster), &selector).await)?;
        if let Some(Ok(spec)) = self.function.as_ref().map(|function| &function.spec) {
            self.package = Package::find(cluster, spec.package_name()).await?;
            self.environment = Environment::find(cluster, &spec.environment.name).await?;
            self.missing = Secret::missing(cluster, spec, ConfigKind::Secret).await?;
            self.missing.extend(ConfigMap::missing(cluster, spec, ConfigKind::ConfigMap).await?);
        }
        Ok(self)
    }
}
