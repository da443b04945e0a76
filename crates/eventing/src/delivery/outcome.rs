//! Decides what follows an attempt: a retry, a result, a dead letter, a destination. No I/O.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use event_store::{EVENT_AGE_EXCEEDED, Ending, FollowUp, Millis, NewCall, Publication, State};
use model::events::{MAX_BODY_BYTES, MAX_DEPTH};
use prost::Message;
use rpc::v1::{DeliveryResult, HttpRequest, delivery_result::Outcome};
use serde_json::json;

use crate::{
    cloud_event::Source,
    policy::{Payload, Policy},
};

/// The most of a request or a response that a result or a destination's record holds.
const MAX_RECORDED_BYTES: usize = 64 << 10;
/// The responses of calls that stay in the queue are not counted against the quota.
const MAX_FAILURE_BYTES: usize = 4 << 10;
/// The depth of the last call in a chain of `onSuccess` and `onFailure`.
const MAX_DESTINATION_DEPTH: u32 = 3;
const MIN_DEFERRAL: Millis = 250;
const MAX_DEFERRAL: Millis = 30_000;

pub struct Attempt<'a> {
    pub tenant: &'a str,
    pub id: String,
    pub function: String,
    pub policy: Policy,
    pub request: HttpRequest,
    pub earlier_attempts: u32,
    pub depth: u32,
    /// When the call was first due.
    pub since: Millis,
}

enum Verdict {
    /// Tried again without using up an attempt.
    Defer,
    Retry,
    Succeed,
    Fail(&'static str),
}

impl Attempt<'_> {
    pub fn number(&self) -> u32 {
        self.earlier_attempts.saturating_add(1)
    }

    fn deadline(&self) -> Millis {
        self.since.saturating_add(self.policy.max_age)
    }

    pub fn has_expired(&self, now: Millis) -> bool {
        now >= self.deadline()
    }

    fn has_response_topic(&self) -> bool {
        self.policy.reads_topic && self.policy.on_success.is_some()
    }

    pub fn max_response_bytes(&self) -> usize {
        if self.has_response_topic() { MAX_BODY_BYTES } else { MAX_RECORDED_BYTES }
    }

    fn verdict(&self, result: &DeliveryResult) -> Verdict {
        match result.status {
            _ if result.outcome() == Outcome::NotRun => Verdict::Defer,
            429 => Verdict::Defer,
            200..300 if result.truncated && self.has_response_topic() => {
                Verdict::Fail("ResponseTooLarge")
            }
            200..300 => Verdict::Succeed,
            status @ 400..500 if status != 408 && !self.policy.reads_topic => {
                Verdict::Fail("Http4xx")
            }
            _ if self.number() >= self.policy.max_attempts => Verdict::Fail("RetriesExhausted"),
            _ => Verdict::Retry,
        }
    }

    /// `result` is `None` for a call that expired before this attempt. `policy_of` gives the
    /// policy of a function that is a destination.
    pub fn ending(
        &self,
        result: Option<DeliveryResult>,
        now: Millis,
        policy_of: impl Fn(&str) -> Policy,
    ) -> Ending {
        let verdict =
            result.as_ref().map_or(Verdict::Fail(EVENT_AGE_EXCEEDED), |it| self.verdict(it));
        let uses_attempt = result.is_some() && !matches!(verdict, Verdict::Defer);
        let result = result.unwrap_or_default();
        let cause = || match result.outcome() {
            Outcome::Responded => format!("Http{}", result.status),
            _ => result.reason.clone(),
        };
        let (policy, deferral) =
            (&self.policy, ((now - self.since) / 2).clamp(MIN_DEFERRAL, MAX_DEFERRAL));
        let failed = if policy.reads_topic { State::Finished } else { State::Dead };
        let (state, reason, pause, destination) = match verdict {
            Verdict::Defer => (State::Pending, cause(), deferral, None),
            Verdict::Retry => (State::Pending, cause(), policy.backoff(self.number()), None),
            Verdict::Succeed => (State::Finished, String::new(), 0, policy.on_success.as_ref()),
            Verdict::Fail(reason) => (failed, reason.to_owned(), 0, policy.on_failure.as_ref()),
        };
        let depth = self.depth + 1;
        let follow_up = destination.map(|destination| {
            let request = match policy.reads_topic {
                true => self.forwarded(&result, &reason, &destination.topic, now),
                false => self.record(&result, &reason, uses_attempt, now),
            };
            let (function, topic) = (destination.function.clone(), destination.topic.clone());
            if function.is_empty() {
                return FollowUp::Publish(Publication {
                    topic,
                    depth,
                    payload: Payload::pack(request, None),
                });
            }
            let payload = Payload::pack(request, Some(policy_of(&function)));
            FollowUp::Call(NewCall { function, depth, payload, ..NewCall::default() })
        });
        let max_depth = if policy.reads_topic { MAX_DEPTH } else { MAX_DESTINATION_DEPTH };
        let kept = if reason.is_empty() { MAX_RECORDED_BYTES } else { MAX_FAILURE_BYTES };
        Ending {
            function: self.function.clone(),
            state,
            retry_after: Duration::from_millis(
                pause.min(self.deadline() - now).try_into().unwrap_or(0),
            ),
            uses_attempt,
            reason,
            result: truncate(result, kept).encode_to_vec().into(),
            follow_up,
            stop_follow_up: (depth > max_depth).then_some("DepthExceeded"),
        }
    }

    /// What `respTopic` and `errorTopic` get: the response's body, or the event that failed.
    fn forwarded(
        &self,
        result: &DeliveryResult,
        reason: &str,
        topic: &str,
        now: Millis,
    ) -> HttpRequest {
        let mut request = self.request.clone();
        if reason.is_empty() {
            request = HttpRequest::post(result.body.clone());
            request.set_header("content-type", &result.content_type);
        }
        request.set_header("x-fissile-failure", reason);
        Source::new(self.tenant, "topics", topic).describe(&mut request, "topic.event", now);
        request
    }

    /// What `onSuccess` and `onFailure` get.
    fn record(
        &self,
        result: &DeliveryResult,
        reason: &str,
        uses_attempt: bool,
        now: Millis,
    ) -> HttpRequest {
        let mut record = json!({
            "version": "1.0",
            "requestContext": {
                "invocationId": self.id,
                "functionRef": format!("{}/{}", self.tenant, self.function),
                "condition": if reason.is_empty() { "Success" } else { reason },
                "attempts": self.earlier_attempts + u32::from(uses_attempt),
                "depth": self.depth,
            },
            "responseContext": { "statusCode": result.status },
            "responsePayload": BASE64_STANDARD.encode(&result.body),
        });
        if self.request.body.len() > MAX_RECORDED_BYTES {
            record["requestPayloadOmitted"] = true.into();
        } else {
            record["requestPayload"] = BASE64_STANDARD.encode(&self.request.body).into();
        }
        if result.truncated {
            record["responseContext"]["truncated"] = true.into();
        }
        let mut request = HttpRequest::post(record.to_string());
        request.set_header("content-type", "application/json");
        let type_ = if reason.is_empty() { "call.succeeded" } else { "call.failed" };
        Source::new(self.tenant, "functions", &self.function).describe(&mut request, type_, now);
        request
    }
}

fn truncate(mut result: DeliveryResult, max_bytes: usize) -> DeliveryResult {
    result.truncated |= result.body.len() > max_bytes;
    result.body.truncate(max_bytes);
    result
}
