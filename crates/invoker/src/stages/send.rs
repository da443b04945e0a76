//! Sends the request to the slot's pod, and tells the limiter if the pod looks unhealthy.

use std::{pin::pin, sync::Arc};

use axum::body::Body;
use http::{Response, header::UPGRADE};
use http_body::Body as _;
use http_body_util::BodyExt;
use model::Protocol;
use tokio::time::{Instant, timeout_at};

use super::observe::CallRecord;
use crate::{
    CallTimeout, Failure, Invocation, Outcome,
    limiter::Permit,
    registry::Slot,
    upstream::{ConnectError, Deadlines, Guard, SendError, TimeLimit},
};

pub enum Attempt {
    Responded(Response<Body>),
    /// Nothing was sent, so the invocation still has its request and another pod may be tried.
    Unreachable(Failure),
}

/// A call counts against its pod and its tenant until the pod has answered.
struct InFlight {
    slot: Arc<Slot>,
    _permit: Arc<Permit>,
}

impl Guard for InFlight {
    fn timed_out(&self) {
        self.slot.mark_overdue();
    }
}

/// The function's time limit starts here, so waiting for a slot does not use it up.
pub async fn to_pod(
    call: &mut Invocation<'_>,
    slot: Slot,
    permit: &Arc<Permit>,
    record: &CallRecord<'_>,
) -> Result<Attempt, Outcome> {
    // Keep a reference here too, or the next caller could get the slot before its pod is marked
    // broken.
    let slot = Arc::new(slot);
    let (sent, span) = (Instant::from_std(slot.acquired), record.span.child("run"));
    let limit = match call.function.config.timeout {
        CallTimeout::Total(timeout) => (sent + timeout).into(),
        CallTimeout::Stream { idle, max } => TimeLimit::stream(idle, max),
    };
    span.pass_on(call.request.headers_mut());
    let guard = InFlight { slot: slot.clone(), _permit: permit.clone() };
    let request = std::mem::take(&mut call.request);
    // A WebSocket begins in HTTP/1, whatever else the function speaks.
    let result = if call.function.config.protocol == Protocol::H2c
        && !request.headers().contains_key(UPGRADE)
    {
        let deadlines = Deadlines { function: limit, caller: call.deadline };
        Box::pin(slot.upstream.send_http2(request, deadlines, guard)).await
    } else {
        let sending = pin!(slot.upstream.send(request, limit, guard));
        match call.deadline {
            None => sending.await,
            Some(at) => timeout_at(at, sending).await.unwrap_or(Err(SendError::Deadline)),
        }
    };
    let error = match result {
        Ok(response) => {
            return Ok(Attempt::Responded(
                response.map(|body| hold_permit_until_read(body, permit)),
            ));
        }
        Err(error) => error,
    };
    let failure = match error.failure() {
        Failure::FunctionTimeout if call.deadline.is_none_or(|at| Instant::now() < at) => {
            limit.failure()
        }
        other => other,
    };
    let key = &call.function.config.key;
    // Not `?error`, which would print the request's headers.
    tracing::debug!(tenant = &*key.namespace, function = &*key.name, %error, "a pod did not answer");
    match error {
        SendError::NotSent { cause: ConnectError::Deadline, .. } => {
            // With a time limit below the connect timeout, only a probe can detect a pod on a lost
            // node.
            slot.probe();
            Err(Outcome::NotSent(failure))
        }
        SendError::NotSent { request, cause } => {
            if cause.is_caused_by_pod() {
                slot.mark_broken();
            }
            call.request = *request;
            Ok(Attempt::Unreachable(failure))
        }
        SendError::Broken(_) => {
            Box::pin(slot.check_for_exit()).await;
            Err(Outcome::MaybeRan(failure))
        }
        SendError::UnaskedUpgrade | SendError::CallerLeft(_) | SendError::Deadline => {
            Err(Outcome::MaybeRan(failure))
        }
    }
}

/// Keeps the permit until the caller has read a body that is not in memory yet, so that a tenant's
/// slow readers count against its limit.
fn hold_permit_until_read(body: Body, permit: &Arc<Permit>) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    let permit = permit.clone();
    Body::new(body.map_err(move |error| {
        let _held = &permit;
        error
    }))
}
