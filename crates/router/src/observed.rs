//! Puts each call into the metrics, the log and its trace.

use axum::extract::Request;
use http::{Method, StatusCode};
use service::Span;
use tokio::time::Instant;

use crate::{
    gate::CallKind,
    routes::Callee,
    wire::{Failure, RequestId},
};

/// Any other counts as `OTHER`, since a direct call may have any word for a method.
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// A call up to its response's headers. It is recorded when this is dropped.
pub struct Observed<'a> {
    pub began: Instant,
    pub span: Span,
    /// It stays as it began if the caller hangs up.
    pub outcome: Result<StatusCode, Failure>,
    callee: &'a Callee,
    route: &'a str,
    method: &'static str,
    request_id: &'a RequestId,
}

fn name_of(method: &Method) -> &'static str {
    METHODS.into_iter().find(|name| *name == method.as_str()).unwrap_or("OTHER")
}

impl<'a> Observed<'a> {
    pub fn begin(
        callee: &'a Callee,
        route: &'a str,
        request_id: &'a RequestId,
        request: &Request,
    ) -> Self {
        Self {
            began: Instant::now(),
            span: Span::of_call(request.headers()),
            outcome: Err(Failure::ClientDisconnect),
            method: name_of(request.method()),
            callee,
            route,
            request_id,
        }
    }

    fn describe_span(&self, status: u16, reason: Option<&'static str>) {
        let (span, key) = (&self.span, &self.callee.function.key);
        span.set("fissile.tenant", key.namespace.clone());
        span.set("faas.name", key.name.clone());
        span.set("fissile.request_id", self.request_id.as_str().to_owned());
        span.set("http.request.method", self.method);
        span.set("http.route", self.route.to_owned());
        span.set("http.response.status_code", i64::from(status));
        if status >= 500 {
            span.fail(reason.unwrap_or_default());
        }
    }
}

impl Drop for Observed<'_> {
    fn drop(&mut self) {
        let Self { callee, route, method, outcome, .. } = *self;
        let (tenant, function) = (&*callee.function.key.namespace, &*callee.function.key.name);
        let status = outcome.unwrap_or_else(Failure::status).as_u16();
        let (took, calls) = (self.began.elapsed(), &callee.gate.allowance.calls);
        calls.record(CallKind { function, path: route, method, status }, took);

        let reason = outcome.err().and_then(Failure::reason);
        if self.span.is_recorded() {
            self.describe_span(status, reason);
        }
        let (id, millis) = (self.request_id, took.as_millis() as u64);
        if let Err(failure) = outcome {
            callee.gate.count_failure(failure);
            if calls.may_log() {
                let request_id = id.as_str();
                return tracing::warn!(
                    tenant,
                    function,
                    request_id,
                    status,
                    reason,
                    millis,
                    "call failed"
                );
            }
        }
        tracing::debug!(tenant, function, request_id = id.as_str(), status, reason, millis, "call");
    }
}
