//! The fetcher's HTTP server: probes, the drain hook, and signed loads.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use fetcher_api::{Failure, Load, Reason};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tcp_server::{Limits, WhenFull};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::loader::Loader;
use crate::tenant_api::TenantApi;
use crate::{Settings, drain};

const MAX_CONNECTIONS: usize = 64;
/// A drain request is unauthenticated and can take long, so drains must leave connections free for
/// probes and loads.
const MAX_DRAINS: usize = MAX_CONNECTIONS / 2;
const MAX_HEADER_BYTES: usize = 16 * 1024;
const MAX_BODY_BYTES: usize = 128 * 1024;
/// For the headers, and again for the body.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Stock runtimes report their WebSockets here and need a 200. Nothing else is needed: a router
/// holds a slot while a WebSocket is open, which keeps the pod alive.
const WEBSOCKET_ROUTES: [&str; 2] = ["/wsevent/start", "/wsevent/end"];

struct State {
    loader: Loader,
    drains: Semaphore,
}

/// Binds both IP families, or only IPv4 on a kernel without IPv6.
pub async fn listen(settings: &Settings) -> io::Result<TcpListener> {
    let everywhere: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, fetcher_api::PORT).into(),
        (Ipv4Addr::UNSPECIFIED, fetcher_api::PORT).into(),
    ];
    let choices = if settings.listen.is_some() { settings.listen.as_slice() } else { &everywhere };
    TcpListener::bind(choices).await.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {choices:?}: {error}"))
    })
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, settings: Settings) -> Infallible {
    let forwarding = forward_to_tenant_api(settings.tenant_api.clone());
    let state =
        Arc::new(State { loader: Loader::new(settings), drains: Semaphore::new(MAX_DRAINS) });
    let when_full = WhenFull::Wait;
    let limits = Limits { connections: MAX_CONNECTIONS, when_full, drain: Duration::ZERO };
    let handle = move |stream, _, _| serve_connection(stream, state.clone());
    tokio::join!(forwarding, tcp_server::serve(listener, limits, Default::default(), handle));
    // Unreachable, because the shutdown token is never cancelled.
    std::future::pending().await
}

/// A pod whose runtime has taken the port still serves its function.
async fn forward_to_tenant_api(api: Option<TenantApi>) {
    let Some(api) = api else { return };
    match TcpListener::bind((Ipv4Addr::LOCALHOST, fetcher_api::TENANT_API_PORT)).await {
        Ok(listener) => api.serve(listener).await,
        Err(error) => tracing::warn!(%error, "cannot serve {}", fetcher_api::URL_ENV),
    }
}

async fn serve_connection(stream: TcpStream, state: Arc<State>) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(route(request, &state).await) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn route(request: Request<Incoming>, state: &State) -> Response<Full<Bytes>> {
    let loader = &state.loader;
    match (request.method(), request.uri().path()) {
        (&Method::GET, fetcher_api::HEALTH_ROUTE) => respond(StatusCode::OK, "ok\n"),
        (&Method::GET, fetcher_api::READY_ROUTE) if loader.has_loaded() => {
            respond(StatusCode::OK, "ok\n")
        }
        (&Method::GET, fetcher_api::READY_ROUTE) => {
            respond(StatusCode::SERVICE_UNAVAILABLE, "no function is loaded\n")
        }
        (&Method::GET, fetcher_api::DRAIN_ROUTE) => drain(state).await,
        (&Method::GET, path) if WEBSOCKET_ROUTES.contains(&path) => respond(StatusCode::OK, ""),
        // Boxed, so that a probe does not allocate a load's state.
        (&Method::POST, fetcher_api::ROUTE) => match Box::pin(load(request, loader)).await {
            Ok(fetch_time) => {
                let micros = u64::try_from(fetch_time.as_micros()).unwrap_or(u64::MAX);
                let mut response = respond(StatusCode::OK, "");
                response.headers_mut().insert(fetcher_api::FETCH_TIME_HEADER, micros.into());
                response
            }
            Err(failure) => failure_response(&failure),
        },
        (
            _,
            fetcher_api::HEALTH_ROUTE
            | fetcher_api::READY_ROUTE
            | fetcher_api::DRAIN_ROUTE
            | fetcher_api::ROUTE,
        ) => respond(StatusCode::METHOD_NOT_ALLOWED, ""),
        _ => respond(StatusCode::NOT_FOUND, ""),
    }
}

async fn drain(State { loader, drains }: &State) -> Response<Full<Bytes>> {
    let Ok(_permit) = drains.try_acquire() else {
        return respond(StatusCode::TOO_MANY_REQUESTS, "too many drains are waiting\n");
    };
    sleep(drain::PROPAGATION_DELAY).await;
    if loader.has_loaded() {
        let settings = loader.settings();
        drain::wait(&settings.sockets_dir, settings.runtime.port()).await;
    }
    respond(StatusCode::OK, "")
}

async fn load(request: Request<Incoming>, loader: &Loader) -> Result<Duration, Failure> {
    let body = signed_body(request, loader.settings()).await?;
    let load: Load = serde_json::from_slice(&body)
        .map_err(|error| Failure::new(Reason::InvalidRequest, error))?;
    let (tenant, function) = (&load.function.namespace, &load.function.name);
    let started = Instant::now();
    let outcome = loader.load(&load).await;
    match &outcome {
        Ok(_) => tracing::info!(tenant, function, took = ?started.elapsed(), "loaded"),
        Err(failure) => tracing::warn!(tenant, function, %failure, "not loaded"),
    }
    outcome
}

/// A body that cannot be read in full cannot be verified, so that too is unauthorized.
async fn signed_body(request: Request<Incoming>, settings: &Settings) -> Result<Bytes, Failure> {
    let (head, body) = request.into_parts();
    let Ok(Ok(body)) = timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await
    else {
        let message =
            format!("the body must arrive within {READ_TIMEOUT:?} and {MAX_BODY_BYTES} bytes");
        return Err(Failure::new(Reason::Unauthorized, message));
    };
    let body = body.to_bytes();
    let signature =
        head.headers.get(fetcher_api::SIGNATURE_HEADER).and_then(|text| text.to_str().ok());
    settings
        .verifier
        .verify(signature.unwrap_or_default(), &settings.pod_uid, &body, SystemTime::now())
        .map_err(|refusal| Failure::new(Reason::Unauthorized, refusal))?;
    Ok(body)
}

fn failure_response(failure: &Failure) -> Response<Full<Bytes>> {
    let status = match failure.reason {
        Reason::Unauthorized => StatusCode::UNAUTHORIZED,
        Reason::InvalidRequest => StatusCode::BAD_REQUEST,
        Reason::AlreadyLoaded | Reason::PackageChanged | Reason::ConfigChanged => {
            StatusCode::CONFLICT
        }
        Reason::PackageNotFound
        | Reason::SecretNotFound
        | Reason::ConfigMapNotFound
        | Reason::ChecksumMismatch
        | Reason::InvalidArchive
        | Reason::NotSupported => StatusCode::UNPROCESSABLE_ENTITY,
        Reason::Forbidden
        | Reason::ApiUnavailable
        | Reason::DownloadFailed
        | Reason::LoadFailed => StatusCode::BAD_GATEWAY,
        Reason::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        Reason::WriteFailed | Reason::BuildFailed | Reason::UploadFailed | Reason::Unknown => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
    };
    let mut response = respond(status, serde_json::json!(failure).to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn respond(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests;
