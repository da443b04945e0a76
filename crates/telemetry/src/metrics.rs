//! The Prometheus registry.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, text},
    metrics::{
        MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram,
    },
    registry::{Metric, Registry},
};

/// Label sets that one tenant may have in one metric. Further ones are counted together.
pub const MAX_SERIES_PER_TENANT: usize = 100;

/// In seconds.
pub const LATENCY_BOUNDS: [f64; 12] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Registry>>);

/// A metric that is read when it is scraped, so its series go with whatever they describe.
struct ScrapedMetric<M> {
    name: &'static str,
    help: &'static str,
    read: Box<dyn Fn() -> Vec<(Labels, M)> + Send + Sync>,
}

impl<M> fmt::Debug for ScrapedMetric<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl<M: EncodeMetric + TypedMetric + 'static> Collector for ScrapedMetric<M> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut encoder = encoder.encode_descriptor(self.name, self.help, None, M::TYPE)?;
        for (labels, metric) in (self.read)() {
            if labels.is_empty() {
                return metric.encode(encoder);
            }
            metric.encode(encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl Metrics {
    /// Registers a metric, and gives it back.
    pub fn add<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.0.lock().register(name, help, metric.clone());
        metric
    }

    /// Registers a metric whose series `read` gives at each scrape.
    pub fn series<M: EncodeMetric + TypedMetric + 'static>(
        &self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> Vec<(Labels, M)> + Send + Sync + 'static,
    ) {
        self.0.lock().register_collector(Box::new(ScrapedMetric {
            name,
            help,
            read: Box::new(read),
        }));
    }

    pub fn gauge(
        &self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> usize + Send + Sync + 'static,
    ) {
        self.series(name, help, move || vec![(Vec::new(), gauge(read() as u64))]);
    }

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut body = String::new();
        text::encode(&mut body, &self.0.lock())?;
        Ok(body)
    }
}

pub fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

pub fn gauge(value: u64) -> ConstGauge {
    ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX))
}

pub fn counter(value: u64) -> ConstCounter {
    ConstCounter::new(value)
}

pub fn latencies() -> Histogram {
    Histogram::new(LATENCY_BOUNDS)
}

/// Like [`latencies`], but it can be read, and leaves locking to its owner.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Latencies {
    /// Not cumulative. The last one has the times above all bounds.
    pub buckets: [u64; LATENCY_BOUNDS.len() + 1],
    pub seconds: f64,
}

impl Latencies {
    pub fn observe(&mut self, seconds: f64) {
        self.buckets[LATENCY_BOUNDS.iter().take_while(|bound| seconds > **bound).count()] += 1;
        self.seconds += seconds;
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, more)| *own += more);
        self.seconds += other.seconds;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl TypedMetric for Latencies {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Latencies {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let buckets =
            Vec::from_iter(LATENCY_BOUNDS.into_iter().chain([f64::INFINITY]).zip(self.buckets));
        encoder.encode_histogram::<NoLabelSet>(self.seconds, self.count(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readable_latencies_are_exported_like_the_librarys_histogram() {
        let (mut own, library) = (Latencies::default(), latencies());
        for seconds in [0.0, 0.005, 0.0051, 0.3, 60.0, 61.0] {
            own.observe(seconds);
            library.observe(seconds);
        }
        let (found, expected) = (Metrics::default(), Metrics::default());
        found.series("times", "Times.", move || vec![(label("a", 1), own)]);
        expected.series("times", "Times.", move || vec![(label("a", 1), library.clone())]);
        assert_eq!(found.render().unwrap(), expected.render().unwrap());
    }

    #[test]
    fn a_tenants_text_cannot_break_out_of_a_label() {
        let metrics = Metrics::default();
        metrics.series("calls", "Calls.", || vec![(label("path", "/\"}\nup 1\\"), counter(2))]);
        let body = metrics.render().unwrap();
        assert!(body.contains(r#"calls_total{path="/\"}\nup 1\\"} 2"#), "{body}");
    }
}
