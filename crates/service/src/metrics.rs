//! The Prometheus registry, and the figures that every server has.

use std::{fmt, fs, sync::Arc};

use ns_lifecycle::{NamespaceManager, Phase, Watches};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, gauge::ConstGauge},
    registry::{Metric, Registry},
};

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Registry>>);

type Series = Vec<(Vec<(&'static str, String)>, usize)>;

/// A gauge that is read when it is scraped.
struct Reading {
    name: &'static str,
    help: &'static str,
    read: Box<dyn Fn() -> Series + Send + Sync>,
}

impl fmt::Debug for Reading {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl Collector for Reading {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut encoder =
            encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        for (labels, value) in (self.read)() {
            let gauge = ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX));
            if labels.is_empty() {
                return gauge.encode(encoder);
            }
            gauge.encode(encoder.encode_family(&labels)?)?;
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

    pub fn gauge(
        &self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> usize + Send + Sync + 'static,
    ) {
        self.add_reading(Reading {
            name,
            help,
            read: Box::new(move || vec![(Vec::new(), read())]),
        });
    }

    fn add_reading(&self, reading: Reading) {
        self.0.lock().register_collector(Box::new(reading));
    }

    pub(crate) fn add_common(&self, watches: &Watches) {
        let runtime = tokio::runtime::Handle::current();
        self.gauge("fissile_tasks", "Live tasks.", move || runtime.metrics().num_alive_tasks());
        let (all, stale) = (watches.clone(), watches.clone());
        self.gauge("fissile_watches", "Watches on the API server.", move || all.count());
        self.gauge("fissile_stale_watches", "Watches that are behind.", move || {
            stale.stale().len()
        });
        self.gauge("process_open_fds", "Open file descriptors.", || {
            fs::read_dir("/proc/self/fd").map_or(0, Iterator::count)
        });
        self.gauge("process_resident_memory_bytes", "Resident memory.", || {
            resident_bytes().unwrap_or(0)
        });
    }

    pub(crate) fn add_tenants(&self, manager: &NamespaceManager) {
        let manager = manager.clone();
        let read = Box::new(move || {
            let phases: Vec<_> =
                manager.names().iter().filter_map(|name| manager.phase(name)).collect();
            let count = |phase| phases.iter().filter(|other| **other == phase).count();
            Phase::ALL.map(|phase| (vec![("phase", phase.to_string())], count(phase))).into()
        });
        self.add_reading(Reading { name: "fissile_tenants", help: "Tenants in each phase.", read });
    }

    pub(crate) fn render(&self) -> Result<String, fmt::Error> {
        let mut body = String::new();
        text::encode(&mut body, &self.0.lock())?;
        Ok(body)
    }
}

fn resident_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
