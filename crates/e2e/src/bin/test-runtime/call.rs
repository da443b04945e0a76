//! Calls to the loaded function.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::{SocketAddr, UdpSocket};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use e2e::{Echo, hex};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use ring::digest;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{ErrorResponse, Runtime, error_response, forward};

const EVENT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_IDS: usize = 100_000;
static ZEROS: [u8; 64 * 1024] = [0; 64 * 1024];

#[derive(Default)]
pub struct Calls {
    counts: Mutex<Counts>,
    released: watch::Sender<HashSet<String>>,
}

#[derive(Default)]
struct Counts {
    in_flight: usize,
    peak: usize,
    begun: usize,
    seen: HashMap<String, usize>,
}

/// Counts as in flight until the answer's headers, or until the caller hangs up.
struct InFlight<'a>(&'a Calls);

impl Calls {
    /// Also returns how often the id has been seen.
    fn begin(&self, id: &str) -> (InFlight<'_>, usize) {
        let mut counts = self.counts.lock();
        counts.begun += 1;
        counts.in_flight += 1;
        counts.peak = counts.peak.max(counts.in_flight);
        if counts.seen.len() == MAX_IDS {
            counts.seen.clear();
        }
        let seen = counts.seen.entry(id.to_owned()).or_default();
        *seen += 1;
        (InFlight(self), *seen)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.counts.lock().in_flight -= 1;
    }
}

struct Options<'a>(&'a str);

impl Options<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        let mut pairs = self.0.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    fn parse<T: FromStr>(&self, name: &str) -> Result<Option<T>, ErrorResponse> {
        let value = self.text(name).map(str::parse).transpose();
        value.map_err(|_| error_response(format_args!("the option {name} has a bad value")))
    }
}

