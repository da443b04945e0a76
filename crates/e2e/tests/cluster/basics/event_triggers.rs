use anyhow::{Result, ensure};
use e2e::api::{SERVICE, TIMER, TOPIC_READER, WATCH_TRIGGER, text};
use e2e::{Cluster, Inbox, Namespace, Received, ensure_eq, eventually};
use serde_json::{Value, json};

pub fn named(function: &str) -> Value {
    json!({"type": "name", "name": function})
}

async fn read_topic(
    tenant: &Namespace<'_>,
    name: &str,
    topic: &str,
    mut spec: Value,
) -> Result<()> {
    (spec["messageQueueType"], spec["topic"], spec["functionref"]) =
        ("statestore".into(), topic.into(), named(name));
    tenant.apply(TOPIC_READER, name, json!({"spec": spec})).await?;
    tenant.reports(TOPIC_READER, name, true, "Subscribed").await.map(drop)
}

pub async fn add_service(tenant: &Namespace<'_>, name: &str, labels: Value) -> Result<()> {
    let service = json!({"metadata": {"labels": labels}, "spec": {"clusterIP": "None"}});
    tenant.apply(SERVICE, name, service).await.map(drop)
}

pub fn changes(calls: &[Received]) -> Vec<String> {
    let describe = |call: &Received| {
        format!(
            "{} {}",
            call.header("x-kubernetes-event-type"),
            text(&call.json()["metadata"]["name"])
        )
    };
    calls.iter().map(describe).collect()
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_topic_is_read_in_order_and_feeds_its_response_and_error_topics() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let (tenant, other) = tokio::try_join!(cluster.tenant("topics"), cluster.tenant("same-topic"))?;
    let deploy = |name| inbox.function(&tenant, name).deploy();
    tokio::try_join!(deploy("first"), deploy("second"), deploy("failed"))?;
    let api = tenant.tenant_api().await?;
    ensure_eq!(api.publish("orders", "before any trigger").await?.len(), 0);
    let spec = json!({"mqtkind": "fission", "respTopic": "done", "errorTopic": "errors", "maxRetries": 1, "contentType": "a/b"});
    read_topic(&tenant, "first", "orders", spec).await?;
    read_topic(&tenant, "second", "done", json!({})).await?;
    read_topic(&tenant, "failed", "errors", json!({})).await?;
    inbox.answer(|call| {
        Some(if matches!((call.function(), &*call.text()), ("first", "3") | ("second", "re: 5")) {
            500
        } else {
            200
        })
    });

    ensure_eq!(other.tenant_api().await?.publish("orders", "foreign").await?.len(), 0);
    let mut ids = Vec::new();
    for number in 0..20 {
        ids.extend(api.publish("orders", &number.to_string()).await?);
    }
    let texts = |calls: Vec<Received>| Vec::from_iter(calls.iter().map(Received::text));
    let expected = Vec::from_iter((0..=3).chain(3..20).map(|number| number.to_string()));
    ensure_eq!(texts(inbox.calls("first", 21).await?), expected);
    let expected =
        Vec::from_iter((0..20).filter(|it| *it != 3).map(|number| format!("re: {number}")));
    ensure_eq!(texts(inbox.calls("second", 19).await?), expected);
    ensure_eq!(texts(inbox.calls("failed", 1).await?), ["3"]);
    let call = &inbox.of("first")[0];
    let headers = [
        "x-fission-mqtrigger-topic",
        "x-fission-mqtrigger-resptopic",
        "x-fission-mqtrigger-errortopic",
        "content-type",
    ];
    ensure_eq!(headers.map(|name| call.header(name)), ["orders", "done", "errors", "a/b"]);
    api.reaches(&ids[3], "failed").await?;
    // Without an errorTopic, a failed event is a dead letter.
    ensure_eq!(api.dead_letters(1).await?[0]["function"], "second");

    // Events wait for a missing function, and follow the trigger when it is corrected.
    tenant.patch(TOPIC_READER, "failed", json!({"spec": {"functionref": named("typo")}})).await?;
    tenant.reports(TOPIC_READER, "failed", false, "FunctionNotFound").await?;
    let waiting = api.publish("errors", "waits").await?.concat();
    read_topic(&tenant, "failed", "errors", json!({})).await?;
    ensure_eq!(api.reaches(&waiting, "succeeded").await?["function"], "failed");

    let stan = json!({"messageQueueType": "stan", "topic": "t", "functionref": named("first")});
    tenant.apply(TOPIC_READER, "stan", json!({"spec": stan})).await?;
    tenant.reports(TOPIC_READER, "stan", false, "NotSupported").await?;
    tenant.why_names("first", ["trigger", "NotSupported", ""]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_loop_of_topics_stops_at_depth_sixteen() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("topic-loop").await?;
    tokio::try_join!(tenant.function("ping").deploy(), tenant.function("pong").deploy())?;
    read_topic(&tenant, "ping", "a", json!({"respTopic": "b"})).await?;
    read_topic(&tenant, "pong", "b", json!({"respTopic": "a"})).await?;
    let api = tenant.tenant_api().await?;
    api.publish("a", "x").await?;
    let stopped = api.dead_letters(1).await?.remove(0);
    ensure_eq!((text(&stopped["reason"]), &stopped["depth"]), ("DepthExceeded", &json!(17)));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn watch_events_are_retried_and_keep_their_order_for_each_object() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let (tenant, other) = tokio::try_join!(cluster.tenant("watch"), cluster.tenant("unwatched"))?;
    inbox.function(&tenant, "f").deploy().await?;
    let watched = json!({"shop": "yes"});
    add_service(&tenant, "old", watched.clone()).await?;
    let spec = json!({"type": "SERVICE", "labelselector": watched, "functionref": named("f")});
    for (field, value, cause) in
        [("namespace", &*other.name, "cannot refer to namespace"), ("type", "secret", "is not pod")]
    {
        let mut spec = spec.clone();
        spec[field] = value.into();
        eventually(cause, async || {
            let refusal = tenant.apply(WATCH_TRIGGER, "bad", json!({"spec": spec})).await.err();
            ensure!(format!("{refusal:?}").contains(cause), "{refusal:?}");
            Ok(())
        })
        .await?;
    }
    tenant.apply(WATCH_TRIGGER, "w", json!({"spec": spec})).await?;
    tenant.reports(WATCH_TRIGGER, "w", true, "Subscribed").await?;
    let first = inbox.calls("f", 1).await?.remove(0);
    ensure_eq!(
        (first.header("x-kubernetes-object-type"), first.header("ce-type")),
        ("Service", "io.fissile.watch.added")
    );
    ensure!(
        first.json()["kind"].is_null() && first.text().contains("\n  \"metadata\""),
        "{}",
        first.text()
    );

    // While one object's event fails, its later events wait, and another object's do not.
    inbox.answer(|call| Some(if call.header("ce-subject") == "a" { 503 } else { 200 }));
    add_service(&other, "foreign", watched.clone()).await?;
    add_service(&tenant, "unlabelled", json!({})).await?;
    add_service(&tenant, "a", watched.clone()).await?;
    add_service(&tenant, "a", json!({"shop": "yes", "edit": "1"})).await?;
    tenant.delete(SERVICE, "a").await?;
    add_service(&tenant, "b", watched).await?;
    eventually("b to overtake a, and a to be retried", async || {
        let seen = changes(&inbox.of("f"));
        let retries = seen.iter().filter(|it| *it == "ADDED a").count();
        ensure!(seen.contains(&"ADDED b".to_owned()) && retries >= 2, "{seen:?}");
        Ok(())
    })
    .await?;
    inbox.answer(|_| Some(200));
    eventually("a's events", async || {
        let mut seen = changes(&inbox.of("f"));
        seen.retain(|it| it != "ADDED b");
        seen.dedup();
        ensure_eq!(seen, ["ADDED old", "ADDED a", "MODIFIED a", "DELETED a"]);
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_durable_tick_is_queued_once_and_retried() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("durable").await?;
    inbox.function(&tenant, "f").deploy().await?;
    inbox.answer(|call| {
        Some(if call.header("x-fission-invocation-attempt") == "1" { 500 } else { 200 })
    });
    let timer = |delivery: &str| {
        let spec = json!({"cron": "* * * * * *", "subpath": "/tick", "functionref": named("f")});
        json!({"metadata": {"annotations": {"fissile.io/delivery": delivery}}, "spec": spec})
    };
    tenant.apply(TIMER, "t", timer("durabel")).await?;
    tenant.reports(TIMER, "t", false, "InvalidSpec").await?;
    tenant.apply(TIMER, "t", timer("Durable")).await?;
    tenant.reports(TIMER, "t", true, "CronRegistered").await?;
    let calls = eventually("eight calls, and a retry among them", async || {
        let calls = inbox.of("f");
        let has_retry = calls.iter().any(|call| call.header("x-fission-invocation-attempt") == "2");
        ensure!(calls.len() >= 8 && has_retry, "there were {} calls", calls.len());
        Ok(calls)
    })
    .await?;
    let mut attempts = std::collections::BTreeMap::<_, Vec<_>>::new();
    for call in &calls {
        ensure_eq!((&*call.target, call.header("x-fission-timer-name")), ("/tick", "t"));
        attempts
            .entry(call.header("ce-time"))
            .or_default()
            .push(call.header("x-fission-invocation-attempt"));
    }
    ensure!(attempts.values().all(|it| ["1", "2"].starts_with(it)), "{attempts:?}");
    ensure!(attempts.values().any(|it| it.len() == 2), "{attempts:?}");
    Ok(())
}
