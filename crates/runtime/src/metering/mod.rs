//! Measures what tenants use, and sends it to `eventing` so that nothing counts twice.
//!
//! The store keeps a position for each source, and takes a batch only if the source is not yet
//! beyond the batch's start. For a [`CountMeter`], the source is one process and the position is a
//! batch number. For a [`TimeMeter`], all replicas share the source and the position is a time.

mod counts;
#[cfg(test)]
mod tests;
mod times;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use ns_lifecycle::{Cache, NamespaceView, Tenant};
use rpc::{
    HOUR_SECONDS,
    v1::{
        TenantId, UsageAmounts, UsageBatch, UsageRecord, usage_records_client::UsageRecordsClient,
    },
};
use tokio::time::{Instant, sleep, timeout};

use crate::{Component, PeerPool, Peers};
pub use counts::CountMeter;
pub use times::{Activity, Kind, TimeMeter};

/// A killed process loses at most this much.
const INTERVAL: Duration = Duration::from_secs(5);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping process waits for `eventing`, which an upgrade restarts at the same time.
const FINISH_TIMEOUT: Duration = Duration::from_secs(25);
/// The same, if `eventing` has no pod at all, as after an uninstall.
const ABSENCE_TIMEOUT: Duration = Duration::from_secs(5);
const FINISH_RETRY: Duration = Duration::from_millis(250);

/// What a meter needs of the cluster.
pub trait UsageStore: Send + Sync + 'static {
    /// Returns the source's position.
    fn add(&self, batch: UsageBatch) -> BoxFuture<'_, anyhow::Result<i64>>;
    fn has_pod(&self) -> bool;
    fn tenant(&self, name: &str) -> Option<Tenant>;
    /// Milliseconds since 1970.
    fn now(&self) -> i64;
}

pub(crate) struct Eventing {
    pool: PeerPool,
    peers: Peers,
    namespaces: Cache<NamespaceView>,
}

impl Eventing {
    pub fn new(peers: Peers, namespaces: Cache<NamespaceView>) -> Self {
        Self { pool: PeerPool::new(peers.clone(), Component::Eventing), peers, namespaces }
    }
}

impl UsageStore for Eventing {
    fn add(&self, batch: UsageBatch) -> BoxFuture<'_, anyhow::Result<i64>> {
        let add = |connection| async move { UsageRecordsClient::new(connection).add(batch).await };
        Box::pin(async { Ok(timeout(SEND_TIMEOUT, self.pool.call(None, add)).await??.position) })
    }

    fn has_pod(&self) -> bool {
        self.peers.all().iter().any(|peer| peer.component == Component::Eventing)
    }

    fn tenant(&self, name: &str) -> Option<Tenant> {
        Some(self.namespaces.get("", name)?.identity.clone())
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond()
    }
}

/// By the tenant's UID and name, the function and the hour.
type Sums = HashMap<(Arc<str>, Arc<str>, Arc<str>, i64), UsageAmounts>;

fn hour_of(millis: i64) -> i64 {
    millis / 1000 / HOUR_SECONDS * HOUR_SECONDS
}

fn records(sums: impl IntoIterator<Item = <Sums as IntoIterator>::Item>) -> Vec<UsageRecord> {
    let records = sums.into_iter().map(|((uid, name, function, hour), amounts)| UsageRecord {
        tenant: Some(TenantId { name: name.to_string(), uid: uid.to_string() }),
        function: function.to_string(),
        hour,
        amounts: Some(amounts),
    });
    records.collect()
}

/// Never returns. `eventing` reports its own outages, so a failure here is not worth a warning.
async fn flush_regularly<F: Future<Output = anyhow::Result<()>>>(flush: impl Fn() -> F) {
    loop {
        sleep(INTERVAL).await;
        if let Err(error) = flush().await {
            tracing::debug!(%error, "usage records wait for the event store");
        }
    }
}

async fn flush_before_exit<F: Future<Output = anyhow::Result<()>>>(
    store: &dyn UsageStore,
    flush: impl Fn() -> F,
) {
    let retrying = async {
        let mut last_seen = Instant::now();
        while flush().await.is_err() {
            if store.has_pod() {
                last_seen = Instant::now();
            } else if last_seen.elapsed() >= ABSENCE_TIMEOUT {
                return false;
            }
            sleep(FINISH_RETRY).await;
        }
        true
    };
    if timeout(FINISH_TIMEOUT, retrying).await != Ok(true) {
        tracing::warn!("stopping with usage that the event store has not taken");
    }
}
