//! Sends calls to a pod over HTTP/2, with both bodies and the trailers streamed.

mod connections;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::body::Body;
use http::header::{HOST, TE, TRANSFER_ENCODING};
use http::uri::{self, Scheme};
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body::Body as _;
use tokio::time::Instant;

use self::stream::{Stream, Upload};
use super::{ConnectError, Guard, SendError, TimeLimit, Upstream, connection::ExchangeError};
use crate::grpc;
pub(super) use connections::Connections;

#[derive(Clone, Copy)]
pub struct Deadlines {
    pub function: TimeLimit,
    /// The caller's own. That it passes says nothing about the pod.
    pub caller: Option<Instant>,
}

impl Upstream {
    /// Like [`Self::send`]. Dropping the future or the response resets the stream, which tells the
    /// function to stop, so `guard` is then dropped at once.
    pub async fn send_http2(
        &self,
        request: Request<Body>,
        deadlines: Deadlines,
        guard: impl Guard,
    ) -> Result<Response<Body>, SendError> {
        let first_deadline = deadlines.function.for_headers(Instant::now());
        let first_deadline = deadlines.caller.map_or(first_deadline, |at| at.min(first_deadline));
        let connection = match self.http2.get(self, first_deadline).await {
            Ok(connection) => connection,
            Err(cause) => return Err(SendError::not_sent(request, cause)),
        };
        let stream = Stream::new(deadlines);
        let ends_upload = stream.ended.clone().drop_guard();
        let request = self.to_http2(request, deadlines).map(|body| Upload::new(body, &stream));
        let mut sender = connection.as_ref().clone();
        let response = tokio::select! {
            response = sender.try_send_request(request) => response,
            is_functions_limit = stream.expired() => {
                if is_functions_limit {
                    guard.timed_out();
                }
                return Err(SendError::Deadline);
            }
        };
        let mut response = response.map_err(|mut error| {
            match (error.take_message(), stream.take_upload_error()) {
                (Some(request), _) => {
                    let cause = ConnectError::Other(std::io::Error::other(error.into_error()));
                    SendError::not_sent(request.map(Upload::into_inner), cause)
                }
                (None, Some(cause)) => SendError::CallerLeft(cause),
                (None, None) => SendError::Broken(ExchangeError::Http2(error.into_error())),
            }
        })?;
        if let Some(failed) = grpc::failure(response.headers()) {
            response.extensions_mut().insert(failed);
        }
        // The headers of a gRPC error must end their stream, as they did the function's.
        if response.body().is_end_stream() {
            return Ok(response.map(|_| Body::empty()));
        }
        let is_grpc = grpc::is_grpc(response.headers());
        Ok(response
            .map(|body| Arc::clone(&stream).relay(body, is_grpc, (guard, connection, ends_upload))))
    }

    fn to_http2(&self, mut request: Request<Body>, deadlines: Deadlines) -> Request<Body> {
        let mut target = uri::Parts::default();
        target.scheme = Some(Scheme::HTTP);
        target.authority = self.address().to_string().parse().ok();
        target.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        let headers = request.headers_mut();
        headers.remove(HOST);
        headers.remove(TRANSFER_ENCODING);
        headers.insert(TE, HeaderValue::from_static("trailers"));
        if let Some(deadline) = deadlines.caller.filter(|_| grpc::is_grpc(headers)) {
            grpc::set_timeout(headers, deadline.saturating_duration_since(Instant::now()));
        }
        request
    }
}
