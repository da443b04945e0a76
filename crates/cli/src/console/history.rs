//! A tenant's recent calls and pods, from the differences between the routers' running counts.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use rpc::v1::{CallStats, FunctionStats};
use serde::Deserialize;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_AGE: Duration = Duration::from_mins(10);

/// The tenant API's answer at `/stats`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    routers: Vec<CallStats>,
    bucket_seconds: Vec<f64>,
}

struct Sample {
    at: Instant,
    /// The time since the sample before.
    length: Duration,
    /// The calls of that time, for each router and function that had some.
    calls: Vec<FunctionStats>,
    /// The functions of each ready pod.
    pods: Vec<Vec<String>>,
}

#[derive(Default)]
pub struct History {
    samples: VecDeque<Sample>,
    /// By the router's id. One that misses a sample stays, so that its calls count in the next.
    counts: HashMap<String, (Instant, Vec<FunctionStats>)>,
    bounds: Vec<f64>,
    /// Why the last sample failed.
    pub error: Option<String>,
}

/// One function's or the whole tenant's figures for some time.
#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub length: Duration,
    pub calls: u64,
    pub client_errors: u64,
    pub server_errors: u64,
    pub mean_seconds: Option<f64>,
    /// The bound of the bucket that has the 95th percentile. It is infinite above the last bound.
    pub p95_seconds: Option<f64>,
    /// At the end of that time.
    pub pods: usize,
}

/// A count goes down when its function is deleted, and then starts from nothing.
fn since(now: &FunctionStats, before: Option<&FunctionStats>) -> FunctionStats {
    let Some(before) = before.filter(|it| it.calls <= now.calls) else { return now.clone() };
    let buckets = now.buckets.iter().zip(&before.buckets);
    FunctionStats {
        function: now.function.clone(),
        calls: now.calls - before.calls,
        client_errors: now.client_errors.saturating_sub(before.client_errors),
        server_errors: now.server_errors.saturating_sub(before.server_errors),
        seconds: (now.seconds - before.seconds).max(0.0),
        buckets: buckets.map(|(now, before)| now.saturating_sub(*before)).collect(),
    }
}

impl History {
    pub fn add(&mut self, at: Instant, stats: Stats, pods: Vec<Vec<String>>) {
        let mut calls = Vec::new();
        for CallStats { id, functions } in stats.routers {
            // A router's first counts cover an unknown time, so they only serve as a start.
            if let Some((_, before)) = self.counts.get(&id) {
                let of = |now: &FunctionStats| before.iter().find(|it| it.function == now.function);
                calls.extend(
                    functions.iter().map(|now| since(now, of(now))).filter(|it| it.calls > 0),
                );
            }
            self.counts.insert(id, (at, functions));
        }
        let length = self.samples.back().map_or(Duration::ZERO, |last| at - last.at);
        self.samples.push_back(Sample { at, length, calls, pods });
        self.samples.retain(|sample| at - sample.at <= MAX_AGE);
        self.counts.retain(|_, (seen, _)| at - *seen <= MAX_AGE);
        (self.bounds, self.error) = (stats.bucket_seconds, None);
    }

    /// Whether some calls are counted under no function's name.
    pub fn has_unnamed_calls(&self) -> bool {
        self.samples.iter().flat_map(|sample| &sample.calls).any(|it| it.function.is_empty())
    }

    /// Each sample with its age, oldest first. With no function, it covers them all.
    pub fn series(&self, function: Option<&str>) -> Vec<(Duration, Summary)> {
        let Some(last) = self.samples.back() else { return Vec::new() };
        let measured = self.samples.iter().filter(|sample| !sample.length.is_zero());
        measured.map(|sample| (last.at - sample.at, self.sum(&[sample], function))).collect()
    }

