use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::api::{CONFIG_MAP, ENV, EVENT, FUNCTION, Kind, QUOTA, SECRET, condition, text};
use e2e::{
    Cluster, ENVIRONMENT, Executor, FAIL_TO_LOAD, Function, Namespace, ensure_eq, eventually,
    test_on,
};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

/// Time for a pod to start and fail, on a busy machine.
const FIRST_REFUSAL: Duration = Duration::from_secs(30);
const ABSENT_IMAGE: &str = "localhost/fissile/absent:dev";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

/// One call, which must be refused without a word of `cause`.
async fn refused(function: &Function<'_>, cause: &str) -> Result<()> {
    let answer = timeout(FIRST_REFUSAL, function.call().send()).await;
    let answer = answer.map_err(|_| anyhow::anyhow!("no answer within {FIRST_REFUSAL:?}"))??;
    ensure!([429, 500, 503].contains(&answer.status), "wanted a refusal, but {answer}");
    ensure!(answer.header("x-fission-component") == "executor", "not the executor's: {answer}");
    ensure!(!answer.text().contains(cause), "the caller is told of {cause:?}: {answer}");
    Ok(())
}

async fn expect_cause(
    tenant: &Namespace<'_>,
    (kind, name): (Kind, &str),
    reason: &str,
    cause: &str,
) -> Result<()> {
    let object = tenant.get(kind, name).await?;
    let ready = condition(&object, "Ready");
    let named = ready["reason"] == reason && text(&ready["message"]).contains(cause);
    ensure!(ready["status"] == "False" && named, "its status is {}", object["status"]);
    Ok(())
}

/// Calls it until its condition has this reason and names `cause`.
async fn fails(
    tenant: &Namespace<'_>,
    function: &Function<'_>,
    reason: &str,
    cause: &str,
) -> Result<()> {
    function.routed().await?;
    refused(function, cause).await?;
    eventually(&format!("{} to report {reason} and {cause:?}", function.path), async || {
        refused(function, cause).await?;
        expect_cause(tenant, (FUNCTION, &function.name), reason, cause).await
    })
    .await
}

async fn refuses_100_calls_quickly(function: &Function<'_>, cause: &str) -> Result<()> {
    let start = Instant::now();
    for _ in 0..10 {
        try_join_all((0..10).map(|_| refused(function, cause))).await?;
    }
    ensure!(start.elapsed() < Duration::from_secs(15), "100 refusals took {:?}", start.elapsed());
    Ok(())
}

async fn recovers(tenant: &Namespace<'_>, function: &Function<'_>) -> Result<()> {
    function.heals().await?;
    tenant.reports(FUNCTION, &function.name, true, "Available").await.map(drop)
}

test_on!(a_missing_config_map_and_bad_code_fail_quickly_and_heal: poolmgr, newdeploy, container);
async fn a_missing_config_map_and_bad_code_fail_quickly_and_heal(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("f3").await?;
    let pool_size = usize::from(executor == Executor::Poolmgr);
    tenant.pool(pool_size).await?;
    let uses = json!({"configmaps": [{"name": "absent", "namespace": tenant.name}]});
    let version = |code: &str| tenant.function("f").code(code).on(executor).spec(uses.clone());

    let function = version(FAIL_TO_LOAD).apply().await?;
    fails(&tenant, &function, "ConfigMapNotFound", "absent").await?;
    refuses_100_calls_quickly(&function, "absent").await?;

    tenant.apply(CONFIG_MAP, "absent", json!({})).await?;
    let (reason, cause) = match executor {
        Executor::Container => ("ContainerFailed", "container f"),
        _ => ("LoadFailed", FAIL_TO_LOAD),
    };
    fails(&tenant, &function, reason, cause).await?;
    refuses_100_calls_quickly(&function, cause).await?;

    let events = tenant.list(EVENT, "").await?;
    let started = events.iter().filter(|event| event["reason"] == "Scheduled").count();
    ensure!((1..=10).contains(&started), "200 failed calls used {started} pods");
    tenant.warm_pods(pool_size).await?;
    recovers(&tenant, &version("fixed").apply().await?).await
}

test_on!(a_missing_secret_is_named_until_it_is_created: newdeploy, container);
async fn a_missing_secret_is_named_until_it_is_created(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("no-secret").await?;
    let uses = json!({"secrets": [{"name": "absent", "namespace": tenant.name}]});
    let function = tenant.function("f").on(executor).spec(uses).apply().await?;
    // A function with a Deployment needs no call to find out.
    tenant.reports(FUNCTION, "f", false, "SecretNotFound").await?;
    fails(&tenant, &function, "SecretNotFound", "absent").await?;

    tenant.apply(SECRET, "absent", json!({})).await?;
    recovers(&tenant, &function).await
}

