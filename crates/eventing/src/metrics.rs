//! The counters of `eventing`. `census.rs` has the gauges.

use event_store::{Error, Store};
use prometheus_client::metrics::{counter::Counter, family::Family};
use runtime::{Metrics, metrics::counter};

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

/// Clones share the counters.
#[derive(Clone)]
pub struct EventMetrics {
    accepted: Counters,
    refused: Counters,
    deliveries: Counters,
}

impl EventMetrics {
    pub fn new(metrics: &Metrics, store: &Store) -> Self {
        let (store, help) = (store.clone(), "Transactions begun on the event store.");
        let transactions = move || vec![(Vec::new(), counter(store.transactions()))];
        metrics.series("fissile_event_store_transactions", help, transactions);
        let add = |name, help| metrics.add(name, help, Counters::default());
        Self {
            accepted: add(
                "fissile_events_accepted",
                "Calls and events that were stored, by source.",
            ),
            refused: add(
                "fissile_events_refused",
                "Calls and events that were not stored, by reason.",
            ),
            deliveries: add("fissile_event_deliveries", "Attempts at stored calls, by outcome."),
        }
    }

    pub fn accepted(&self, source: &'static str, count: usize) {
        self.accepted.get_or_create(&[("source", source)]).inc_by(count as u64);
    }

    pub fn refused(&self, error: &Error) {
        let reason = match error {
            Error::OverQuota(limit) => limit.name(),
            Error::DiskFull => "disk_full",
            Error::Unavailable(_) => "store_unavailable",
        };
        self.refused.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn delivered(&self, outcome: &'static str) {
        self.deliveries.get_or_create(&[("outcome", outcome)]).inc();
    }
}
