use std::{collections::BTreeMap, fmt::Display};

use connector_api::{BrokerType, TriggerKind, normalize_key};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use model::{Fault, reasons};
use serde::Deserialize;

use crate::ignored::set_fields;
use crate::rules::{Checked, dns_subdomain, not_negative, positive_or, require};
use crate::{FunctionRef, Invalid, Spec};

/// The `messageQueueType` of Fissile's own topics.
pub const STATESTORE: &str = "statestore";

/// The Secret through which the operator gives a tenant the install's Kafka.
pub const INSTALL_KAFKA_SECRET: &str = "fissile-kafka";
const MAX_METADATA_BYTES: usize = 16 << 10;

/// Calls a function with each message of a topic.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueTriggerSpec {
    #[serde(rename = "functionref")]
    pub function_ref: FunctionRef,
    /// `kafka`, `nats-jetstream`, `rabbitmq`, `redis` or `aws-sqs-queue` for a broker, or `statestore`
    /// for a topic of this namespace.
    pub message_queue_type: String,
    /// The topic, subject, queue or list to read.
    pub topic: String,
    /// Gets the body of each successful response.
    pub resp_topic: String,
    /// Gets each message that has failed for good.
    pub error_topic: String,
    /// How often a failed message is tried again. Default 0.
    pub max_retries: i32,
    /// The Content-Type that the function sees. By default it is the message's.
    pub content_type: String,
    /// `keda` reads the broker that metadata names, and `fission` the install's Kafka.
    pub mqtkind: String,
    /// The seconds between two measurements of a broker's lag. Default 30.
    pub polling_interval: Option<i32>,
    /// Has no effect.
    pub cooldown_period: Option<i32>,
    /// Has no effect.
    pub min_replica_count: Option<i32>,
    /// How many of a broker's messages are worked on at once, times the key `concurrent`. Default 100.
    pub max_replica_count: Option<i32>,
    /// The broker's address and options.
    pub metadata: BTreeMap<String, String>,
    /// A Secret whose keys are added to metadata.
    pub secret: String,
    /// Resources and scheduling for the pod that reads the broker.
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub podspec: Option<Box<PodSpec>>,
}

impl Spec for MessageQueueTriggerSpec {
    const KIND: &'static str = "MessageQueueTrigger";
    const PLURAL: &'static str = "messagequeuetriggers";
}

impl MessageQueueTriggerSpec {
    /// Whether it reads one of Fissile's own topics.
    pub fn is_statestore(&self) -> bool {
        self.message_queue_type.eq_ignore_ascii_case(STATESTORE)
    }

    pub fn broker(&self) -> Option<BrokerType> {
        BrokerType::named(&self.message_queue_type)
    }

    /// The broker's address, if `metadata` has it. It may hold a password.
    pub fn address(&self) -> Option<&str> {
        let broker = self.broker()?;
        self.metadata.iter().find(|(key, _)| broker.is_address(key)).map(|(_, address)| &**address)
    }

    /// With no `mqtkind`, only a Kafka trigger that names no broker of its own reads the install's.
    pub fn kind(&self) -> TriggerKind {
        let has_own_broker = self.broker() != Some(BrokerType::Kafka)
            || !self.secret.is_empty()
            || self.address().is_some();
        match &*self.mqtkind.to_ascii_lowercase() {
            "fission" => TriggerKind::Fission,
            "" if !has_own_broker => TriggerKind::Fission,
            _ => TriggerKind::Keda,
        }
    }

    /// The Secret that the connector reads.
    pub fn secret_name(&self) -> Option<&str> {
        match self.kind() {
            TriggerKind::Fission => Some(INSTALL_KAFKA_SECRET),
            TriggerKind::Keda => Some(&*self.secret).filter(|name| !name.is_empty()),
        }
    }

    pub fn max_replicas(&self) -> u32 {
        positive_or(self.max_replica_count.unwrap_or_default(), 100)
    }

    pub fn polling_seconds(&self) -> u32 {
        positive_or(self.polling_interval.unwrap_or_default(), 30).min(300)
    }