    pub fn last_minute(&self, function: Option<&str>) -> Summary {
        let Some(last) = self.samples.back() else { return Summary::default() };
        let recent = self.samples.iter().filter(|it| last.at - it.at < Duration::from_mins(1));
        self.sum(&Vec::from_iter(recent), function)
    }

    fn sum(&self, samples: &[&Sample], function: Option<&str>) -> Summary {
        let is_wanted = |name: &String| function.is_none_or(|it| it == name);
        let pods = samples.last().into_iter().flat_map(|sample| &sample.pods);
        let mut sum = Summary {
            length: samples.iter().map(|sample| sample.length).sum(),
            pods: pods.filter(|functions| functions.iter().any(is_wanted)).count(),
            ..Summary::default()
        };
        let (mut seconds, mut buckets) = (0.0, vec![0; self.bounds.len()]);
        for calls in samples.iter().flat_map(|it| &it.calls).filter(|it| is_wanted(&it.function)) {
            sum.calls += calls.calls;
            sum.client_errors += calls.client_errors;
            sum.server_errors += calls.server_errors;
            seconds += calls.seconds;
            buckets.iter_mut().zip(&calls.buckets).for_each(|(sum, more)| *sum += more);
        }
        if sum.calls > 0 {
            let mut within = 0;
            let p95 = self.bounds.iter().zip(buckets).find(|(_, count)| {
                within += count;
                within * 100 >= sum.calls * 95
            });
            sum.mean_seconds = Some(seconds / sum.calls as f64);
            sum.p95_seconds = Some(p95.map_or(f64::INFINITY, |(bound, _)| *bound));
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each router has its id, and the fast and the slow calls of the function `f`.
    fn history(samples: &[&[(&str, u64, u64)]]) -> History {
        let (mut history, start) = (History::default(), Instant::now());
        for (index, routers) in (0..).zip(samples) {
            let router = |&(id, fast, slow): &(&str, u64, u64)| CallStats {
                id: id.into(),
                functions: vec![FunctionStats {
                    function: "f".into(),
                    calls: fast + slow,
                    client_errors: 0,
                    server_errors: slow,
                    seconds: slow as f64,
                    buckets: vec![fast, slow, 0],
                }],
            };
            let stats = Stats {
                routers: routers.iter().map(router).collect(),
                bucket_seconds: vec![0.1, 2.0],
            };
            history.add(start + SAMPLE_INTERVAL * index, stats, vec![vec!["f".into(), "g".into()]]);
        }
        history
    }

    #[test]
    fn routers_that_come_go_or_miss_a_sample_cause_no_false_calls() {
        let history = history(&[
            &[("a", 900, 0), ("b", 50, 0)],
            &[("a", 901, 0), ("b", 52, 0)],
            &[("a", 905, 0), ("new", 7000, 0)],
            &[("b", 62, 0), ("new", 7001, 0)],
            &[("b", 2, 0)],
        ]);
        let calls = Vec::from_iter(history.series(None).iter().map(|(_, it)| it.calls));
        assert_eq!(calls, [3, 4, 11, 2]);
    }

    #[test]
    fn a_summary_has_the_mean_and_the_bucket_of_the_95th_percentile() {
        let of = |slow| history(&[&[("a", 0, 0)], &[("a", 100 - slow, slow)]]);
        let summary = of(5).last_minute(Some("f"));
        assert_eq!((summary.mean_seconds, summary.p95_seconds), (Some(0.05), Some(0.1)));
        assert_eq!((summary.server_errors, summary.length), (5, SAMPLE_INTERVAL));
        assert_eq!(of(6).last_minute(None).p95_seconds, Some(2.0));
        let other = of(6).last_minute(Some("g"));
        assert_eq!((other.calls, other.p95_seconds, other.pods), (0, None, 1));
    }

    #[test]
    fn it_keeps_ten_minutes() {
        let history = history(&[&[("a", 0, 0)][..]; 1000]);
        assert_eq!(history.series(None)[0].0, MAX_AGE);
    }
}
