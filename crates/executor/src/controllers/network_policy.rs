//! Keeps a NetworkPolicy that lets only the control plane reach a tenant's function pods, and
//! one for its connectors.

use std::sync::Arc;

use async_trait::async_trait;
use fission_api::labels;
use k8s_openapi::{
    api::networking::v1::{
        NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube::Client;
use ns_lifecycle::{
    NamespaceManager, NamespaceSubscriber, Placement, Scope, Subscription, Watches,
};
use workload::{Install, Objects, keys};

use crate::broker_triggers::CONNECTORS;

const SUBSCRIBER: &str = "network-policy";
const NAME: &str = "fissile-functions";
const CONNECTORS_NAME: &str = "fissile-connectors";
/// Routers call functions, and the executor sends load requests.
const CALLERS: [&str; 2] = ["executor", "router"];

#[derive(Clone)]
pub struct NetworkPolicies {
    objects: Objects<NetworkPolicy>,
    install: Install,
    placement: Arc<Placement>,
    /// `None` when network policies are turned off, which deletes the existing policies.
    spec: Option<NetworkPolicySpec>,
}

struct Subscriber {
    policies: NetworkPolicies,
    client: Client,
}

impl NetworkPolicies {
    pub fn watch(
        watches: &Watches,
        install: &Install,
        placement: &Arc<Placement>,
        own_namespace: &str,
        is_enabled: bool,
    ) -> Self {
        Self {
            objects: Objects::watch(watches, install),
            install: install.clone(),
            placement: placement.clone(),
            spec: is_enabled.then(|| spec(install, own_namespace)),
        }
    }

    pub fn subscribe(&self, manager: &NamespaceManager, client: &Client) -> Subscription {
        let subscriber = Subscriber { policies: self.clone(), client: client.clone() };
        let subscription = manager.subscribe(SUBSCRIBER, Arc::new(subscriber));
        self.own(&subscription, SUBSCRIBER);
        subscription
    }

    pub fn own(&self, subscription: &Subscription, part: &'static str) {
        self.objects.own(subscription, part, &self.placement);
    }

    /// Only a tenant with connectors has their policy.
    pub async fn reconcile_for_connectors(
        &self,
        client: &Client,
        scope: &Scope,
        has_any: bool,
    ) -> anyhow::Result<()> {
        let tenant = scope.namespace();
        let Some(spec) = self.spec.clone().filter(|_| has_any) else {
            for owned in self.objects.list(scope, CONNECTORS, [tenant, tenant]).await? {
                self.objects.delete(client, scope, &owned).await?;
            }
            return Ok(());
        };
        let mut labels = self.install.labels();
        labels.insert(keys::PART.to_owned(), CONNECTORS.to_owned());
        let pod_selector =
            Some(LabelSelector { match_labels: Some(labels), match_expressions: None });
        let policy = NetworkPolicy {
            metadata: self.install.metadata(CONNECTORS, tenant, CONNECTORS_NAME),
            spec: Some(NetworkPolicySpec { pod_selector, ..spec }),
        };
        self.objects.cache.open(scope, tenant).await?;
        Ok(self.objects.ensure(client, policy).await?)
    }
}

/// The policy allows every port, since a `container` function may listen on any.
fn spec(install: &Install, control_plane: &str) -> NetworkPolicySpec {
    let requirement = |key: &str, operator: &str, values| {
        Some(vec![LabelSelectorRequirement { key: key.into(), operator: operator.into(), values }])
    };
    let label = |key: &str, value: &str| Some([(key.to_owned(), value.to_owned())].into());
    let callers = NetworkPolicyPeer {
        namespace_selector: Some(LabelSelector {
            match_labels: label("kubernetes.io/metadata.name", control_plane),
            match_expressions: None,
        }),
        pod_selector: Some(LabelSelector {
            match_labels: label(labels::INSTANCE, install.name()),
            match_expressions: requirement("svc", "In", Some(CALLERS.map(String::from).into())),
        }),
        ip_block: None,
    };
    NetworkPolicySpec {
        // Build pods have the install's labels too, but no executor type.
        pod_selector: Some(LabelSelector {
            match_labels: Some(install.labels()),
            match_expressions: requirement(labels::EXECUTOR_TYPE, "Exists", None),
        }),
        policy_types: Some(vec!["Ingress".to_owned()]),
        ingress: Some(vec![NetworkPolicyIngressRule { from: Some(vec![callers]), ports: None }]),
        egress: None,
    }
}

impl Subscriber {
    async fn reconcile(
        &self,
        scope: &Scope,
        spec: Option<NetworkPolicySpec>,
    ) -> anyhow::Result<()> {
        let NetworkPolicies { objects, install, placement, .. } = &self.policies;
        let (tenant, function_namespace) =
            (scope.namespace(), placement.function_namespace(scope.namespace()));
        for owned in objects.list(scope, SUBSCRIBER, [tenant, function_namespace]).await? {
            if spec.is_none() || owned.name != NAME || &*owned.namespace != function_namespace {
                objects.delete(&self.client, scope, &owned).await?;
            }
        }
        if spec.is_some() {
            let policy = NetworkPolicy {
                metadata: install.metadata(SUBSCRIBER, function_namespace, NAME),
                spec,
            };
            objects.ensure(&self.client, policy).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl NamespaceSubscriber for Subscriber {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        self.reconcile(scope, self.policies.spec.clone()).await
    }

    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.reconcile(scope, None).await
    }
}
