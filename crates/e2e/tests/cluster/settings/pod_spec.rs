use anyhow::Result;
use e2e::{Cluster, Executor, ensure_eq};
use futures::future::try_join_all;
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_installs_pod_spec_applies_to_every_executor_type() -> Result<()> {
    let selector = json!({"kubernetes.io/os": "linux"});
    let overlay = json!({"enabled": true, "podSpec": {"nodeSelector": selector}});
    let cluster = Cluster::with_values(json!({"runtimePodSpec": overlay})).await?;
    let tenant = cluster.tenant("install-spec").await?;

    let check = async |executor: Executor| {
        let function = tenant.function(executor.name()).on(executor).deploy().await?;
        let pod = function.answering_pod().await?;
        ensure_eq!((executor, &pod["spec"]["nodeSelector"]), (executor, &selector));
        anyhow::Ok(())
    };
    try_join_all([Executor::Poolmgr, Executor::Newdeploy, Executor::Container].map(check)).await?;
    Ok(())
}