pub async fn answer(
    State(runtime): State<Arc<Runtime>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Result<Response, ErrorResponse> {
    let (head, body) = request.into_parts();
    let options = Options(head.uri.query().unwrap_or_default());
    if let Some(id) = options.text("release") {
        runtime.calls.released.send_if_modified(|released| released.insert(id.to_owned()));
        return Ok(().into_response());
    }
    let loaded = runtime.functions.called_by(&head.headers)?;
    if let Some(address) = loaded.code.strip_prefix(e2e::RELAY) {
        return forward::to(
            &format!("http://{address}{}", head.uri),
            Request::from_parts(head, body),
        )
        .await;
    }
    if let Some(path) = options.text("forward") {
        let url = std::env::var("FISSILE_URL").map_err(error_response)? + path;
        let mut request = Request::builder().method(&head.method);
        for (name, value) in &head.headers {
            if let Some(name) = name.as_str().strip_prefix("forward-") {
                request = request.header(name, value);
            }
        }
        return forward::to(&url, request.body(body).map_err(error_response)?).await;
    }
    if options.text("plain").is_some() {
        return Ok(loaded.code.clone().into_response());
    }
    if options.text("split").is_some() {
        let code = loaded.code.clone();
        let length = [("content-length", code.len())];
        // The server flushes the head while the body is not ready.
        let late = stream::once(async {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(code)
        });
        return Ok((length, Body::from_stream(late)).into_response());
    }
    if options.text("discard").is_some() {
        let count = async |sum, chunk: bytes::Bytes| Ok(sum + chunk.len());
        let length = body.into_data_stream().try_fold(0, count).await.map_err(error_response)?;
        return Ok(length.to_string().into_response());
    }
    let id = options.text("id").unwrap_or_default();
    let (_in_flight, seen) = runtime.calls.begin(id);
    if let Some(witness) = options.parse::<SocketAddr>("witness")? {
        let socket = UdpSocket::bind("0.0.0.0:0").map_err(error_response)?;
        socket
            .send_to(format!("{id} {}", loaded.code).as_bytes(), witness)
            .map_err(error_response)?;
    }
    if let Some(line) = options.text("print") {
        println!("{}", percent_encoding::percent_decode_str(line).decode_utf8_lossy());
    }
    if options.text("refuse").is_some() {
        return Ok((StatusCode::PAYLOAD_TOO_LARGE, [("connection", "close")]).into_response());
    }
    if options.text("hold").is_some() {
        let mut released = runtime.calls.released.subscribe();
        released.wait_for(|released| released.contains(id)).await.map_err(error_response)?;
    }
    if let Some(milliseconds) = options.parse("sleep")? {
        sleep(Duration::from_millis(milliseconds)).await;
    }
    if let Some(milliseconds) = options.parse("spin")? {
        let end = Instant::now() + Duration::from_millis(milliseconds);
        while Instant::now() < end {
            tokio::task::yield_now().await;
        }
    }
    if options.text("exit").is_some() {
        std::process::exit(1);
    }
    if options.text("upgrade").is_some() {
        let upgrade = head.extensions.get().cloned();
        return Ok(switch_protocols(
            upgrade.ok_or_else(|| error_response("no upgrade was asked for"))?,
        ));
    }
    if options.text("echo").is_some() {
        return Ok(body.into_response());
    }
    if let Some(count) = options.parse("events")? {
        return Ok(events(count));
    }
    if let Some(count) = options.parse("bytes")? {
        return Ok(zeros(count));
    }

    let (body_length, body_sha256) = measure(body).await?;
    let file =
        options.text("read").map(std::fs::read_to_string).transpose().map_err(error_response)?;
    let headers = head.headers.iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    let counts = runtime.calls.counts.lock();
    let echo = Echo {
        code: loaded.code.clone(),
        loaded_by: loaded.endpoint.to_owned(),
        entry_point: loaded.entry_point.clone(),
        pod: pod_name(),
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: headers.collect(),
        body_length,
        body_sha256,
        peer_port: peer.port(),
        in_flight: counts.in_flight,
        peak: counts.peak,
        calls: counts.begun,
        seen,
        file,
        variable: options.text("variable").and_then(|name| std::env::var(name).ok()),
    };
    let added = (0..options.parse("headers")?.unwrap_or(0)).map(|n| (format!("x-test-{n}"), "1"));
    Ok((options.parse("status")?.unwrap_or(StatusCode::OK), AppendHeaders(added), Json(echo))
        .into_response())
}

/// The host name is cut at 63 bytes, so it is only the fallback.
fn pod_name() -> String {
    let name = std::fs::read_to_string("/etc/podinfo/name");
    name.or_else(|_| std::env::var("HOSTNAME")).unwrap_or_default()
}

async fn measure(body: Body) -> Result<(usize, String), ErrorResponse> {
    let (mut length, mut hash) = (0, digest::Context::new(&digest::SHA256));
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(error_response)?;
        length += chunk.len();
        hash.update(&chunk);
    }
    Ok((length, hex(hash.finish())))
}

fn switch_protocols(upgrade: hyper::upgrade::OnUpgrade) -> Response {
    tokio::spawn(async move {
        let (mut from, mut to) = tokio::io::split(hyper_util::rt::TokioIo::new(upgrade.await?));
        anyhow::Ok(tokio::io::copy(&mut from, &mut to).await?)
    });
    let headers = [("connection", "upgrade"), ("upgrade", "websocket")];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

fn events(count: usize) -> Response {
    let events = stream::iter(0..count).then(async |number| {
        sleep(EVENT_INTERVAL).await;
        Ok::<_, Infallible>(format!("data: {number}\n\n"))
    });
    ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
}

fn zeros(count: usize) -> Response {
    let starts = (0..count).step_by(ZEROS.len());
    let chunks = starts.map(move |at| Ok::<_, Infallible>(&ZEROS[..ZEROS.len().min(count - at)]));
    Body::from_stream(stream::iter(chunks)).into_response()
}