    pub fn validate(&self) -> Result<(), Fault> {
        if !self.is_statestore() && self.broker().is_none() {
            let (type_, known) =
                (&self.message_queue_type, BrokerType::ALL.map(|it| it.1).join(", "));
            let cause = format_args!("Fissile runs only {known} and {STATESTORE}, not {type_:?}");
            let invalid = Invalid::new("spec.messageQueueType", cause);
            return Err(Fault::new(reasons::NOT_SUPPORTED, invalid));
        }
        self.function_ref.validate()?;
        let check_topic = |field, name: &str| match self.is_statestore() {
            true => validate_topic(field, name),
            false => {
                require(!name.is_empty(), field, "is required")?;
                let is_valid = name.len() <= 255 && !name.contains(char::is_control);
                require(is_valid, field, "must be one line of up to 255 bytes")
            }
        };
        check_topic("spec.topic", &self.topic)?;
        for (field, topic) in
            [("spec.respTopic", &self.resp_topic), ("spec.errorTopic", &self.error_topic)]
        {
            if !topic.is_empty() {
                check_topic(field, topic)?;
                require(*topic != self.topic, field, "must differ from spec.topic")?;
            }
        }
        not_negative("spec.maxRetries", self.max_retries)?;
        let is_header_text = self.content_type.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let is_valid = is_header_text && self.content_type.len() <= 256;
        require(is_valid, "spec.contentType", "must be up to 256 printable ASCII characters")?;
        Ok(self.broker().map_or(Ok(()), |broker| self.validate_for(broker))?)
    }

    fn validate_for(&self, broker: BrokerType) -> Checked {
        let is_known =
            ["", "keda", "fission"].iter().any(|it| it.eq_ignore_ascii_case(&self.mqtkind));
        require(is_known, "spec.mqtkind", "must be keda or fission")?;
        let fits = broker == BrokerType::Kafka || self.kind() == TriggerKind::Keda;
        require(fits, "spec.mqtkind", "must be keda, because the kind fission reads only Kafka")?;
        not_negative("spec.maxReplicaCount", self.max_replica_count.unwrap_or_default())?;
        let bytes: usize = self.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        require(
            bytes <= MAX_METADATA_BYTES,
            "spec.metadata",
            "may have 16 KiB; put long values into the Secret",
        )?;
        self.secret_name().map_or(Ok(()), |name| dns_subdomain("spec.secret", name))
    }

    /// The fields that are set, and that a connector does without.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let is_fission = self.kind() == TriggerKind::Fission;
        let has_endpoint = self.metadata.keys().any(|key| normalize_key(key) == "httpendpoint");
        set_fields([
            ("metadata", is_fission && !self.metadata.is_empty()),
            ("secret", is_fission && !self.secret.is_empty()),
            ("metadata.httpEndpoint", !is_fission && has_endpoint),
            ("podspec (but for resources and scheduling)", self.has_unused_pod_settings()),
        ])
    }

    fn has_unused_pod_settings(&self) -> bool {
        let Some(pod) = self.podspec.as_deref() else { return false };
        let used = |it: &Container| Container {
            name: it.name.clone(),
            resources: it.resources.clone(),
            ..Default::default()
        };
        *pod != PodSpec {
            containers: pod.containers.iter().take(1).map(used).collect(),
            ..scheduling_of(pod)
        }
    }
}

/// The fields of a pod spec that say where and on which runtime the pod runs.
pub fn scheduling_of(pod: &PodSpec) -> PodSpec {
    PodSpec {
        node_selector: pod.node_selector.clone(),
        tolerations: pod.tolerations.clone(),
        affinity: pod.affinity.clone(),
        runtime_class_name: pod.runtime_class_name.clone(),
        ..PodSpec::default()
    }
}

pub fn validate_topic(field: impl Display, name: &str) -> Result<(), Invalid> {
    require(!name.is_empty(), &field, "is required")?;
    require(
        name.len() <= 249
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)),
        field,
        format_args!(
            "{name:?} is not a valid topic: use up to 249 letters, digits, '.', '_' and '-', and start with a letter or a digit"
        ),
    )
}
