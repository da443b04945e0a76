//! FunctionVersions and FunctionAliases.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use e2e::api::{
    ALIAS, FUNCTION, PACKAGE, TIMER, TOPIC_READER, TRIGGER, VERSION, WATCH_TRIGGER, text,
};
use e2e::{Cluster, Executor, Inbox, Namespace, ensure_eq, eventually, test_on};
use serde_json::json;

use crate::basics::event_triggers::add_service;

async fn has_versions(tenant: &Namespace<'_>, wanted: &[&str]) -> Result<()> {
    eventually(&format!("the versions {wanted:?}"), async || {
        let versions = tenant.list(VERSION, "").await?;
        ensure_eq!(Vec::from_iter(versions.iter().map(|it| text(&it["metadata"]["name"]))), wanted);
        Ok(())
    })
    .await
}

test_on!(an_old_version_starts_from_nothing_and_keeps_no_pod: poolmgr, newdeploy, container);
async fn an_old_version_starts_from_nothing_and_keeps_no_pod(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("versions").await?;
    let with =
        |code: &str| tenant.function("f").code(code).on(executor).spec(json!({"idletimeout": 2}));
    with("first").release().await?;
    let function = with("second").release().await?;
    has_versions(&tenant, &["f-v1", "f-v2"]).await?;
    let pods = async || tenant.pods("fission.io/function-version=f-v1").await;
    ensure_eq!(pods().await?, []);

    let api = tenant.tenant_api().await?;
    let echo = api.call("/functions/f:f-v1").echo().await?;
    ensure_eq!((&*echo.code, echo.header("x-fission-function-name")), ("first", "f"));
    ensure_eq!(pods().await?.len(), 1);
    function.check().await?;
    api.call("/functions/f:f-v3").send().await?.expect_status(404)?;
    eventually("the version's pod to go", async || {
        ensure!(pods().await?.iter().all(|pod| pod.terminating), "it is there");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn an_alias_shares_calls_by_weight_and_keeps_its_versions() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("aliases").await?;
    let storage = cluster.storage().await?.with_key_of(&tenant.name);
    let with =
        |code: &str| tenant.function("f").code(code).spec(json!({"versioning": {"retain": 1}}));
    let stored = storage.archive(b"first").await?;
    with("first").archive(stored.clone()).release().await?;
    tenant.alias("prod", json!({"version": "f-v1"})).await?;
    with("second").release().await?;
    let function = with("third").release().await?;
    has_versions(&tenant, &["f-v1", "f-v3"]).await?;
    // The pruner keeps every archive that a Package names.
    ensure_eq!(tenant.get(PACKAGE, "f-v1-pkg").await?["spec"]["deployment"]["url"], stored["url"]);
    let refusal = format!("{:?}", tenant.delete(VERSION, "f-v1").await);
    ensure!(refusal.contains("FunctionAlias prod points to this version"), "{refusal}");

    function.route_to(json!({"type": "name", "name": "f", "alias": "prod"})).await?;
    function.answers_with("first").await?;
    tenant
        .alias("prod", json!({"version": "f-v1", "weight": 50, "secondaryVersion": "f-v3"}))
        .await?;
    let mut seen = BTreeSet::new();
    eventually("both versions to answer", async || {
        seen.insert(function.call().echo().await?.code);
        ensure_eq!(seen.len(), 2);
        Ok(())
    })
    .await?;

    let digest = tenant.get(VERSION, "f-v3").await?["spec"]["packageDigest"].take();
    let status = tenant.alias("prod", json!({"packageDigest": digest})).await?["status"].take();
    ensure_eq!([&status["resolvedVersion"], &status["history"][0]["version"]], ["f-v3", "f-v1"]);
    function.answers_with("third").await?;
    has_versions(&tenant, &["f-v3"]).await?;

    tenant
        .patch(ALIAS, "prod", json!({"spec": {"packageDigest": null, "version": "f-v9"}}))
        .await?;
    tenant.reports(TRIGGER, "f", false, "FunctionNotFound").await?;
    tenant.reports(ALIAS, "prod", false, "VersionNotFound").await?;
    tenant.alias("prod", json!({"version": "f-v3"})).await?;
    tenant.delete(FUNCTION, "f").await?;
    has_versions(&tenant, &[]).await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn every_kind_of_trigger_calls_an_alias_or_a_version() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("qualified").await?;
    inbox.function(&tenant, "f").release().await?;
    let function = tenant.function("f").release().await?;
    tenant.alias("prod", json!({"version": "f-v1"})).await?;
    let alias = json!({"type": "name", "name": "f", "alias": "prod"});
    let version = json!({"type": "name", "name": "f", "version": "f-v1"});

    function.route_to(alias.clone()).await?;
    let timer = |delivery: &str, reference| {
        let metadata = json!({"annotations": {"fissile.io/delivery": delivery}});
        json!({"metadata": metadata, "spec": {"cron": "@every 1s", "functionref": reference}})
    };
    tenant.apply(TIMER, "plain", timer("", &version)).await?;
    tenant.apply(TIMER, "durable", timer("durable", &alias)).await?;
    let reader = json!({"messageQueueType": "statestore", "topic": "orders", "functionref": alias});
    tenant.apply(TOPIC_READER, "orders", json!({"spec": reader})).await?;
    let watch = json!({"type": "service", "namespace": tenant.name, "functionref": version});
    tenant.apply(WATCH_TRIGGER, "services", json!({"spec": watch})).await?;
    tenant.reports(TOPIC_READER, "orders", true, "Subscribed").await?;
    tenant.reports(WATCH_TRIGGER, "services", true, "Subscribed").await?;
    let api = tenant.tenant_api().await?;
    api.publish("orders", "an order").await?;
    add_service(&tenant, "watched", json!({})).await?;
    function.call().post("a job").enqueue().await?;
    api.call("/functions/f:f-v1").post("a pinned job").enqueue().await?;

    eventually("each trigger to reach the first version", async || {
        let calls = inbox.of("f");
        for body in ["an order", "watched", "a job", "a pinned job"] {
            ensure!(calls.iter().any(|call| call.text().contains(body)), "{body} is missing");
        }
        for timer in ["plain", "durable"] {
            ensure!(
                calls.iter().any(|call| call.header("x-fission-timer-name") == timer),
                "{timer} is missing"
            );
        }
        Ok(())
    })
    .await?;
    tenant.delete(ALIAS, "prod").await?;
    tenant.reports(TOPIC_READER, "orders", false, "FunctionNotFound").await.map(drop)
}
