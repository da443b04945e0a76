use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::api::{DEPLOYMENT, TOPIC_READER, text};
use e2e::{Cluster, Component, Exclusive, ensure_eq, eventually, scaled, within};
use futures::future::try_join_all;
use serde_json::{Value, json};
use test_brokers::{Broker, Kafka, PASSWORD, Redis, Size, TYPES};
use tokio::sync::Barrier;

use crate::brokers::{NAME, Shop, node, numbers};

/// Each of these fails for good.
const POISON: [usize; 2] = [3, 41];

/// Messages are written in waves, because moto slows down with the length of its queues.
const WAVE: usize = 100;
/// How many messages are written beyond those that the function answers.
const AHEAD: usize = 40;

fn time_limit() -> Duration {
    Duration::from_secs(scaled(180, 600))
}

fn number(body: &str) -> usize {
    body.trim_start_matches("re: ").parse().unwrap_or(usize::MAX)
}

struct Run<'a> {
    shop: Shop<'a>,
    broker: Box<dyn Broker>,
    written: Cell<usize>,
}

impl Run<'_> {
    fn answer_below(&self, end: usize) {
        self.shop.inbox.answer(move |call| match number(&call.text()) {
            it if POISON.contains(&it) => Some(500),
            it => (it < end).then_some(200),
        });
    }

    /// Lets the function answer for the messages below `end`, and waits until it holds a later one.
    async fn advance_to(&self, end: usize) -> Result<()> {
        self.answer_below(end);
        self.write_up_to(end + AHEAD).await?;
        self.has_reached(end, 1).await
    }

    async fn write_up_to(&self, end: usize) -> Result<()> {
        while self.written.get() < end {
            let wave = self.written.get()..end.min(self.written.get() + WAVE);
            self.broker.write("in", &numbers(wave.clone())).await?;
            self.written.set(wave.end);
            self.has_reached(wave.end - AHEAD, 1).await?;
            self.broker.read("out").await?;
        }
        Ok(())
    }

    /// Waits until one message from `start` on has been delivered this many times.
    async fn has_reached(&self, start: usize, times: usize) -> Result<()> {
        within(time_limit(), &format!("message {start}"), async || {
            let calls = self.shop.inbox.of(NAME).into_iter().map(|call| number(&call.text()));
            let mut later: Vec<_> = calls.filter(|it| *it >= start).collect();
            later.sort_unstable();
            ensure!(later.chunk_by(usize::eq).any(|same| same.len() >= times), "not yet");
            Ok(())
        })
        .await
    }

    /// Each message must be in `out` or in `errors`. Returns those in `errors`.
    async fn all_accounted_for(&self, count: usize) -> Result<BTreeSet<usize>> {
        within(time_limit(), "every message's reply or error record", async || {
            let message = |record: &String| {
                number(text(&serde_json::from_str::<Value>(record).unwrap_or_default()["FunctionHTTPRequest"]["Message"]))
            };
            let failed: BTreeSet<_> = self.broker.read("errors").await?.iter().map(message).collect();
            let answered: HashSet<_> = self.broker.read("out").await?.iter().map(|it| number(it)).collect();
            let missing: Vec<_> = (0..count).filter(|it| !answered.contains(it) && !failed.contains(it)).collect();
            ensure!(missing.is_empty(), "{} are missing, from {}", missing.len(), missing[0]);
            Ok(failed)
        })
        .await
    }
}

