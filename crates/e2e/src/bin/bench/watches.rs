//! The watches that the API server holds open, of any client.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use e2e::{Metrics, within};

use crate::{api::Api, fleet::SETUP_TIMEOUT};

const OPEN_REQUESTS: &str = "apiserver_longrunning_requests";
/// Only the garbage collector watches it, which takes up to 30 s to start on new CRDs.
const LAST_WATCH_TO_START: &str = "canaryconfigs";

/// Their number by kind and scope. The scope `resource` is that of a single object.
pub struct Watches(BTreeMap<String, f64>);

fn label<'a>(labels: &'a str, name: &str) -> &'a str {
    let mut pairs = labels.split(['{', ',', '}']).filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
}

impl Watches {
    pub async fn count(api: &Api) -> Result<Self> {
        within(SETUP_TIMEOUT, "the garbage collector's watches", async || {
            let watches = Self::of(&Metrics(api.text("/metrics").await?));
            let have_begun = watches.0.keys().any(|kind| kind.starts_with(LAST_WATCH_TO_START));
            ensure!(have_begun, "they have not begun");
            Ok(watches)
        })
        .await
    }

    fn of(page: &Metrics) -> Self {
        let mut counts = BTreeMap::new();
        for (labels, count) in page.series(OPEN_REQUESTS) {
            if label(labels, "verb") == "WATCH" && count > 0.0 {
                let kind =
                    format!("{}, scope {}", label(labels, "resource"), label(labels, "scope"));
                *counts.entry(kind).or_default() += count;
            }
        }
        Self(counts)
    }

    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }

    /// The kinds whose number has changed, and by how much.
    pub fn changes_since(&self, earlier: &Self) -> BTreeMap<String, f64> {
        let mut changes = self.0.clone();
        for (kind, count) in &earlier.0 {
            *changes.entry(kind.clone()).or_default() -= count;
        }
        changes.retain(|_, change| *change != 0.0);
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watches(series: &[(&str, &str, &str, u32)]) -> Watches {
        let lines = series.iter().map(|(verb, kind, scope, count)| {
            let labels =
                format!(r#"subresource="",resource="{kind}",scope="{scope}",verb="{verb}""#);
            format!("{OPEN_REQUESTS}{{{labels}}} {count}\n")
        });
        Watches::of(&Metrics(lines.collect()))
    }

    #[test]
    fn changes_that_cancel_out_are_still_named() {
        let pods = ("WATCH", "pods", "cluster", 5);
        let earlier = watches(&[pods, ("WATCH", "secrets", "resource", 2)]);
        let now =
            watches(&[pods, ("WATCH", "jobs", "namespace", 2), ("CONNECT", "pods", "resource", 1)]);
        assert_eq!([earlier.total(), now.total()], [7.0, 7.0]);
        let expected = [("jobs, scope namespace", 2.0), ("secrets, scope resource", -2.0)];
        let expected = expected.map(|(kind, change)| (kind.to_owned(), change));
        assert_eq!(now.changes_since(&earlier), expected.into());
    }
}
