//! The issuers that the operator allows, and their keys, which OpenID Connect discovery finds.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{
    HeaderMap, Request,
    header::{ACCEPT, CACHE_CONTROL, USER_AGENT},
};
use http_body_util::{BodyExt, Empty, Limited};
use model::{Fault, reasons};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::key_set::KeySet;

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 256 << 10;
/// Tokens with made-up key IDs must not turn into a flood of requests to the issuer.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// So a key that the issuer has withdrawn works for at most this long.
const MAX_INTERVAL: Duration = Duration::from_mins(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// How long the last keys are trusted while the issuer is down.
const MAX_STALENESS: Duration = Duration::from_hours(24);

type Client = outbound::Client<Empty<Bytes>>;

pub struct Issuers {
    /// URLs. One that ends in `/*` stands for all below it.
    allowed: Vec<String>,
    client: Option<Client>,
    known: Mutex<HashMap<String, Weak<Issuer>>>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct Fetched {
    pub keys: Option<Arc<KeySet>>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// When the last attempt began.
    attempted: Option<Instant>,
}

/// Its keys are kept current for as long as a policy refers to it.
pub(crate) struct Issuer {
    pub fetched: watch::Receiver<Fetched>,
    refresh: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Issuers {
    /// `client` is called only if some issuer is allowed, since a client's CA roots take memory.
    pub fn new(
        allowed: Vec<String>,
        client: impl FnOnce() -> anyhow::Result<Client>,
    ) -> anyhow::Result<Self> {
        for url in &allowed {
            ensure!(
                is_plain_url(url.strip_suffix("/*").unwrap_or(url)),
                "the allowed issuer {url:?} is not a URL such as https://id.example.com, or such a URL and /*"
            );
        }
        let client = (!allowed.is_empty()).then(client).transpose()?;
        Ok(Self { allowed, client, known: Mutex::default(), changes: watch::Sender::new(()) })
    }

    /// Changes when an issuer starts or stops failing.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn failing(&self) -> usize {
        let known: Vec<_> = self.known.lock().values().filter_map(Weak::upgrade).collect();
        known.iter().filter(|issuer| issuer.fetched.borrow().error.is_some()).count()
    }

    pub(crate) fn get(&self, url: &str) -> Result<Arc<Issuer>, Fault> {
        let allows = |allowed: &String| match allowed.strip_suffix('*') {
            Some(start) => url.starts_with(start) && is_plain_url(url),
            None => allowed.trim_end_matches('/') == url.trim_end_matches('/'),
        };
        let client = self.client.as_ref().filter(|_| self.allowed.iter().any(allows)).ok_or_else(|| {
            let message = format_args!(
                "spec.jwt.issuer: the operator's router.allowedIssuers does not list {url:?}; or give its keys in spec.jwt.jwks"
            );
            Fault::new(reasons::ISSUER_NOT_ALLOWED, message)
        })?;
        let mut known = self.known.lock();
        if let Some(issuer) = known.get(url).and_then(Weak::upgrade) {
            return Ok(issuer);
        }
        let ((sender, fetched), refresh) =
            (watch::channel(Fetched::default()), Arc::<Notify>::default());
        let task =
            follow(client.clone(), url.to_owned(), sender, refresh.clone(), self.changes.clone());
        let issuer = Arc::new(Issuer {
            fetched,
            refresh,
            _task: AbortOnDropHandle::new(tokio::spawn(task)),
        });
        known.retain(|_, issuer| issuer.strong_count() > 0);
        known.insert(url.to_owned(), Arc::downgrade(&issuer));
        Ok(issuer)
    }
}

/// With nothing by which a tenant could leave the path that the operator has allowed.
fn is_plain_url(url: &str) -> bool {
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or_default();
    rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && !rest.contains("..")
        && rest.chars().all(|c| c.is_ascii_alphanumeric() || "-._~/:[]".contains(c))
}

impl Issuer {
    /// Waits for an attempt that begins after now.
    pub async fn refresh(&self) {
        let (asked, mut fetched) = (Instant::now(), self.fetched.clone());
        self.refresh.notify_one();
        let attempt = fetched.wait_for(|fetched| fetched.attempted >= Some(asked));
        drop(timeout(MIN_INTERVAL + FETCH_TIMEOUT, attempt).await);
    }
}

async fn follow(
    client: Client,
    url: String,
    fetched: watch::Sender<Fetched>,
    refresh: Arc<Notify>,
    changes: watch::Sender<()>,
) {
    let mut succeeded = Instant::now();
    loop {
        let (attempted, mut pause) = (Instant::now(), RETRY_INTERVAL);
        let result = timeout(FETCH_TIMEOUT, discover(&client, &url)).await;
        let result =
            result.unwrap_or_else(|_| Err(anyhow!("it did not answer within {FETCH_TIMEOUT:?}")));
        let health = |it: &Fetched| (it.keys.is_some(), it.error.is_some());
        let before = health(&fetched.borrow());
        fetched.send_modify(|fetched| {
            fetched.attempted = Some(attempted);
            match result {
                Ok((keys, max_age)) => {
                    (succeeded, pause, fetched.error) = (attempted, max_age, None);
                    // The same keys keep their `Arc`, and so their verified tokens.
                    if fetched.keys.as_deref() != Some(&keys) {
                        fetched.keys = Some(Arc::new(keys));
                    }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    if fetched.error.is_none() {
                        tracing::warn!(issuer = url, error, "cannot fetch an issuer's keys");
                    }
                    fetched.error = Some(error);
                    fetched.keys.take_if(|_| succeeded.elapsed() > MAX_STALENESS);
                }
            }
        });
        if health(&fetched.borrow()) != before {
            changes.send_replace(());
        }
        sleep(MIN_INTERVAL).await;
        drop(timeout(pause.saturating_sub(MIN_INTERVAL), refresh.notified()).await);
    }
}

/// Returns the keys, and how long they may be cached.
async fn discover(client: &Client, issuer: &str) -> anyhow::Result<(KeySet, Duration)> {
    let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let (_, configuration) = get(client, &url).await.with_context(|| format!("GET {url}"))?;
    let named = configuration["issuer"].as_str().unwrap_or_default();
    ensure!(named == issuer, "{url} names the issuer {named:.200}");
    let url =
        configuration["jwks_uri"].as_str().with_context(|| format!("{url} has no jwks_uri"))?;
    ensure!(
        url.starts_with("https://") || issuer.starts_with("http://"),
        "its jwks_uri is not https"
    );
    let (headers, keys) = get(client, url).await.context("GET of its jwks_uri")?;
    let keys = KeySet::parse(keys).map_err(|cause| anyhow!("its jwks_uri {cause}"))?;
    Ok((
        keys,
        max_age(&headers).map_or(MAX_INTERVAL, |age| age.clamp(RETRY_INTERVAL, MAX_INTERVAL)),
    ))
}

fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let mut directives = headers.get(CACHE_CONTROL)?.to_str().ok()?.split(',');
    directives
        .find_map(|it| it.trim().strip_prefix("max-age=")?.parse().ok())
        .map(Duration::from_secs)
}

/// It follows no redirect, which could lead to an address that the operator has not allowed.
async fn get(client: &Client, url: &str) -> anyhow::Result<(HeaderMap, Value)> {
    let request =
        Request::get(url).header(ACCEPT, "application/json").header(USER_AGENT, "fissile");
    let (head, body) = client.send(request.body(Empty::new())?).await?.into_parts();
    ensure!(head.status == 200, "it gave {}", head.status);
    let body = Limited::new(body, MAX_DOCUMENT_BYTES)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    Ok((head.headers, serde_json::from_slice(&body.to_bytes()).context("it is not JSON")?))
}
