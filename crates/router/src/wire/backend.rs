//! Sends calls to one function pod.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{HOST, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::headers::header_value;
use super::link::{IdleLinks, Link};
use super::relay::Call;
use super::tunnel::Tunnel;
use super::{Failure, TimeLimit};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a process may take to close its sockets, on a busy node.
const EXIT_TIME: Duration = Duration::from_millis(500);

/// One pod and its kept-alive connections. Dropping it closes the idle ones; calls go on.
pub struct Backend {
    address: SocketAddr,
    host: HeaderValue,
    idle: Arc<IdleLinks>,
}

/// Why a call has no response. Only after `NotSent` is it safe to try again.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// No byte was written, and the body is unread.
    #[error("the request was not sent: {cause}")]
    NotSent { request: Box<Request<Body>>, cause: Unreachable },
    #[error("the connection broke before the response headers")]
    Broken(#[source] hyper::Error),
    #[error("the function switched protocols unasked")]
    UnaskedUpgrade,
    #[error("the caller's request body broke off")]
    CallerLeft(#[source] hyper::Error),
    #[error("the time limit passed before the response headers")]
    Deadline,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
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

impl Unreachable {
    /// False for a fault of the router's own, such as a lack of descriptors.
    pub fn is_the_pods_fault(&self) -> bool {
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
                Unreachable::Refused => Failure::ConnectionRefused,
                Unreachable::TimedOut | Unreachable::Other(_) => Failure::DialError,
                Unreachable::Deadline => Failure::FunctionTimeout,
            },
            Self::Broken(_) | Self::UnaskedUpgrade => Failure::FunctionError,
            Self::CallerLeft(_) => Failure::ClientDisconnect,
            Self::Deadline => Failure::FunctionTimeout,
        }
    }

    fn not_sent(request: Request<Body>, cause: Unreachable) -> Self {
        Self::NotSent { request: Box::new(request), cause }
    }
}

impl Backend {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, host: header_value(address.to_string().into()), idle: Arc::default() }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends a request with `Host` set to the pod's address, and streams both bodies.
    ///
    /// `limit` covers the response body too, which fails if it passes. `guard` is dropped once
    /// the response has been read from the pod, before its end can be seen, or when the call ends
    /// in any other way. Dropping the future or the response closes the call's connection.
    /// After a 101 it is held until the WebSocket closes.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        limit: impl Into<TimeLimit>,
        guard: impl Send + 'static,
    ) -> Result<Response<Body>, SendError> {
        let limit = limit.into();
        let deadline = limit.for_headers();
        let may_upgrade = request.headers().contains_key(UPGRADE);
        if Instant::now() >= deadline {
            return Err(SendError::not_sent(request, Unreachable::Deadline));
        }
        let mut kept = self.idle.take();
        loop {
            let is_fresh = kept.is_none();
            let mut link = match kept.take() {
                Some(link) => link,
                // Boxed, so that the rare dial does not add to the size of every call's future.
                None => match Box::pin(self.dial(deadline)).await {
                    Ok(link) => link,
                    Err(cause) => return Err(SendError::not_sent(request, cause)),
                },
            };
            request.headers_mut().insert(HOST, self.host.clone());
            let response = link.sender.try_send_request(request);
            let mut error = match timeout_at(deadline, link.drive(response)).await {
                Ok(Ok(response)) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                    if !may_upgrade {
                        return Err(SendError::UnaskedUpgrade);
                    }
                    return Box::pin(Tunnel::attach(response, link, limit, guard)).await;
                }
                Ok(Ok(response)) => {
                    let call = Call { link, idle: Arc::downgrade(&self.idle), guard };
                    return Ok(response.map(|body| call.relay(body, limit)));
                }
                Ok(Err(error)) => error,
                Err(_) => return Err(SendError::Deadline),
            };
            match (error.take_message(), error.into_error()) {
                (Some(unwritten), _) if !is_fresh => request = unwritten,
                (Some(unwritten), error) => {
                    let cause = Unreachable::Other(io::Error::other(error));
                    return Err(SendError::not_sent(unwritten, cause));
                }
                (None, error) if is_from_request_body(&error) => {
                    return Err(SendError::CallerLeft(error));
                }
                (None, error) => return Err(SendError::Broken(error)),
            }
        }
    }

    /// Whether the pod's process is gone, or about to be. One that exits closes its sockets one by
    /// one, so its port may still take a call that nobody will read.
    pub async fn is_dying(&self) -> bool {
        let probe = async { TcpStream::connect(self.address).await?.peek(&mut [0]).await };
        matches!(timeout(EXIT_TIME, probe).await, Ok(Err(error))
            if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset))
    }

    async fn dial(&self, deadline: Instant) -> Result<Link, Unreachable> {
        let limit = deadline.min(Instant::now() + CONNECT_TIMEOUT);
        match timeout_at(limit, Link::dial(self.address)).await {
            Ok(Ok(link)) => Ok(link),
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Err(Unreachable::Refused)
            }
            Ok(Err(error)) => Err(Unreachable::Other(error)),
            Err(_) if limit == deadline => Err(Unreachable::Deadline),
            Err(_) => Err(Unreachable::TimedOut),
        }
    }
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Backend").field(&self.address).finish()
    }
}

fn is_from_request_body(error: &hyper::Error) -> bool {
    std::error::Error::source(error).is_some_and(|source| source.is::<axum::Error>())
}
