use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::api::text;
use e2e::{Cluster, Component, Exclusive, ensure_eq, scaled, within};
use futures::future::try_join_all;
use serde_json::{Value, json};
use test_brokers::{Broker, Kafka, Size, TYPES};
use tokio::sync::Barrier;

use crate::brokers::{NAME, Shop, node, numbers};

/// Each of these fails for good.
const POISON: [usize; 2] = [3, 41];

fn time_limit() -> Duration {
    Duration::from_secs(scaled(180, 1800))
}

fn number(body: &str) -> usize {
    body.trim_start_matches("re: ").parse().unwrap_or(usize::MAX)
}

struct Run<'a> {
    shop: Shop<'a>,
    broker: Box<dyn Broker>,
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
        self.has_reached(end, 1).await
    }

    /// Waits until one message from `start` on has been delivered this many times.
    async fn has_reached(&self, start: usize, times: usize) -> Result<()> {
        within(time_limit(), &format!("message {start}"), async || {
            let calls = self.shop.inbox.of(NAME).into_iter().map(|call| number(&call.text()));
            let later: Vec<_> = calls.filter(|it| *it >= start).collect();
            ensure!(
                later.iter().any(|one| later.iter().filter(|it| *it == one).count() >= times),
                "not yet"
            );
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
    let (run, count) = (Run { shop, broker }, scaled(300, 10_000));
    let Run { shop, broker } = &run;
    try_join_all(["in", "out", "errors"].map(|topic| broker.create(topic, Size::Default))).await?;
    let fields =
        json!({"respTopic": "out", "errorTopic": "errors", "maxRetries": 3, "maxReplicaCount": 8});
    shop.inbox.answer(|_| None);
    shop.subscribe(&**broker, fields).await?;
    broker.write("in", &numbers(0..count)).await?;

    // Each fault comes while calls are in flight.
    run.advance_to(count / 5).await?;
    shop.connector().await?.signal("SIGKILL").await?;
    run.has_reached(count / 5, 2).await?;

    run.advance_to(2 * count / 5).await?;
    broker.kill().await?;
    run.answer_below(3 * count / 5);
    shop.reports("BrokerUnreachable").await?;
    broker.restart().await?;
    run.has_reached(3 * count / 5, 1).await?;

    shop.inbox.answer(|_| Some(503));
    run.has_reached(3 * count / 5, 2).await?;

    run.advance_to(4 * count / 5).await?;
    if together.wait().await.is_leader() {
        cluster.roll(Component::Router).await?;
        cluster.rolled_out().await?;
    }
    together.wait().await;
    run.answer_below(count);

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
