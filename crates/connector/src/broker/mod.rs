//! The trait that every broker implements. Each type of broker is one module.

mod jetstream;
mod kafka;
mod rabbitmq;
mod redis;
mod sqs;

use std::{error::Error, fmt::Display, future::pending, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use connector_api::BrokerType;
use model::{Fault, reasons};
use tokio::time::timeout;

use crate::settings::Settings;

/// The bound on connecting, and on every call of a [`Broker`] or a [`Receipt`] but `hold`.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
/// How long `receive` may wait for a message.
const RECEIVE_WAIT: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// One connection. After any error but that of `publish`, it is closed and another is made.
#[async_trait]
pub trait Broker: Send + Sync {
    /// Gives up to `max` messages, or none after a wait. They may all be worked on at once.
    async fn receive(&self, max: usize) -> Result<Vec<Message>, Fault>;

    /// Returns once the broker has stored the record.
    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError>;

    /// How many messages the broker holds for this trigger.
    async fn lag(&self) -> Result<u64, Fault>;

    /// Called once no message is being worked on.
    async fn close(&self) {}
}

/// The right to settle one message. If it is dropped, the broker delivers the message again.
#[async_trait]
pub trait Receipt: Send + Sync {
    async fn ack(&self) -> Result<(), Fault>;

    /// Hands the message back at once, where `close` does not do that.
    async fn release(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Keeps the broker from delivering the message again. Returns if the broker takes it away.
    async fn hold(&self) {
        pending().await
    }
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Bytes,
}

pub struct Message {
    pub record: Record,
    pub receipt: Box<dyn Receipt>,
}

pub enum PublishError {
    /// The broker will never take this record, as when it is too large.
    Rejected(String),
    Failed(Fault),
}

impl From<Fault> for PublishError {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl From<Bytes> for Record {
    fn from(body: Bytes) -> Self {
        Self { headers: Vec::new(), body }
    }
}

pub async fn connect(settings: &Settings) -> Result<Arc<dyn Broker>, Fault> {
    Ok(match settings.trigger.broker {
        BrokerType::Kafka => Arc::new(kafka::Kafka::connect(settings).await?),
        BrokerType::JetStream => Arc::new(jetstream::JetStream::connect(settings).await?),
        BrokerType::RabbitMq => Arc::new(rabbitmq::RabbitMq::connect(settings).await?),
        BrokerType::Redis => Arc::new(redis::Redis::connect(settings).await?),
        BrokerType::Sqs => Arc::new(sqs::Sqs::connect(settings).await?),
    })
}

pub async fn in_time<T, E: From<Fault>>(
    operation: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let result = timeout(OPERATION_TIMEOUT, operation).await;
    result.unwrap_or_else(|_| Err(unreachable("it did not answer in time").into()))
}

fn unreachable(cause: impl Display) -> Fault {
    Fault::new(reasons::BROKER_UNREACHABLE, format_args!("cannot reach the broker: {cause}"))
}

fn login_refused(cause: impl Display) -> Fault {
    Fault::new(reasons::LOGIN_REFUSED, format_args!("the broker refused the login: {cause}"))
}

fn refused(cause: impl Display) -> Fault {
    Fault::new(reasons::BROKER_REFUSED, format_args!("the broker refused a request: {cause}"))
}

/// `what` is the broker's own word for a topic.
fn not_found(what: &str, name: &str) -> Fault {
    Fault::new(reasons::TOPIC_NOT_FOUND, format_args!("the broker has no {what} {name}"))
}

/// The innermost error, which is the one that names the cause.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
