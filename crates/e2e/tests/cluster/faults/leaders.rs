use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::Component::Executor;
use e2e::api::{LEASE, items};
use e2e::{Audit, Cluster, Namespace, Pod, ensure_eq, eventually, scaled, throughout, within};
use futures::future::try_join_all;
use serde_json::json;

const AFTER_SIGTERM: Duration = Duration::from_secs(2);
const AFTER_A_CRASH: Duration = Duration::from_secs(20);

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_leader_hands_over_within_2_s_of_sigterm_and_cold_calls_wait() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenant = cluster.tenant("sigterm").await?;
    let function = tenant.function("f").deploy().await?;
    let leader = cluster.leader(Executor).await?;

    cluster.signal(&leader, "SIGTERM").await?;
    let (hand_over, call) =
        tokio::join!(successor(&cluster, &leader, AFTER_SIGTERM), function.check());
    hand_over.and(call)?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_killed_executor_fails_over_and_nothing_is_deleted_or_duplicated() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenants = try_join_all((0..scaled(8, 100)).map(|_| cluster.tenant("killed"))).await?;
    let (warm, pod) = tenants[0].function("warm").warm().await?;
    let spare = cluster.tenant("cold").await?;
    let cold = spare.function("f").deploy().await?;
    let before = made(&tenants).await?;
    let leader = cluster.leader(Executor).await?;
    let traffic = warm.traffic(20).await?;

    cluster.signal(&leader, "SIGKILL").await?;
    // The new process in the same pod may be the one that takes the Lease.
    let renewal = async || anyhow::Ok(cluster.home.get(LEASE, "executor").await?["spec"].clone());
    let abandoned = renewal().await?;
    let taken = within(AFTER_A_CRASH, "the Lease to be held again", async || {
        ensure!(renewal().await? != abandoned, "it is still {abandoned}");
        Ok(())
    });
    let (taken, call) = tokio::join!(taken, cold.check());
    taken.and(call)?;
    cluster.restarted(&leader).await?;
    for tenant in tenants.iter().step_by(4) {
        tenant.in_phase("ACTIVE").await?;
    }

    traffic.stop().await?.expect_no_failure()?;
    ensure_eq!(made(&tenants).await?, before);
    ensure_eq!(warm.pods().await?, [pod]);
    cold.pod().await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_frozen_leader_fails_over_within_20_s_and_does_nothing_when_resumed() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenants = [cluster.tenant("frozen").await?];
    // The successor would publish versions, and its writes look like those of the old leader.
    let function = |name| tenants[0].function(name).spec(json!({"versioning": {"mode": "manual"}}));
    let (warm, _) = function("warm").warm().await?;
    let cold = function("cold").deploy().await?;
    let leader = cluster.leader(Executor).await?;
    let traffic = warm.traffic(20).await?;

    let frozen = cluster.freeze(&leader).await?;
    let unreachable = eventually("the frozen peer to show as unreachable", async || {
        let status = cluster.status(&tenants[0].name).await?;
        let replicas = items(&status["replicas"]).iter();
        let silent = replicas.filter(|replica| replica["phase"] == "UNREACHABLE");
        ensure!(silent.map(|replica| &replica["pod"]).eq([&leader.name]), "{status}");
        Ok(())
    });
    let (hand_over, call, unreachable) =
        tokio::join!(successor(&cluster, &leader, AFTER_A_CRASH), cold.check(), unreachable);
    call.and(unreachable)?;
    let successor = hand_over?;
    cold.pod().await?;
    let before = made(&tenants).await?;
    let audit = Audit::start()?;

    drop(frozen);
    tenants[0].in_phase("ACTIVE").await?;
    throughout(Duration::from_secs(3), "the successor leads, and nothing changes", async || {
        ensure_eq!(cluster.lease_holder(Executor).await?, successor);
        ensure_eq!(made(&tenants).await?, before);
        Ok(())
    })
    .await?;
    let mut writes = audit.entries()?;
    let inside = format!("/namespaces/{}/", tenants[0].name);
    writes
        .retain(|entry| matches!(&*entry.verb, "create" | "delete") && entry.uri.contains(&inside));
    writes.retain(|entry| entry.resource != "events");
    ensure!(writes.is_empty(), "after the thaw: {writes:#?}");
    traffic.stop().await?.expect_no_failure()?;
    Ok(())
}

/// Waits until the Lease names another pod, which must take less than `limit`.
async fn successor(cluster: &Cluster, old: &Pod, limit: Duration) -> Result<String> {
    let start = Instant::now();
    let mut polls = tokio::time::interval(Duration::from_millis(50));
    loop {
        polls.tick().await;
        let holder = cluster.lease_holder(Executor).await?;
        if !holder.is_empty() && holder != old.name {
            return Ok(holder);
        }
        ensure!(start.elapsed() < limit, "after {limit:?} the Lease names {holder:?}");
    }
}

async fn made(tenants: &[Namespace<'_>]) -> Result<Vec<BTreeMap<String, String>>> {
    try_join_all(tenants.iter().map(|tenant| tenant.made())).await
}
