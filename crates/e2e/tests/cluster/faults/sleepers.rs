use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::api::{DEPLOYMENT, ENV, POD, items, text};
use e2e::command::run;
use e2e::{Audit, Cluster, Component, ENVIRONMENT, Namespace};
use e2e::{ensure_eq, eventually, scaled, throughout};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_restart_neither_wakes_a_pool_nor_resets_its_clock() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenant = cluster.tenant("clock").await?;
    tenant.environment("awake", json!({})).await?;
    let (idle, _) = tenant.function("idle").warm().await?;
    let busy = tenant.function("busy").environment("awake").deploy().await?;
    // Its pod stays, and routers go on telling of its one call.
    tenant.sleep_after(ENVIRONMENT, "1s").await?;
    tenant.asleep(ENVIRONMENT).await?;
    tenant.sleep_after("awake", "8s").await?;
    let clock = async || {
        let pool = tenant.pool_deployment("awake").await?.context("it has no pool")?;
        let used = pool["metadata"]["annotations"]["fissile.io/used-at"].as_str();
        used.map(str::to_owned).context("no use is noted")
    };
    eventually("use to be noted", async || busy.check().await.and(clock().await)).await?;
    tenant.sleep_after("awake", "1h").await?;
    // The end of the cold start may be noted too, until the executor reads the longer period. It
    // has read it once it has made the pool of an Environment that came later.
    tenant.environment("later", json!({})).await?;
    eventually("the later pool", async || tenant.pool_deployment("later").await?.context("none"))
        .await?;
    for environment in ["awake", "later"] {
        tenant.reports(ENV, environment, true, "Available").await?;
    }
    busy.pod().await?;
    tokio::try_join!(idle.published(), busy.published())?;
    cluster.quiet().await?;
    let (noted, audit) = (clock().await?, Audit::start()?);

    tokio::try_join!(cluster.roll(Component::Executor), cluster.roll(Component::Router))?;
    cluster.settled().await?;
    tenant.in_phase("ACTIVE").await?;
    throughout(Duration::from_secs(2), "only Leases are written", async || {
        let mut writes = audit.entries()?;
        writes.retain(|entry| entry.is_write() && entry.resource != "leases");
        ensure!(writes.is_empty(), "{writes:#?}");
        Ok(())
    })
    .await?;
    ensure_eq!(clock().await?, noted);
    tenant.asleep(ENVIRONMENT).await?;
    idle.pod().await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn sleeping_tenants_run_no_pods_and_any_of_them_answers() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let (count, batch, called) = scaled((6, 3, 1), (500, 50, 10));
    let (began, mut tenants) = (Instant::now(), Vec::new());
    while tenants.len() < count {
        tenants.extend(try_join_all((0..batch).map(|_| sleeper(&cluster))).await?);
    }
    println!("{count} tenants were asleep after {:.0?}", began.elapsed());

    let audit = Audit::start()?;
    let is_theirs = |object: &Value| text(&object["metadata"]["namespace"]).starts_with("sleeper-");
    throughout(Duration::from_secs(scaled(1, 10)), "they run nothing", async || {
        for kind in [POD, DEPLOYMENT] {
            let found = cluster.api.list(kind, "").await?.into_iter().find(is_theirs);
            ensure!(found.is_none(), "there is {found:?}");
        }
        Ok(())
    })
    .await?;
    let mut requests = audit.entries()?;
    requests.retain(|entry| entry.uri.contains("/sleeper-") && entry.user.ends_with("executor"));
    ensure!(requests.is_empty(), "{requests:#?}");

    let (mut calls, mut starts) = (Vec::new(), Vec::new());
    for tenant in tenants.iter().step_by(count / called) {
        let function = tenant.function("f");
        function.routed().await?;
        tenant.sleep_after(ENVIRONMENT, "1h").await?;
        let began = Instant::now();
        let pod = function.check().await?.pod;
        calls.push(began.elapsed());
        tenant.warm_pods(1).await?;
        starts.push(time_to_start(tenant, &tenant.get(POD, &pod).await?).await?);
    }
    println!("first calls: {calls:.2?}\nbare starts: {starts:.2?}");
    let [call, start] = [calls, starts].map(|mut times| {
        times.sort();
        times[times.len() / 2]
    });
    println!("medians: {call:.2?} and {start:.2?}, {:.2} times", call.div_duration_f64(start));
    // One command, where dropping them takes one each.
    run("kubectl delete namespaces --selector e2e=sleeper --wait=false").await?;
    std::mem::forget(tenants);
    Ok(())
}

/// Its first pool never gets a node, which spares the machine a pod start for each tenant.
async fn sleeper(cluster: &Cluster) -> Result<Namespace<'_>> {
    let tenant = cluster.namespace("sleeper").await?;
    tenant.unschedulable(ENVIRONMENT, 1).await?;
    tenant.sleep_after(ENVIRONMENT, "1s").await?;
    tenant.function("f").apply().await?;
    tenant.set_label("e2e", Some("sleeper")).await?;
    tenant.label().await?;
    tenant.ready().await?;
    tenant.asleep(ENVIRONMENT).await?;
    tenant.pool(1).await?;
    tenant.reports(ENV, ENVIRONMENT, true, "Sleeping").await?;
    Ok(tenant)
}

/// From the creation of a pod like this one, until the API server shows its containers running.
async fn time_to_start(tenant: &Namespace<'_>, model: &Value) -> Result<Duration> {
    let mut spec = model["spec"].clone();
    spec["nodeName"] = Value::Null;
    let began = Instant::now();
    tenant.apply(POD, "bare", json!({"spec": spec})).await?;
    // `eventually` pauses too long for a measurement.
    let running = async {
        loop {
            let status = &tenant.get(POD, "bare").await?["status"];
            let runs = |container: &Value| container["state"]["running"].is_object();
            if status["podIP"].is_string() && items(&status["containerStatuses"]).iter().all(runs) {
                return Ok(began.elapsed());
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(60), running).await.context("the bare pod did not start")?
}
