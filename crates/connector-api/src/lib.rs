//! What the executor, a connector and the routers tell each other.
//!
//! ```text
//! executor --Config, in a variable--> connector --a message, or a dead letter--> tenant API
//!     ^                                   |
//!     +------ Report, from /status -------+
//! ```

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use model::{Fault, reasons};
use serde::{Deserialize, Serialize};

/// Holds the [`Config`], as JSON.
pub const CONFIG_ENV: &str = "FISSILE_CONNECTOR";
pub const PORT: u16 = 8080;
/// Answers with a [`Report`]. With `?after=VERSION`, it first waits for another version.
pub const STATUS_ROUTE: &str = "/status";
pub const MAX_STATUS_WAIT: Duration = Duration::from_secs(5);
/// How long a connector that stops waits for the calls that it has begun.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// In the tenant API, followed by a Function's name.
pub const MESSAGES_PATH: &str = "/messages/";
/// In the tenant API, followed by a Function's name, with a [`DeadLetter`] as the query.
pub const ADD_DEAD_LETTER_PATH: &str = "/dead-letters/add/";
/// On the answer to a message. Without this header, the message has reached no function.
pub const OUTCOME: &str = "x-fissile-outcome";
pub const RESPONDED: &str = "responded";
pub const MAYBE_RAN: &str = "maybe-ran";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BrokerType {
    Kafka,
    JetStream,
    RabbitMq,
    Redis,
    Sqs,
}

impl BrokerType {
    /// Each type, with its `messageQueueType`.
    pub const ALL: [(Self, &str); 5] = [
        (Self::Kafka, "kafka"),
        (Self::JetStream, "nats-jetstream"),
        (Self::RabbitMq, "rabbitmq"),
        (Self::Redis, "redis"),
        (Self::Sqs, "aws-sqs-queue"),
    ];

    /// Whether a key holds the address of a broker of this type.
    pub fn is_address(self, key: &str) -> bool {
        matches!(
            (self, &*normalize_key(key)),
            (Self::Kafka, "bootstrapservers" | "brokerlist")
                | (Self::JetStream, "natsserver")
                | (Self::RabbitMq, "host")
                | (Self::Redis, "address")
                | (Self::Sqs, "queueurl")
        )
    }

    pub fn named(name: &str) -> Option<Self> {
        let found = Self::ALL.into_iter().find(|(_, own)| own.eq_ignore_ascii_case(name.trim()));
        found.map(|(type_, _)| type_)
    }
}

/// A trigger's `mqtkind`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TriggerKind {
    /// The trigger names its own broker.
    Keda,
    /// The trigger reads the install's Kafka.
    Fission,
}

/// One MessageQueueTrigger, as its connector needs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub broker: BrokerType,
    pub kind: TriggerKind,
    /// Each Function's name and weight.
    pub functions: Vec<(String, u32)>,
    pub max_replicas: u32,
    pub polling_seconds: u32,
    /// The spec's topics, retries and content type, and then its `metadata`.
    pub settings: [BTreeMap<String, String>; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub trigger: Trigger,
    /// The host of the tenant API.
    pub tenant_api: String,
    pub token_file: PathBuf,
    /// A folder with a file for each key of the trigger's Secret.
    pub secret_dir: Option<PathBuf>,
}

/// Two keys of a trigger's settings mean the same if this gives the same for both.
pub fn normalize_key(key: &str) -> String {
    key.trim().replace(['_', '-'], "").to_lowercase()
}

/// Why a message is a dead letter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeadLetter {
    pub reason: String,
    pub attempts: u32,
    /// The status of the last response, or 0 if there was none.
    pub status: u16,
    /// The start of that response's body, or else why there was no response.
    pub detail: String,
    /// `ID/INDEX/COUNT` for a part of a message that is too large for one dead letter.
    pub part: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Changes whenever `health` does.
    pub version: u64,
    pub health: Health,
    /// The messages that the broker holds for the trigger, if that is known.
    pub lag: Option<u64>,
    /// The messages that have been read, and are not yet acknowledged.
    pub in_flight: u64,
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Health {
    #[default]
    Connecting,
    Disconnected(Cause),
    Subscribed,
    /// Subscribed, but a message waits for something that it cannot do without.
    Blocked(Cause),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub succeeded: u64,
    pub sent_to_error_topic: u64,
    pub dead_letters: u64,
    /// Calls that failed and were made again.
    pub retried: u64,
    /// Calls that reached no function, and so used up no attempt.
    pub deferred: u64,
}

/// A [`Fault`] as it travels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

const MAX_MESSAGE_BYTES: usize = 500;

const REASONS: [&str; 10] = [
    reasons::BROKER_UNREACHABLE,
    reasons::LOGIN_REFUSED,
    reasons::TOPIC_NOT_FOUND,
    reasons::MISSING_KEY,
    reasons::INVALID_KEY,
    reasons::BROKER_REFUSED,
    reasons::CALLS_REFUSED,
    reasons::EVENTING_DISABLED,
    reasons::STORE_UNAVAILABLE,
    reasons::QUEUE_FULL,
];

impl Cause {
    /// A tenant's pod wrote the cause, so only a known reason and a short message pass.
    pub fn fault(&self) -> Fault {
        let reason = REASONS.into_iter().find(|known| *known == self.reason);
        let message = &self.message[..self.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        Fault::new(
            reason.unwrap_or(reasons::BROKER_REFUSED),
            message.replace(char::is_control, " "),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_cannot_put_any_reason_or_a_long_message_into_a_condition() {
        let cause =
            Cause { reason: "not a reason".into(), message: "\n".to_owned() + &"é".repeat(999) };
        let Fault { reason, message } = cause.fault();
        assert_eq!((reason, message.len(), &message[..1]), (reasons::BROKER_REFUSED, 499, " "));
    }
}
