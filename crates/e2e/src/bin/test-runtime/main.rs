//! A Fission environment server for tests. Its "code" is text, and it answers with an [`e2e::Echo`].
//!
//! With [`e2e::CODE_VARIABLE`] set it needs no load, as a `container` function.
//!
//! A call's query chooses what else happens, in this order:
//!
//! | Option | Effect |
//! |---|---|
//! | `release=ID` | lets the held call `ID` go on, and does not count as a call |
//! | `plain` | answers with the code alone, at the least cost |
//! | `id=ID` | names the call |
//! | `witness=ADDRESS` | sends a datagram with the id and the code there |
//! | `hold` | waits to be released |
//! | `sleep=MILLISECONDS` | waits |
//! | `exit` | ends the process without an answer |
//! | `upgrade` | answers 101, then sends back the bytes that it gets |
//! | `echo` | answers with the request's body, as it arrives |
//! | `events=N` | answers with N server-sent events, ten a second |
//! | `bytes=N` | answers with N zero bytes |
//! | `read=PATH` | adds the file to the answer |
//! | `variable=NAME` | adds the environment variable to the answer |
//! | `status=CODE` | sets the answer's status |

mod call;
mod load;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default)]
struct Runtime {
    functions: load::Functions,
    calls: call::Calls,
}

type Refusal = (StatusCode, String);

fn refusal(cause: impl ToString) -> Refusal {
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
        .fallback(call::answer)
        .with_state(Arc::new(runtime));
    let listener = TcpListener::bind("0.0.0.0:8888").await?.tap_io(|stream| {
        // Only a broken socket refuses this, and serving it fails next.
        let _ = stream.set_nodelay(true);
    });
    let server = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>());
    tokio::select! {
        outcome = server => outcome,
        _ = terminate.recv() => Ok(()),
    }
}
