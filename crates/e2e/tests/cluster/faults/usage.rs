//! Usage records across restarts.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::{Cluster, Component, Namespace, ensure_eq, eventually, throughout};

async fn calls(tenant: &Namespace<'_>) -> Result<u64> {
    Ok(tenant.usage().await?.iter().filter_map(|row| row["calls"].as_u64()).sum())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn restarts_lose_no_call_and_count_none_twice() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenant = cluster.tenant("billed").await?;
    tenant.grant("view").await?;
    let (function, _) = tenant.function("f").warm().await?;
    let traffic = function.traffic(20).await?;
    traffic.flows(10).await?;
    let store = cluster.leader(Component::Eventing).await?;
    cluster.signal(&store, "SIGKILL").await?;
    cluster.roll(Component::Router).await?;
    cluster.restarted(&store).await?;
    cluster.settled().await?;
    let report = traffic.stop().await?;
    report.expect_no_failure()?;
    let made = report.calls as u64 + 1;
    eventually("every call to be recorded", async || {
        let recorded = calls(&tenant).await?;
        ensure!(recorded >= made, "{recorded} of {made} are");
        Ok(())
    })
    .await?;

    cluster.signal(&cluster.pods(Component::Router).await?[0], "SIGKILL").await?;
    cluster.settled().await?;
    throughout(Duration::from_secs(6), "the count stays", async || {
        ensure_eq!(eventually("the count", async || calls(&tenant).await).await?, made);
        Ok(())
    })
    .await
}
