//! Samples the size of each tenant's archives, which storagesvc exports as a metric.

use std::{collections::HashMap, time::Duration};

use anyhow::ensure;
use bytes::Bytes;
use event_store::{Store, UsageKey, UsageRecord};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use ns_lifecycle::{Cache, NamespaceView};
use rpc::HOUR_SECONDS;
use tokio::time::{sleep, timeout};

const URL: &str = "http://storagesvc:8080/metrics";
const SERIES: &str = "fissile_tenant_stored_bytes{tenant=\"";
const INTERVAL: Duration = Duration::from_secs(15);
const MAX_PAGE_BYTES: usize = 64 << 20;
const BATCH_RECORDS: usize = 1000;

pub struct StoredBytes {
    pub store: Store,
    pub namespaces: Cache<NamespaceView>,
}

impl StoredBytes {
    /// Never returns.
    pub async fn run(&self) {
        let (mut hour, mut recorded) = (0, HashMap::new());
        loop {
            let now = self.store.now() / 1000 / HOUR_SECONDS * HOUR_SECONDS;
            if std::mem::replace(&mut hour, now) != now {
                recorded.clear();
            }
            if let Ok(Err(error)) = timeout(INTERVAL, self.sample(hour, &mut recorded)).await {
                tracing::debug!(%error, "cannot record stored bytes");
            }
            sleep(INTERVAL).await;
        }
    }

    /// Writes only the sizes that exceed those `recorded` in this hour, by the namespace's UID.
    async fn sample(&self, hour: i64, recorded: &mut HashMap<String, u64>) -> anyhow::Result<()> {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let (head, body) = client.get(http::Uri::from_static(URL)).await?.into_parts();
        ensure!(head.status.is_success(), "storagesvc gave {}", head.status);
        let page = Limited::new(body, MAX_PAGE_BYTES)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?
            .to_bytes();
        let grown = str::from_utf8(&page)?.lines().filter_map(|line| {
            let (name, bytes) = line.strip_prefix(SERIES)?.split_once("\"} ")?;
            let (tenant_uid, bytes) =
                (self.namespaces.get("", name)?.identity.uid.to_string(), bytes.parse().ok()?);
            (recorded.get(&tenant_uid) < Some(&bytes)).then(|| UsageRecord {
                key: UsageKey { hour, tenant_uid, function: String::new() },
                tenant_name: name.to_owned(),
                amounts: [0, 0, 0, 0, 0, 0, bytes],
            })
        });
        for batch in Vec::from_iter(grown).chunks(BATCH_RECORDS) {
            // A maximum may be written twice, so this source stays at one position.
            self.store.add_usage("archives".to_owned(), [0, 0], batch.to_vec()).await?;
            recorded.extend(batch.iter().map(|it| (it.key.tenant_uid.clone(), it.amounts[6])));
        }
        Ok(())
    }
}
