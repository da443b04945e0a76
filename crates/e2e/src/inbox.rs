//! A server to which functions relay their calls, so that a test sees each one and decides its
//! answer, even when no caller waits for it.

use std::{net::SocketAddr, sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use axum::{Router, extract::DefaultBodyLimit, serve::ListenerExt};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{Function, NODE_IP, Namespace, RELAY, eventually};

#[derive(Clone, Debug)]
pub struct Received {
    pub method: Method,
    pub target: String,
    pub body: Bytes,
    pub at: Instant,
    headers: HeaderMap,
}

impl Received {
    /// Its value, or "".
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Null unless the body is JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn function(&self) -> &str {
        self.header("x-fission-function-name")
    }
}

/// Gives a call's status, or `None` to hold the call until there is another rule.
type Rule = Arc<dyn Fn(&Received) -> Option<u16> + Send + Sync>;

/// It answers with `re: ` and the request's body, and by default with 200.
pub struct Inbox {
    address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
    rule: watch::Sender<Rule>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Inbox {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((NODE_IP, 0)).await?;
        let (address, received) = (listener.local_addr()?, Arc::<Mutex<Vec<_>>>::default());
        let (rule, mut rules) = watch::channel::<Rule>(Arc::new(|_| Some(200)));
        let record = received.clone();
        let answer = move |method, uri: Uri, headers, body| async move {
            let call =
                Received { method, target: uri.to_string(), headers, body, at: Instant::now() };
            record.lock().push(call.clone());
            let decided = rules.wait_for(|rule| rule(&call).is_some()).await;
            let status = decided.ok().and_then(|rule| StatusCode::from_u16(rule(&call)?).ok());
            (status.unwrap_or(StatusCode::BAD_GATEWAY), format!("re: {}", call.text()))
        };
        let routes = Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, received, rule, _server: AbortOnDropHandle::new(server) })
    }

    /// The code of a function that relays to this inbox.
    pub fn code(&self) -> String {
        format!("{RELAY}{}", self.address)
    }

    pub fn function<'a>(&self, tenant: &'a Namespace<'_>, name: &str) -> Function<'a> {
        tenant.function(name).code(self.code())
    }

    pub fn answer(&self, rule: impl Fn(&Received) -> Option<u16> + Send + Sync + 'static) {
        self.rule.send_replace(Arc::new(rule));
    }

    /// Removes and returns all that has arrived.
    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock())
    }

    pub fn of(&self, function: &str) -> Vec<Received> {
        self.received.lock().iter().filter(|call| call.function() == function).cloned().collect()
    }

    /// Waits until a function has had at least this many calls, and returns all of them.
    pub async fn calls(&self, function: &str, count: usize) -> Result<Vec<Received>> {
        eventually(&format!("{count} calls of {function}"), async || {
            let calls = self.of(function);
            ensure!(
                calls.len() >= count,
                "there were {}: {:.2000}",
                calls.len(),
                format!("{calls:?}")
            );
            Ok(calls)
        })
        .await
    }
}
