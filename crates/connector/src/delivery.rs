//! One message: calls the function, writes what follows from that, and only then acknowledges.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use connector_api::{DeadLetter, TriggerKind};
use http::{HeaderMap, StatusCode};
use model::{Fault, events::MAX_BODY_BYTES, reasons};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Broker, Message, PublishError, Record, in_time},
    records::{self, Failure},
    settings::Settings,
    status::{InFlight, Status},
    tenant_api::{Outcome, Response, TenantApi},
    window::Window,
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const FIRST_DEFERRAL: Duration = Duration::from_millis(100);
const MAX_DEFERRAL: Duration = Duration::from_secs(5);
/// A message counts as blocked once its calls have been refused for this long.
const BLOCKED_AFTER: Duration = Duration::from_secs(10);
/// After this many broken connections, the message itself is taken to be the cause.
const FREE_INTERRUPTIONS: u32 = 10;
const MAX_REPLY_BYTES: usize = 8 << 20;
/// The most of a failed call's response that an error record has.
const MAX_RECORDED_BYTES: usize = 64 << 10;
const MAX_DETAIL_BYTES: usize = 1 << 10;

/// The pause after this many earlier pauses.
pub fn backoff(first: Duration, max: Duration, earlier: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(earlier)).min(max)
}

/// What the messages of one connection to the broker share.
pub struct Courier {
    pub settings: Settings,
    /// The headers that every call has.
    pub headers: HeaderMap,
    pub broker: Arc<dyn Broker>,
    pub api: Arc<TenantApi>,
    pub status: Arc<Status>,
    pub window: Arc<Window>,
    /// Once cancelled, a message that would have to wait goes back to the broker instead.
    pub draining: CancellationToken,
}

/// The message was not finished, because the connector is draining.
struct Drained;

struct Delivery<'a> {
    courier: &'a Courier,
    in_flight: InFlight,
    /// Those of the call.
    headers: HeaderMap,
    body: Bytes,
    function: &'a str,
    attempts: u32,
}

impl Courier {
    /// Fails if the broker did not take the acknowledgement.
    pub async fn deliver(&self, Message { record, receipt }: Message) -> Result<(), Fault> {
        let mut delivery = Delivery {
            courier: self,
            in_flight: self.status.begin(),
            headers: records::call_headers(&self.headers, &record),
            body: record.body,
            function: "",
            attempts: 0,
        };
        let finished = tokio::select! {
            biased;
            finished = delivery.finish() => finished,
            () = receipt.hold() => return Ok(()),
        };
        in_time(if finished.is_ok() { receipt.ack() } else { receipt.release() }).await
    }
}

