//! Sends calls to one function pod.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::UPGRADE;
use http::{HeaderValue, Request, Response, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::TimeLimit;
use super::connection::{ExchangeError, UpstreamConnection};
use super::exchange::{Exchange, Guard};
use super::http2;
use super::pool::ConnectionPool;
use super::relay::Call;
use super::tunnel::Tunnel;
use crate::{Failure, headers::header_value};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// One pod and its connection pool. Dropping it closes the idle connections, but not the calls in
/// flight.
pub struct Upstream {
    address: SocketAddr,
    host: HeaderValue,
    pool: Arc<ConnectionPool>,
    pub(super) http2: http2::Connections,
    /// Set only for a pod with slots. Cancelling it ends the calls whose callers have gone.
    gone: Option<CancellationToken>,
}

/// The result of opening a connection and sending nothing on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// The server accepted the connection and closed it, so the process is running.
    Answered,
    /// The process is gone, or is closing its sockets as it exits.
    Refused,
    /// The kernel accepted the connection, but the server has not closed it.
    Unanswered,
    /// Not even the kernel answers, as on a lost node.
    Unreachable,
}

/// Why a call has no response. Only after `NotSent` is it safe to try again.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// No byte was written, and the body is unread.
    #[error("the request was not sent: {cause}")]
    NotSent { request: Box<Request<Body>>, cause: ConnectError },
    #[error("the connection broke before the response headers")]
    Broken(#[source] ExchangeError),
    #[error("the function switched protocols unasked")]
    UnaskedUpgrade,
    #[error("the caller's request body broke off")]
    CallerLeft(#[source] axum::Error),
    #[error("the time limit passed before the response headers")]
    Deadline,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("connection refused")]
    Refused,
    #[error("no connection within {CONNECT_TIMEOUT:?}")]
    TimedOut,
    /// The call's own deadline passed first, which says nothing about the pod.
    #[error("the time limit passed")]
    Deadline,
    #[error(transparent)]
    Other(io::Error),
}

impl ConnectError {
    /// False for the router's own faults, such as running out of file descriptors.
    pub fn is_caused_by_pod(&self) -> bool {
        match self {
            Self::Refused | Self::TimedOut => true,
            Self::Deadline => false,
            Self::Other(error) => error.kind() == io::ErrorKind::HostUnreachable,
        }
    }
}

impl SendError {
    /// The answer for the caller, if there is no further attempt.
    pub fn failure(&self) -> Failure {
        match self {
            Self::NotSent { cause, .. } => match cause {
                ConnectError::Refused => Failure::ConnectionRefused,
                ConnectError::TimedOut | ConnectError::Other(_) => Failure::DialError,
                ConnectError::Deadline => Failure::FunctionTimeout,
            },
            Self::Broken(_) | Self::UnaskedUpgrade => Failure::FunctionError,
            Self::CallerLeft(error) => Failure::of_body(error).unwrap_or(Failure::ClientDisconnect),
            Self::Deadline => Failure::FunctionTimeout,
        }
    }

    pub(super) fn not_sent(request: Request<Body>, cause: ConnectError) -> Self {
        Self::NotSent { request: Box::new(request), cause }
    }
}

