//! One tenant's settings, and the parser for their overrides.

use std::time::Duration;

use model::{Limit, Rate};
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

use super::values;

const FIELDS: &str = "callsInFlight, queuedCalls, callsPerSecond, pods, startsPerSecond, \
                      parallelBuilds, routes, storedBytes, queuedEvents, queuedEventBytes, \
                      sleepAfter, suspended and hosts";

/// What the operator allows a tenant. `None` is no limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TenantConfig {
    /// The limit on each router. It includes queued calls.
    pub calls_in_flight: Option<u32>,
    /// Calls that wait for a pod, on each router.
    pub queued_calls: Option<u32>,
    /// The limit on each router.
    pub calls_per_second: Option<Rate>,
    pub pods: Option<u32>,
    pub starts_per_second: Option<Rate>,
    pub parallel_builds: Option<u32>,
    pub routes: Option<u32>,
    pub stored_bytes: Option<u64>,
    /// Asynchronous calls that have not ended, and dead letters.
    pub queued_events: Option<u32>,
    pub queued_event_bytes: Option<u64>,
    /// How long a pool may be unused before it sleeps. `None` is never.
    pub sleep_after: Option<Duration>,
    pub suspended: bool,
    /// Assigned to this tenant alone. Sorted, in lower case.
    pub hosts: Vec<String>,
}

impl Default for TenantConfig {
    fn default() -> Self {
        Self {
            calls_in_flight: Some(2000),
            queued_calls: Some(1500),
            calls_per_second: None,
            pods: Some(500),
            starts_per_second: Rate::per_second(20.0),
            parallel_builds: Some(4),
            routes: Some(5000),
            stored_bytes: Some(2 << 30),
            queued_events: Some(100_000),
            queued_event_bytes: Some(256 << 20),
            sleep_after: Some(Duration::from_secs(30 * 60)),
            suspended: false,
            hosts: Vec::new(),
        }
    }
}

impl TenantConfig {
    /// A rate has no count to compare with, so it gives `None`.
    pub fn limit(&self, limit: Limit) -> Option<u64> {
        match limit {
            Limit::CallsInFlight => self.calls_in_flight.map(u64::from),
            Limit::QueuedCalls => self.queued_calls.map(u64::from),
            Limit::Pods => self.pods.map(u64::from),
            Limit::CallsPerSecond | Limit::StartsPerSecond => None,
            Limit::ParallelBuilds => self.parallel_builds.map(u64::from),
            Limit::Routes => self.routes.map(u64::from),
            Limit::StoredBytes => self.stored_bytes,
            Limit::QueuedEvents => self.queued_events.map(u64::from),
            Limit::QueuedEventBytes => self.queued_event_bytes,
        }
    }

    /// These settings, with `overrides` applied.
    pub(super) fn with(mut self, overrides: &Overrides) -> Self {
        for setting in &overrides.0 {
            match setting.clone() {
                Setting::CallsInFlight(max) => self.calls_in_flight = max,
                Setting::QueuedCalls(max) => self.queued_calls = max,
                Setting::CallsPerSecond(rate) => {
                    self.calls_per_second = rate.map(|rate| rate.with_burst(None))
                }
                Setting::Pods(max) => self.pods = max,
                Setting::StartsPerSecond(rate) => self.starts_per_second = rate,
                Setting::ParallelBuilds(max) => self.parallel_builds = max,
                Setting::Routes(max) => self.routes = max,
                Setting::StoredBytes(max) => self.stored_bytes = max,
                Setting::QueuedEvents(max) => self.queued_events = max,
                Setting::QueuedEventBytes(max) => self.queued_event_bytes = max,
                Setting::SleepAfter(time) => self.sleep_after = time,
                Setting::Suspended(suspended) => self.suspended = suspended,
                Setting::Hosts(hosts) => self.hosts = hosts,
            }
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Setting {
    CallsInFlight(Option<u32>),
    QueuedCalls(Option<u32>),
    CallsPerSecond(Option<Rate>),
    Pods(Option<u32>),
    StartsPerSecond(Option<Rate>),
    ParallelBuilds(Option<u32>),
    Routes(Option<u32>),
    StoredBytes(Option<u64>),
    QueuedEvents(Option<u32>),
    QueuedEventBytes(Option<u64>),
    SleepAfter(Option<Duration>),
    Suspended(bool),
    Hosts(Vec<String>),
}

/// The fields that one key of the ConfigMap sets.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Overrides(Vec<Setting>);

impl Overrides {
    /// Reads a YAML or JSON map.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let is_blank = |line: &str| matches!(line, "" | "---" | "...") || line.starts_with('#');
        if text.lines().map(str::trim).all(is_blank) {
            return Ok(Self::default());
        }
        // This skips empty documents, such as the one that a closing `---` begins.
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(|error| {
            let error = error.without_snippet().render_with_formatter(&UserMessageFormatter);
            format!("bad YAML: {}", error.lines().next().unwrap_or_default())
        })?;
        let fields = match documents.as_slice() {
            [Value::Object(fields)] => fields,
            [] | [_] => {
                let other = documents.first().unwrap_or(&Value::Null);
                return Err(format!("{other} is not a map: write lines like `pods: 10`"));
            }
            _ => return Err("a `---` splits the settings in two: remove that line".to_owned()),
        };
        let read = |(name, value): (&String, &Value)| {
            let setting = match name.as_str() {
                "callsInFlight" => values::count(value).map(Setting::CallsInFlight),
                "queuedCalls" => values::count(value).map(Setting::QueuedCalls),
                "callsPerSecond" => values::rate(value).map(Setting::CallsPerSecond),
                "pods" => values::count(value).map(Setting::Pods),
                "startsPerSecond" => values::rate(value).map(Setting::StartsPerSecond),
                "parallelBuilds" => values::count(value).map(Setting::ParallelBuilds),
                "routes" => values::count(value).map(Setting::Routes),
                "storedBytes" => values::bytes(value).map(Setting::StoredBytes),
                "queuedEvents" => values::count(value).map(Setting::QueuedEvents),
                "queuedEventBytes" => values::bytes(value).map(Setting::QueuedEventBytes),
                "sleepAfter" => values::duration(value).map(Setting::SleepAfter),
                "suspended" => values::switch(value).map(Setting::Suspended),
                "hosts" => values::hosts(value).map(Setting::Hosts),
                _ => return Err(format!("{name:?} is not a setting: there are {FIELDS}")),
            };
            setting.map_err(|error| format!("{name}: {error}"))
        };
        fields.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn hosts(&self) -> Option<&[String]> {
        self.0.iter().find_map(|setting| match setting {
            Setting::Hosts(hosts) => Some(hosts.as_slice()),
            _ => None,
        })
    }
}
