//! What a caller hands to the invoker, and what it gets back.

use std::net::IpAddr;

use axum::body::Body;
use http::{HeaderName, Request, Response, StatusCode};
use tokio::time::Instant;

use crate::{Failure, Function, Identity, RequestId, Split, UpstreamPath, stages::failover};

/// One call of one function.
pub struct Invocation<'a> {
    pub function: &'a Function,
    /// The split that the function was picked from.
    pub split: Option<&'a Split>,
    pub request: Request<Body>,
    pub request_id: &'a RequestId,
    pub source: Source<'a>,
    pub principal: Principal<'a>,
    /// When the caller stops waiting for the response headers, or over HTTP/2 for the whole
    /// response. The function's limits apply anyway.
    pub deadline: Option<Instant>,
}

impl Invocation<'_> {
    /// The name under which to store the call. An alias is resolved when the call is delivered.
    pub fn name_to_store(&mut self) -> String {
        self.split.and_then(|split| split.alias.clone()).unwrap_or_else(|| {
            failover::before(self);
            self.function.config.qualified_name()
        })
    }
}

/// What made the call.
pub enum Source<'a> {
    /// An HTTPTrigger.
    Route {
        /// The trigger's path, which labels the call's metrics.
        template: &'a str,
        path: UpstreamPath,
        /// Each path variable's header name and decoded value.
        params: Vec<(HeaderName, Vec<u8>)>,
    },
    /// A request whose path names the function, in its first `prefix_len` bytes.
    Direct { prefix_len: usize },
    /// A TimeTrigger.
    Timer { name: &'a str },
    /// A call from the event store, whose path and headers are final and trusted.
    Stored,
}

/// On whose behalf the call is made.
#[derive(Clone, Copy, Debug)]
pub enum Principal<'a> {
    /// The address is that of the connection.
    Client(IpAddr),
    Verified(IpAddr, &'a Identity),
    /// Fissile itself.
    Platform,
}

/// How a call ended. Only after `Rejected` and `NotSent` is it always safe to call again.
#[derive(Debug)]
pub enum Outcome {
    /// A limit or a suspension rejected the call, or the function is gone.
    Rejected(Failure),
    /// The call was admitted, but reached no pod.
    NotSent(Failure),
    /// The request was sent, and no response came.
    MaybeRan(Failure),
    /// The function's own response, whatever its status. Its body may still fail.
    Responded(Response<Body>),
}

impl Outcome {
    pub fn status(&self) -> Result<StatusCode, Failure> {
        match self {
            Self::Responded(response) => Ok(response.status()),
            Self::Rejected(failure) | Self::NotSent(failure) | Self::MaybeRan(failure) => {
                Err(*failure)
            }
        }
    }

    /// Like [`Self::status`], but a response that begins with a gRPC error gives that error's status.
    pub(crate) fn counted_status(&self) -> Result<StatusCode, Failure> {
        match self {
            Self::Responded(response)
                if let Some(crate::grpc::Failed(status)) = response.extensions().get() =>
            {
                Ok(*status)
            }
            _ => self.status(),
        }
    }

    /// Whether it ended with a status of 400 or more, or began with a gRPC error.
    pub fn is_error(&self) -> bool {
        !self.counted_status().is_ok_and(|status| status.as_u16() < 400)
    }

    /// The response for an HTTP client.
    pub fn into_response(self, request_id: &RequestId) -> Response<Body> {
        match self {
            Self::Responded(response) => response,
            Self::Rejected(failure) | Self::NotSent(failure) | Self::MaybeRan(failure) => {
                failure.response(Some(request_id))
            }
        }
    }
}
