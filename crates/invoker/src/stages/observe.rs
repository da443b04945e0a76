//! Records each call in the metrics, the usage records, the log and its trace.

use http::{Method, StatusCode};
use telemetry::Span;
use tokio::time::Instant;

use crate::{Failure, Function, Invocation, Outcome, RequestId, Source, registry::CallLabels};

/// The manual names this target, so that operators can turn on a line for each call.
const LOG_TARGET: &str = "router::observed";
/// Any other method is labelled `OTHER`, since a direct call may use any word as its method.
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// Covers a call until its response headers. Dropping the value records the call.
pub struct CallRecord<'a> {
    pub began: Instant,
    pub span: Span,
    /// Starts as `ClientDisconnect`, which is recorded if the caller hangs up before the response.
    outcome: Result<StatusCode, Failure>,
    /// Whether the usage records count it as an error. `None` if they leave it out.
    is_error: Option<bool>,
    callee: &'a Function,
    route: &'a str,
    method: &'static str,
    request_id: &'a RequestId,
}

fn name_of(method: &Method) -> &'static str {
    METHODS.into_iter().find(|name| *name == method.as_str()).unwrap_or("OTHER")
}

impl<'a> CallRecord<'a> {
    pub fn begin(call: &Invocation<'a>) -> Self {
        Self {
            began: Instant::now(),
            span: Span::of_call(call.request.headers()),
            outcome: Err(Failure::ClientDisconnect),
            is_error: Some(true),
            method: name_of(call.request.method()),
            callee: call.function,
            route: if let Source::Route { template, .. } = call.source { template } else { "" },
            request_id: call.request_id,
        }
    }

    pub fn end(&mut self, outcome: &Outcome) {
        self.outcome = outcome.counted_status();
        self.is_error = (!matches!(outcome, Outcome::Rejected(_))).then(|| outcome.is_error());
    }

    fn describe_span(&self, status: u16, reason: Option<&'static str>) {
        let (span, key) = (&self.span, &self.callee.config.key);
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

impl Drop for CallRecord<'_> {
    fn drop(&mut self) {
        let Self { callee, route, method, outcome, .. } = *self;
        let (tenant, function) = (&*callee.config.key.namespace, &*callee.config.key.name);
        let status = outcome.unwrap_or_else(Failure::status).as_u16();
        let (took, calls) = (self.began.elapsed(), &callee.queue.tenant.calls);
        calls.record(CallLabels { function, path: route, method, status }, took);
        if let Some(is_error) = self.is_error {
            callee.queue.count_call(is_error, self.began.into_std() + took);
        }

        let reason = outcome.err().and_then(Failure::reason);
        if self.span.is_recorded() {
            self.describe_span(status, reason);
        }
        let (id, millis) = (self.request_id, took.as_millis() as u64);
        if let Err(failure) = outcome {
            callee.queue.invoker.count_failure(failure);
            if calls.may_log() {
                let request_id = id.as_str();
                return tracing::warn!(target: LOG_TARGET,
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
        tracing::debug!(target: LOG_TARGET, tenant, function, request_id = id.as_str(), status, reason, millis, "call");
    }
}
