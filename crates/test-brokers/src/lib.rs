//! Real message brokers for tests, each with a login, and a client that is not the connector's.
//!
//! ```text
//! start --> a server's process --> Broker: keys() for a trigger, create, write, read, kill, restart
//! ```

mod jetstream;
mod kafka;
mod process;
mod rabbitmq;
mod redis;
mod sqs;

use std::net::IpAddr;

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde_json::Value;

pub use self::{jetstream::JetStream, kafka::Kafka, rabbitmq::RabbitMq, redis::Redis, sqs::Sqs};

/// The values of `messageQueueType`.
pub const TYPES: [&str; 5] = ["kafka", "nats-jetstream", "rabbitmq", "redis", "aws-sqs-queue"];
pub const USER: &str = "tester";
/// In a URL, it must be escaped.
pub const PASSWORD: &str = "pass@word1";
/// The largest message of a [`Size::Limited`] topic.
pub const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    /// RabbitMQ has one limit for all queues, and Redis has none.
    Limited,
    Default,
}

/// A trigger's `metadata`, and the entries of its Secret.
pub struct Keys {
    pub metadata: Value,
    pub secret: Value,
}

/// The server runs until this is dropped.
#[async_trait]
pub trait Broker: Send + Sync {
    fn keys(&self, password: &str) -> Keys;

    async fn create(&self, topic: &str, size: Size) -> Result<()>;

    /// Returns once the broker has stored them.
    async fn write(&self, topic: &str, bodies: &[String]) -> Result<()>;

    /// All that was ever written to a topic that no trigger reads.
    async fn read(&self, topic: &str) -> Result<Vec<String>>;

    /// Ends the server at once, as a crash does.
    async fn kill(&self) -> Result<()>;

    /// Starts the server on its data, and waits until it answers.
    async fn restart(&self) -> Result<()>;
}

pub async fn start(type_: &str, ip: IpAddr) -> Result<Box<dyn Broker>> {
    Ok(match type_ {
        "kafka" => Box::new(Kafka::start(ip).await?),
        "nats-jetstream" => Box::new(JetStream::start(ip).await?),
        "rabbitmq" => Box::new(RabbitMq::start(ip).await?),
        "redis" => Box::new(Redis::start(ip).await?),
        "aws-sqs-queue" => Box::new(Sqs::start(ip, false).await?),
        _ => bail!("there is no broker of the type {type_}"),
    })
}

fn login(password: &str) -> String {
    format!("{USER}:{}", password.replace('@', "%40"))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
