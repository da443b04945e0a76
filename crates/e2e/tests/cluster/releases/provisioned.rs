//! `provisionedConcurrency`.

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, POD};
use e2e::{Cluster, Namespace, Pod, ensure_eq, eventually};
use serde_json::json;

async fn provisioned(tenant: &Namespace<'_>, count: usize, except: &[Pod]) -> Result<Vec<Pod>> {
    eventually(&format!("{count} provisioned pods"), async || {
        let mut pods = tenant.pods("fission.io/provisioned=true").await?;
        pods.retain(|pod| !pod.terminating);
        let is_wanted = |pod: &Pod| pod.served && except.iter().all(|old| old.name != pod.name);
        ensure!(pods.len() == count && pods.iter().all(is_wanted), "there are {pods:?}");
        Ok(pods)
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn pods_are_loaded_before_a_call_replaced_and_kept_through_an_update() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("provisioned").await?;
    let with = |wanted| {
        tenant
            .function("f")
            .spec(json!({"concurrency": 5, "idletimeout": 1, "provisionedConcurrency": wanted}))
    };
    let function = with(json!({"target": 2})).deploy().await?;
    let first = provisioned(&tenant, 2, &[]).await?;
    tenant.has_condition(FUNCTION, "f", "Provisioned", "ProvisionedSatisfied").await?;
    ensure_eq!(tenant.get(FUNCTION, "f").await?["status"]["provisionedReady"], 2);
    let echo = function.check().await?;
    ensure!(first.iter().any(|pod| pod.name == echo.pod), "{} is a new pod", echo.pod);

    tenant.delete(POD, &first[0].name).await?;
    let second = provisioned(&tenant, 2, &first[..1]).await?;
    let function = function.code("second").apply().await?;
    provisioned(&tenant, 2, &second).await?;
    function.check().await?;

    let open = json!({"name": "now", "start": "* * * * *", "duration": "2m", "target": 0});
    with(json!({"target": 2, "windows": [open]})).code("second").apply().await?.has_no_pods().await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn provisioned_pods_count_against_the_tenants_limit() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("clamped").await?;
    tenant.set_policy(json!({"pods": 1})).await?;
    tenant
        .function("f")
        .spec(json!({"concurrency": 5, "provisionedConcurrency": {"target": 3}}))
        .apply()
        .await?;
    provisioned(&tenant, 1, &[]).await?;
    eventually("the limit to be named", async || {
        let message =
            tenant.has_condition(FUNCTION, "f", "Provisioned", "ProvisionedClamped").await?;
        ensure!(
            message.starts_with("1 of 3 pods") && message.contains("limit `pods`"),
            "{message}"
        );
        Ok(())
    })
    .await?;
    ensure_eq!(tenant.pods("").await?.len(), 1);
    Ok(())
}
