//! WebSockets: after the 101, bytes pass unread in both directions.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Response, Version, request};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, copy, split};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::TimeLimit;
use super::connection::UpstreamConnection;

/// Only WebSocket upgrades are forwarded. Over `h2c`, a caller could forge any header to the pod.
pub fn asks_for_websocket(request: &request::Parts) -> bool {
    let protocol = request.headers.get(UPGRADE);
    protocol.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
        && request.version == Version::HTTP_11
}

pub fn add_websocket_headers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// The pod's end of a WebSocket, with the call's guard.
pub struct Tunnel {
    pod: TcpStream,
    /// What the pod sent together with the 101.
    unread: Bytes,
    deadline: Instant,
    _guard: Box<dyn Send>,
    /// Cancelling it closes the WebSocket.
    closed: CancellationToken,
}

/// Wraps a tunnel, since a response's extensions must be `Clone` and `Sync`.
type Attached = Arc<Mutex<Option<Tunnel>>>;

impl Tunnel {
    /// Takes over the connection after a 101, and attaches the tunnel to the response.
    pub(super) fn attach(
        mut response: Response<()>,
        connection: UpstreamConnection,
        limit: TimeLimit,
        guard: impl Send + 'static,
    ) -> Response<Body> {
        let ((pod, unread), deadline) = (connection.into_socket(), limit.for_websocket());
        let tunnel = Self {
            pod,
            unread,
            deadline,
            _guard: Box::new(guard),
            closed: CancellationToken::new(),
        };
        response.extensions_mut().insert(Attached::new(Mutex::new(Some(tunnel))));
        response.map(|()| Body::empty())
    }

    /// Has the response's WebSocket, if it has one, close once `token` is cancelled.
    pub fn close_on(response: &Response<Body>, token: &CancellationToken) {
        if let Some(attached) = response.extensions().get::<Attached>() {
            attached.lock().iter_mut().for_each(|tunnel| tunnel.closed = token.clone());
        }
    }

    pub fn detach(response: &mut Response<Body>) -> Option<Self> {
        response.extensions_mut().remove::<Attached>()?.lock().take()
    }

    /// Ends as soon as either side closes, so that the other side cannot keep the slot.
    pub async fn run(mut self, caller: OnUpgrade) {
        let Ok(caller) = caller.await else { return };
        let (mut from_caller, mut to_caller) = split(TokioIo::new(caller));
        let (from_pod, mut to_pod) = self.pod.split();
        let mut from_pod = self.unread.chain(from_pod);
        tokio::select! {
            _ = copy(&mut from_caller, &mut to_pod) => {}
            _ = copy(&mut from_pod, &mut to_caller) => {}
            () = sleep_until(self.deadline) => {}
            () = self.closed.cancelled() => {}
        }
    }
}
