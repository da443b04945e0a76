use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::api::{ENV, condition, text};
use e2e::{Cluster, ENVIRONMENT, HeldCall, Namespace, ensure_eq, eventually, throughout};
use serde_json::json;

/// Longer than a pool with a `sleepAfter` of 1 s stays awake.
const PAST_BEDTIME: Duration = Duration::from_secs(3);

async fn stays_awake(tenant: &Namespace<'_>, environment: &str) -> Result<()> {
    stays_awake_for(PAST_BEDTIME, tenant, environment).await
}

async fn stays_awake_for(span: Duration, tenant: &Namespace<'_>, environment: &str) -> Result<()> {
    let uid = async || {
        let deployment = tenant.pool_deployment(environment).await?.context("it has no pool")?;
        anyhow::Ok(deployment["metadata"]["uid"].clone())
    };
    let first = eventually("the pool", uid).await?;
    throughout(span, "the pool stays awake", async || {
        ensure_eq!(uid().await?, first);
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_pool_sleeps_when_unused_and_a_call_wakes_it() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("sleep").await?;
    tenant.pool(1).await?;
    let function = tenant.function("f").deploy().await?;
    tenant.warm_pods(1).await?;
    tenant.set_policy(json!({"sleepAfter": "1s"})).await?;
    tenant.asleep(ENVIRONMENT).await?;

    // One long call is use, though no router has news of it.
    let held = HeldCall::start(function.call()).await?;
    tenant.warm_pods(1).await?;
    tenant.reports(ENV, ENVIRONMENT, true, "Available").await?;
    stays_awake(&tenant, ENVIRONMENT).await?;
    held.finish().await?.echo()?;
    tenant.asleep(ENVIRONMENT).await?;

    // The loaded pod has its own idle time, and short calls to it count as use too.
    let pod = function.pod().await?;
    tenant.set_policy(json!({"sleepAfter": "5s"})).await?;
    let traffic = function.traffic(5).await?;
    stays_awake_for(Duration::from_secs(7), &tenant, ENVIRONMENT).await?;
    traffic.stop().await?.expect_no_failure()?;
    ensure_eq!(function.pod().await?.name, pod.name);
    let annotations = &tenant.get(ENV, ENVIRONMENT).await?["metadata"]["annotations"];
    ensure!(annotations.is_null(), "the Environment has gained {annotations}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn sleep_can_be_turned_off_for_an_environment_or_a_tenant() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("awake").await?;
    for (name, period) in [("exempt", "off"), ("typo", "soon")] {
        tenant.environment(name, json!({})).await?;
        tenant.sleep_after(name, period).await?;
    }
    tenant.set_policy(json!({"sleepAfter": "1s"})).await?;
    tenant.asleep(ENVIRONMENT).await?;
    tenant.asleep("typo").await?;
    let typo = tenant.get(ENV, "typo").await?;
    let support = condition(&typo, "FullySupported");
    ensure!(text(&support["message"]).contains("fissile.io/sleep-after"), "{support}");
    stays_awake(&tenant, "exempt").await?;

    tenant.set_policy(json!({"sleepAfter": "off"})).await?;
    tenant.reports(ENV, ENVIRONMENT, true, "Available").await?;
    stays_awake(&tenant, ENVIRONMENT).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_infinite_environments_pod_sleeps_and_is_loaded_again() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("sleep-infinite").await?;
    tenant.environment(ENVIRONMENT, json!({"allowedFunctionsPerContainer": "infinite"})).await?;
    let (a, b) = tokio::try_join!(tenant.function("a").deploy(), tenant.function("b").deploy())?;
    let first = a.check().await?;
    tenant.sleep_after(ENVIRONMENT, "1s").await?;
    tenant.asleep(ENVIRONMENT).await?;

    let held = HeldCall::start(a.call()).await?;
    stays_awake(&tenant, ENVIRONMENT).await?;
    let other = b.check().await?;
    let second = held.finish().await?.echo()?;
    ensure!(second.pod == other.pod && second.pod != first.pod, "{first:?} {second:?} {other:?}");
    tenant.asleep(ENVIRONMENT).await
}
