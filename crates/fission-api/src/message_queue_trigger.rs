use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::api::core::v1::PodSpec;
use model::{Fault, reasons};
use serde::Deserialize;

use crate::rules::{not_negative, require};
use crate::{FunctionRef, Invalid, Spec};

/// The `messageQueueType` of Fissile's own topics.
pub const STATESTORE: &str = "statestore";

/// Calls a function with each event of a topic, in order.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueTriggerSpec {
    #[serde(rename = "functionref")]
    pub function_ref: FunctionRef,
    /// Fissile runs only `statestore`, which reads a topic of this namespace.
    pub message_queue_type: String,
    /// The topic to read.
    pub topic: String,
    /// Gets the body of each successful response.
    pub resp_topic: String,
    /// Gets each event that has failed for good.
    pub error_topic: String,
    /// How often a failed event is tried again. Default 0.
    pub max_retries: i32,
    /// The Content-Type that the function sees. By default it is the publisher's.
    pub content_type: String,
    /// `fission` or `keda`. It has no effect on `statestore`.
    pub mqtkind: String,
    /// Has no effect on `statestore`.
    pub polling_interval: Option<i32>,
    /// Has no effect on `statestore`.
    pub cooldown_period: Option<i32>,
    /// Has no effect on `statestore`.
    pub min_replica_count: Option<i32>,
    /// Has no effect on `statestore`.
    pub max_replica_count: Option<i32>,
    /// Has no effect on `statestore`.
    pub metadata: BTreeMap<String, String>,
    /// Has no effect on `statestore`.
    pub secret: String,
    /// Has no effect on `statestore`.
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub podspec: Option<Box<PodSpec>>,
}

impl Spec for MessageQueueTriggerSpec {
    const KIND: &'static str = "MessageQueueTrigger";
    const PLURAL: &'static str = "messagequeuetriggers";
}

impl MessageQueueTriggerSpec {
    pub fn validate(&self) -> Result<(), Fault> {
        let type_ = &self.message_queue_type;
        if !type_.eq_ignore_ascii_case(STATESTORE) {
            let cause = format_args!("Fissile runs only {STATESTORE}, not {type_:?}");
            let invalid = Invalid::new("spec.messageQueueType", cause);
            return Err(Fault::new(reasons::NOT_SUPPORTED, invalid));
        }
        self.function_ref.validate()?;
        validate_topic("spec.topic", &self.topic)?;
        for (field, topic) in
            [("spec.respTopic", &self.resp_topic), ("spec.errorTopic", &self.error_topic)]
        {
            if !topic.is_empty() {
                validate_topic(field, topic)?;
                require(*topic != self.topic, field, "must differ from spec.topic")?;
            }
        }
        not_negative("spec.maxRetries", self.max_retries)?;
        let is_header_text = self.content_type.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let is_valid = is_header_text && self.content_type.len() <= 256;
        Ok(require(is_valid, "spec.contentType", "must be up to 256 printable ASCII characters")?)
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
