//! `env`, `envFrom` and `mountPath`.

use anyhow::{Result, ensure};
use e2e::api::{CONFIG_MAP, FUNCTION, SECRET};
use e2e::command::run;
use e2e::{Cluster, Executor, Function, HOME, ensure_eq};
use serde_json::json;

async fn variable(function: &Function<'_>, name: &str) -> Result<String> {
    Ok(function.call().query("variable", name).echo().await?.variable.unwrap_or_default())
}

async fn values_reach_one_function_and_follow_their_secret(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("variables").await?;
    let spec = json!({
        "env": [
            {"name": "PLAIN", "value": "plain-value"},
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}},
        ],
        "envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "absent", "optional": true}}],
        "secrets": [{"name": "keys", "namespace": tenant.name, "mountPath": "app/keys"}],
    });
    tenant
        .apply(CONFIG_MAP, "settings", json!({"data": {"PLAIN": "loses", "OTHER": "other"}}))
        .await?;
    let function = tenant.function("f").on(executor).spec(spec).verified().apply().await?;
    tenant.why_names("f", ["function", "SecretNotFound", "create that Secret"]).await?;
    tenant.apply(SECRET, "keys", json!({"stringData": {"key": "first-secret"}})).await?;
    let function = function.release().await?;
    for (name, value) in [("PLAIN", "plain-value"), ("KEY", "first-secret"), ("OTHER", "other")] {
        ensure_eq!(variable(&function, name).await?, value);
    }
    let file = async || function.call().query("read", "/secrets/app/keys/key").echo().await;
    ensure_eq!(file().await?.file.unwrap_or_default(), "first-secret");

    let (traffic, old) = (function.traffic(20).await?, function.check().await?.pod);
    tenant.apply(SECRET, "keys", json!({"stringData": {"key": "second-secret"}})).await?;
    function.leaves(&old).await?;
    ensure_eq!(variable(&function, "KEY").await?, "second-secret");
    ensure_eq!(file().await?.file.unwrap_or_default(), "second-secret");
    traffic.flows(20).await?;
    traffic.stop().await?.expect_no_failure()?;

    if executor == Executor::Poolmgr {
        let neighbour = tenant.function("g").deploy().await?;
        ensure_eq!(variable(&neighbour, "KEY").await? + &variable(&neighbour, "PLAIN").await?, "");
    }
    let status = tenant.get(FUNCTION, "f").await?["status"].to_string();
    let logs = run(&format!("kubectl logs -n {HOME} -l svc=executor --tail 5000")).await?;
    for value in ["plain-value", "first-secret", "second-secret"] {
        ensure!(!status.contains(value) && !logs.contains(value), "{value} has leaked");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn under_poolmgr() -> Result<()> {
    values_reach_one_function_and_follow_their_secret(Executor::Poolmgr).await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn under_newdeploy() -> Result<()> {
    values_reach_one_function_and_follow_their_secret(Executor::Newdeploy).await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn in_a_container() -> Result<()> {
    values_reach_one_function_and_follow_their_secret(Executor::Container).await
}
