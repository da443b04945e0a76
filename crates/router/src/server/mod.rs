//! The HTTP server for one port. On shutdown it drains without failing a call.

mod connection;
mod lingering_close;
#[cfg(test)]
mod proxy_tests;
#[cfg(test)]
mod tests;

use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tcp_server::WhenFull;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::connection::{Handler, Timeouts, serve_connection};

/// Detects a caller that vanished from a quiet WebSocket or stream, so that its slot is freed.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

#[derive(Clone, Copy)]
pub struct Limits {
    /// Beyond this many, new connections wait in the kernel's backlog while idle connections are
    /// closed to make room.
    connections: usize,
    /// How long, at least, a connection must be idle before it is closed to make room.
    shed_after: Duration,
    /// How long calls may go on after the shutdown.
    drain: Duration,
    timeouts: Timeouts,
}

impl Limits {
    pub fn new(idle: Duration, drain: Duration) -> Self {
        let timeouts = Timeouts {
            head: idle,
            write_stall: Duration::from_secs(60),
            idle_grace: Duration::from_secs(3),
        };
        Self { connections: 16_384, shed_after: Duration::from_secs(1), drain, timeouts }
    }
}

/// Serves HTTP until `shutdown`, then drains, and closes the connections left at the drain limit.
///
/// Each request carries its peer as a `ConnectInfo<SocketAddr>` extension. A panic in `service`
/// is answered with 502.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    service: impl Handler,
    limits: Limits,
    shutdown: CancellationToken,
) {
    // Accepted connections inherit the listener's keepalive settings.
    if let Err(error) = SockRef::from(&listener).set_tcp_keepalive(&KEEPALIVE) {
        tracing::warn!(%error, "cannot turn TCP keepalive on");
    }
    let Limits { connections, shed_after, drain, timeouts } = limits;
    let limits =
        tcp_server::Limits { connections, when_full: WhenFull::CloseIdle(shed_after), drain };
    tcp_server::serve(listener, limits, shutdown, move |stream, peer, activity| {
        serve_connection(timeouts, stream, peer, tls.clone(), service.clone(), activity)
    })
    .await;
}
