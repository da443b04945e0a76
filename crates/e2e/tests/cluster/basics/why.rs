//! `kubectl fissile why` names each way to break a function. `settings::watch_scope` has denied RBAC.

use anyhow::{Result, ensure};
use e2e::{
    Cluster, ENVIRONMENT, FAIL_TO_LOAD,
    api::{TRIGGER, items, text},
    command::exit_and_output,
    ensure_eq, eventually, plugin,
};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn explains_a_missing_label_a_healthy_function_no_pods_and_a_suspension() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.namespace("why").await?;
    tenant.pool(0).await?;
    tenant.function("f").apply().await?;
    let advice = format!("kubectl label namespace {} fission.io/managed=true", tenant.name);
    tenant.why_names("f", ["tenant", "NotATenant", &advice]).await?;

    tenant.label().await?;
    eventually("every link to hold", async || {
        let (code, answer) = tenant.why("f").await?;
        let links: Vec<_> =
            items(&answer["links"]).iter().filter(|link| link["state"] == "ok").collect();
        let links: Vec<_> = links.iter().map(|link| text(&link["link"])).collect();
        ensure_eq!(
            links,
            ["tenant", "trigger", "function", "package", "environment", "pods", "rollout"]
        );
        ensure_eq!(code, 0);
        Ok(())
    })
    .await?;
    tenant.why_names("typo", ["function", "FunctionNotFound", "check the name"]).await?;

    tenant.set_policy(json!({"pods": 0})).await?;
    tenant.why_names("f", ["pods", "PodLimitReached", "raise the limit"]).await?;
    tenant.set_policy(json!({"suspended": true})).await?;
    tenant.why_names("f", ["tenant", "TenantSuspended", "lift the suspension"]).await?;
    let (code, [text, _]) =
        exit_and_output(&format!("kubectl fissile why -n {} f", tenant.name), "").await?;
    ensure!(code == 1 && text.contains("First broken link: tenant (TenantSuspended)"), "{text}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn explains_a_missing_environment_or_secret() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("why-missing").await?;
    tenant.function("lost").environment("nowhere").apply().await?;
    let detail = tenant
        .why_names("lost", ["environment", "EnvironmentNotFound", "create that Environment"])
        .await?;
    ensure!(detail.contains("nowhere"), "{detail}");

    let secrets = json!({"secrets": [{"name": "absent", "namespace": tenant.name}]});
    let function = tenant.function("secretive").spec(secrets).apply().await?;
    function.routed().await?;
    // One who may read Secrets needs no call to find out.
    let (_, answer) = plugin(&format!("why secretive -n {}", tenant.name)).await?;
    ensure!(answer.to_string().contains("there is no Secret absent"), "{answer}");
    function.call().send().await?.expect_status(500)?;
    let detail =
        tenant.why_names("secretive", ["function", "SecretNotFound", "create that Secret"]).await?;
    ensure!(detail.contains("absent"), "{detail}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn explains_a_bad_image() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("why-image").await?;
    let runtime = json!({"image": "localhost/no-such-image:1", "container": {"name": "", "imagePullPolicy": "Never"}});
    let fields = json!({"poolsize": 1, "runtime": runtime});
    tenant.environment(ENVIRONMENT, fields).await?;
    tenant.function("f").apply().await?;
    let detail =
        tenant.why_names("f", ["environment", "ImagePullFailed", "correct the image"]).await?;
    ensure!(detail.contains("no-such-image"), "{detail}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn explains_a_failed_build() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("why-build").await?;
    tenant.builder(json!({})).await?;
    tenant.source_package("f", "exit 3").await?;
    tenant.built_function("f", "").apply().await?;
    tenant.why_names("f", ["build", "BuildFailed", "buildlog"]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn explains_a_load_error_and_then_a_full_quota() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("why-pods").await?;
    let broken = tenant.function("broken").code(FAIL_TO_LOAD).deploy().await?;
    broken.call().send().await?.expect_status(500)?;
    let detail = tenant.why_names("broken", ["pods", "LoadFailed", "mend the code"]).await?;
    ensure!(detail.contains(FAIL_TO_LOAD), "{detail}");

    tenant.limit_pods(0).await?;
    tenant.function("f").deploy().await?.call().send().await?.expect_status(500)?;
    let detail = tenant.why_names("f", ["pods", "QuotaExceeded", "raise the quota"]).await?;
    ensure!(detail.contains("few-pods"), "{detail}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn explains_a_route_conflict_and_shows_the_winner_to_the_operator() -> Result<()> {
    let cluster = Cluster::shared().await?;
    // Of triggers made in the same second, the first by namespace wins.
    let (first, second) = tokio::try_join!(cluster.tenant("why-a"), cluster.tenant("why-b"))?;
    let path = first.function("f").deploy().await?.path;
    second.function("f").deploy().await?;
    second.patch(TRIGGER, "f", json!({"spec": {"prefix": path}})).await?;
    let detail = second.why_names("f", ["trigger", "RouteConflict", "why --url"]).await?;
    ensure!(!detail.contains(&first.name), "it names another tenant: {detail}");

    eventually("the router to show both", async || {
        let (code, answer) = plugin(&format!("why --url http://any.test{path}/x?q=1")).await?;
        ensure_eq!((code, text(&answer["match"]["namespace"])), (0, &*first.name));
        ensure_eq!(answer["shadowed"][0]["namespace"], second.name);
        Ok(())
    })
    .await?;
    let (code, answer) = plugin(&format!("why --url {path} -X DELETE")).await?;
    ensure!(code == 1 && items(&answer["otherMethods"]).len() == 2, "{answer}");
    let line = format!("kubectl fissile why --url {path} --as {}", second.name);
    let (code, [_, error]) = exit_and_output(&line, "").await?;
    ensure!(code == 2 && error.contains("forbidden"), "a tenant got {code}: {error}");
    Ok(())
}
