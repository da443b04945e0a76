use anyhow::{Result, ensure};
use e2e::api::{ENV, NETWORK_POLICY};
use e2e::{Cluster, Namespace, RUNTIME_IMAGE, ensure_eq, eventually};
use serde_json::json;

const SELECTOR: &str =
    "fission.io/managed in (true, yes), tier!=free, !closed, zone notin (x),team";

/// Waits until the policies do, or do not, refuse an unsafe Environment here.
async fn guarded(namespace: &Namespace<'_>, wanted: bool) -> Result<()> {
    let podspec = json!({"containers": [], "shareProcessNamespace": true});
    eventually(&format!("guarded to be {wanted} in {}", namespace.name), async || {
        namespace.delete(ENV, "unsafe").await?;
        let runtime = json!({"runtime": {"image": RUNTIME_IMAGE, "podspec": podspec}});
        match namespace.environment("unsafe", runtime).await {
            Ok(()) => ensure!(!wanted, "it was stored"),
            Err(error) => ensure!(wanted && error.to_string().contains("denied request"), error),
        }
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn policies_follow_any_selector_and_can_be_turned_off() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let (tenant, other) = (cluster.tenant("selected").await?, cluster.namespace("other").await?);
    tenant.set_label("team", Some("a")).await?;
    let mut values = json!({"tenantSelector": SELECTOR, "networkPolicy": {"enabled": false}});
    cluster.upgrade(values.clone()).await?;
    cluster.settled().await?;
    eventually("the NetworkPolicy to be removed", async || {
        ensure_eq!(tenant.list(NETWORK_POLICY, "").await?.len(), 0);
        Ok(())
    })
    .await?;

    for (key, value, is_tenant) in [
        ("fission.io/managed", Some("yes"), false),
        ("team", Some(""), true),
        ("tier", Some("free"), false),
        ("tier", Some("paid"), true),
        ("closed", Some("no"), false),
        ("closed", None, true),
        ("zone", Some("x"), false),
        ("zone", Some("y"), true),
    ] {
        other.set_label(key, value).await?;
        guarded(&other, is_tenant).await?;
    }
    other.ready().await?;

    values["admissionPolicies"] = json!({"enabled": false});
    cluster.upgrade(values).await?;
    guarded(&tenant, false).await?;
    tenant.reports(ENV, "unsafe", false, "InvalidSpec").await.map(drop)
}