impl Delivery<'_> {
    async fn finish(&mut self) -> Result<(), Drained> {
        let Courier { settings, status, .. } = self.courier;
        let failure = match self.call_with_retries().await? {
            Ok(response) => self.reply(response).await?.err(),
            Err(failure) => Some(failure),
        };
        let Some(failure) = failure else {
            status.count(|it| &mut it.succeeded);
            return Ok(());
        };
        let (function, reason, attempts) = (self.function, failure.reason, self.attempts);
        tracing::warn!(function, reason, attempts, "a message failed: {}", failure.cause);
        if let Some(topic) = &settings.error_topic {
            let url = self.courier.api.url_of(function);
            let record = failure.record(settings, &url, &self.headers, &self.body, attempts);
            if self.publish(topic, &record).await?.is_ok() {
                status.count(|it| &mut it.sent_to_error_topic);
                return Ok(());
            }
        }
        self.add_dead_letter(&failure).await?;
        status.count(|it| &mut it.dead_letters);
        Ok(())
    }

    async fn call_with_retries(&mut self) -> Result<Result<Response, Failure>, Drained> {
        let Courier { settings, status, .. } = self.courier;
        loop {
            let outcome = self.call().await?;
            self.attempts += 1;
            let is_success = |status: StatusCode| match settings.trigger.kind {
                TriggerKind::Keda => status.is_success(),
                TriggerKind::Fission => status == StatusCode::OK,
            };
            let failure = match outcome {
                Outcome::Responded(response) if is_success(response.status) => {
                    return Ok(Ok(response));
                }
                Outcome::Responded(Response { status, mut body, .. }) => {
                    body.truncate(MAX_RECORDED_BYTES);
                    let cause = format!("request returned failure: {}", status.as_u16());
                    Failure { reason: "RetriesExhausted", cause, response: Some((status, body)) }
                }
                Outcome::Unacceptable(cause) => {
                    return Ok(Err(Failure::new("MessageRefused", cause)));
                }
                Outcome::MaybeRan(cause) | Outcome::Interrupted(cause) | Outcome::NotRun(cause) => {
                    Failure::new("RetriesExhausted", cause)
                }
            };
            if self.attempts > settings.max_retries {
                return Ok(Err(failure));
            }
            status.count(|it| &mut it.retried);
            self.pause(backoff(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, self.attempts - 1)).await?;
        }
    }

    /// Makes one attempt. A call that the platform turns away is not one, and is made again.
    async fn call(&mut self) -> Result<Outcome, Drained> {
        let Courier { settings, api, window, status, .. } = self.courier;
        let max_bytes =
            if settings.response_topic.is_some() { MAX_REPLY_BYTES } else { MAX_RECORDED_BYTES };
        let (began, mut deferrals, mut interruptions) = (Instant::now(), 0, 0);
        loop {
            self.function = model::pick_weighted(&settings.trigger.functions).map_or("", |it| it);
            let cause = match api.call(self.function, &self.headers, &self.body, max_bytes).await {
                Outcome::NotRun(cause) => cause,
                Outcome::Interrupted(cause) if interruptions < FREE_INTERRUPTIONS => {
                    interruptions += 1;
                    cause
                }
                outcome => {
                    window.grow();
                    self.in_flight.set_blocked(None);
                    return Ok(outcome);
                }
            };
            window.shrink();
            status.count(|it| &mut it.deferred);
            if began.elapsed() >= BLOCKED_AFTER {
                let message =
                    format_args!("messages wait, because no call reaches a function: {cause}");
                self.in_flight.set_blocked(Some(Fault::new(reasons::CALLS_REFUSED, message)));
            }
            let pause = backoff(FIRST_DEFERRAL, MAX_DEFERRAL, deferrals);
            self.pause(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await?;
            deferrals = deferrals.saturating_add(1);
        }
    }

    /// A reply that can never be written fails the message, with no further call.
    async fn reply(&self, response: Response) -> Result<Result<(), Failure>, Drained> {
        let Some(topic) = &self.courier.settings.response_topic else { return Ok(Ok(())) };
        if response.is_truncated {
            let cause = format!("the response has more than {} MiB", MAX_REPLY_BYTES >> 20);
            return Ok(Err(Failure::new("ResponseTooLarge", cause)));
        }
        let written = self.publish(topic, &records::reply(response)).await?;
        Ok(written.map_err(|cause| {
            Failure::new("ResponseRefused", format!("the broker refused the reply: {cause}"))
        }))
    }

    /// The inner error says why the broker will never take this record.
    async fn publish(&self, topic: &str, record: &Record) -> Result<Result<(), String>, Drained> {
        let Courier { broker, settings, .. } = self.courier;
        let what = format!("cannot write to {topic}");
        self.until_done(&what, || async {
            match in_time(broker.publish(topic, record)).await {
                Ok(()) => Ok(Ok(())),
                Err(PublishError::Rejected(cause)) => {
                    Ok(Err(settings.redact(Fault::new("", cause)).message))
                }
                Err(PublishError::Failed(fault)) => Err(fault),
            }
        })
        .await
    }

    async fn add_dead_letter(&self, failure: &Failure) -> Result<(), Drained> {
        let (status, detail) = match &failure.response {
            Some((status, body)) => (status.as_u16(), &**body),
            None => (0, failure.cause.as_bytes()),
        };
        let mut letter = DeadLetter {
            reason: failure.reason.to_owned(),
            attempts: self.attempts,
            status,
            detail: String::from_utf8_lossy(&detail[..detail.len().min(MAX_DETAIL_BYTES)]).into(),
            part: String::new(),
        };
        let (id, count) = (fastrand::u64(..), self.body.len().div_ceil(MAX_BODY_BYTES).max(1));
        for index in 0..count {
            if count > 1 {
                letter.part = format!("{id:016x}/{}/{count}", index + 1);
            }
            let start = index * MAX_BODY_BYTES;
            let part = self.body.slice(start..self.body.len().min(start + MAX_BODY_BYTES));
            let add =
                || self.courier.api.add_dead_letter(self.function, &letter, &self.headers, &part);
            self.until_done("cannot keep a failed message as a dead letter", add).await?;
        }
        Ok(())
    }

    /// Repeats a write that the message must not be acknowledged without.
    async fn until_done<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        what: &str,
        write: impl Fn() -> F,
    ) -> Result<T, Drained> {
        let mut failures = 0;
        loop {
            let Fault { reason, message } = match write().await {
                Ok(result) => {
                    self.in_flight.set_blocked(None);
                    return Ok(result);
                }
                Err(fault) => self.courier.settings.redact(fault),
            };
            self.in_flight.set_blocked(Some(Fault::new(reason, format_args!("{what}: {message}"))));
            self.pause(backoff(FIRST_RETRY_DELAY, MAX_DEFERRAL, failures)).await?;
            failures = failures.saturating_add(1);
        }
    }

    async fn pause(&self, duration: Duration) -> Result<(), Drained> {
        self.courier.draining.run_until_cancelled(sleep(duration)).await.ok_or(Drained)
    }
}
