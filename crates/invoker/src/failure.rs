//! The error responses that Fissile sends instead of a function's response.

use axum::body::Body;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use model::Limit;
use serde_json::json;

use crate::{
    RequestId,
    headers::{COMPONENT, add_response_headers},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Failure {
    /// No route matches, or its function is missing.
    NotFound,
    WrongMethod,
    BadRequest,
    Unauthorized,
    /// The caller, or the origin of a preflight, is not allowed.
    Forbidden,
    /// A body that the router must read whole came too slowly.
    BodyTooSlow,
    BodyTooLarge,
    /// The memory for buffering request bodies is used up.
    Overloaded,
    /// The function's `concurrency` is used up.
    CapacityExceeded,
    /// The tenant is at a limit that the operator has set.
    OverLimit(Limit),
    Suspended,
    /// No pod could be loaded with the function, or not in time.
    SpecializationFailed,
    ExecutorUnavailable,
    ConnectionRefused,
    DialError,
    /// The connection to the pod broke before the response headers.
    FunctionError,
    FunctionTimeout,
    StreamIdle,
    StreamMaxDuration,
    ClientDisconnect,
    Panic,
    /// An asynchronous call, in an install that has no `eventing`.
    EventingDisabled,
    /// The event store is down, or its disk is full.
    EventingUnavailable,
    /// A chain of asynchronous calls and events is too deep.
    LoopDetected,
    /// The route's policy is missing or invalid.
    RouteClosed,
    /// The route's policy allows another request in this many seconds.
    RateLimited(u32),
    /// The keys that would verify the caller's token cannot be had.
    IssuerUnavailable,
}

/// The extension of a response that Fissile sends in a function's place: its failure and message.
#[derive(Clone)]
pub(crate) struct Cause(pub Failure, pub Option<String>);

impl Failure {
    /// The status code, and the component and reason if the failure has a JSON body.
    fn status_and_cause(self) -> (u16, Option<(&'static str, &'static str)>) {
        match self {
            Self::NotFound => (404, None),
            Self::WrongMethod => (405, None),
            Self::BadRequest => (400, None),
            Self::Unauthorized => (401, None),
            Self::Forbidden => (403, None),
            Self::BodyTooSlow => (408, None),
            Self::BodyTooLarge => (413, None),
            Self::Overloaded => (503, None),
            Self::CapacityExceeded => (429, Some(("executor", "capacity_exceeded"))),
            Self::OverLimit(_) => (429, Some(("router", "tenant_limit_reached"))),
            // Not a 5xx, or a load balancer might mark the router unhealthy for every tenant.
            Self::Suspended => (403, Some(("router", "tenant_suspended"))),
            Self::SpecializationFailed => (500, Some(("executor", "specialization_failed"))),
            Self::ExecutorUnavailable => (500, Some(("executor", "executor_unavailable"))),
            Self::ConnectionRefused => (500, Some(("function", "connection_refused"))),
            Self::DialError => (500, Some(("function", "dial_error"))),
            Self::FunctionError => (500, Some(("function", "function_error"))),
            Self::FunctionTimeout => (504, Some(("timeout", "function_timeout"))),
            Self::StreamIdle => (504, Some(("timeout", "stream_idle"))),
            Self::StreamMaxDuration => (504, Some(("timeout", "stream_max_duration"))),
            Self::ClientDisconnect => (499, Some(("router", "client_disconnect"))),
            Self::Panic => (502, None),
            Self::EventingDisabled => (501, Some(("eventing", "eventing_disabled"))),
            Self::EventingUnavailable => (503, Some(("eventing", "store_unavailable"))),
            Self::LoopDetected => (508, Some(("eventing", "loop_detected"))),
            Self::RouteClosed => (403, Some(("router", "route_closed"))),
            Self::RateLimited(_) => (429, Some(("router", "rate_limited"))),
            Self::IssuerUnavailable => (503, Some(("router", "issuer_unavailable"))),
        }
    }

    pub fn status(self) -> StatusCode {
        StatusCode::from_u16(self.status_and_cause().0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The failure that an error of the caller's body stands for, if that body is too large.
    pub fn of_body(error: &axum::Error) -> Option<Self> {
        let first: &dyn std::error::Error = error;
        let mut causes = std::iter::successors(first.source(), |cause| cause.source());
        causes
            .any(|cause| cause.is::<http_body_util::LengthLimitError>())
            .then_some(Self::BodyTooLarge)
    }

    pub fn component(self) -> Option<&'static str> {
        self.status_and_cause().1.map(|(component, _)| component)
    }

    pub fn reason(self) -> Option<&'static str> {
        self.status_and_cause().1.map(|(_, reason)| reason)
    }

    /// Builds the complete response, which needs no further rewriting.
    pub fn response(self, request_id: Option<&RequestId>) -> Response<Body> {
        self.respond(self.status_and_cause().1, None, request_id)
    }

    /// Like [`Self::response`], but always in JSON, and with a sentence that names the cause.
    pub fn response_with_message(self, message: &str, request_id: &RequestId) -> Response<Body> {
        let reason =
            self.status().canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_");
        let cause = self.status_and_cause().1.unwrap_or(("router", &reason));
        self.respond(Some(cause), Some(message), Some(request_id))
    }

    fn respond(
        self,
        cause: Option<(&'static str, &str)>,
        message: Option<&str>,
        request_id: Option<&RequestId>,
    ) -> Response<Body> {
        let (content_type, text) = match cause {
            Some((component, reason)) => {
                let mut fields = json!({ "component": component, "reason": reason });
                if let Self::OverLimit(limit) = self {
                    fields["limit"] = limit.name().into();
                }
                if let Some(message) = message {
                    fields["message"] = message.into();
                }
                if let Some(request_id) = request_id {
                    fields["requestId"] = request_id.as_str().into();
                }
                ("application/json", fields.to_string())
            }
            None => ("text/plain; charset=utf-8", format!("{}\n", self.status())),
        };
        let mut response = Response::new(Body::from(text));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if let Some((component, _)) = cause {
            headers.insert(COMPONENT, HeaderValue::from_static(component));
        }
        let wait = match self {
            Self::RateLimited(seconds) => Some(seconds),
            Self::IssuerUnavailable => Some(5),
            Self::CapacityExceeded
            | Self::OverLimit(_)
            | Self::Overloaded
            | Self::EventingUnavailable => Some(1),
            _ => None,
        };
        headers.extend(wait.map(|seconds| (RETRY_AFTER, seconds.into())));
        add_response_headers(headers, request_id);
        response.extensions_mut().insert(Cause(self, message.map(str::to_owned)));
        response
    }
}
