//! The metrics of brokers' triggers, from their connectors' reports. The names are Fission's.

use std::{collections::BTreeMap, sync::Arc};

use connector_api::{Health, Report};
use ns_lifecycle::NamespaceManager;
use parking_lot::Mutex;
use prometheus_client::{encoding::EncodeMetric, metrics::TypedMetric};
use runtime::metrics::{MAX_SERIES_PER_TENANT, PerTenant, counter, gauge};

use super::reports::Latest;

/// A tenant's triggers by name, each with its connector's latest report.
#[derive(Default)]
pub struct Sources(pub BTreeMap<Arc<str>, Arc<Mutex<Latest>>>);

impl PartialEq for Sources {
    fn eq(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
    }
}

/// A value of the label `outcome`, or none, and how to read that series from a report.
type Series = (&'static str, fn(&Report) -> Option<u64>);

pub fn register(manager: &NamespaceManager, registry: &telemetry::Metrics) -> PerTenant<Sources> {
    let tenants = PerTenant::new(manager, registry);
    export(
        &tenants,
        ["fission_mqt_status", "1 while the trigger reads its broker and no message is blocked."],
        gauge,
        &[("", |it| Some((it.health == Health::Subscribed).into()))],
    );
    export(
        &tenants,
        ["fission_mqt_message_lag", "The messages that the broker holds for the trigger."],
        gauge,
        &[("", |it| it.lag)],
    );
    export(
        &tenants,
        ["fission_mqt_inprocess", "The messages that have been read and not yet acknowledged."],
        gauge,
        &[("", |it| Some(it.in_flight))],
    );
    export(
        &tenants,
        ["fission_mqt_messages_processed", "The messages that have ended, by outcome."],
        counter,
        &[
            ("succeeded", |it| Some(it.counts.succeeded)),
            ("error_topic", |it| Some(it.counts.sent_to_error_topic)),
            ("dead_letter", |it| Some(it.counts.dead_letters)),
        ],
    );
    export(
        &tenants,
        [
            "fissile_mqt_repeated_calls",
            "The calls that were made again, because they failed or reached no function.",
        ],
        counter,
        &[("retried", |it| Some(it.counts.retried)), ("deferred", |it| Some(it.counts.deferred))],
    );
    tenants
}

fn export<M: EncodeMetric + TypedMetric + 'static>(
    tenants: &PerTenant<Sources>,
    [name, help]: [&'static str; 2],
    metric: fn(u64) -> M,
    series: &'static [Series],
) {
    tenants.export(name, help, move |tenant, sources| {
        let mut sums = BTreeMap::<_, u64>::new();
        for (index, (trigger, latest)) in sources.0.iter().enumerate() {
            let trigger = if index < MAX_SERIES_PER_TENANT { &**trigger } else { "" };
            let report = if let Latest::Report(it) = &*latest.lock() {
                it.clone()
            } else {
                Report::default()
            };
            for (outcome, value) in
                series.iter().filter_map(|(outcome, read)| Some((*outcome, read(&report)?)))
            {
                let sum = sums.entry((trigger, outcome)).or_default();
                *sum = sum.saturating_add(value);
            }
        }
        let labelled = |((trigger, outcome), sum): ((&str, &str), u64)| {
            let mut labels = vec![
                ("trigger_namespace", tenant.to_owned()),
                ("trigger_name", trigger.to_owned()),
            ];
            labels.extend((!outcome.is_empty()).then(|| ("outcome", outcome.to_owned())));
            (labels, metric(sum))
        };
        sums.into_iter().map(labelled).collect()
    });
}
