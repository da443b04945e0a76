//! The subscriber `connectors`: keeps a Deployment for each trigger of a broker, follows its pod's
//! reports, and writes the trigger's conditions.

mod conditions;
mod manifest;
mod metrics;
mod reports;

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use connector_api::TriggerKind;
use dashmap::DashMap;
use fetcher_api::Reason;
use fission_api::ConfigKind;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use model::{Fault, reasons};
use ns_lifecycle::{NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant};
use runtime::metrics::PerTenant;
use scheduler::quota::Quota;
use workload::{ApplyError, digest};

use self::{conditions::State, metrics::Sources, reports::Follower};
use super::network_policy::NetworkPolicies;
use crate::{
    broker_triggers::{BrokerTrigger, CONNECTORS, Connector},
    configs::Watch,
    context::Context,
    quota,
    settings::ConnectorSettings,
};

/// What lasts across terms as the leader.
pub struct Connectors {
    settings: ConnectorSettings,
    policies: NetworkPolicies,
    metrics: PerTenant<Sources>,
}

type Resync = Arc<dyn Fn(&str) + Send + Sync>;

struct Controller {
    shared: Arc<Connectors>,
    cx: Arc<Context>,
    resync: OnceLock<Resync>,
    /// Has no entry for a tenant without such triggers.
    tenants: DashMap<Arc<str>, Arc<Held>>,
}

/// What keeps running between a tenant's reconciles.
#[derive(Default)]
struct Held {
    secrets: Vec<Arc<Watch>>,
    /// By the pod's UID and address.
    followers: HashMap<(String, SocketAddr), Arc<Follower>>,
}

enum Plan {
    Run {
        deployment: Box<Deployment>,
        revision: String,
    },
    /// The Secret cannot be read, or not yet, so the Deployment stays as it is.
    Keep(State),
    Stop(Fault),
}

impl Connectors {
    pub fn new(
        settings: ConnectorSettings,
        policies: NetworkPolicies,
        manager: &NamespaceManager,
        registry: &telemetry::Metrics,
    ) -> Arc<Self> {
        Arc::new(Self { settings, policies, metrics: metrics::register(manager, registry) })
    }

    pub fn subscribe(
        self: &Arc<Self>,
        manager: &NamespaceManager,
        cx: &Arc<Context>,
    ) -> Subscription {
        let (caches, resync, tenants) = (&cx.caches, OnceLock::new(), DashMap::new());
        let controller =
            Arc::new(Controller { shared: self.clone(), cx: cx.clone(), resync, tenants });
        let subscription = manager.subscribe(CONNECTORS, controller.clone());
        controller.resync.get_or_init(|| Arc::new(subscription.resyncer()));
        caches.deployments.own(&subscription, CONNECTORS, &caches.placement);
        self.policies.own(&subscription, CONNECTORS);
        subscription.depend_on(&caches.broker_triggers);
        subscription.depend_on(&caches.connector_pods);
        quota::depend_on(&subscription, caches);
        let triggers = caches.broker_triggers.clone();
        subscription.depend_on_some(&caches.versions.cache, move |change| {
            (triggers.count(&change.namespace) > 0).then(|| change.namespace.to_string())
        });
        subscription
    }
}

/// Only the leader exports the metrics, so that a sum over all replicas is correct.
impl Drop for Controller {
    fn drop(&mut self) {
        self.shared.metrics.clear();
    }
}

fn missing_secret(connector: &Connector, name: &str) -> Fault {
    match connector.trigger.kind {
        TriggerKind::Keda => Fault::new(
            Reason::SecretNotFound.as_str(),
            format_args!("there is no Secret {name} in this namespace"),
        ),
        TriggerKind::Fission => Fault::new(
            reasons::BROKER_NOT_GRANTED,
            "the kind fission reads the install's Kafka, and the Helm value kafka.tenants does not name this namespace",
        ),
    }
}

impl Controller {
    fn plan(
        &self,
        trigger: &BrokerTrigger,
        quota: Option<&Quota>,
        held: &mut Held,
    ) -> Result<Plan, Fault> {
        let (Context { caches, configs, .. }, tenant) = (&*self.cx, &trigger.namespace);
        let connector = trigger.spec.as_ref().map_err(Fault::clone)?;
        if caches.tenant_configs.of(tenant).suspended {
            return Err(Fault::suspension());
        }
        if let Some(quota) = quota.filter(|quota| quota.cap(&trigger.uid).is_some()) {
            let message = format_args!(
                "the tenant's limit `pods` of {} leaves its connector no pod",
                quota.limit
            );
            return Err(Fault::new(reasons::POD_LIMIT_REACHED, message));
        }
        let mut inputs = vec![digest(&connector.trigger)];
        if let Some(name) = &connector.secret {
            held.secrets.push(configs.hold_one(tenant, ConfigKind::Secret, name));
            match configs.get(tenant, ConfigKind::Secret, name) {
                Some(Ok(found)) => inputs
                    .push(found.ok_or_else(|| missing_secret(connector, name))?.digest.clone()),
                Some(Err(cause)) => {
                    return Ok(Plan::Keep(State::Stopped(Fault::new(
                        Reason::Forbidden.as_str(),
                        cause,
                    ))));
                }
                None => return Ok(Plan::Keep(State::Unknown)),
            }
        }
        // The hash is keyed, since anyone who can read a pod could otherwise test guesses at a Secret.
        let revision = caches.signer.keyed_hash(inputs);
        let deployment = manifest::deployment(
            &caches.install,
            &caches.templates,
            &self.shared.settings,
            connector,
            &revision,
        )?;
        Ok(Plan::Run { deployment: deployment.into(), revision })
    }

