use anyhow::Result;
use e2e::api::{CANARY, POD};
use e2e::{Cluster, Component, ensure_eq};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_canary_goes_on_with_its_step_under_a_new_leader() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenant = cluster.tenant("canary-leader").await?;
    let old = tenant.function("f").code("code").deploy().await?;
    tenant.function("g").code("code 2").deploy().await?;
    old.weigh(json!({"f": 100, "g": 0})).await?;
    tenant.canary("c", ["f", "f", "g"], json!({})).await?;
    let step = tenant.has_condition(CANARY, "c", "StepRecorded", "Observing").await?;

    cluster.home.delete(POD, &cluster.leader(Component::Router).await?.name).await?;
    cluster.settled().await?;
    ensure_eq!(tenant.has_condition(CANARY, "c", "StepRecorded", "Observing").await?, step);
    let traffic = old.traffic(20).await?;
    tenant.canary_ends("c", "succeeded").await?;
    traffic.stop().await?.expect_no_failure()
}
