//! The listener: accepts connections within bounds, and drains them without failing a call.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use bytes::Bytes;
use futures::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};

use super::write_timeout::WriteTimeout;
use super::{Failure, MAX_BUFFER_BYTES, MAX_HEAD_BYTES};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Linux's default bound on the connections that wait to be accepted.
const MAX_BACKLOG: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Further connections wait in the kernel's backlog.
    pub connections: usize,
    /// The wait for a request's headers, idle time included.
    pub head: Duration,
    /// How long a caller may take none of a response.
    pub write_stall: Duration,
    /// How long, at least, a draining connection must be idle before it is closed.
    pub idle_grace: Duration,
}

pub(super) const LIMITS: Limits = Limits {
    connections: 16_384,
    // Above the 60 s for which load balancers commonly keep a connection, so that they close first.
    head: Duration::from_secs(75),
    write_stall: Duration::from_secs(60),
    idle_grace: Duration::from_secs(3),
};

/// Serves HTTP/1 until `shutdown`, then drains for at most `drain_limit` and cuts what is left.
///
/// Each request carries its peer as a [`ConnectInfo<SocketAddr>`] extension. A panic in `service`
/// is answered with 502.
pub async fn serve<S>(
    listener: TcpListener,
    service: S,
    shutdown: CancellationToken,
    drain_limit: Duration,
) where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    serve_within(LIMITS, listener, service, shutdown, drain_limit).await;
}

pub(super) async fn serve_within<S>(
    limits: Limits,
    listener: TcpListener,
    service: S,
    shutdown: CancellationToken,
    drain_limit: Duration,
) where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    let mut connections = JoinSet::new();
    // A token has a lock, so each connection gets its own.
    let token = shutdown.clone();
    let run = move |(stream, peer)| {
        serve_connection(limits, stream, peer, service.clone(), token.child_token())
    };
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < limits.connections => {
                match accepted {
                    Ok(accepted) => drop(connections.spawn(run(accepted))),
                    Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        // Out of descriptors or memory: closing connections will free some.
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }
    }
    for accepted in close(listener) {
        connections.spawn(run(accepted));
    }
    let all_closed = async { while connections.join_next().await.is_some() {} };
    if timeout(drain_limit, all_closed).await.is_err() {
        tracing::warn!(connections = connections.len(), "cutting connections at the drain limit");
        connections.shutdown().await;
    }
}

/// Stops listening. Returns the connections that the kernel had completed, and would now reset.
fn close(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    let accept = || {
        let (stream, peer) = listener.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(stream).ok()?, peer))
    };
    std::iter::from_fn(accept).take(MAX_BACKLOG).collect()
}

async fn serve_connection<S>(
    limits: Limits,
    stream: TcpStream,
    peer: SocketAddr,
    service: S,
    shutdown: CancellationToken,
) where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone,
{
    if let Err(error) = stream.set_nodelay(true) {
        tracing::debug!(%peer, %error, "cannot set nodelay");
    }
    let activity = Arc::new(Activity { shutdown, started: 0.into(), ended: 0.into() });
    let for_calls = activity.clone();
    let answer = service_fn(move |request: Request<Incoming>| {
        let call = InFlight::start(&for_calls);
        let mut request = request.map(Body::new);
        request.extensions_mut().insert(ConnectInfo(peer));
        let outcome = AssertUnwindSafe(service.clone().oneshot(request)).catch_unwind();
        async move {
            let Ok(response) = outcome.await.unwrap_or_else(|_| Ok(Failure::Panic.response(None)));
            Ok::<_, Infallible>(call.answer(response))
        }
    });
    let connection = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.head)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_BUFFER_BYTES)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(WriteTimeout::new(stream, limits.write_stall)), answer);
    let mut connection = pin!(connection);
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        () = activity.idle_while_draining(limits.idle_grace) => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%peer, %error, "connection ended");
    }
}

/// The calls of one connection.
struct Activity {
    shutdown: CancellationToken,
    started: AtomicU64,
    ended: AtomicU64,
}

impl Activity {
    /// Closing any sooner could cross a request that the client has already sent.
    async fn idle_while_draining(&self, grace: Duration) {
        self.shutdown.cancelled().await;
        loop {
            let ended = self.ended.load(Relaxed);
            sleep(grace).await;
            if self.started.load(Relaxed) == ended {
                return;
            }
        }
    }
}

struct InFlight(Arc<Activity>);

impl InFlight {
    fn start(activity: &Arc<Activity>) -> Self {
        activity.started.fetch_add(1, Relaxed);
        Self(activity.clone())
    }

    /// The call stays in flight for as long as the returned body lives.
    fn answer(
        self,
        mut response: Response<Body>,
    ) -> Response<impl http_body::Body<Data = Bytes, Error = axum::Error>> {
        if self.0.shutdown.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let hold_call = move |error: axum::Error| {
            let _ = &self;
            error
        };
        response.map(|body| body.map_err(hold_call))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}
