//! The calls of one connection, counted so that it is closed only when idle.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::tunnel::Tunnel;

pub(super) struct Activity {
    pub shutdown: CancellationToken,
    /// The WebSocket that the connection is about to become.
    pub upgrade: Mutex<Option<Box<(Tunnel, OnUpgrade)>>>,
    started: AtomicU64,
    ended: AtomicU64,
    opened: Instant,
    /// When a call last ended, in milliseconds since `opened`.
    last_end: AtomicU64,
}

impl Activity {
    pub fn new(shutdown: CancellationToken) -> Arc<Self> {
        let (upgrade, started, ended, last_end) = Default::default();
        Arc::new(Self { shutdown, upgrade, started, ended, opened: Instant::now(), last_end })
    }

    pub fn has_had_calls(&self) -> bool {
        self.started.load(Relaxed) > 0
    }

    /// `None` while a call is in flight.
    pub fn idle_time(&self) -> Option<Duration> {
        let is_idle = self.ended.load(Acquire) == self.started.load(Relaxed);
        let last_end = Duration::from_millis(self.last_end.load(Relaxed));
        is_idle.then(|| self.opened.elapsed().saturating_sub(last_end))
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
        let now = self.0.opened.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        self.0.last_end.store(now, Relaxed);
        self.0.ended.fetch_add(1, Release);
    }
}
