//! Probes and metrics, on a port of their own so that no trigger can capture them.

use std::time::Duration;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

use crate::Standalone;

pub(crate) const PORT: u16 = 8080;
const MOST_CONNECTIONS: usize = 256;
const LONGEST_CONNECTION: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers one request per connection, and never returns.
pub(crate) async fn serve(mut listener: TcpListener, server: Standalone) {
    let routes = Router::new()
        .route("/healthz", get(async |State(server)| describe(&server).1))
        .route("/readyz", get(async |State(server)| describe(&server)))
        .route("/metrics", get(metrics))
        .with_state(server);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = axum::serve::Listener::accept(&mut listener), if connections.len() < MOST_CONNECTIONS => {
                let connection = hyper::server::conn::http1::Builder::new()
                    .timer(TokioTimer::new())
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
                connections.spawn(timeout(LONGEST_CONNECTION, connection));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

/// A stale watch or a bad edit of the settings is named, but the server is ready: it still serves.
fn describe(server: &Standalone) -> (StatusCode, String) {
    let blockers = server.readiness.blockers().borrow().clone();
    let status = if blockers.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let verdict = blockers.is_empty().then(|| "ok\n".to_owned());
    let blocked = blockers.iter().map(|blocker| format!("not ready: {blocker}\n"));
    let stale = server.watches.stale().into_iter().map(|watch| format!("stale: {watch}\n"));
    let book = server.policies.book();
    let rejected = book.rejections().iter().map(|rejection| format!("rejected: {rejection}\n"));
    (status, verdict.into_iter().chain(blocked).chain(stale).chain(rejected).collect())
}

async fn metrics(State(server): State<Standalone>) -> Response {
    match tokio::task::spawn_blocking(move || server.metrics.render()).await {
        Ok(Ok(body)) => ([(header::CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
