use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::api::{DEPLOYMENT, SECRET, SERVICE, items, text};
use e2e::storage::STORAGESVC;
use e2e::{Cluster, ensure_eq};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn n4_an_archive_is_out_of_reach_with_no_key_and_with_another_tenants() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (a, b) = tokio::try_join!(cluster.tenant("n4-a"), cluster.tenant("n4-b"))?;
    let storage = cluster.storage().await?;
    let id = storage.with_key_of(&b.name).upload(b"of b").await?;
    let unowned = storage.upload(b"of nobody").await?;

    let key = storage.with_key_of(&a.name);
    let fetcher = storage.with_token(&a.token("fission-fetcher", STORAGESVC).await?);
    let builder = storage.with_token(&a.token("fission-builder", STORAGESVC).await?);
    for (client, status) in [
        (&storage.unsigned(), 401),
        (&storage.with_token(&b.token("fission-fetcher", "another-audience").await?), 401),
        (&key, 404),
        (&fetcher, 404),
        (&builder, 404),
    ] {
        for method in ["GET", "HEAD", "DELETE"] {
            client.call(method, Some(&id))?.send().await?.expect_status(status)?;
        }
    }
    storage.unsigned().call("GET", None)?.send().await?.expect_status(401)?;
    fetcher.call("GET", None)?.send().await?.expect_status(403)?;
    fetcher.try_upload(b"of a").await?.expect_status(403)?;
    let built = builder.upload(b"of a").await?;
    ensure_eq!(key.list().await?, [built.as_str()]);
    ensure_eq!(fetcher.download(&built).await?, "of a");
    ensure_eq!(fetcher.download(&unowned).await?, "of nobody");
    let own = storage.with_token(&b.token("fission-fetcher", STORAGESVC).await?);
    ensure_eq!(own.download(&id).await?, "of b");

    a.pool(1).await?;
    a.warm_pods(1).await?;
    let secret = cluster.home.get(SECRET, "fission-internal-auth").await?;
    let secret = String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["secret"]))?)?;
    let pools = json!(a.list(DEPLOYMENT, "").await?).to_string();
    ensure!(!pools.contains(&secret) && !pools.contains("INTERNAL_AUTH"), "a pod holds a key");
    ensure_eq!(a.list(SECRET, "").await?.len(), 0);

    // How Fission's CLI finds the port to forward to.
    let services = cluster.api.list(SERVICE, "application=fission-storage").await?;
    let ports = services.iter().filter_map(|service| items(&service["spec"]["ports"]).last());
    let ports: Vec<_> = ports.map(|port| json!([port["port"], port["targetPort"]])).collect();
    ensure_eq!(ports, [json!([80, 8000])]);
    ensure_eq!(cluster.home.pods("application=fission-storage").await?.len(), 1);
    Ok(())
}
