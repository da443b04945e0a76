//! Follows one connector's reports. A connector has no right in Kubernetes, so it is asked.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use connector_api::{MAX_STATUS_WAIT, Report, STATUS_ROUTE};
use http::{Request, header::HOST};
use http_body_util::{BodyExt, Full, Limited};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::effects::load::handshake;

/// A tenant's pod could answer at once every time, with another state each time.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
const MAX_REPORT_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub enum Latest {
    #[default]
    NotYet,
    Report(Report),
    Silent,
}

/// Asks until it is dropped.
pub struct Follower {
    pub latest: Arc<Mutex<Latest>>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    /// `on_change` is called when the connector's health may have changed.
    pub fn start(address: SocketAddr, on_change: impl Fn() + Send + 'static) -> Self {
        let latest = Arc::<Mutex<Latest>>::default();
        Self {
            _task: AbortOnDropHandle::new(tokio::spawn(follow(address, latest.clone(), on_change))),
            latest,
        }
    }
}

async fn follow(address: SocketAddr, latest: Arc<Mutex<Latest>>, on_change: impl Fn()) {
    let (mut version, mut heard_at) = (None, Instant::now());
    loop {
        let next =
            match timeout(MAX_STATUS_WAIT + ANSWER_TIMEOUT, ask(address, version.take())).await {
                Ok(Ok(report)) => {
                    (version, heard_at) = (Some(report.version), Instant::now());
                    Some(Latest::Report(report))
                }
                _ => (heard_at.elapsed() >= SILENCE_LIMIT).then_some(Latest::Silent),
            };
        if let Some(next) = next {
            let before = std::mem::replace(&mut *latest.lock(), next.clone());
            match (before, next) {
                (Latest::Report(old), Latest::Report(new)) if old.health == new.health => {}
                (Latest::Silent, Latest::Silent) => {}
                _ => on_change(),
            }
        }
        sleep(MIN_INTERVAL).await;
    }
}

async fn ask(address: SocketAddr, known: Option<u64>) -> anyhow::Result<Report> {
    let (mut sender, _connection) = handshake(TcpStream::connect(address).await?).await?;
    let query = known.map(|version| format!("?after={version}")).unwrap_or_default();
    let request = Request::get(format!("{STATUS_ROUTE}{query}")).header(HOST, address.to_string());
    let body = sender.send_request(request.body(Full::default())?).await?.into_body();
    let body =
        Limited::new(body, MAX_REPORT_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}
