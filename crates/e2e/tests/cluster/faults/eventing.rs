use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use e2e::api::{DEPLOYMENT, SERVICE, TIMER, WATCH_TRIGGER};
use e2e::{Cluster, Component, Exclusive, Inbox, Metrics, ensure_eq, eventually};
use serde_json::json;

use crate::basics::event_triggers::{add_service, changes, named};

async fn scale(cluster: &Exclusive, replicas: u32) -> Result<()> {
    cluster.home.patch(DEPLOYMENT, "eventing", json!({"spec": {"replicas": replicas}})).await?;
    cluster.settled().await
}

async fn watches_of_replication_controllers() -> Result<f64> {
    let metrics = Metrics(e2e::command::run("kubectl get --raw /metrics").await?);
    let open = metrics.series("apiserver_longrunning_requests");
    let own = open.filter(|(labels, _)| {
        labels.contains(r#"resource="replicationcontrollers",scope="namespace""#)
    });
    Ok(own.map(|(_, count)| count).sum())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_outage_refuses_only_async_calls_and_is_made_up_afterwards() -> Result<()> {
    let (cluster, inbox) = (Cluster::exclusive().await?, Inbox::start().await?);
    let tenant = cluster.tenant("outage").await?;
    let deploy = |name| inbox.function(&tenant, name).deploy();
    let (function, ..) = tokio::try_join!(deploy("f"), deploy("watcher"), deploy("ticker"))?;
    for name in ["stays", "edited", "goes", "reborn"] {
        add_service(&tenant, name, json!({})).await?;
    }
    let watch = |kind: &str| json!({"spec": {"type": kind, "functionref": named("watcher")}});
    tenant.apply(WATCH_TRIGGER, "w", watch("service")).await?;
    let timer = json!({"cron": "* * * * * *", "functionref": named("ticker")});
    let durable = json!({"annotations": {"fissile.io/delivery": "durable"}});
    tenant.apply(TIMER, "t", json!({"metadata": durable, "spec": timer})).await?;
    tokio::try_join!(inbox.calls("watcher", 4), inbox.calls("ticker", 1))?;
    let delayed = function.call().header("x-fissile-delay", "3s").enqueue().await?;

    scale(&cluster, 0).await?;
    let stopped = jiff::Timestamp::now();
    function.call().asynchronous().send().await?.expect_failure(
        503,
        "eventing",
        "store_unavailable",
    )?;
    function.call().send().await?.expect_status(200)?;
    cluster.tenant("onboarded-meanwhile").await?;
    add_service(&tenant, "edited", json!({"edit": "1"})).await?;
    tenant.delete(SERVICE, "goes").await?;
    tenant.delete(SERVICE, "reborn").await?;
    add_service(&tenant, "reborn", json!({})).await?;
    // The API server then no longer has the events since the checkpoint.
    cluster.stop_api_server(1).await?;
    scale(&cluster, 1).await?;

    tenant.tenant_api().await?.reaches(&delayed, "succeeded").await?;
    let mut seen = changes(&inbox.calls("watcher", 8).await?[4..]);
    seen.sort_by_key(|change| change.split(' ').nth(1).map(str::to_owned));
    ensure_eq!(seen, ["MODIFIED edited", "DELETED goes", "DELETED reborn", "ADDED reborn"]);
    let back = jiff::Timestamp::now();
    eventually("every tick of the outage", async || {
        let ticks = inbox
            .of("ticker")
            .into_iter()
            .map(|call| call.header("ce-time").parse::<jiff::Timestamp>());
        let ticks = ticks.map(|time| Ok(time?.as_second())).collect::<Result<Vec<_>>>()?;
        let distinct = BTreeSet::from_iter(ticks.iter().copied());
        let has_all =
            (stopped.as_second()..=back.as_second()).all(|second| distinct.contains(&second));
        ensure!(has_all && distinct.len() == ticks.len(), "{ticks:?}");
        Ok(())
    })
    .await?;
    ensure_eq!(inbox.of("watcher").len(), 8);

    // A watch is open only while its trigger exists.
    for count in [1.0, 0.0] {
        match count == 1.0 {
            true => {
                tenant.apply(WATCH_TRIGGER, "rc", watch("replicationcontroller")).await.map(drop)?
            }
            false => tenant.delete(WATCH_TRIGGER, "rc").await?,
        }
        eventually("the number of watches", async || {
            ensure_eq!(watches_of_replication_controllers().await?, count);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_call_that_outlasts_its_lease_and_a_roll_of_the_routers_runs_once() -> Result<()> {
    let (cluster, inbox) = (Cluster::exclusive().await?, Inbox::start().await?);
    let tenant = cluster.tenant("long").await?;
    let function =
        inbox.function(&tenant, "f").spec(json!({"functionTimeout": 600})).deploy().await?;
    inbox.answer(|_| None);
    let (api, id) = (tenant.tenant_api().await?, function.call().enqueue().await?);
    inbox.calls("f", 1).await?;
    cluster.roll(Component::Router).await?;
    let span = std::time::Duration::from_secs(e2e::scaled(25, 310));
    e2e::throughout(span, "it runs once", async || {
        ensure_eq!(inbox.of("f").len(), 1);
        Ok(())
    })
    .await?;
    inbox.answer(|_| Some(200));
    ensure_eq!(api.reaches(&id, "succeeded").await?["attempts"], 1);
    cluster.settled().await?;
    ensure_eq!(inbox.of("f").len(), 1);

    // Tenants with no stored call cause no transaction: only the census does, every 5 s.
    let eventing = cluster.pods(Component::Eventing).await?.pop().context("no pod")?;
    let transactions =
        async || eventing.metrics().await?.value("fissile_event_store_transactions_total");
    cluster.quiet().await?;
    let (before, start) = (transactions().await?, std::time::Instant::now());
    let idle = futures::future::try_join_all((0..20).map(|_| cluster.tenant("idle"))).await?;
    futures::future::try_join_all(idle.iter().map(|tenant| tenant.function("f").apply())).await?;
    idle[19].in_phase("ACTIVE").await?;
    let (made, censuses) = (transactions().await? - before, start.elapsed().as_secs() / 5 + 1);
    // The call above has one last claim, when its lease would have ended.
    ensure!(made <= censuses + 1, "{made} transactions in {:?}", start.elapsed());
    Ok(())
}
