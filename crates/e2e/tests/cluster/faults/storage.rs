use anyhow::Result;
use e2e::api::CLAIM;
use e2e::{Cluster, ensure_eq};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn archives_survive_helm_uninstall_and_a_reinstall_adopts_their_claim() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let id = cluster.storage().await?.upload(b"precious").await?;
    let claim = async || cluster.home.get(CLAIM, "fission-storage-pvc").await;
    let before = claim().await?;

    cluster.uninstall().await?;
    ensure_eq!(claim().await?["metadata"], before["metadata"]);
    cluster.upgrade(json!({})).await?;
    cluster.settled().await?;

    ensure_eq!(claim().await?["metadata"]["uid"], before["metadata"]["uid"]);
    let manifest = e2e::command::run("helm get manifest fissile --namespace fission").await?;
    // The other claim is the event store's.
    ensure_eq!(manifest.matches("\nkind: PersistentVolumeClaim\n").count(), 2);
    ensure_eq!(cluster.storage().await?.download(&id).await?, "precious");
    Ok(())
}
