//! Steady calls to stable tenants, while others come and go and the control plane is disturbed.
//!
//! `SOAK_SEED` fixes the order of the actions, but not their timing. `SOAK_SECONDS` is how long
//! new ones are begun.

mod churn;
mod events;
mod faults;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use e2e::{Cluster, Outcome};
use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::json;

const STABLE_TENANTS: usize = 2;
const CHURNING_TENANTS: usize = 3;
const CALLS_PER_SECOND: u32 = 15;
const REDIALS: u32 = 30;
const MEMORY_GROWTH_MIB: u64 = 24;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_seeded_mix_of_faults_and_churn_does_no_harm() -> Result<()> {
    let (seed, seconds) = (setting("SOAK_SEED", 1)?, setting("SOAK_SECONDS", 40)?);
    let cluster = Cluster::exclusive().await?;
    let stable = try_join_all((0..STABLE_TENANTS).map(|_| cluster.tenant("stable"))).await?;
    let spec = json!({"requestsPerPod": 64, "functionTimeout": 120});
    let warm = stable.iter().map(|tenant| tenant.function("f").spec(spec.clone()).warm());
    let functions = try_join_all(warm).await?;
    let exposed = cluster.tenant("victim").await?;
    exposed.pool(1).await?;
    let spec = json!({"concurrency": 500, "requestsPerPod": 64, "functionTimeout": 5});
    let (victim, _) = exposed.function("f").spec(spec).warm().await?;
    let victims_traffic = victim.traffic_with_redials(CALLS_PER_SECOND / 3, REDIALS).await?;
    let churning = try_join_all((0..CHURNING_TENANTS).map(|_| cluster.namespace("churn"))).await?;
    let mut traffic = Vec::new();
    for (function, _) in &functions {
        let calls = function.traffic_with_redials(CALLS_PER_SECOND, REDIALS).await?;
        calls.flows(10).await?;
        traffic.push(calls);
    }
    let before = cluster.levels().await?;
    println!("Seed {seed}, for {seconds} s. Before: {before:?}");

    let clock = Clock { start: Instant::now(), length: Duration::from_secs(seconds) };
    let mut random = Rng::with_seed(seed);
    let all_traffic: Vec<_> = traffic.iter().chain([&victims_traffic]).collect();
    let target = faults::Victim { tenant: &exposed, function: &victim };
    let faults = faults::run(&cluster, target, &all_traffic, &clock, random.fork());
    let churn =
        try_join_all(churning.iter().map(|tenant| churn::run(tenant, &clock, random.fork())));
    let (faults, changes) = tokio::try_join!(faults, churn)?;
    cluster.settled().await?;
    println!("{} faults, {} tenant changes.", faults.count, changes.iter().sum::<usize>());

    let during = |spans: &[(Instant, Instant)], failure: &Outcome| {
        spans.iter().any(|(from, to)| failure.overlaps(*from, *to))
    };
    // Only a call that was on a killed router or a lost node is excused.
    let was_lost = |failure: &Outcome| {
        (failure.status.is_none() && during(&faults.router_kills, failure))
            || during(&faults.node_losses, failure)
    };
    for (calls, (function, pod)) in traffic.into_iter().zip(&functions) {
        calls.flows(10).await?;
        let report = calls.stop().await?;
        println!("{}: {} calls, {} failed.", function.path, report.calls, report.failures.len());
        report.expect_failures_only(was_lost)?;
        if !faults.lost_nodes.contains(&pod.node) {
            e2e::ensure_eq!(function.pod().await?, *pod);
        }
    }
    victims_traffic.flows(10).await?;
    let report = victims_traffic.stop().await?;
    println!("{}: {} calls, {} failed.", victim.path, report.calls, report.failures.len());
    report.expect_failures_only(|failure| {
        was_lost(failure) || (failure.status == Some(504) && during(&faults.freezes, failure))
    })?;
    try_join_all(churning.iter().map(async |tenant| {
        tenant.unlabel().await?;
        tenant.offboarded().await
    }))
    .await?;
    cluster.routers_count(0, 0).await?;
    let after = cluster.returns_to(&before).await?;
    println!("Nothing is left over. After: {after:?}");
    after.expect_memory_within(MEMORY_GROWTH_MIB, &before)?;
    Ok(())
}

fn setting(name: &str, default: u64) -> Result<u64> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    text.parse().with_context(|| format!("{name} must be a whole number, not {text:?}"))
}

struct Clock {
    start: Instant,
    length: Duration,
}

impl Clock {
    fn is_running(&self) -> bool {
        self.start.elapsed() < self.length
    }

    fn log(&self, action: std::fmt::Arguments) {
        println!("{:7.1} s  {action}", self.start.elapsed().as_secs_f32());
    }
}
