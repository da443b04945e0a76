//! The access log: one line for each request, whether or not a route matched it.

use std::{net::IpAddr, time::Instant};

use axum::extract::Request;
use http::{HeaderValue, Method, StatusCode, Uri, header::HOST};

use invoker::{Failure, RequestId};

use crate::caller::Caller;

/// One request's line in the access log. Dropping the value writes the line.
pub struct AccessLine {
    /// Starts as 499 (client disconnect), which is logged if the caller hangs up before the
    /// response.
    pub status: StatusCode,
    began: Instant,
    peer: IpAddr,
    /// Only if a trusted proxy has named another address than its own.
    client: Option<IpAddr>,
    request_id: RequestId,
    method: Method,
    host: Option<HeaderValue>,
    uri: Uri,
}

impl AccessLine {
    /// Boxed, so that it adds little to the size of a call's future when the log is off.
    pub fn begin(caller: &Caller, request: &Request) -> Box<Self> {
        Box::new(Self {
            status: Failure::ClientDisconnect.status(),
            began: Instant::now(),
            peer: caller.peer,
            client: caller.client.filter(|client| *client != caller.peer),
            request_id: caller.request_id.clone(),
            method: request.method().clone(),
            host: request.headers().get(HOST).cloned(),
            uri: request.uri().clone(),
        })
    }
}

impl Drop for AccessLine {
    /// The query is left out, since it often holds secrets.
    fn drop(&mut self) {
        tracing::info!(
            peer = %self.peer,
            client = self.client.map(tracing::field::display),
            request_id = self.request_id.as_str(),
            method = self.method.as_str(),
            host = self.uri.host().or_else(|| self.host.as_ref()?.to_str().ok()),
            path = self.uri.path(),
            status = self.status.as_u16(),
            millis = self.began.elapsed().as_millis() as u64,
            "access"
        );
    }
}
