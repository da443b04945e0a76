//! One tenant's calls, counted for the metrics.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use telemetry::metrics::{Labels, Latencies, MAX_SERIES_PER_TENANT};

/// A tenant's failed calls are logged this often at most.
const LOG_EVERY: Duration = Duration::from_secs(1);

/// The labels that identify a series within a tenant.
#[derive(Clone, Copy, PartialEq)]
pub struct CallLabels<'a> {
    pub status: u16,
    pub method: &'static str,
    pub function: &'a str,
    pub path: &'a str,
}

pub struct Series {
    pub status: u16,
    method: &'static str,
    function: Box<str>,
    path: Box<str>,
    pub times: Latencies,
}

/// The sum of one function's series.
#[derive(Debug, Default, PartialEq)]
pub struct CallStats {
    pub client_errors: u64,
    pub server_errors: u64,
    pub times: Latencies,
}

#[derive(Default)]
struct Counts {
    total: u64,
    series: Vec<Series>,
    logged_at: Option<Instant>,
}

#[derive(Default)]
pub struct CallMetrics(Mutex<Counts>);

impl Series {
    fn new(CallLabels { status, method, function, path }: CallLabels) -> Self {
        let (function, path) = (function.into(), path.into());
        Self { status, method, function, path, times: Latencies::default() }
    }

    fn call_labels(&self) -> CallLabels<'_> {
        let Self { status, method, function, path, .. } = self;
        CallLabels { status: *status, method, function, path }
    }

    /// The series' labels, under the names that Fission uses.
    pub fn labels(&self, tenant: &str) -> Labels {
        vec![
            ("function_namespace", tenant.to_owned()),
            ("function_name", self.function.to_string()),
            ("path", self.path.to_string()),
            ("method", self.method.to_owned()),
            ("code", self.status.to_string()),
        ]
    }
}

impl CallMetrics {
    pub fn record(&self, mut labels: CallLabels, took: Duration) {
        let Counts { total, series, .. } = &mut *self.0.lock();
        *total += 1;
        let find = |labels: CallLabels| series.iter().position(|one| one.call_labels() == labels);
        let mut index = find(labels);
        if index.is_none() && series.len() >= MAX_SERIES_PER_TENANT {
            labels = CallLabels {
                status: labels.status / 100 * 100,
                method: "",
                function: "",
                path: "",
            };
            index = find(labels);
        }
        let index = index.unwrap_or_else(|| {
            series.push(Series::new(labels));
            series.len() - 1
        });
        series[index].times.observe(took.as_secs_f64());
    }

    pub fn forget_function(&self, name: &str) {
        self.0.lock().series.retain(|series| &*series.function != name);
    }

    /// Rate-limits the log: returns true at most once per `LOG_EVERY`.
    pub fn may_log(&self) -> bool {
        let logged_at = &mut self.0.lock().logged_at;
        let is_due = logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY);
        if is_due {
            *logged_at = Some(Instant::now());
        }
        is_due
    }

    pub fn by_function(&self) -> BTreeMap<Box<str>, CallStats> {
        let mut all = BTreeMap::<_, CallStats>::new();
        for Series { status, function, times, .. } in &self.0.lock().series {
            let stats = all.entry(function.clone()).or_default();
            stats.times.add(times);
            match status {
                500.. => stats.server_errors += times.count(),
                400.. => stats.client_errors += times.count(),
                _ => {}
            }
        }
        all
    }

    pub fn total(&self) -> u64 {
        self.0.lock().total
    }

    pub fn read<T>(&self, read: impl FnMut(&Series) -> Option<T>) -> Vec<T> {
        self.0.lock().series.iter().filter_map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_count_every_call_and_are_dropped_with_their_function() {
        let calls = CallMetrics::default();
        for (path, status) in (0..3000).zip((200..600).cycle()) {
            let labels =
                CallLabels { status, method: "GET", function: "f", path: &path.to_string() };
            calls.record(labels, Duration::ZERO);
        }
        let counts = calls.read(|series| Some(series.times.count()));
        assert_eq!((counts.len(), counts.iter().sum()), (MAX_SERIES_PER_TENANT + 4, 3000));

        let stats = |it: CallStats| [it.times.count(), it.client_errors, it.server_errors];
        let by_function = Vec::from_iter(calls.by_function().into_values().map(stats));
        assert_eq!(by_function, [[2900, 700, 700], [100, 0, 0]]);

        calls.forget_function("f");
        assert_eq!(calls.read(|series| Some(series.status)), [300, 400, 500, 200]);
        assert_eq!(calls.total(), 3000);
    }
}
