use anyhow::{Result, ensure};
use e2e::api::{CONFIG_MAP, items, text};
use e2e::{Call, Cluster, Component, ensure_eq, eventually};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_bad_edit_of_the_settings_keeps_the_last_good_ones_and_is_reported() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("settings").await?;
    let key = format!("tenant.{}", tenant.name);
    tenant.in_phase("ACTIVE").await?;
    let grpc = cluster.grpc(Component::Router).await?.token(&cluster.status_token().await?);
    let mut watch = grpc.stream("fissile.v1.Status/WatchTenants", json!({}))?;
    watch.until("the end of the list", |event| event["synced"].is_object()).await?;

    let good = "suspended: true\r\nstoredBytes: 1Gi\r\nsleepAfter: off\r\n";
    cluster.edit_settings(&key, Some(good)).await?;
    watch
        .until("the suspension", |event| {
            let changed = &event["changed"];
            changed["namespace"] == tenant.name && changed["replicas"][0]["suspended"] == true
        })
        .await?;

    cluster.edit_settings(&key, Some("suspnded: false")).await?;
    for replica in tenant.in_phase("ACTIVE").await? {
        let named =
            items(&replica["rejectedSettings"]).iter().any(|e| text(e).contains("suspnded"));
        ensure!(named && replica["suspended"] == true, "{replica}");
    }
    for router in cluster.pods(Component::Router).await? {
        let health = Call::get(router.address(8080)?, "/readyz").send().await?;
        let health = health.expect_status(200)?.text();
        ensure!(health.contains(&format!("rejected: {key}")), "{health}");
        ensure!(router.metrics().await?.value("fissile_rejected_settings")? > 0);
    }
    eventually("the last good settings to be on record", async || {
        let accepted = cluster.home.get(CONFIG_MAP, "fissile-tenants-accepted").await?;
        ensure_eq!(accepted["data"][&key], good);
        Ok(())
    })
    .await?;

    cluster.edit_settings(&key, None).await?;
    for replica in tenant.in_phase("ACTIVE").await? {
        ensure!(
            replica["suspended"].is_null() && replica["rejectedSettings"].is_null(),
            "{replica}"
        );
    }
    Ok(())
}
