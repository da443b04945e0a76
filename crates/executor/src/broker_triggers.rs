//! The cached form of a broker's MessageQueueTrigger, and of its connector's pod.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use connector_api::{Trigger, TriggerKind};
use fission_api::{MessageQueueTrigger, MessageQueueTriggerSpec, scheduling_of};
use k8s_openapi::{
    api::core::v1::{Pod, PodSpec, ResourceRequirements},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use model::Fault;
use runtime::Stored;
use workload::keys;

/// The subscriber that owns connectors.
pub const CONNECTORS: &str = "connectors";

pub type BrokerTrigger = Stored<Connector>;

/// What a valid trigger asks of its connector.
#[derive(Debug, PartialEq)]
pub struct Connector {
    pub trigger: Trigger,
    pub secret: Option<String>,
    pub scheduling: Box<PodSpec>,
    pub resources: Option<ResourceRequirements>,
    pub ignored_fields: Vec<&'static str>,
}

/// `None` for a trigger that `eventing` runs. An unknown type is kept, so that it gets a condition.
pub fn of(trigger: MessageQueueTrigger) -> Option<Box<BrokerTrigger>> {
    let is_ours = !trigger.spec.as_ref().is_ok_and(MessageQueueTriggerSpec::is_statestore);
    is_ours.then(|| Box::new(Stored::of(trigger, connector)))
}

fn connector(
    spec: MessageQueueTriggerSpec,
    namespace: &str,
    metadata: &ObjectMeta,
) -> Result<Connector, Fault> {
    spec.validate()?;
    let broker = spec
        .broker()
        .ok_or_else(|| Fault::new(model::reasons::NOT_SUPPORTED, "it names no broker"))?;
    let of_spec = [
        ("topic", &spec.topic),
        ("responseTopic", &spec.resp_topic),
        ("errorTopic", &spec.error_topic),
        ("contentType", &spec.content_type),
        ("maxRetries", &spec.max_retries.to_string()),
    ];
    let own =
        if spec.kind() == TriggerKind::Keda { spec.metadata.clone() } else { BTreeMap::new() };
    let trigger = Trigger {
        namespace: namespace.to_owned(),
        name: metadata.name.clone().unwrap_or_default(),
        uid: metadata.uid.clone().unwrap_or_default(),
        broker,
        kind: spec.kind(),
        functions: spec.function_ref.owned_targets(),
        max_replicas: spec.max_replicas(),
        polling_seconds: spec.polling_seconds(),
        settings: [of_spec.map(|(key, value)| (key.to_owned(), value.clone())).into(), own],
    };
    let pod = spec.podspec.as_deref();
    Ok(Connector {
        trigger,
        secret: spec.secret_name().map(str::to_owned),
        scheduling: pod.map(scheduling_of).unwrap_or_default().into(),
        resources: pod.and_then(|pod| pod.containers.first()?.resources.clone()),
        ignored_fields: spec.ignored_fields(),
    })
}

#[derive(Debug, PartialEq)]
pub struct ConnectorPod {
    pub uid: String,
    /// A hash of its trigger and its Secret, as they were when the pod was made.
    pub revision: String,
    /// Set while its container runs.
    pub address: Option<SocketAddr>,
    pub terminating: bool,
    pub problem: Option<Fault>,
}

impl ConnectorPod {
    pub fn of(pod: Pod) -> Self {
        // On the node's network, a tenant's pod could point the executor at a port of the node.
        let status = pod
            .status
            .as_ref()
            .filter(|_| pod.spec.as_ref().is_some_and(|it| it.host_network != Some(true)));
        let containers = status.iter().flat_map(|it| it.container_statuses.iter().flatten());
        let runs =
            containers.filter_map(|it| it.state.as_ref()).any(|state| state.running.is_some());
        let ip = status.filter(|_| runs).and_then(|it| it.pod_ip.as_ref()?.parse::<IpAddr>().ok());
        Self {
            uid: pod.uid().unwrap_or_default(),
            revision: pod.annotations().get(keys::REVISION).cloned().unwrap_or_default(),
            address: ip.map(|ip| SocketAddr::new(ip, connector_api::PORT)),
            terminating: workload::has_ended(&pod) || pod.metadata.deletion_timestamp.is_some(),
            problem: workload::pod_problem(&pod).or_else(|| workload::unschedulable(&pod)),
        }
    }
}
