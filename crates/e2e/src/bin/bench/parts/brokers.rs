//! Messages per second of a connector beside a bare consumer, and each idle connector's memory.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use e2e::api::{SECRET, TOPIC_READER};
use e2e::{Call, Cluster, NODE_IP, Namespace, within};
use futures::future::try_join_all;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
};
use serde_json::json;
use test_brokers::{Broker, Kafka, Keys, PASSWORD, Redis, Size, TYPES};
use tokio::time::sleep;

use crate::{
    Bench,
    fleet::{NAME, SETUP_TIMEOUT},
    load::Connection,
    processes::{Processes, quiet},
    report::Target,
};

const MESSAGES: usize = 40_000;
const REDIS_CONCURRENCY: usize = 16;
const CONNECTORS: &str = "fissile.io/part=connectors";
/// So that the connector has measured its lag and renewed its first read.
const IDLE_SPAN: Duration = Duration::from_secs(35);

struct Run<'a> {
    bench: &'a Bench,
    type_: &'static str,
    tenant: Namespace<'a>,
    path: String,
    /// The Service `router`, since a connector too goes through a Service.
    router: SocketAddr,
    /// The function's own port, which tells how many calls it has had.
    function: SocketAddr,
}

fn bodies() -> Vec<String> {
    (0..MESSAGES).map(|number| format!("{number:0100}")).collect()
}

pub async fn run(bench: &Bench) -> Result<()> {
    let (cluster, ip) = (Cluster::shared().await?, NODE_IP.parse()?);
    {
        let (run, redis) = (Run::new(bench, &cluster, "redis").await?, Redis::start(ip).await?);
        run.compare(&redis, redis.keys(PASSWORD), REDIS_CONCURRENCY, async |_| {
            run.bare_redis(&redis).await
        })
        .await?;
    }
    {
        let (run, kafka) = (Run::new(bench, &cluster, "kafka").await?, Kafka::start(ip).await?);
        let keys = Keys {
            metadata: json!({"bootstrapServers": kafka.plain, "consumerGroup": "group"}),
            secret: json!({}),
        };
        run.compare(&kafka, keys, Kafka::PARTITIONS as usize, async |round| {
            run.bare_kafka(&kafka, round).await
        })
        .await?;
    }
    for type_ in TYPES {
        let (run, broker) =
            (Run::new(bench, &cluster, type_).await?, test_brokers::start(type_, ip).await?);
        run.subscribe(&*broker, broker.keys(PASSWORD), 100).await?;
        sleep(IDLE_SPAN).await;
        let pods = bench.api.list("pods", &run.tenant.name, CONNECTORS).await?;
        let memory = Processes::of(&pods, |_| true)?.mebibytes()?;
        bench.report.add(
            &format!("{type_}: memory of an idle connector (MiB)"),
            &memory,
            &[],
            Target::AtMost(16.0),
        )?;
    }
    Ok(())
}

impl<'a> Run<'a> {
    async fn new(bench: &'a Bench, cluster: &'a Cluster, type_: &'static str) -> Result<Self> {
        let tenant = cluster.tenant(type_).await?;
        let (function, pod) = tenant.function(NAME).warm().await?;
        let path = function.path.clone();
        Ok(Self {
            bench,
            type_,
            path,
            router: cluster.router,
            function: pod.address(8888)?,
            tenant,
        })
    }

    async fn subscribe(
        &self,
        broker: &dyn Broker,
        Keys { metadata, secret }: Keys,
        concurrency: usize,
    ) -> Result<()> {
        broker.create("in", Size::Default).await?;
        self.tenant.apply(SECRET, NAME, json!({"stringData": secret})).await?;
        let spec = json!({
            "messageQueueType": self.type_, "topic": "in", "functionref": {"type": "name", "name": NAME},
            "metadata": metadata, "secret": NAME, "maxReplicaCount": concurrency,
        });
        self.tenant.apply(TOPIC_READER, NAME, json!({"spec": spec})).await?;
        self.tenant.reports(TOPIC_READER, NAME, true, "Subscribed").await.map(drop)
    }

    /// `bare` consumes one round's messages from the topic `bare`.
    async fn compare(
        &self,
        broker: &dyn Broker,
        keys: Keys,
        concurrency: usize,
        bare: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<()> {
        broker.create("bare", Size::Default).await?;
        self.subscribe(broker, keys, concurrency).await?;
        let (mut rates, mut baselines) = (Vec::new(), Vec::new());
        for round in 0..self.bench.settings.rounds.get() {
            broker.write("bare", &bodies()).await?;
            quiet().await?;
            baselines.push(self.rate_during(bare(round)).await?);
            // The connector too must find a whole backlog.
            let frozen =
                self.tenant.pods(CONNECTORS).await?.pop().context("no connector")?.freeze().await?;
            broker.write("in", &bodies()).await?;
            rates.push(
                self.rate_during(async {
                    drop(frozen);
                    Ok(())
                })
                .await?,
            );
        }
        let measure = format!(
            "{}: messages per second, {concurrency} at once, to a bare consumer",
            self.type_
        );
        self.bench.report.add(&measure, &rates, &baselines, Target::AtLeast(0.7))
    }

    /// The function's calls per second, from a tenth of the messages to six tenths.
    async fn rate_during(&self, consuming: impl Future<Output = Result<()>>) -> Result<f64> {
        let calls = async || anyhow::Ok(Call::get(self.function, "/").echo().await?.calls);
        let first = calls().await?;
        let passes = async |count| {
            within(SETUP_TIMEOUT, "the function's calls", async || {
                let now = calls().await?;
                anyhow::ensure!(now >= first + count, "it has had {}", now - first);
                Ok((now, Instant::now()))
            })
            .await
        };
        let measuring = async {
            let ((from, start), (to, end)) =
                (passes(MESSAGES / 10).await?, passes(MESSAGES * 6 / 10).await?);
            passes(MESSAGES).await?;
            Ok((to - from) as f64 / (end - start).as_secs_f64())
        };
        Ok(tokio::try_join!(measuring, consuming)?.0)
    }

    async fn bare_redis(&self, redis: &Redis) -> Result<()> {
        let shared = redis.connect().await?;
        let workers = (0..REDIS_CONCURRENCY).map(async |_| {
            let (mut list, mut router) = (shared.clone(), Connection::open(self.router).await?);
            while let Some(body) =
                redis::cmd("LPOP").arg("bare").query_async::<Option<Vec<u8>>>(&mut list).await?
            {
                router.fetch(&self.path, body).await?;
            }
            anyhow::Ok(())
        });
        try_join_all(workers).await.map(drop)
    }

    async fn bare_kafka(&self, kafka: &Kafka, round: usize) -> Result<()> {
        let each = MESSAGES / Kafka::PARTITIONS as usize;
        let workers = (0..Kafka::PARTITIONS).map(async |partition| {
            let consumer: StreamConsumer = kafka.client().set("group.id", "bare").create()?;
            let (mut place, mut router) =
                (TopicPartitionList::new(), Connection::open(self.router).await?);
            place.add_partition_offset("bare", partition, Offset::Offset((round * each) as i64))?;
            consumer.assign(&place)?;
            for _ in 0..each {
                let body = consumer.recv().await?.payload().unwrap_or_default().to_vec();
                router.fetch(&self.path, body).await?;
            }
            anyhow::Ok(consumer)
        });
        try_join_all(workers).await.map(drop)
    }
}
