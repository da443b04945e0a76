//! `fissile.io/target-concurrency`.

use std::time::Duration;

use anyhow::Result;
use e2e::api::HPA;
use e2e::{Cluster, Executor, HeldCall, ensure_eq, eventually, test_on, within};
use futures::future::try_join_all;
use serde_json::json;

test_on!(replicas_follow_the_calls_in_flight_from_and_to_zero: newdeploy, container);
async fn replicas_follow_the_calls_in_flight_from_and_to_zero(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("by-calls").await?;
    let function = tenant
        .function("f")
        .on(executor)
        .scale(0, 3)
        .spec(json!({"idletimeout": 3, "functionTimeout": 60}));
    let function = function.annotation("fissile.io/target-concurrency", "2").deploy().await?;
    eventually("a Deployment with no pod", async || function.expect_replicas(0).await).await?;
    let calls = try_join_all((0..4).map(|_| HeldCall::start(function.call()))).await?;
    function.ready_pods(2).await?;
    ensure_eq!(function.objects(HPA).await?.len(), 0);
    for call in calls {
        call.finish().await?.expect_status(200)?;
    }
    within(Duration::from_secs(90), "no replica", async || function.expect_replicas(0).await).await
}
