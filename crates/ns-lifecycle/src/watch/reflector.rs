//! A reflector: lists a kind into a store, then watches it, for as long as it is polled.
//!
//! kube's `watcher` does not report when a broken watch has resumed, and its backoff does not grow
//! while lists fail. Health reporting and low-traffic recovery need both.

use std::{fmt::Debug, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, TryStreamExt};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, error::Elapsed, sleep, timeout},
};

use super::{describe_error, store::Store};
use crate::Backoff;

const PAGE_SIZE: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A longer silence may mean a dead connection, so the watch is renewed. That is not a failure,
/// since the server sends no bookmark while no object of the kind changes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);
const REFUSAL_WINDOW: Duration = Duration::from_millis(200);
const WATCH_SECONDS: std::ops::Range<u32> = 240..290;
/// A watch that ends sooner counts as a failure, so that reconnects back off when a server closes
/// each watch at once.
const MIN_HEALTHY_WATCH_DURATION: Duration = Duration::from_secs(2);
/// How often an optional kind is looked for while it is not installed.
const ABSENT_POLL_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Health {
    /// Whether a list has ever completed.
    pub listed: bool,
    /// Why the cache may be stale now.
    pub error: Option<Arc<str>>,
    /// When the first of the current run of errors came.
    pub stale_since: Option<Instant>,
    /// The kind is optional, and the API server does not have it.
    pub is_absent: bool,
}

pub(super) struct Reflector<K, T> {
    pub api: Api<K>,
    /// The namespace that this reflector fills, or `None` for all.
    pub within: Option<Arc<str>>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// A kind that the API server does not have counts as having no objects.
    pub is_optional: bool,
    pub project: Arc<dyn Fn(K) -> T + Send + Sync>,
    pub store: Arc<Store<T>>,
    pub health: watch::Sender<Health>,
}

#[derive(Debug, thiserror::Error)]
enum WatchError {
    #[error("{}", describe_error(.0))]
    Kube(kube::Error),
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("the watch panicked")]
    Panicked,
}

impl From<kube::Error> for WatchError {
    fn from(error: kube::Error) -> Self {
        Self::Kube(error)
    }
}

impl From<Elapsed> for WatchError {
    fn from(_: Elapsed) -> Self {
        Self::TimedOut
    }
}

/// Whether a watch failed because the server no longer has its version, or does not have it yet,
/// as after a restore.
pub fn needs_relist(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status)
        if status.code == 410 || status.message.contains("Too large resource version"))
}

impl WatchError {
    fn needs_relist(&self) -> bool {
        matches!(self, Self::Kube(error) if needs_relist(error))
    }
}

impl<K, T> Reflector<K, T>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    T: PartialEq + 'static,
{
    pub async fn run(self) {
        let mut version = None;
        let mut failures = 0u32;
        loop {
            let (started, resumes) = (Instant::now(), version.is_some());
            let result = AssertUnwindSafe(self.follow(&mut version)).catch_unwind().await;
            let result = result.unwrap_or(Err(WatchError::Panicked));
            let was_good = started.elapsed() >= MIN_HEALTHY_WATCH_DURATION
                && self.health.borrow().error.is_none();
            failures = if was_good { 0 } else { failures };
            match result {
                Ok(()) if was_good => continue,
                Ok(()) => {}
                Err(WatchError::Kube(kube::Error::Api(status)))
                    if self.is_optional && status.code == 404 =>
                {
                    version = None;
                    self.store.write(|index| index.replace(self.within.as_deref(), Vec::new()));
                    let absent = Health { listed: true, is_absent: true, ..Health::default() };
                    self.health.send_replace(absent);
                    sleep(ABSENT_POLL_INTERVAL).await;
                    continue;
                }
                Err(failure) => {
                    version.take_if(|_| {
                        failure.needs_relist() || matches!(failure, WatchError::Panicked)
                    });
                    let error = failure.to_string();
                    let (kind, namespace) = (K::plural(&()), self.within.as_deref());
                    // It is normal for the resourceVersion of a rarely changing kind to expire.
                    if failure.needs_relist() && failures == 0 {
                        tracing::debug!(kind = &*kind, namespace, error, "listing again");
                    } else {
                        tracing::warn!(kind = &*kind, namespace, error, "watch failed");
                    }
                    self.health.send_modify(|health| {
                        health.error = Some(error.into());
                        health.stale_since.get_or_insert_with(Instant::now);
                    });
                }
            }
            failures = failures.saturating_add(1);
            // Every outage ends with expired versions. The server is back then, and another long
            // pause would leave this cache far behind the others.
            let has_expired = resumes && version.is_none();
            sleep(RETRY.pause(if has_expired { 1 } else { failures })).await;
        }
    }

    /// Lists if there is no version to resume from, then watches until the server ends it.
    async fn follow(&self, version: &mut Option<String>) -> Result<(), WatchError> {
        let version = match version {
            Some(version) => version,
            None => version.insert(self.list().await?),
        };
        let mut params = WatchParams::default().timeout(fastrand::u32(WATCH_SECONDS));
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        let from = version.clone();
        let mut events = pin!(timeout(REQUEST_TIMEOUT, self.api.watch(&params, &from)).await??);
        // A rejection arrives as the stream's first item, so wait for one before reporting health.
        match timeout(REFUSAL_WINDOW, events.try_next()).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(event))) => *version = self.apply(event)?,
            Ok(Err(error)) => return Err(error.into()),
            Err(_quiet) => {}
        }
        self.report_current();
        while let Some(event) =
            timeout(IDLE_TIMEOUT, events.try_next()).await.unwrap_or(Ok(None))?
        {
            *version = self.apply(event)?;
        }
        Ok(())
    }

    /// Stores one event, and returns the resourceVersion to resume from.
    fn apply(&self, event: WatchEvent<K>) -> Result<String, WatchError> {
        let (object, exists) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
            WatchEvent::Bookmark(bookmark) => return Ok(bookmark.metadata.resource_version),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let version = object.resource_version().unwrap_or_default();
        let projected = exists.then(|| (self.project)(object));
        self.store.write(|index| index.set(&namespace, &name, projected));
        Ok(version)
    }

    /// Nothing is stored before the last page, so a partial list removes nothing.
    async fn list(&self) -> Result<String, WatchError> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector.clone_from(&self.labels);
        params.field_selector.clone_from(&self.fields);
        let mut listed = Vec::new();
        loop {
            let page = timeout(REQUEST_TIMEOUT, self.api.list(&params)).await??;
            for object in page.items {
                let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
                listed.push((namespace.into(), name.into(), (self.project)(object)));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.store.write(|index| index.replace(self.within.as_deref(), listed));
                self.report_current();
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    fn report_current(&self) {
        self.health.send_replace(Health { listed: true, ..Health::default() });
    }
}
