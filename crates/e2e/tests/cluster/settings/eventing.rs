use anyhow::{Context, Result, ensure};
use e2e::api::{DEPLOYMENT, POD, TIMER};
use e2e::command::{SPACE, run};
use e2e::{Cluster, Component, HOME, Inbox, ensure_eq, eventually, render};
use serde_json::json;

use crate::basics::event_triggers::named;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn stored_calls_survive_a_restore_and_a_move_to_postgres() -> Result<()> {
    let (cluster, inbox) = (Cluster::exclusive().await?, Inbox::start().await?);
    let tenant = cluster.tenant("moved").await?;
    let (function, api) =
        (inbox.function(&tenant, "f").deploy().await?, tenant.tenant_api().await?);
    inbox.answer(|call| Some(if call.text() == "bad" { 400 } else { 429 }));
    let (dead, pending) =
        (function.call().post("bad").enqueue().await?, function.call().enqueue().await?);
    api.reaches(&dead, "dead").await?;

    let folder = tempfile::TempDir::new()?;
    let shell =
        async |line: String| run(&format!("sh -c {}", line.replace(' ', &SPACE.to_string()))).await;
    let (exec, file) = (
        format!("kubectl exec -i -n {HOME} deploy/eventing -- /eventing"),
        folder.path().join("events.db"),
    );
    shell(format!("{exec} backup > {}", file.display())).await?;
    api.call("/dead-letters/purge").post(r#"{"all": true}"#).send().await?.expect_status(200)?;
    shell(format!("{exec} restore < {}", file.display())).await?;
    cluster.roll(Component::Eventing).await?;
    cluster.settled().await?;
    api.dead_letters(1).await?;

    let (mut server, mut postgres) = cluster.postgres(true).await?;
    let undecided =
        json!({"eventing": {"postgres": {"existingSecret": postgres["existingSecret"]}}});
    let refusal = format!("{:?}", cluster.upgrade(undecided).await);
    ensure!(refusal.contains("set eventing.postgres.moveFromSqlite"), "{refusal}");
    cluster.upgrade(json!({"eventing": {"postgres": postgres}})).await?;
    cluster.settled().await?;
    postgres["moveFromSqlite"] = false.into();
    cluster.upgrade(json!({"eventing": {"replicas": 2, "postgres": postgres}})).await?;
    cluster.settled().await?;
    ensure_eq!(api.dead_letters(1).await?[0]["id"], dead);

    server.kill().await?;
    function.call().asynchronous().send().await?.expect_failure(
        503,
        "eventing",
        "store_unavailable",
    )?;
    function.call().send().await?.expect_status(429)?;
    server.restart().await?;
    inbox.answer(|_| Some(200));
    api.reaches(&pending, "succeeded").await?;
    let log = run(&format!("kubectl logs -n {HOME} -l svc=eventing --tail -1")).await?;
    ensure!(!log.contains(test_postgres::PASSWORD), "{log}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_full_disk_refuses_new_calls_and_delivers_the_stored_ones() -> Result<()> {
    let cluster =
        Cluster::with_values(json!({"eventing": {"persistence": {"enabled": false}}})).await?;
    let set_volume = async |volume: serde_json::Value| {
        let patch = json!({"spec": {"template": {"spec": {"volumes": [{"name": "events", "emptyDir": volume}]}}}});
        run(&format!("kubectl patch deployment eventing -n {HOME} -p {patch}")).await
    };
    set_volume(json!({"medium": "Memory", "sizeLimit": "80Mi"})).await?;
    let outcome = fill_the_disk(&cluster).await;
    // Helm does not own these fields, so they would keep it from mounting a claim again.
    set_volume(json!({"medium": null, "sizeLimit": null})).await?;
    outcome
}

async fn fill_the_disk(cluster: &Cluster) -> Result<()> {
    cluster.settled().await?;
    let (inbox, tenant) = (Inbox::start().await?, cluster.tenant("disk").await?);
    let (function, api) =
        (inbox.function(&tenant, "f").deploy().await?, tenant.tenant_api().await?);
    inbox.answer(|call| call.header("ce-id").is_empty().then_some(200));

    let mut ids = Vec::new();
    let refusal = loop {
        let answer = function.call().post(vec![b'x'; 1 << 20]).asynchronous().send().await?;
        let Ok(id) = answer.invocation_id() else { break answer };
        ids.push(id);
        ensure!(ids.len() < 80, "the disk never filled");
    };
    refusal.expect_failure(503, "eventing", "store_unavailable")?;
    function.call().send().await?.expect_status(200)?;
    let pod = cluster.pods(Component::Eventing).await?.pop().context("no pod")?;
    eventually("the metric to say so", async || {
        ensure_eq!(pod.metrics().await?.value("fissile_event_store_writable")?, 0);
        Ok(())
    })
    .await?;

    inbox.answer(|_| Some(200));
    ensure!(ids.len() > 2, "only {} calls fitted", ids.len());
    for id in &ids {
        api.reaches(id, "succeeded").await?;
    }
    eventually("room for a new call", async || function.call().enqueue().await).await?;
    ensure_eq!(e2e::Pod::from(&cluster.home.get(POD, &pod.name).await?).restarts, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn without_eventing_async_calls_and_durable_timers_say_so() -> Result<()> {
    let refusal = format!("{:?}", render(&json!({"eventing": {"replicas": 2}}), "").await.err());
    ensure!(refusal.contains("needs eventing.postgres.existingSecret"), "{refusal}");
    let cluster = Cluster::with_values(json!({"eventing": {"enabled": false}})).await?;
    ensure_eq!(cluster.home.find(DEPLOYMENT, "eventing").await?, None);
    let tenant = cluster.tenant("no-eventing").await?;
    let function = tenant.function("f").deploy().await?;
    function.call().asynchronous().send().await?.expect_failure(
        501,
        "eventing",
        "eventing_disabled",
    )?;
    tenant.tenant_api().await?.call("/functions/f").echo().await?;
    let durable = json!({"annotations": {"fissile.io/delivery": "durable"}});
    let timer = json!({"cron": "@hourly", "functionref": named("f")});
    tenant.apply(TIMER, "t", json!({"metadata": durable, "spec": timer})).await?;
    tenant.why_names("f", ["trigger", "EventingDisabled", "eventing.enabled"]).await.map(drop)
}
