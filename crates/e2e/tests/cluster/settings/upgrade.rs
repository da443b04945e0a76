use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::{Cluster, HeldCall, ensure_eq, scaled, throughout, unique};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_upgrade_to_new_images_fails_no_call_and_keeps_function_pods() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenant = cluster.tenant("upgrade").await?;
    tenant.pool(1).await?;
    let spec = json!({"functionTimeout": 180, "requestsPerPod": 100});
    let (function, pod) = tenant.function("f").spec(spec).warm().await?;
    let tag = unique("next");
    for image in ["executor", "router", "buildermgr", "eventing", "storagesvc", "fetcher"] {
        let image = format!("localhost/fissile/{image}");
        cluster.tag_image(&format!("{image}:dev"), &format!("{image}:{tag}")).await?;
    }
    let old = cluster.restarts().await?;
    let traffic = function.traffic(scaled(40, 100)).await?;
    let held = HeldCall::start(function.call()).await?;

    // Fission would replace every pod without adoptExistingResources.
    let executor = json!({"adoptExistingResources": false});
    let values =
        json!({"image": {"tag": tag}, "podAnnotations": {"e2e/tag": tag}, "executor": executor});
    cluster.upgrade(values).await?;
    cluster.rolled_out().await?;
    // Past the 5 s for which a stopping router still takes calls.
    throughout(Duration::from_secs(scaled(7, 60)), "the long call stays open", async || {
        ensure!(held.is_open(), "it ended");
        Ok(())
    })
    .await?;
    ensure_eq!(held.finish().await?.echo()?.pod, pod.name);
    cluster.settled().await?;
    traffic.flows(20).await?;

    traffic.stop().await?.expect_no_failure()?;
    let new = cluster.restarts().await?;
    ensure!(new.keys().all(|name| !old.contains_key(name)), "{old:?} became {new:?}");
    ensure_eq!(function.pods().await?, [pod]);
    tenant.function("cold").deploy().await?.check().await?;
    Ok(())
}
