//! What the event store keeps of a call and of a trigger. A released field number never changes.

use std::time::Duration;

use bytes::Bytes;
use event_store::{MAX_AGE, millis};
use fission_api::{InvocationConfig, MessageQueueTriggerSpec};
use prost::Message;
use rpc::v1::{HttpHeader, HttpRequest};

#[derive(Clone, PartialEq, Message)]
pub struct Payload {
    #[prost(message, required, tag = 1)]
    pub request: HttpRequest,
    /// Absent for a call that waits in a trigger's queue, since the trigger's policy applies.
    #[prost(message, optional, tag = 2)]
    pub policy: Option<Policy>,
}

impl Payload {
    pub fn pack(request: HttpRequest, policy: Option<Policy>) -> Bytes {
        Self { request, policy }.encode_to_vec().into()
    }
}

/// It is read at each delivery, so an edit also applies to the events that wait.
#[derive(Clone, PartialEq, Message)]
pub struct StoredTrigger {
    #[prost(string, repeated, tag = 1)]
    pub functions: Vec<String>,
    #[prost(uint32, repeated, tag = 2)]
    pub weights: Vec<u32>,
    #[prost(message, required, tag = 3)]
    pub policy: Policy,
    #[prost(message, repeated, tag = 4)]
    pub headers: Vec<HttpHeader>,
}

impl StoredTrigger {
    pub fn pick_function(&self) -> Option<String> {
        let choices: Vec<_> = self.functions.iter().zip(self.weights.iter().copied()).collect();
        model::pick_weighted(&choices).map(|name| (*name).clone())
    }
}

/// How a call is retried, and what follows it. Times are milliseconds.
#[derive(Clone, PartialEq, Message)]
pub struct Policy {
    #[prost(uint32, tag = 1)]
    pub max_attempts: u32,
    #[prost(int64, tag = 2)]
    pub backoff_base: i64,
    #[prost(int64, tag = 3)]
    pub backoff_cap: i64,
    #[prost(bool, tag = 4)]
    pub jitter: bool,
    #[prost(int64, tag = 5)]
    pub max_age: i64,
    #[prost(message, optional, tag = 6)]
    pub on_success: Option<Destination>,
    #[prost(message, optional, tag = 7)]
    pub on_failure: Option<Destination>,
    /// The rules of a MessageQueueTrigger: a 4xx is retried, and destinations get plain bodies.
    #[prost(bool, tag = 8)]
    pub reads_topic: bool,
}

/// One of the two is set.
#[derive(Clone, PartialEq, Message)]
pub struct Destination {
    #[prost(string, tag = 1)]
    pub function: String,
    #[prost(string, tag = 2)]
    pub topic: String,
}

impl Policy {
    pub fn of_function(config: &InvocationConfig) -> Self {
        let destination = |given: &fission_api::Destination| Destination {
            function: given.function.as_ref().map(|it| it.qualified_name()).unwrap_or_default(),
            topic: given.topic.as_ref().map(|it| it.topic.clone()).unwrap_or_default(),
        };
        Self {
            max_attempts: config.max_attempts(),
            backoff_base: millis(config.backoff_base()),
            backoff_cap: millis(config.backoff_cap()),
            jitter: config.retry.jitter.unwrap_or(true),
            max_age: millis(config.max_age()),
            on_success: config.on_success.as_ref().map(destination),
            on_failure: config.on_failure.as_ref().map(destination),
            reads_topic: false,
        }
    }

    /// That of a Function without `spec.invocation`.
    pub fn standard() -> Self {
        Self::of_function(&InvocationConfig::default())
    }

    pub fn of_watch() -> Self {
        Self { max_attempts: 10, max_age: millis(MAX_AGE), ..Self::standard() }
    }

    pub fn of_topic_reader(spec: &MessageQueueTriggerSpec) -> Self {
        let destination = |topic: &String| {
            (!topic.is_empty())
                .then(|| Destination { function: String::new(), topic: topic.clone() })
        };
        Self {
            max_attempts: spec.max_retries.unsigned_abs() + 1,
            backoff_base: millis(Duration::from_millis(500)),
            backoff_cap: millis(Duration::from_secs(30)),
            jitter: false,
            max_age: millis(MAX_AGE),
            on_success: destination(&spec.resp_topic),
            on_failure: destination(&spec.error_topic),
            reads_topic: true,
        }
    }

    /// The pause after this many attempts.
    pub fn backoff(&self, attempts: u32) -> i64 {
        let doubled =
            self.backoff_base.saturating_mul(2_i64.saturating_pow(attempts.saturating_sub(1)));
        let pause = doubled.min(self.backoff_cap).max(0);
        if self.jitter { fastrand::i64(pause / 2..=pause) } else { pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap() {
        let policy = Policy { jitter: false, ..Policy::standard() };
        let pauses = [1, 2, 3, 10, u32::MAX].map(|attempts| policy.backoff(attempts));
        assert_eq!(pauses, [1000, 2000, 4000, 300_000, 300_000]);
        assert!((0..100).all(|_| (1000..=2000).contains(&Policy::standard().backoff(2))));
    }

    #[test]
    fn a_stored_payload_keeps_its_format() {
        let stored = b"\x0a\x0d\x0a\x04POST\x12\x01/\x22\x02hi\
            \x12\x10\x08\x03\x10\xe8\x07\x18\xe0\xa7\x12\x20\x01\x28\x80\xae\xa6\x0a";
        assert_eq!(Payload::pack(HttpRequest::post("hi"), Some(Policy::standard())), &stored[..]);
    }
}
