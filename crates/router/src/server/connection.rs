//! One caller's connection: HTTP/1, a WebSocket after it, or HTTP/2, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use futures::FutureExt;
use http::Method;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use invoker::{Failure, MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, Tunnel};
use parking_lot::Mutex;
use tcp_server::{Activity, InFlight, WriteTimeout};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::{Service, ServiceExt};

use super::lingering_close::LingeringClose;

const HTTP2_START: [u8; 4] = *b"PRI ";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HTTP2_STREAMS: u32 = 128;
/// Well below the connection window, so that an upload that waits for a pod does not stall the
/// other streams.
const STREAM_WINDOW_BYTES: u32 = 128 * 1024;
const CONNECTION_WINDOW_BYTES: u32 = 4 * 1024 * 1024;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// How long to wait for a request's headers, idle time included.
    pub head: Duration,
    /// How long a caller may go without reading any of a response.
    pub write_stall: Duration,
    /// How long, at least, a draining connection must be idle before it is closed.
    pub idle_grace: Duration,
}

/// The WebSocket that a connection is about to become.
type PendingUpgrade = Arc<Mutex<Option<Box<(Tunnel, OnUpgrade)>>>>;

/// One port's handler of requests.
pub trait Handler:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S> Handler for S where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static
{
}

pub async fn serve_connection(
    timeouts: Timeouts,
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    service: impl Handler,
    activity: Arc<Activity>,
) {
    let is_http2 = tokio::select! {
        biased;
        is_http2 = starts_as_http2(&stream, timeouts.head) => is_http2,
        () = activity.idle_while_draining(timeouts.idle_grace) => None,
    };
    let Some(is_http2) = is_http2 else { return };
    let stream = LingeringClose::new(WriteTimeout::new(stream, timeouts.write_stall));
    let Some(tls) = tls else {
        return serve_http(timeouts, stream, is_http2, peer, service, activity).await;
    };
    // Boxed, so that a plain connection's task does not have the size of one with TLS.
    Box::pin(async move {
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
            Ok(Ok(stream)) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                serve_http(timeouts, stream, is_http2, peer, service, activity).await;
            }
            Ok(Err(error)) => tracing::debug!(%peer, %error, "the TLS handshake failed"),
            Err(_) => tracing::debug!(%peer, "the TLS handshake timed out"),
        }
    })
    .await;
}

async fn serve_http(
    timeouts: Timeouts,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_http2: bool,
    peer: SocketAddr,
    service: impl Handler,
    activity: Arc<Activity>,
) {
    let upgrade = PendingUpgrade::default();
    let (for_calls, upgrade_for_calls) = (activity.clone(), upgrade.clone());
    let handle = service_fn(move |request: Request<Incoming>| {
        let call = InFlight::start(&for_calls);
        let mut request = request.map(Body::new);
        let (version, caller) = (request.version(), request.extensions_mut().remove::<OnUpgrade>());
        let caller = caller.map(|caller| (caller, upgrade_for_calls.clone()));
        // A response to HEAD must have no body. hyper drops the body itself only for HTTP/1.
        let takes_no_body = version == Version::HTTP_2 && request.method() == Method::HEAD;
        request.extensions_mut().insert(ConnectInfo(peer));
        let outcome = AssertUnwindSafe(service.clone().oneshot(request)).catch_unwind();
        async move {
            let Ok(mut response) =
                outcome.await.unwrap_or_else(|_| Ok(Failure::Panic.response(None)));
            if takes_no_body {
                *response.body_mut() = Body::empty();
            }
            if let Some((tunnel, (caller, upgrade))) = Tunnel::detach(&mut response).zip(caller) {
                *upgrade.lock() = Some(Box::new((tunnel, caller)));
            } else if version != Version::HTTP_2 && call.0.shutdown.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            // Move the guard into the body, so that the call counts as in flight until the body is
            // dropped.
            let hold = move |error: axum::Error| {
                let _ = &call;
                error
            };
            Ok::<_, Infallible>(response.map(|body| body.map_err(hold)))
        }
    });
    let io = TokioIo::new(stream);
    let outcome = if is_http2 {
        let mut connection = Box::pin(
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(MAX_HTTP2_STREAMS)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_header_list_size(MAX_HEAD_BYTES as u32)
                .max_send_buf_size(MAX_BUFFER_BYTES)
                .serve_connection(io, handle),
        );
        tokio::select! {
            biased;
            outcome = &mut connection => outcome,
            _ = activity.shutdown.run_until_cancelled(activity.idle_for(timeouts.head)) => {
                // GOAWAY loses no request. The timeout covers a client that never acknowledges it.
                connection.as_mut().graceful_shutdown();
                tokio::select! {
                    outcome = connection => outcome,
                    () = activity.idle_for(timeouts.write_stall) => Ok(()),
                }
            }
        }
    } else {
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(timeouts.head)
                .max_header_size(MAX_HEAD_BYTES)
                .max_headers(MAX_HEADERS)
                .max_buf_size(MAX_BUFFER_BYTES)
                .title_case_headers(true)
                .serve_connection(io, handle)
                .with_upgrades()
        );
        tokio::select! {
            biased;
            outcome = &mut connection => outcome,
            () = activity.idle_while_draining(timeouts.idle_grace) => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    // A WebSocket runs in this task, so it is counted and drained like any connection.
    let upgrade = upgrade.lock().take();
    match (outcome, upgrade) {
        (Err(error), _) => tracing::debug!(%peer, %error, "connection ended"),
        (Ok(()), Some(ends)) => {
            let _busy = InFlight::start(&activity);
            Box::pin(ends.0.run(ends.1)).await;
        }
        (Ok(()), None) => {}
    }
}

/// `None` if the caller sends nothing in time.
async fn starts_as_http2(stream: &TcpStream, limit: Duration) -> Option<bool> {
    let mut start = [0; HTTP2_START.len()];
    timeout(limit, stream.peek(&mut start)).await.ok()?.ok()?;
    Some(start == HTTP2_START)
}
