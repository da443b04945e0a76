//! The connector's client of the tenant API.

use std::{error::Error, path::PathBuf, time::Duration};

use bytes::{Bytes, BytesMut};
use connector_api::{ADD_DEAD_LETTER_PATH, Config, DeadLetter, MESSAGES_PATH, OUTCOME, RESPONDED};
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use model::{Fault, events::TOKEN, reasons};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::broker::describe;

/// The function's own time limit normally ends the wait.
const CALL_TIMEOUT: Duration = Duration::from_hours(24);
const STORE_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Probes find a router whose node is lost.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The kubelet renews the token minutes before it expires.
const TOKEN_LIFETIME: Duration = Duration::from_secs(10);
/// As many as a router passes on, and its own.
const MAX_RESPONSE_HEADERS: usize = 512;
const MAX_REFUSAL_BYTES: usize = 4 << 10;

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub is_truncated: bool,
}

/// How a call ended. Each text is a cause.
pub enum Outcome {
    Responded(Response),
    /// The function got the request, and gave no whole response.
    MaybeRan(String),
    /// The connection to the router broke before any response.
    Interrupted(String),
    NotRun(String),
    /// A router will never take this message.
    Unacceptable(String),
}

pub struct TenantApi {
    client: Client<HttpConnector, Full<Bytes>>,
    host: String,
    token_file: PathBuf,
    token: Mutex<Option<(Instant, HeaderValue)>>,
}

impl Response {
    /// The platform's own words for a failure.
    fn cause(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let words = ["message", "limit", "reason"].iter().find_map(|field| body[field].as_str());
        let words = words.or(self.status.canonical_reason()).unwrap_or_default();
        format!("{} {words}", self.status.as_u16())
    }
}

impl TenantApi {
    pub fn new(config: &Config) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE_INTERVAL));
        connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        connector.set_keepalive_retries(Some(3));
        let mut client = Client::builder(TokioExecutor::new());
        client.http1_max_headers(MAX_RESPONSE_HEADERS);
        Self {
            client: client
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .build(connector),
            host: config.tenant_api.clone(),
            token_file: config.token_file.clone(),
            token: Mutex::default(),
        }
    }

    pub fn url_of(&self, function: &str) -> String {
        format!("http://{}{MESSAGES_PATH}{function}", self.host)
    }

    /// Keeps at most `max_bytes` of the response's body.
    pub async fn call(
        &self,
        function: &str,
        headers: &HeaderMap,
        body: &Bytes,
        max_bytes: usize,
    ) -> Outcome {
        let sent =
            timeout(CALL_TIMEOUT, self.post(self.url_of(function), headers, body, max_bytes));
        let response = match sent.await {
            Ok(Ok(response)) => response,
            Ok(Err(outcome)) => return outcome,
            Err(_) => return Outcome::MaybeRan("the call did not end within a day".to_owned()),
        };
        match (response.headers.get(OUTCOME), response.status.as_u16()) {
            (Some(outcome), _) if outcome == RESPONDED => Outcome::Responded(response),
            (Some(_), _) => Outcome::MaybeRan(response.cause()),
            (None, 400 | 413 | 431) => Outcome::Unacceptable(response.cause()),
            (None, _) => Outcome::NotRun(response.cause()),
        }
    }

    pub async fn add_dead_letter(
        &self,
        function: &str,
        letter: &DeadLetter,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<(), Fault> {
        let query = serde_urlencoded::to_string(letter).unwrap_or_default();
        let url = format!("http://{}{ADD_DEAD_LETTER_PATH}{function}?{query}", self.host);
        let Ok(Ok(response)) =
            timeout(STORE_TIMEOUT, self.post(url, headers, body, MAX_REFUSAL_BYTES)).await
        else {
            return Err(Fault::new(reasons::STORE_UNAVAILABLE, "the tenant API did not answer"));
        };
        let reason = match response.status {
            StatusCode::ACCEPTED => return Ok(()),
            StatusCode::NOT_IMPLEMENTED => reasons::EVENTING_DISABLED,
            StatusCode::TOO_MANY_REQUESTS => reasons::QUEUE_FULL,
            _ => reasons::STORE_UNAVAILABLE,
        };
        Err(Fault::new(reason, response.cause()))
    }

    async fn post(
        &self,
        url: String,
        headers: &HeaderMap,
        body: &Bytes,
        max_bytes: usize,
    ) -> Result<Response, Outcome> {
        let request = Request::post(url).body(Full::new(body.clone()));
        let mut request = request.map_err(|error| Outcome::NotRun(error.to_string()))?;
        *request.headers_mut() = headers.clone();
        let token = self
            .token()
            .map_err(|error| Outcome::NotRun(format!("cannot read the token: {error}")))?;
        request.headers_mut().insert(TOKEN, token);
        let response = self.client.request(request).await.map_err(|error| {
            let cause = format!("the tenant API did not answer: {}", describe(&error));
            if error.is_connect() { Outcome::NotRun(cause) } else { Outcome::Interrupted(cause) }
        })?;
        // The whole response is read, since hanging up might stop the function's work.
        let (head, mut body) = response.into_parts();
        let (mut kept, mut is_truncated) = (BytesMut::new(), false);
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|_| Outcome::MaybeRan("the response broke off".to_owned()))?;
            let chunk = frame.into_data().unwrap_or_default();
            let fits = chunk.len().min(max_bytes - kept.len());
            kept.extend_from_slice(&chunk[..fits]);
            is_truncated |= fits < chunk.len();
        }
        Ok(Response {
            status: head.status,
            headers: head.headers,
            body: kept.freeze(),
            is_truncated,
        })
    }

    fn token(&self) -> Result<HeaderValue, Box<dyn Error>> {
        let mut cached = self.token.lock();
        if let Some((_, token)) = cached.as_ref().filter(|(at, _)| at.elapsed() < TOKEN_LIFETIME) {
            return Ok(token.clone());
        }
        let token = HeaderValue::try_from(std::fs::read_to_string(&self.token_file)?.trim())?;
        *cached = Some((Instant::now(), token.clone()));
        Ok(token)
    }
}
