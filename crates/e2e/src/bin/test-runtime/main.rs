//! A Fission environment server for tests. Its "code" is text, and it answers with an [`e2e::Echo`].
//!
//! With [`e2e::CODE_VARIABLE`] set it needs no load, as a `container` function.
//!
//! It speaks HTTP/1.1 and h2c, and serves [`e2e::greeter`] on that service's paths.
//!
//! Code that starts with [`e2e::RELAY`] passes each call on to a test's own server.
//!
//! Otherwise, a call's query chooses what else happens, in this order:
//!
//! | Option | Effect |
//! |---|---|
//! | `release=ID` | lets the held call `ID` go on, and does not count as a call |
//! | `forward=PATH` | passes the call on to that path of `$FISSILE_URL`; a header `forward-NAME` becomes `NAME` |
//! | `plain` | answers with the code alone, at the least cost |
//! | `split` | the same, with the head and the body in separate writes |
//! | `discard` | answers with the length of the request's body |
//! | `id=ID` | names the call |
//! | `witness=ADDRESS` | sends a datagram with the id and the code there |
//! | `print=LINE` | writes a line to the log |
//! | `refuse` | answers 413 without reading the body, and closes the connection |
//! | `hold` | waits to be released |
//! | `sleep=MILLISECONDS` | waits |
//! | `spin=MILLISECONDS` | keeps a core busy |
//! | `exit` | ends the process without an answer |
//! | `upgrade` | answers 101, then sends back the bytes that it gets |
//! | `echo` | answers with the request's body, as it arrives |
//! | `events=N` | answers with N server-sent events, ten a second |
//! | `bytes=N` | answers with N zero bytes |
//! | `read=PATH` | adds the file to the answer |
//! | `variable=NAME` | adds the environment variable to the answer |
//! | `status=CODE` | sets the answer's status |
//! | `headers=N` | adds N headers to the answer |

mod call;
mod forward;
mod greeter;
mod load;

use std::sync::Arc;

use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use e2e::greeter::greeter_server::GreeterServer;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::{server::conn::auto, service::TowerToHyperService};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const MAX_HEADERS: usize = 200;

#[derive(Default)]
struct Runtime {
    functions: load::Functions,
    calls: call::Calls,
}

type ErrorResponse = (StatusCode, String);

fn error_response(cause: impl ToString) -> ErrorResponse {
    (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let runtime = Runtime::default();
    runtime.functions.load_from_variable()?;
    let routes = Router::new()
        .route("/specialize", post(load::version_1))
        .route("/v2/specialize", post(load::version_2))
        .route_service("/test.Greeter/{method}", GreeterServer::new(greeter::Greeter::default()))
        .fallback(call::answer)
        .with_state(Arc::new(runtime));
    // Stock runtimes listen on IPv4 only. A container must answer the kubelet on its first address.
    let is_container = std::env::var_os(e2e::CODE_VARIABLE).is_some();
    let listener =
        TcpListener::bind(if is_container { "[::]:8888" } else { "0.0.0.0:8888" }).await?;
    loop {
        let (stream, peer) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = terminate.recv() => return Ok(()),
        };
        // Only a broken socket refuses this, and serving it fails next.
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(routes.clone().layer(Extension(ConnectInfo(peer))));
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().max_headers(MAX_HEADERS);
        tokio::spawn(
            server.serve_connection_with_upgrades(TokioIo::new(stream), service).into_owned(),
        );
    }
}
