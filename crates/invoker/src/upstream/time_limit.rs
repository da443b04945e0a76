//! How long a call that has a pod may take.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::Failure;

const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug)]
pub struct TimeLimit {
    pub(super) deadline: Instant,
    /// The idle timeout, which only a streaming function has.
    pub(super) idle: Option<Duration>,
}

impl From<Instant> for TimeLimit {
    fn from(deadline: Instant) -> Self {
        Self { deadline, idle: None }
    }
}

impl TimeLimit {
    pub fn stream(idle: Duration, longest: Option<Duration>) -> Self {
        Self { deadline: Instant::now() + longest.unwrap_or(NO_LIMIT), idle: Some(idle) }
    }

    /// The failure for a call that has just timed out.
    pub fn failure(self) -> Failure {
        match self.idle {
            None => Failure::FunctionTimeout,
            Some(_) if Instant::now() >= self.deadline => Failure::StreamMaxDuration,
            Some(_) => Failure::StreamIdle,
        }
    }

    pub(super) fn for_headers(self, now: Instant) -> Instant {
        self.idle.map_or(self.deadline, |idle| self.deadline.min(now + idle))
    }

    /// Only a streaming function's maximum duration limits a WebSocket.
    pub(super) fn for_websocket(self) -> Instant {
        if self.idle.is_some() { self.deadline } else { Instant::now() + NO_LIMIT }
    }

    pub(super) async fn unless_idle<F: Future>(self, future: F) -> Option<F::Output> {
        match self.idle {
            Some(idle) => timeout(idle, future).await.ok(),
            None => Some(future.await),
        }
    }
}
