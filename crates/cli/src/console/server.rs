//! The console's HTTP server. It runs on one thread, in one task.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

use super::{Console, routes};

const MAX_CONNECTIONS: usize = 128;
const MAX_FORM_BYTES: usize = 4 << 20;
const FORM_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// With these, even markup that had escaped could load nothing and run nothing.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub type Answer = Response<Full<Bytes>>;

pub fn answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Never returns.
pub async fn serve(listener: TcpListener, console: &Console) {
    let accepted = stream::repeat(&listener).then(TcpListener::accept);
    let connections = accepted.for_each_concurrent(MAX_CONNECTIONS, |accepted| async move {
        let Ok((socket, _)) = accepted else { return sleep(ACCEPT_RETRY_DELAY).await };
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(handle(console, request).await) });
        // With a timer, hyper closes a connection that sends no request for 30 s.
        let mut builder = http1::Builder::new();
        _ = builder.timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await;
    });
    connections.await;
}

async fn handle(console: &Console, request: Request<Incoming>) -> Answer {
    let refuse = |status, cause: &'static str| answer(status, "text/plain; charset=utf-8", cause);
    let (head, body) = request.into_parts();
    let path = match console.guard.check(&head) {
        Ok(path) => path,
        Err(cause) => return refuse(StatusCode::FORBIDDEN, cause),
    };
    match timeout(FORM_TIMEOUT, Limited::new(body, MAX_FORM_BYTES).collect()).await {
        Ok(Ok(form)) => routes::respond(console, &head, path, &form.to_bytes()).await,
        _ => refuse(StatusCode::PAYLOAD_TOO_LARGE, "The form is larger than 4 MiB, or broke off."),
    }
}
