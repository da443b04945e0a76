//! A tenant that comes from Fission: what `preflight` says, its archives and its finalizers.

use anyhow::{Result, ensure};
use e2e::{
    Call, Cluster, HOME, Pod,
    api::{FUNCTION, PACKAGE, POD, SECRET, items, text},
    command::{exit_and_output, run_with_input},
    ensure_eq, eventually, plugin, sha256,
};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn preflight_sorts_resources_and_changes_nothing() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.namespace("preflight").await?;
    tenant.pool(1).await?;
    tenant.function("plain").apply().await?;
    tenant.function("sized").spec(json!({"resources": {"limits": {"cpu": "1"}}})).apply().await?;
    let arguments = format!("preflight -n {}", tenant.name);
    let (code, report) = plugin(&arguments).await?;
    ensure_eq!(report["namespaces"][&tenant.name], json!({"works": 6, "differs": 1, "stops": 0}));
    ensure!(code == 0 && text(&report["items"][0]["cause"]).contains("spec.resources"), "{report}");

    tenant.trigger("bad", "plain", json!({"relativeurl": "/{id:(?=a)}"})).await?;
    let watcher = json!({
        "apiVersion": "fission.io/v1", "kind": "KubernetesWatchTrigger", "metadata": {"name": "w"},
        "spec": {"namespace": tenant.name, "type": "pod", "functionref": {"type": "name", "name": "plain"}},
    });
    run_with_input(&format!("kubectl apply -n {} -f -", tenant.name), &watcher.to_string()).await?;
    let before = tenant.list(FUNCTION, "").await?;
    let (code, report) = plugin(&arguments).await?;
    for (verdict, names) in [("stops", &["bad"][..]), ("differs", &["sized", "w"])] {
        let found = items(&report["items"]).iter().filter(|item| item["verdict"] == verdict);
        ensure_eq!(found.map(|item| text(&item["name"])).collect::<Vec<_>>(), names);
    }
    ensure_eq!((code, tenant.list(FUNCTION, "").await?), (1, before));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn fissions_finalizer_is_removed_in_tenants_only_and_other_finalizers_stay() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (ours, theirs) =
        tokio::try_join!(cluster.namespace("moved"), cluster.namespace("unmoved"))?;
    let finalizers = |names| json!({"metadata": {"finalizers": names}});
    for namespace in [&ours, &theirs] {
        for name in ["kept", "deleted"] {
            namespace.function(name).apply().await?;
            namespace
                .patch(FUNCTION, name, finalizers(json!(["fission.io/function-cleanup"])))
                .await?;
        }
        namespace.delete(FUNCTION, "deleted").await?;
    }
    ours.patch(
        FUNCTION,
        "kept",
        finalizers(json!(["example.com/own", "fission.io/function-cleanup"])),
    )
    .await?;
    ours.label().await?;
    ours.ready().await?;
    // A removal that crosses the write of a condition is made again, perhaps after `FissionReady`.
    e2e::eventually("the finalizer to go", async || {
        ensure_eq!(ours.find(FUNCTION, "deleted").await?, None);
        let kept = ours.get(FUNCTION, "kept").await?;
        ensure_eq!(kept["metadata"]["finalizers"], json!(["example.com/own"]));
        Ok(())
    })
    .await?;
    ensure_eq!(theirs.list(FUNCTION, "").await?.len(), 2);

    for (namespace, name) in [(&ours, "kept"), (&theirs, "kept"), (&theirs, "deleted")] {
        namespace.patch(FUNCTION, name, finalizers(json!(null))).await?;
    }
    Ok(())
}

/// Fission's CLI refuses to upload when two Services of a cluster have this label.
#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_storage_label_can_be_left_to_fission() -> Result<()> {
    for (uploads, labelled) in [(true, 1), (false, 0)] {
        let objects = e2e::render(&json!({"storagesvc": {"cliUploads": uploads}}), "").await?;
        let services = objects.iter().filter(|object| object["kind"] == "Service");
        let found =
            services.filter(|one| one["metadata"]["labels"]["application"] == "fission-storage");
        ensure_eq!(found.count(), labelled);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn archives_move_from_another_installs_storage() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (old, tenant) =
        tokio::try_join!(cluster.namespace("old-install"), cluster.namespace("mover"))?;
    let key = &cluster.home.get(SECRET, "fission-internal-auth").await?["data"];
    old.apply(SECRET, "operators-own", json!({"data": key})).await?;
    let secret = json!({"secretKeyRef": {"name": "operators-own", "key": "secret"}});
    let container = json!({
        "name": "storagesvc", "image": "localhost/fissile/storagesvc:dev",
        "env": [{"name": "FISSION_INTERNAL_AUTH_SECRET", "valueFrom": secret}],
        "volumeMounts": [{"name": "archives", "mountPath": "/fission"}],
    });
    let spec =
        json!({"containers": [container], "volumes": [{"name": "archives", "emptyDir": {}}]});
    let pod = json!({"metadata": {"labels": {"svc": "storagesvc"}}, "spec": spec});
    let address = eventually("the other storagesvc", async || {
        let pod = Pod::from(&old.apply(POD, "storagesvc", pod.clone()).await?);
        ensure!(pod.ready, "{pod:?}");
        Call::get(pod.address(8000)?, "/healthz").send().await?;
        pod.address(8000)
    })
    .await?;

    let code = "c".repeat(300_000);
    let id = cluster.storage().await?.at(address).upload(code.as_bytes()).await?;
    let archive = |id: &str| {
        let url = e2e::storage::url(id).replacen(HOME, &old.name, 1);
        json!({"type": "url", "url": url, "checksum": {"type": "sha256", "sum": sha256(code.as_bytes())}})
    };
    tenant.pool(0).await?;
    let function = tenant.function("f").code(&code).archive(archive(&id)).apply().await?;
    let lost = archive("00000000-0000-4000-8000-000000000000");
    tenant.function("lost").archive(lost.clone()).apply().await?;

    let arguments = format!("move-archives -n {} --from {} --to {HOME}", tenant.name, old.name);
    let (exit, report) = plugin(&arguments).await?;
    let [moved, failed] = [0, 1].map(|place| text(&report["items"][place]["outcome"]));
    ensure!(exit == 1 && moved.starts_with("moved") && failed.contains("404"), "{report}");
    ensure_eq!(tenant.get(PACKAGE, "lost").await?["spec"]["deployment"], lost);
    ensure_eq!(plugin(&arguments).await?.1["items"][0]["outcome"], "unchanged");

    tenant.label().await?;
    function.serves().await?;
    tenant.ready().await?;
    let (exit, [_, error]) = exit_and_output(&format!("kubectl fissile {arguments}"), "").await?;
    ensure!(exit == 2 && error.contains("Take its label off"), "{error}");
    Ok(())
}