impl Upstream {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            host: header_value(address.to_string().into()),
            pool: Arc::default(),
            http2: http2::Connections::default(),
            gone: None,
        }
    }

    /// For a pod with slots. A call to it is tracked until the pod answers, even if the caller has
    /// gone.
    pub fn with_slots(address: SocketAddr) -> Self {
        Self { gone: Some(CancellationToken::new()), ..Self::new(address) }
    }

    /// Stops waiting for the calls whose callers have gone.
    pub fn abandon_overdue(&self) {
        self.gone.iter().for_each(CancellationToken::cancel);
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends a request with `Host` set to the pod's address, and streams both bodies.
    ///
    /// `limit` covers the response body too, which fails if it passes. `guard` is dropped once
    /// the response has been read from the pod, before its end can be seen, or when the call ends
    /// in any other way. After a 101 it is held until the WebSocket closes. Dropping the response
    /// closes the call's connection. So does dropping the future, unless the pod has slots.
    pub async fn send(
        &self,
        request: Request<Body>,
        limit: impl Into<TimeLimit>,
        mut guard: impl Guard,
    ) -> Result<Response<Body>, SendError> {
        let (limit, now) = (limit.into(), Instant::now());
        let deadline = limit.for_headers(now);
        let may_upgrade = request.headers().contains_key(UPGRADE);
        if now >= deadline {
            return Err(SendError::not_sent(request, ConnectError::Deadline));
        }
        let (mut connection, mut was_pooled) = match self.pool.take(now) {
            Some(connection) => (connection, true),
            // Boxed, so that the rare dial does not add to the size of every call's future.
            None => match Box::pin(self.dial(deadline)).await {
                Ok(connection) => (connection, false),
                Err(cause) => return Err(SendError::not_sent(request, cause)),
            },
        };
        connection.begin(request, &self.host);
        let response = loop {
            let (parts, pod_gone) = (Some((connection, guard)), self.gone.as_ref());
            let result;
            (result, (connection, guard)) = Exchange { parts, deadline, pod_gone }
                .response()
                .await
                .ok_or(SendError::Deadline)?;
            match result {
                Ok(response) => break response,
                Err(ExchangeError::RequestBody(error)) => return Err(SendError::CallerLeft(error)),
                // The pod may have closed the pooled connection just as the request was sent.
                Err(error @ (ExchangeError::Closed | ExchangeError::Read(_)))
                    if was_pooled && connection.can_repeat() =>
                {
                    // The first attempt may have crashed the pod, so the request goes to no other.
                    let mut fresh =
                        Box::pin(self.dial(deadline)).await.or(Err(SendError::Broken(error)))?;
                    fresh.repeat(*connection);
                    (connection, was_pooled) = (fresh, false);
                }
                Err(error) => return Err(SendError::Broken(error)),
            }
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let call = Call { connection, pool: Arc::downgrade(&self.pool), guard };
            let body = call.relay(limit).await;
            return Ok(response.map(|()| body));
        }
        let attach = || Tunnel::attach(response, *connection, limit, guard);
        may_upgrade.then(attach).ok_or(SendError::UnaskedUpgrade)
    }

    /// Probes the pod's server without calling the function. The kernel accepts connections even
    /// for a frozen process, so the probe succeeds only if the server closes the connection.
    pub async fn probe(&self, limit: Duration) -> ProbeResult {
        use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotConnected};
        let mut silence = ProbeResult::Unreachable;
        let probe = async {
            let mut stream = TcpStream::connect(self.address).await?;
            silence = ProbeResult::Unanswered;
            stream.shutdown().await?;
            stream.read(&mut [0]).await
        };
        let outcome = timeout(limit, probe).await;
        match outcome.map(|read| read.map_err(|error| error.kind())) {
            Ok(Ok(_)) => ProbeResult::Answered,
            Ok(Err(ConnectionRefused | ConnectionReset | NotConnected)) => ProbeResult::Refused,
            Ok(Err(_)) | Err(_) => silence,
        }
    }

    async fn dial(&self, deadline: Instant) -> Result<Box<UpstreamConnection>, ConnectError> {
        self.connect(deadline).await.map(UpstreamConnection::new)
    }

    pub(super) async fn connect(&self, deadline: Instant) -> Result<TcpStream, ConnectError> {
        let limit = deadline.min(Instant::now() + CONNECT_TIMEOUT);
        match timeout_at(limit, TcpStream::connect(self.address)).await {
            Ok(Ok(stream)) => {
                stream.set_nodelay(true).map(|()| stream).map_err(ConnectError::Other)
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Err(ConnectError::Refused)
            }
            Ok(Err(error)) => Err(ConnectError::Other(error)),
            Err(_) if limit == deadline => Err(ConnectError::Deadline),
            Err(_) => Err(ConnectError::TimedOut),
        }
    }
}

impl std::fmt::Debug for Upstream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Upstream").field(&self.address).finish()
    }
}
