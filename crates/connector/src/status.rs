//! The connector's health and counts, and the listener from which the executor reads them.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use connector_api::{Cause, Counts, Health, MAX_STATUS_WAIT, Report, STATUS_ROUTE};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use model::Fault;
use parking_lot::Mutex;
use tcp_server::{Limits, WhenFull};
use tokio::{net::TcpListener, sync::watch, time::timeout};

const LIMITS: Limits =
    Limits { connections: 16, when_full: WhenFull::CloseOldest, drain: Duration::ZERO };

#[derive(Default)]
pub struct Status {
    state: Mutex<State>,
    version: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    report: Report,
    connection: Health,
    /// What holds up each blocked message, by the id of its [`InFlight`].
    blocked: BTreeMap<u64, Cause>,
    last_id: u64,
}

/// Counts one message as in flight until it is dropped.
pub struct InFlight {
    status: Arc<Status>,
    id: u64,
}

fn cause_of(fault: Fault) -> Cause {
    Cause { reason: fault.reason.to_owned(), message: fault.message }
}

impl Status {
    pub fn report(&self) -> Report {
        self.state.lock().report.clone()
    }

    pub fn subscribed(&self) {
        self.update(|state| state.connection = Health::Subscribed);
    }

    pub fn disconnected(&self, fault: Fault) {
        self.update(|state| {
            (state.connection, state.report.lag) = (Health::Disconnected(cause_of(fault)), None);
        });
    }

    pub fn set_lag(&self, lag: u64) {
        self.state.lock().report.lag = Some(lag);
    }

    pub fn count(&self, counter: fn(&mut Counts) -> &mut u64) {
        *counter(&mut self.state.lock().report.counts) += 1;
    }

    pub fn begin(self: &Arc<Self>) -> InFlight {
        let mut state = self.state.lock();
        state.report.in_flight += 1;
        state.last_id += 1;
        InFlight { status: self.clone(), id: state.last_id }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let health = match (&state.connection, state.blocked.values().next()) {
            (Health::Subscribed, Some(cause)) => Health::Blocked(cause.clone()),
            (connection, _) => connection.clone(),
        };
        if health == state.report.health {
            return;
        }
        match &health {
            Health::Disconnected(it) | Health::Blocked(it) => {
                tracing::warn!(reason = it.reason, "{}", it.message);
            }
            Health::Connecting | Health::Subscribed => tracing::info!("reading the topic"),
        }
        state.report.health = health;
        state.report.version += 1;
        self.version.send_replace(state.report.version);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let handle = |stream, _, _| {
            let status = self.clone();
            async move {
                let service = service_fn(|request| status.answer(request));
                let mut server = http1::Builder::new();
                // Whoever asked will ask again.
                drop(
                    server
                        .timer(TokioTimer::new())
                        .serve_connection(TokioIo::new(stream), service)
                        .await,
                );
            }
        };
        tcp_server::serve(listener, LIMITS, Default::default(), handle).await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let mut response = Response::default();
        if request.uri().path() != STATUS_ROUTE {
            *response.status_mut() = StatusCode::NOT_FOUND;
            return Ok(response);
        }
        let known = request.uri().query().and_then(|it| it.strip_prefix("after=")?.parse().ok());
        let mut version = self.version.subscribe();
        drop(timeout(MAX_STATUS_WAIT, version.wait_for(|now| Some(*now) != known)).await);
        *response.body_mut() = serde_json::to_vec(&self.report()).unwrap_or_default().into();
        Ok(response)
    }
}

impl InFlight {
    pub fn set_blocked(&self, fault: Option<Fault>) {
        self.status.update(|state| match fault {
            Some(fault) => drop(state.blocked.insert(self.id, cause_of(fault))),
            None => drop(state.blocked.remove(&self.id)),
        });
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.status.update(|state| {
            state.blocked.remove(&self.id);
            state.report.in_flight -= 1;
        });
    }
}