    /// Returns the follower of the revision's running pod, or else why there is no such pod.
    fn follower(
        &self,
        tenant: &Arc<str>,
        deployment: &str,
        revision: &str,
        held: &mut Held,
    ) -> Result<Arc<Follower>, State> {
        let caches = &self.cx.caches;
        let pods = caches.connector_pods.list(tenant);
        let Some(pod) = pods.iter().find(|pod| pod.revision == revision && !pod.terminating) else {
            let problem =
                caches.deployments.cache.get(tenant, deployment).and_then(|it| it.problem.clone());
            return Err(problem.map_or_else(conditions::starting, State::Stopped));
        };
        let address = pod
            .address
            .ok_or_else(|| pod.problem.clone().map_or_else(conditions::starting, State::Stopped))?;
        let key = (pod.uid.clone(), address);
        let running =
            self.tenants.get(tenant).and_then(|before| before.followers.get(&key).cloned());
        let follower = running.unwrap_or_else(|| {
            // `subscribe` sets it right after it has subscribed.
            let (resync, tenant) = (self.resync.wait().clone(), tenant.clone());
            Arc::new(Follower::start(address, move || resync(&tenant)))
        });
        held.followers.insert(key, follower.clone());
        Ok(follower)
    }

    /// Deletes the Deployments of all triggers but these.
    async fn prune(&self, scope: &Scope, kept: &HashSet<&str>) -> anyhow::Result<()> {
        let (Context { caches, client, .. }, tenant) = (&*self.cx, scope.namespace());
        for owned in caches.deployments.list(scope, CONNECTORS, [tenant, tenant]).await? {
            if !kept.contains(&*owned.owner_uid) {
                caches.deployments.delete(client, scope, &owned).await?;
            }
        }
        self.shared.policies.reconcile_for_connectors(client, scope, !kept.is_empty()).await
    }
}

#[async_trait]
impl NamespaceSubscriber for Controller {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (Context { caches, client, .. }, tenant) = (&*self.cx, scope.namespace());
        caches.open(scope).await?;
        let listed = caches.broker_triggers.list(tenant);
        let triggers: Vec<_> = listed.iter().filter_map(|it| it.as_deref()).collect();
        if triggers.is_empty() {
            self.forget(scope.tenant());
            return self.remove(scope).await;
        }
        caches.connector_pods.open(scope, tenant).await?;

        let (quota, mut held, mut sources) =
            (quota::of(caches, tenant), Held::default(), Sources::default());
        let (mut kept, mut steps) = (HashSet::new(), Vec::new());
        for trigger in triggers {
            let plan = self.plan(trigger, quota.as_ref(), &mut held).unwrap_or_else(Plan::Stop);
            kept.extend((!matches!(plan, Plan::Stop(_))).then_some(&*trigger.uid));
            let mut latest = Arc::default();
            steps.push(match plan {
                Plan::Stop(fault) => (trigger, None, State::Stopped(fault)),
                Plan::Keep(state) => (trigger, None, state),
                Plan::Run { deployment, revision } => {
                    let follower =
                        self.follower(tenant, &deployment.name_any(), &revision, &mut held);
                    let state = follower.map_or_else(
                        |state| state,
                        |follower| {
                            latest = follower.latest.clone();
                            State::from(&*follower.latest.lock())
                        },
                    );
                    (trigger, Some(deployment), state)
                }
            });
            sources.0.insert(trigger.name.clone(), latest);
        }
        self.tenants.insert(tenant.clone(), held.into());
        self.shared.metrics.update(tenant, |own| *own = sources);

        self.prune(scope, &kept).await?;
        let mut result = Ok(());
        for (trigger, deployment, mut state) in steps {
            if let Some(deployment) = deployment {
                match caches.deployments.ensure(client, *deployment).await {
                    Ok(()) => {}
                    Err(ApplyError::Refused(fault)) => state = State::Stopped(fault),
                    Err(ApplyError::Failed(error)) => result = result.and(Err(error)),
                }
            }
            result = result.and(conditions::write(&self.cx, trigger, state).await);
        }
        result
    }

    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.prune(scope, &HashSet::new()).await
    }

    fn forget(&self, tenant: &Tenant) {
        self.tenants.remove(&tenant.name);
        self.shared.metrics.forget(&tenant.name);
    }
}
