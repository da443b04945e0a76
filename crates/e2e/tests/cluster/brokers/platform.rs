//! How a connector lives in its tenant. Redis stands for all brokers, since it starts soonest.

use anyhow::{Result, ensure};
use e2e::api::{DEPLOYMENT, FUNCTION, TOPIC_READER, text};
use e2e::{Cluster, ensure_eq, eventually};
use serde_json::json;
use test_brokers::{Broker, Keys, PASSWORD, Redis};

use super::{CONNECTORS, NAME, Shop, node, numbers};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_connector_is_restricted_counts_as_a_pod_and_goes_with_its_trigger() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, redis) = tokio::try_join!(Shop::open(&cluster, "redis"), Redis::start(node()?))?;
    let tenant = &shop.tenant;
    tenant.set_label("pod-security.kubernetes.io/enforce", Some("restricted")).await?;
    shop.subscribe(&redis, json!({})).await?;
    tenant.set_label("pod-security.kubernetes.io/enforce", None).await?;

    // The connector takes the only pod, so messages wait, and use up no attempt.
    tenant.set_policy(json!({"pods": 1})).await?;
    redis.write("in", &numbers(0..9)).await?;
    shop.reports("CallsRefused").await?;
    tenant.reports(FUNCTION, NAME, false, "PodLimitReached").await?;
    tenant.set_policy(json!({"pods": 0})).await?;
    shop.reports("PodLimitReached").await?;
    shop.has_no_connector().await?;
    ensure_eq!(redis.read("in").await?, numbers(0..9));
    tenant.set_policy(json!({"suspended": true})).await?;
    shop.reports("TenantSuspended").await?;
    tenant.set_policy(json!({})).await?;
    ensure_eq!(shop.received(9).await?, numbers(0..9));

    let deployment = tenant.list(DEPLOYMENT, CONNECTORS).await?.remove(0);
    tenant
        .patch(DEPLOYMENT, text(&deployment["metadata"]["name"]), json!({"spec": {"replicas": 0}}))
        .await?;
    redis.write("in", &numbers(0..1)).await?;
    shop.received(10).await?;

    tenant.delete(TOPIC_READER, NAME).await?;
    shop.has_no_connector().await?;
    shop.subscribe(&redis, json!({})).await?;
    tenant.unlabel().await?;
    tenant.offboarded().await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn functions_scale_with_the_backlog_and_a_stop_lets_calls_end() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, redis) = tokio::try_join!(Shop::open(&cluster, "redis"), Redis::start(node()?))?;
    let scaling = json!({"concurrency": 10, "requestsPerPod": 1, "idletimeout": 2});
    let function = shop.inbox.function(&shop.tenant, NAME).spec(scaling).deploy().await?;
    shop.subscribe(&redis, json!({"maxReplicaCount": 3, "respTopic": "out"})).await?;
    shop.inbox.answer(|_| None);
    redis.write("in", &numbers(0..6)).await?;
    shop.received(3).await?;
    ensure_eq!(function.live_pods().await?.len(), 3);

    // An edit replaces the connector, and no message runs twice for that.
    let Keys { metadata, .. } = redis.keys(PASSWORD);
    shop.set_trigger(&metadata, json!({"maxReplicaCount": 2, "respTopic": "out"})).await?;
    eventually("the connector to drain", async || {
        let log = shop.log().await?;
        ensure!(log.contains("stopping"), "{log}");
        Ok(())
    })
    .await?;
    shop.inbox.answer(|_| Some(200));
    super::written(&redis, "out", 6).await?;
    ensure_eq!(shop.received(6).await?, numbers(0..6));
    function.has_no_pods().await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn messages_follow_weights_and_edits_and_reach_no_other_endpoint() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, redis) = tokio::try_join!(Shop::open(&cluster, "redis"), Redis::start(node()?))?;
    let Keys { mut metadata, secret } = redis.keys(PASSWORD);
    shop.set_secret(&secret).await?;
    for (fields, cause) in [
        (json!({"respTopic": "in"}), "spec.respTopic: must differ"),
        (json!({"mqtkind": "fission"}), "spec.mqtkind: must be keda"),
        (json!({"maxRetries": -1}), "must not be negative"),
    ] {
        let refusal = shop.set_trigger(&metadata, fields).await.err();
        ensure!(format!("{refusal:?}").contains(cause), "{refusal:?}");
    }

    metadata["httpEndpoint"] = format!("http://{}/", cluster.router).into();
    let weighted = json!({"functionref": {"type": "function-weights", "name": "", "functionweights": {NAME: 50, "second": 50}}});
    shop.set_trigger(&metadata, weighted.clone()).await?;
    shop.reports("FunctionNotFound").await?;
    shop.inbox.function(&shop.tenant, "second").deploy().await?;
    let message = shop.reports("Subscribed").await?;
    ensure!(message.contains("no effect here: spec.metadata.httpEndpoint"), "{message}");
    metadata["topic"] = "other".into();
    shop.set_trigger(&metadata, weighted).await?;
    redis.write("other", &numbers(0..60)).await?;
    tokio::try_join!(shop.inbox.calls(NAME, 5), shop.inbox.calls("second", 5))?;

    // With no errorTopic, a message that is too large for one dead letter is kept in parts.
    shop.inbox.answer(|call| Some(if call.body.len() > 10 { 400 } else { 200 }));
    redis.write("other", &["x".repeat(3 << 19)]).await?;
    let api = shop.tenant.tenant_api().await?;
    let last = api.look_up(text(&api.dead_letters(2).await?[1]["id"])).await?;
    let part = text(&last["envelope"]["headers"]["x-fissile-part"]);
    ensure!(
        part.ends_with("/2/2") && last["response"]["status"] == 400,
        "{part} {}",
        last["response"]["status"]
    );
    ensure_eq!(text(&last["envelope"]["body"]).len(), (1_usize << 19).div_ceil(3) * 4);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn a_connector_calls_the_alias_that_its_trigger_names() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, redis) = tokio::try_join!(Shop::open(&cluster, "redis"), Redis::start(node()?))?;
    shop.inbox.function(&shop.tenant, "f").release().await?;
    shop.tenant.function("f").release().await?;
    shop.tenant.alias("prod", json!({"version": "f-v1"})).await?;
    shop.subscribe(&redis, json!({"functionref": {"type": "name", "name": "f", "alias": "prod"}}))
        .await?;
    redis.write("in", &numbers(0..1)).await?;
    ensure_eq!(shop.inbox.calls("f", 1).await?[0].text(), "0");
    Ok(())
}
