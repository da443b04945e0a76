//! What the cluster's processes cost. Inside the cluster, `/proc` shows only those.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use e2e::{
    api::{items, text},
    within,
};
use serde_json::Value;
use tokio::time::sleep;

use crate::fleet::SETUP_TIMEOUT;

const TICKS_PER_SECOND: f64 = 100.0;
/// In cores. An idle cluster takes up to half of this.
const QUIET_BELOW: f64 = 0.3;
const QUIET_FOR: Duration = Duration::from_millis(500);

pub struct Processes(Vec<u32>);

fn read(process: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

impl Processes {
    pub fn own() -> Self {
        Self(vec![std::process::id()])
    }

    fn all() -> Result<Self> {
        let names = fs::read_dir("/proc")?.flatten();
        Ok(Self(names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()))
    }

    /// Those of the containers that `wanted` picks by name.
    pub fn of(pods: &[Value], wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let containers = pods.iter().flat_map(|pod| items(&pod["status"]["containerStatuses"]));
        let containers = containers.filter(|container| wanted(text(&container["name"])));
        let ids: Vec<_> =
            containers.filter_map(|one| text(&one["containerID"]).split_once("://")).collect();
        let mut found = Self::all()?;
        found.0.retain(|process| {
            let groups = read(*process, "cgroup");
            ids.iter().any(|(_, id)| groups.contains(id))
        });
        ensure!(!found.0.is_empty(), "found no process of {} pods", pods.len());
        Ok(found)
    }

    pub fn cpu_seconds(&self) -> f64 {
        let ticks = self.0.iter().filter_map(|process| {
            let stat = read(*process, "stat");
            // User and system time are the 12th and 13th fields after the name.
            let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
            fields.map(|field| field.parse::<f64>().ok()).sum::<Option<f64>>()
        });
        ticks.sum::<f64>() / TICKS_PER_SECOND
    }

    /// The resident memory of each.
    pub fn mebibytes(&self) -> Result<Vec<f64>> {
        self.memory("VmRSS:")
    }

    /// The most that each has had since it started.
    pub fn peak_mebibytes(&self) -> Result<Vec<f64>> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<Vec<f64>> {
        let of = |process: &u32| {
            let status = read(*process, "status");
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
        };
        self.0.iter().map(of).collect::<Option<_>>().context("a process has ended")
    }
}

/// Waits until the cluster has finished whatever the last step caused.
pub async fn quiet() -> Result<()> {
    within(SETUP_TIMEOUT, "the cluster to be quiet", async || {
        let all = Processes::all()?;
        let before = all.cpu_seconds();
        sleep(QUIET_FOR).await;
        // It is negative if a process has ended meanwhile.
        let cores = (all.cpu_seconds() - before) / QUIET_FOR.as_secs_f64();
        ensure!((0.0..QUIET_BELOW).contains(&cores), "it uses {cores:.2} cores");
        Ok(())
    })
    .await
}
