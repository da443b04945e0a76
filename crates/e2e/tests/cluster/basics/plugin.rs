//! `kubectl fissile tenants`, and the habits that the plugin shares with kubectl.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::{
    Cluster,
    api::items,
    command::{Running, exit_and_output, run},
    ensure_eq, eventually, plugin,
};
use serde_json::json;
use tokio::time::timeout;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn tenants_shows_phases_use_and_limits() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("shown").await?;
    tenant.function("f").warm().await?;
    tenant.set_policy(json!({"pods": 1})).await?;
    cluster.storage().await?.with_key_of(&tenant.name).upload(b"12345").await?;
    eventually("the tenant's row", async || {
        let (code, answer) = plugin("tenants").await?;
        let rows: Vec<_> =
            items(&answer["items"]).iter().filter(|row| row["namespace"] == tenant.name).collect();
        ensure_eq!((code, rows.len()), (0, 1));
        ensure_eq!(
            rows[0]["phases"],
            json!({"executor": "Active", "router": "Active", "buildermgr": "Active", "eventing": "Active"})
        );
        ensure_eq!(rows[0]["usage"]["functions"]["used"], 1);
        ensure_eq!(rows[0]["usage"]["pods"], json!({"used": 1, "limit": 1}));
        ensure_eq!(rows[0]["usage"]["storedBytes"], json!({"used": 5, "limit": 2u64 << 30}));
        ensure_eq!(rows[0]["limitsReached"], json!(["pods"]));
        Ok(())
    })
    .await?;
    let table = run(&format!("kubectl fissile tenants -n {}", tenant.name)).await?;
    ensure!(
        table.lines().count() == 2 && table.contains("pods=1/1(reached),routes=1/5000"),
        "{table}"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_watch_follows_a_tenant_through_a_failure() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.namespace("watched").await?;
    tenant.refuse_accounts("create", "not today").await?;
    let mut watch = Running::start(&format!("kubectl fissile tenants --watch -n {}", tenant.name))?;
    let mut until = async |wanted: &dyn Fn(&str) -> bool| {
        while !wanted(&timeout(Duration::from_secs(60), watch.next_line()).await??) {}
        anyhow::Ok(())
    };
    until(&|line| line.starts_with("TENANT")).await?;
    tenant.label().await?;
    until(&|line| line.contains("Failed") && line.contains("not today")).await?;
    tenant.stop_refusing().await?;
    until(&|line| line.matches("Active").count() == 3).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn usage_errors_are_named_and_exit_with_2() -> Result<()> {
    let _cluster = Cluster::shared().await?;
    for (arguments, cause) in [
        ("tenants --context nowhere", "nowhere"),
        ("tenants --kubeconfig /no/such/file", "/no/such/file"),
        ("tenants -n kube-system", "not a tenant"),
        ("tenants -n Bad_Name", "not a namespace name"),
        ("tenants --install-namespace default", "no ready pod"),
        ("why ../secrets", "not the name of a Function"),
        ("why f --url /f", "cannot be used with"),
    ] {
        let (code, [_, error]) =
            exit_and_output(&format!("kubectl fissile {arguments}"), "").await?;
        ensure!(code == 2 && error.contains(cause), "`{arguments}` gave {code}: {error}");
    }
    let offered = run("kubectl __complete fissile pre").await?;
    ensure!(offered.starts_with("preflight"), "{offered}");
    Ok(())
}
