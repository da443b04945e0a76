//! Kafka on one node, with a listener for each way to log in.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::KafkaError,
    message::{Header, Headers, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use serde_json::json;
use tokio::{process::Command, task::spawn_blocking};

use crate::{
    Broker, Keys, MAX_BYTES, PASSWORD, Size, USER,
    process::{Process, free_address, tool},
    text,
};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Kafka {
    pub plain: SocketAddr,
    /// SASL PLAIN and SCRAM, over TLS.
    pub sasl: SocketAddr,
    /// TLS with a client's certificate.
    pub mutual: SocketAddr,
    /// In PEM. The server and its clients share this identity, which signs itself.
    pub certificate: String,
    pub key: String,
    process: Process,
}

fn java(class: &str) -> Result<Command> {
    let mut command = Command::new("java");
    command.args([
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-cp",
    ]);
    command.arg(tool("kafka/*")?).arg(class);
    Ok(command)
}

impl Kafka {
    /// Each topic has this many, and the messages of one `write` go to them in turn.
    pub const PARTITIONS: i32 = 4;

    pub async fn start(ip: IpAddr) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed([ip.to_string()])?;
        let (plain, sasl, mutual, controller) =
            (free_address(ip)?, free_address(ip)?, free_address(ip)?, free_address(ip)?);
        let (certificate, key, process) =
            (identity.cert.pem(), identity.signing_key.serialize_pem(), Process::new()?);
        let login = "org.apache.kafka.common.security";
        let config = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=data
            listeners=PLAIN://{plain},SASL://{sasl},MUTUAL://{mutual},CONTROLLER://{controller}
            listener.security.protocol.map=PLAIN:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL,CONTROLLER:PLAINTEXT
            inter.broker.listener.name=PLAIN
            controller.listener.names=CONTROLLER
            controller.quorum.voters=1@{controller}
            controller.quorum.election.timeout.ms=200
            broker.session.timeout.ms=6000
            broker.heartbeat.interval.ms=500
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            listener.name.sasl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
            listener.name.sasl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
            listener.name.sasl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
            listener.name.mutual.ssl.client.auth=required
            ssl.keystore.type=PEM
            ssl.keystore.location=identity.pem
            ssl.truststore.type=PEM
            ssl.truststore.location=identity.pem
            auto.create.topics.enable=false
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            group.initial.rebalance.delay.ms=0
            log.cleaner.dedupe.buffer.size=4194304"
        );
        fs::write(process.path("identity.pem"), format!("{key}{certificate}"))?;
        fs::write(process.path("server.properties"), config)?;
        let mut format = java("kafka.tools.StorageTool")?;
        format.args([
            "format",
            "--cluster-id",
            "Zmlzc2lsZS10ZXN0LWlkMQ",
            "--config",
            "server.properties",
        ]);
        for bits in [256, 512] {
            format
                .arg("--add-scram")
                .arg(format!("SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"));
        }
        let output = format
            .current_dir(process.path(""))
            .output()
            .await
            .context("cannot start java; run dev/setup")?;
        ensure!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
        let kafka = Self { plain, sasl, mutual, certificate, key, process };
        kafka.restart().await?;
        Ok(kafka)
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.plain.to_string())
            .set("reconnect.backoff.max.ms", "200");
        config
    }

    /// Runs requests that block, with a consumer that does not join this group.
    async fn ask<T: Send + 'static>(
        &self,
        group: &str,
        requests: impl FnOnce(BaseConsumer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut config = self.client();
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true");
        spawn_blocking(move || requests(config.create()?)).await?
    }

    /// Moves a group to this offset in every partition, as an earlier consumer would have.
    pub async fn commit(&self, group: &str, topic: &str, offset: i64) -> Result<()> {
        let offsets = partitions(topic, Offset::Offset(offset))?;
        self.ask(group, move |consumer| Ok(consumer.commit(&offsets, CommitMode::Sync)?)).await
    }

    /// Each record's body, and its headers as `NAME: VALUE`.
    pub async fn records(&self, topic: &str) -> Result<Vec<(String, Vec<String>)>> {
        let all = partitions(topic, Offset::Beginning)?;
        self.ask("reader", move |consumer| {
            consumer.assign(&all)?;
            let (mut records, mut ended) = (Vec::new(), std::collections::HashSet::new());
            while ended.len() < all.count() {
                match consumer.poll(TIMEOUT).context("Kafka did not answer")? {
                    Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
                    Err(error) => return Err(error.into()),
                    Ok(record) => {
                        let headers = record.headers().into_iter().flat_map(|all| all.iter());
                        let headers = headers.map(|it| {
                            format!("{}: {}", it.key, text(it.value.unwrap_or_default()))
                        });
                        records
                            .push((text(record.payload().unwrap_or_default()), headers.collect()));
                    }
                }
            }
            Ok(records)
        })
        .await
    }
}

fn partitions(topic: &str, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, Kafka::PARTITIONS - 1);
    list.set_all_offsets(offset)?;
    Ok(list)
}

#[async_trait]
impl Broker for Kafka {
    fn keys(&self, password: &str) -> Keys {
        Keys {
            metadata: json!({"bootstrapServers": self.sasl, "consumerGroup": "group"}),
            secret: json!({"sasl": "scram_sha512", "username": USER, "password": password, "tls": "enable", "ca": self.certificate}),
        }
    }

    async fn create(&self, topic: &str, size: Size) -> Result<()> {
        let max_bytes = if size == Size::Limited { MAX_BYTES } else { 1 << 20 }.to_string();
        let topic = NewTopic::new(topic, Self::PARTITIONS, TopicReplication::Fixed(1))
            .set("max.message.bytes", &max_bytes);
        let admin: AdminClient<_> = self.client().create()?;
        let results = admin
            .create_topics([&topic], &AdminOptions::new().operation_timeout(Some(TIMEOUT)))
            .await?;
        results
            .into_iter()
            .try_for_each(|result| result.map(drop).map_err(|error| anyhow!("{error:?}")))
    }

    /// Each record has the header `Shop: 1`.
    async fn write(&self, topic: &str, bodies: &[String]) -> Result<()> {
        let producer: FutureProducer = self.client().set("enable.idempotence", "true").create()?;
        for batch in bodies.chunks(10_000) {
            let mut deliveries = Vec::new();
            for (body, partition) in batch.iter().zip((0..Self::PARTITIONS).cycle()) {
                let headers = OwnedHeaders::new().insert(Header { key: "Shop", value: Some("1") });
                let record = FutureRecord::<(), _>::to(topic)
                    .partition(partition)
                    .payload(body)
                    .headers(headers);
                deliveries.push(producer.send_result(record).map_err(|(error, _)| error)?);
            }
            try_join_all(deliveries)
                .await?
                .into_iter()
                .try_for_each(|it| it.map(drop).map_err(|(error, _)| error))?;
        }
        Ok(())
    }

    async fn read(&self, topic: &str) -> Result<Vec<String>> {
        Ok(self.records(topic).await?.into_iter().map(|(body, _)| body).collect())
    }

    async fn kill(&self) -> Result<()> {
        self.process.kill().await
    }

    async fn restart(&self) -> Result<()> {
        // Groups are the last thing to work.
        let probe = || {
            self.ask("probe", |consumer| {
                Ok(consumer.committed_offsets(
                    partitions("probe", Offset::Invalid)?,
                    Duration::from_secs(2),
                )?)
            })
        };
        self.process.start(java("kafka.Kafka")?.arg("server.properties"), probe).await
    }
}
