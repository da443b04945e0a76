//! The calls of one connection, counted so that it is closed only when idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::tunnel::Tunnel;

#[derive(Default)]
pub(super) struct Activity {
    pub shutdown: CancellationToken,
    /// The WebSocket that the connection is about to become.
    pub upgrade: Mutex<Option<Box<(Tunnel, OnUpgrade)>>>,
    started: AtomicU64,
    ended: AtomicU64,
}

impl Activity {
    pub fn new(shutdown: CancellationToken) -> Arc<Self> {
        Arc::new(Self { shutdown, ..Self::default() })
    }

    /// Resolves once a whole `span` has passed with no call.
    pub async fn idle_for(&self, span: Duration) {
        loop {
            let ended = self.ended.load(Relaxed);
            sleep(span).await;
            if self.started.load(Relaxed) == ended {
                return;
            }
        }
    }

    /// Closing any sooner could cross a request that the client has already sent.
    pub async fn idle_while_draining(&self, grace: Duration) {
        self.shutdown.cancelled().await;
        self.idle_for(grace).await;
    }
}

pub(super) struct InFlight(pub Arc<Activity>);

impl InFlight {
    pub fn start(activity: &Arc<Activity>) -> Self {
        activity.started.fetch_add(1, Relaxed);
        Self(activity.clone())
    }

    /// The call stays in flight for as long as the returned body lives.
    pub fn until_end_of(
        self,
        body: Body,
    ) -> impl http_body::Body<Data = bytes::Bytes, Error = axum::Error> {
        body.map_err(move |error: axum::Error| {
            let _ = &self;
            error
        })
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}
