use anyhow::{Result, ensure};
use e2e::api::{CONFIG_MAP, FUNCTION, SECRET, condition, text};
use e2e::{
    Call, Cluster, FAIL_TO_LOAD, FileServer, Function, Namespace, ensure_eq, literal, sha256, zip,
};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn code_arrives_as_a_file_or_a_zip_from_a_literal_or_a_url() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("archives").await?;
    let zipped = zip(&[("main", "one"), ("lib/part", "two")])?;
    let (file, folder) =
        (FileServer::http("plain").await?, FileServer::http(zipped.clone()).await?);

    for (name, archive, code) in [
        ("literal-zip", literal(&zipped), "lib/part=two\nmain=one"),
        ("url-file", file.archive(&sha256(b"plain")), "plain"),
        ("url-zip", folder.archive(&sha256(&zipped)), "lib/part=two\nmain=one"),
    ] {
        tenant.function(name).archive(archive).code(code).deploy().await?.check().await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn secrets_config_maps_and_the_entry_point_reach_the_runtime() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("mounts").await?;
    let name = &tenant.name;
    tenant.apply(SECRET, "s", json!({"stringData": {"password": "hush"}})).await?;
    tenant.apply(CONFIG_MAP, "c", json!({"data": {"colour": "teal"}})).await?;
    let function = tenant.function("f").spec(json!({
        "package": {"packageref": {"name": "f", "namespace": name}, "functionName": "main.go"},
        "secrets": [{"name": "s", "namespace": name}],
        "configmaps": [{"name": "c", "namespace": name}],
    }));
    let function = function.deploy().await?;

    let echo = function.check().await?;
    ensure_eq!((echo.loaded_by.as_str(), echo.entry_point.as_str()), ("/v2/specialize", "main.go"));
    for (path, content) in [
        (format!("/secrets/{name}/s/password"), "hush"),
        (format!("/configs/{name}/c/colour"), "teal"),
    ] {
        ensure_eq!(
            function.call().query("read", path).echo().await?.file.as_deref(),
            Some(content)
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_version_1_environment_is_loaded_through_its_own_endpoint() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("v1").await?;
    tenant.environment("old", json!({"version": 1})).await?;
    let function = tenant.function("f").environment("old").deploy().await?;
    ensure_eq!(function.check().await?.loaded_by, "/specialize");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_bad_archive_fails_alone_and_says_why() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("bad-code").await?;
    let (good, _) = tenant.function("good").warm().await?;
    let (server, untrusted) = (FileServer::http("code").await?, FileServer::https("code").await?);
    let escaping = zip(&[("../outside", "x")])?;

    for (name, archive, reason, cause) in [
        ("checksum", server.archive(&sha256(b"other")), "ChecksumMismatch", &*sha256(b"code")),
        ("escape", literal(&escaping), "InvalidArchive", "../outside"),
        ("tls", untrusted.archive(&sha256(b"code")), "DownloadFailed", "certificate"),
    ] {
        let function = tenant.function(name).archive(archive).deploy().await?;
        expect_failed_start(&tenant, &function, reason, cause).await?;
        good.check().await?;
    }
    ensure_eq!(tenant.readiness().await?["status"], "True");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_function_that_cannot_load_says_why_and_heals_once_fixed() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("heal").await?;

    let broken = tenant.function("code").code(FAIL_TO_LOAD).deploy().await?;
    expect_failed_start(&tenant, &broken, "LoadFailed", FAIL_TO_LOAD).await?;
    tenant.function("code").apply().await?.heals().await?;
    tenant.reports(FUNCTION, "code", true, "Available").await?;

    let secrets = json!({"secrets": [{"name": "absent", "namespace": tenant.name}]});
    let needy = tenant.function("secret").spec(secrets).apply().await?;
    needy.routed().await?;
    expect_failed_start(&tenant, &needy, "SecretNotFound", "absent").await?;
    tenant.apply(SECRET, "absent", json!({})).await?;
    needy.heals().await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_warm_pod_refuses_an_unsigned_load() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("unsigned").await?;
    tenant.pool(1).await?;
    let pod = tenant.warm_pods(1).await?.remove(0);

    Call::get(pod.address(8000)?, "/load").post("{}").send().await?.expect_status(401)?;

    // The refusal did not use the pod up.
    ensure_eq!(tenant.function("f").deploy().await?.check().await?.pod, pod.name);
    Ok(())
}

async fn expect_failed_start(
    tenant: &Namespace<'_>,
    function: &Function<'_>,
    reason: &str,
    cause: &str,
) -> Result<()> {
    function.call().send().await?.expect_failure(500, "executor", "specialization_failed")?;
    let object = tenant.reports(FUNCTION, &function.name, false, reason).await?;
    let message = text(&condition(&object, "Ready")["message"]);
    ensure!(message.contains(cause), "{message:?} does not name {cause:?}");
    Ok(())
}
