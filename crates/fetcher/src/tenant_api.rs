//! Serves `$FISSILE_URL` on loopback, and forwards each request to the tenant API with the pod's
//! token, which the function's own container cannot read.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, HOST};
use http::uri::Authority;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use model::events::TOKEN;
use tcp_server::{Limits, WhenFull};
use tokio::net::{TcpListener, TcpStream};

use crate::client::{Client, Trust};

const MAX_CONNECTIONS: usize = 256;
const MAX_BUFFER_BYTES: usize = 64 * 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The called function's own time limit normally ends the wait.
const ANSWER_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub(crate) struct TenantApi {
    pub server: Authority,
    pub token_file: PathBuf,
}

impl TenantApi {
    pub(crate) async fn serve(self, listener: TcpListener) {
        let api = Arc::new(self);
        let limits = Limits {
            connections: MAX_CONNECTIONS,
            when_full: WhenFull::Wait,
            drain: Duration::ZERO,
        };
        let handle = move |stream, _, _| api.clone().serve_connection(stream);
        tcp_server::serve(listener, limits, Default::default(), handle).await;
    }

    /// The connection to the tenant API lasts as long as the function's own.
    async fn serve_connection(self: Arc<Self>, stream: TcpStream) {
        let client = Client::new(&Trust::NoRoots);
        let service = service_fn(|request| async {
            let response = match &client {
                Ok(client) => self.forward(client, request).await,
                Err(cause) => Err(cause.clone()),
            };
            Ok::<_, Infallible>(response.map_or_else(unreachable, |it| it.map(Either::Left)))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        if let Err(error) = connection.await {
            tracing::debug!(%error, "a function's connection failed");
        }
    }

    async fn forward(
        &self,
        client: &Client,
        request: Request<Incoming>,
    ) -> Result<Response<Incoming>, String> {
        // The kubelet renews the token, so it is read each time. The file is in memory.
        let token = std::fs::read_to_string(&self.token_file).map_err(|error| error.to_string())?;
        let (head, body) = request.into_parts();
        // The request's own host is ignored, so the token can go nowhere else.
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let url = format!("http://{}/{}", self.server, target.trim_start_matches('/'));
        let mut forwarded = Request::builder().method(head.method).uri(url);
        for (name, value) in &head.headers {
            if ![HOST, CONNECTION].contains(name) && name != TOKEN {
                forwarded = forwarded.header(name, value);
            }
        }
        let body = body.map_err(std::io::Error::other).boxed_unsync();
        client.send(forwarded.header(TOKEN, token.trim()), body, ANSWER_TIMEOUT).await
    }
}

fn unreachable(cause: String) -> Response<Either<Incoming, Full<Bytes>>> {
    let message = format!("the tenant API did not answer: {cause}");
    let body = serde_json::json!({ "component": "fetcher", "reason": "router_unavailable", "message": message });
    let mut response = Response::new(Either::Right(Full::new(body.to_string().into())));
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    for (name, value) in [("content-type", "application/json"), ("x-fission-component", "fetcher")]
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