test_on!(no_warm_pod_is_slow_and_a_full_quota_is_a_prompt_refusal: poolmgr, newdeploy, container);
async fn no_warm_pod_is_slow_and_a_full_quota_is_a_prompt_refusal(
    executor: Executor,
) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("f4").await?;
    let first = tenant.function("first").on(executor).deploy().await?;
    first.check().await?;

    tenant.limit_pods(1).await?;
    let second = tenant.function("second").on(executor).apply().await?;
    let start = Instant::now();
    fails(&tenant, &second, "QuotaExceeded", "few-pods").await?;
    ensure!(start.elapsed() < Duration::from_secs(10), "the refusal took {:?}", start.elapsed());
    first.check().await?;

    tenant.delete(QUOTA, "few-pods").await?;
    recovers(&tenant, &second).await
}

/// With `Never`, the kubelet reports a missing image without asking a registry.
fn absent_runtime() -> Value {
    json!({"image": ABSENT_IMAGE, "container": {"name": ENVIRONMENT, "imagePullPolicy": "Never"}})
}

test_on!(a_missing_image_is_named: poolmgr, newdeploy, container);
async fn a_missing_image_is_named(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("no-image").await?;
    tenant.environment("absent", json!({"runtime": absent_runtime()})).await?;
    let function = tenant.function("f").environment("absent").on(executor).edit(|spec| {
        if let Some(container) = spec.pointer_mut("/podspec/containers/0") {
            container["image"] = ABSENT_IMAGE.into();
            container["imagePullPolicy"] = "Never".into();
        }
    });
    fails(&tenant, &function.apply().await?, "ImagePullFailed", ABSENT_IMAGE).await
}

test_on!(a_pod_that_admission_refuses_is_explained: poolmgr, newdeploy, container);
async fn a_pod_that_admission_refuses_is_explained(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("refused").await?;
    tenant.set_label(ENFORCE, Some("restricted")).await?;
    let function = tenant.function("f").on(executor).apply().await?;
    fails(&tenant, &function, "PodRefused", "PodSecurity").await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_environment_says_why_its_pool_is_empty() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let explains = async |tenant: &Namespace<'_>, reason: &str, cause: &str| {
        eventually(&format!("the Environment to report {reason} and {cause:?}"), async || {
            expect_cause(tenant, (ENV, ENVIRONMENT), reason, cause).await
        })
        .await
    };
    let full = cluster.tenant("pool-quota").await?;
    full.limit_pods(0).await?;
    full.pool(1).await?;
    explains(&full, "QuotaExceeded", "few-pods").await?;

    let strict = cluster.tenant("pool-refused").await?;
    strict.set_label(ENFORCE, Some("restricted")).await?;
    strict.pool(1).await?;
    explains(&strict, "PodRefused", "PodSecurity").await?;

    let tenant = cluster.tenant("pool-image").await?;
    tenant.environment(ENVIRONMENT, json!({"poolsize": 1, "runtime": absent_runtime()})).await?;
    explains(&tenant, "ImagePullFailed", ABSENT_IMAGE).await?;
    tenant.pool(1).await?;
    eventually("the Environment to heal", async || {
        let environment = tenant.get(ENV, ENVIRONMENT).await?;
        ensure!(condition(&environment, "Ready")["status"] == "True", "{}", environment["status"]);
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_ignored_field_gets_a_condition() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("unused").await?;
    tenant.limit_pods(0).await?;
    let podspec = json!({"containers": [{"name": "extra", "image": ABSENT_IMAGE}]});
    let support = async |name: &str| {
        anyhow::Ok(condition(&tenant.get(FUNCTION, name).await?, "FullySupported").clone())
    };

    for (name, executor, field, value) in [
        ("resources", Executor::Poolmgr, "resources", json!({"limits": {"cpu": "1"}})),
        ("pooled", Executor::Poolmgr, "podspec", podspec.clone()),
        ("deployed", Executor::Newdeploy, "podspec", podspec),
    ] {
        tenant.function(name).on(executor).spec(json!({field: value})).apply().await?;
        eventually(&format!("{field} to be reported on {executor:?}"), async || {
            let found = support(name).await?;
            let named =
                found["reason"] == "NotSupported" && text(&found["message"]).contains(field);
            ensure!(found["status"] == "False" && named, "FullySupported is {found}");
            Ok(())
        })
        .await?;
    }
    let function = tenant.reports(FUNCTION, "resources", true, "Available").await?;
    ensure_eq!(condition(&function, "FullySupported")["status"], "False");

    tenant
        .environment("sharing", json!({"version": 1, "allowedFunctionsPerContainer": "infinite"}))
        .await?;
    let environment = tenant.reports(e2e::api::ENV, "sharing", true, "Available").await?;
    let found = condition(&environment, "FullySupported");
    ensure!(
        found["status"] == "False"
            && text(&found["message"]).contains("allowedFunctionsPerContainer"),
        "{found}"
    );

    tenant.function("resources").apply().await?;
    eventually("the condition to go with the field", async || {
        let found = support("resources").await?;
        ensure!(found["status"] != "False", "FullySupported is {found}");
        Ok(())
    })
    .await
}