async fn lose_nothing(cluster: &Exclusive, type_: &str, together: &Barrier) -> Result<()> {
    let (shop, broker) =
        tokio::try_join!(Shop::open(cluster, type_), test_brokers::start(type_, node()?))?;
    let (run, count) = (Run { shop, broker, written: Cell::new(0) }, scaled(300, 10_000));
    let Run { shop, broker, .. } = &run;
    try_join_all(["in", "out", "errors"].map(|topic| broker.create(topic, Size::Default))).await?;
    let fields =
        json!({"respTopic": "out", "errorTopic": "errors", "maxRetries": 3, "maxReplicaCount": 8});
    shop.inbox.function(&shop.tenant, NAME).spec(json!({"functionTimeout": 3600})).deploy().await?;
    shop.subscribe(&**broker, fields).await?;

    // Each fault comes while calls are in flight.
    run.advance_to(count / 5).await?;
    shop.connector().await?.signal("SIGKILL").await?;
    eventually("the connector to be restarted", async || {
        let pod = shop.connector().await?;
        ensure!(pod.restarts > 0 && pod.ready, "{pod:?}");
        Ok(())
    })
    .await?;

    run.advance_to(2 * count / 5).await?;
    broker.kill().await?;
    run.answer_below(2 * count / 5 + AHEAD / 2);
    shop.reports("BrokerUnreachable").await?;
    broker.restart().await?;
    run.advance_to(3 * count / 5).await?;

    shop.inbox.answer(|_| Some(503));
    run.has_reached(3 * count / 5, 2).await?;

    run.advance_to(4 * count / 5).await?;
    if together.wait().await.is_leader() {
        cluster.roll(Component::Router).await?;
        cluster.rolled_out().await?;
    }
    together.wait().await;
    run.answer_below(count);
    run.write_up_to(count).await?;

    let failed = run.all_accounted_for(count).await?;
    ensure!(POISON.iter().all(|it| failed.contains(it)), "only {failed:?} failed");
    shop.measures("fission_mqt_message_lag", "", |lag| lag == 0.0).await?;
    let calls: Vec<_> = shop.inbox.of(NAME).iter().map(|call| number(&call.text())).collect();
    println!("{type_}: {count} messages, {} calls, {} in errorTopic", calls.len(), failed.len());
    if type_ == "kafka" {
        // A restart may go back in a partition, but no call may skip ahead.
        let mut next: Vec<_> = (0..Kafka::PARTITIONS as usize).collect();
        for call in calls {
            let (step, partition) = (next.len(), call % next.len());
            ensure!(call <= next[partition], "{call} came before {}", next[partition]);
            next[partition] = call + step;
        }
        ensure_eq!(next.iter().min(), Some(&count));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn no_message_is_lost_when_connector_broker_function_and_router_fail() -> Result<()> {
    let (cluster, together) = (Cluster::exclusive().await?, Barrier::new(TYPES.len()));
    let run = async |type_| lose_nothing(&cluster, type_, &together).await.context(type_);
    try_join_all(TYPES.map(run)).await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn messages_flow_with_no_executor_and_its_successor_applies_only_edits() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let open = || Shop::open(&cluster, "redis");
    let (kept, edited, redis) = tokio::try_join!(open(), open(), Redis::start(node()?))?;
    tokio::try_join!(
        kept.subscribe(&redis, json!({})),
        edited.subscribe(&redis, json!({"topic": "unused"}))
    )?;
    redis.write("in", &numbers(0..1)).await?;
    kept.received(1).await?;
    kept.tenant.function(NAME).pod().await?;
    let state =
        async || anyhow::Ok((kept.connector().await?, kept.tenant.get(TOPIC_READER, NAME).await?));
    let before = state().await?;
    let scale = async |replicas: u32| {
        cluster.home.patch(DEPLOYMENT, "executor", json!({"spec": {"replicas": replicas}})).await?;
        cluster.settled().await
    };

    scale(0).await?;
    let mut metadata = redis.keys(PASSWORD).metadata;
    metadata["topic"] = "added".into();
    let meanwhile = async {
        edited.set_trigger(&metadata, json!({})).await?;
        redis.write("in", &numbers(1..5)).await?;
        kept.received(5).await
    }
    .await;
    scale(2).await?;
    ensure_eq!(meanwhile?, numbers(0..5));

    redis.write("added", &numbers(0..1)).await?;
    edited.received(1).await?;
    kept.measures("fission_mqt_status", "", |status| status == 1.0).await?;
    ensure_eq!(state().await?, before);
    Ok(())
}
