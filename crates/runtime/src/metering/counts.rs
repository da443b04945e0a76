//! Usage that only this process has seen, such as a router's calls.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use rpc::v1::{UsageAmounts, UsageBatch};

use super::{Sums, UsageStore, flush_before_exit, flush_regularly, hour_of, records};
use crate::Metrics;

const BATCH_RECORDS: usize = 1000;
/// Bounds the memory during an outage of the store. A tenant's further functions are then summed
/// under no function, so that only the detail is lost.
const MAX_DETAILED_RECORDS: usize = 100_000;
const MAX_RECORDS: usize = 2 * MAX_DETAILED_RECORDS;

pub struct CountMeter {
    store: Arc<dyn UsageStore>,
    sums: Mutex<Sums>,
    /// Its records are sent again, unchanged, until the store has confirmed them.
    batch: tokio::sync::Mutex<UsageBatch>,
    dropped: Counter,
}

impl CountMeter {
    pub fn new(store: Arc<dyn UsageStore>, metrics: &Metrics) -> Arc<Self> {
        let help =
            "Usage records that were dropped, because the event store was down for too long.";
        let batch = UsageBatch {
            source: format!("{:032x}", fastrand::u128(..)),
            to: 1,
            ..Default::default()
        };
        let dropped = metrics.add("fissile_usage_records_dropped", help, Counter::default());
        Arc::new(Self { store, sums: Mutex::default(), batch: batch.into(), dropped })
    }

    pub fn add(&self, tenant: &str, function: &Arc<str>, amounts: UsageAmounts) {
        let Some(tenant) = self.store.tenant(tenant) else { return };
        let (mut sums, mut key) = (
            self.sums.lock(),
            (tenant.uid, tenant.name, function.clone(), hour_of(self.store.now())),
        );
        if sums.len() >= MAX_DETAILED_RECORDS && !sums.contains_key(&key) {
            key.2 = Arc::default();
        }
        if sums.len() < MAX_RECORDS || sums.contains_key(&key) {
            *sums.entry(key).or_default() += amounts;
        } else {
            self.dropped.inc();
        }
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        flush_regularly(|| self.flush()).await
    }

    pub async fn finish(&self) {
        flush_before_exit(&*self.store, || self.flush()).await
    }

    pub(super) async fn flush(&self) -> anyhow::Result<()> {
        let mut batch = self.batch.lock().await;
        let mut is_last = false;
        while !is_last {
            if batch.records.is_empty() {
                let mut sums = self.sums.lock();
                batch.records = records(sums.extract_if(|_, _| true).take(BATCH_RECORDS));
                is_last = sums.is_empty();
                sums.shrink_to(BATCH_RECORDS);
            }
            if !batch.records.is_empty() {
                self.store.add(batch.clone()).await?;
                (batch.from, batch.to, batch.records) = (batch.to, batch.to + 1, Vec::new());
            }
        }
        Ok(())
    }
}
