//! RabbitMQ. A topic is a queue that exists already, and records go through the default exchange.

use std::collections::HashMap;

use async_trait::async_trait;
use futures::StreamExt;
use lapin::{
    Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer,
    ErrorKind,
    options::{BasicPublishOptions, QueueDeclareOptions},
    uri::AMQPUri,
};
use model::{Fault, reasons};
use tokio::{sync::Mutex, time::timeout};

use super::{
    Broker, Message, PublishError, RECEIVE_WAIT, Receipt, Record, login_refused, not_found,
    refused, unreachable,
};
use crate::settings::{Settings, invalid_url};

const PERSISTENT: u8 = 2;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONNECTION_FORCED: u16 = 320;
const NOT_ALLOWED: u16 = 530;
const REPLY_SUCCESS: u16 = 200;

pub struct RabbitMq {
    connection: Connection,
    channel: Channel,
    queue: String,
    consumer: Mutex<Consumer>,
    /// One for each topic, so that a returned record is never blamed on another topic.
    publishers: Mutex<HashMap<String, Channel>>,
}

fn code_of(error: &lapin::Error) -> Option<u16> {
    if let ErrorKind::ProtocolError(error) = error.kind() { Some(error.get_id()) } else { None }
}

fn fault(error: lapin::Error, queue: &str) -> Fault {
    match code_of(&error) {
        None if matches!(error.kind(), ErrorKind::ParsingError(_)) => Fault::new(
            reasons::BROKER_REFUSED,
            format_args!(
                "cannot read a message of the queue {queue}; its properties must be UTF-8 text"
            ),
        ),
        Some(NOT_FOUND) => not_found("queue", queue),
        Some(CONNECTION_FORCED) | None => unreachable(error),
        Some(_) => refused(error),
    }
}

impl RabbitMq {
    pub async fn connect(settings: &Settings) -> Result<Self, Fault> {
        let uri: AMQPUri = (settings.require("host")?.parse())
            .map_err(|_| invalid_url("host", "amqp://USER:PASSWORD@HOST:5672/VHOST"))?;
        // Other clients take a bare `/` at the end to mean the default virtual host.
        let uri = if uri.vhost.is_empty() { AMQPUri { vhost: "/".to_owned(), ..uri } } else { uri };
        let connection = Connection::connect_uri(uri, ConnectionProperties::default()).await;
        let connection = connection.map_err(|error| match code_of(&error) {
            Some(ACCESS_REFUSED | NOT_ALLOWED) => login_refused(error),
            _ => unreachable(error),
        })?;
        let queue = settings.topic.clone();
        let subscribing = async {
            let channel = connection.create_channel().await?;
            channel
                .basic_qos(settings.concurrency.try_into().unwrap_or(u16::MAX), Default::default())
                .await?;
            let consumer = channel.basic_consume(
                queue.as_str().into(),
                "".into(),
                Default::default(),
                Default::default(),
            );
            Ok((consumer.await?.into(), channel))
        };
        let (consumer, channel) = subscribing.await.map_err(|error| fault(error, &queue))?;
        Ok(Self { connection, channel, queue, consumer, publishers: Mutex::default() })
    }

    /// The broker closes a channel over a record that it refuses.
    async fn publisher(&self, topic: &str) -> lapin::Result<Channel> {
        let mut publishers = self.publishers.lock().await;
        if let Some(open) = publishers.get(topic).filter(|it| it.status().connected()) {
            return Ok(open.clone());
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        publishers.insert(topic.to_owned(), channel.clone());
        Ok(channel)
    }
}

#[async_trait]
impl Broker for RabbitMq {
    async fn receive(&self, _: usize) -> Result<Vec<Message>, Fault> {
        let Ok(next) = timeout(RECEIVE_WAIT, self.consumer.lock().await.next()).await else {
            return Ok(Vec::new());
        };
        let delivery = next.ok_or_else(|| unreachable("it has ended the subscription"))?;
        let delivery = delivery.map_err(|error| fault(error, &self.queue))?;
        let content_type = delivery.properties.content_type().iter();
        let headers =
            content_type.map(|it| ("Content-Type".to_owned(), it.as_str().into())).collect();
        let record = Record { headers, body: delivery.data.into() };
        Ok(vec![Message { record, receipt: Box::new(delivery.acker) }])
    }

    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError> {
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let content_type =
            record.headers.iter().find(|(name, value)| name == "Content-Type" && value.len() < 256);
        if let Some(text) = content_type.and_then(|(_, value)| str::from_utf8(value).ok()) {
            properties = properties.with_content_type(text.into());
        }
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let publishing = async {
            let channel = self.publisher(topic).await?;
            channel
                .basic_publish("".into(), topic.into(), options, &record.body, properties)
                .await?
                .await
        };
        match publishing.await {
            Ok(Confirmation::Ack(None)) => Ok(()),
            Ok(Confirmation::Ack(Some(_))) => Err(not_found("queue", topic).into()),
            Ok(_) => Err(refused("the queue is full or unavailable").into()),
            // Every record on the channel gets the error, so the size tells which one caused it.
            Err(error)
                if error.to_string().contains(&format!("message size {} ", record.body.len())) =>
            {
                Err(PublishError::Rejected(error.to_string()))
            }
            Err(error) => Err(fault(error, topic).into()),
        }
    }

    async fn lag(&self) -> Result<u64, Fault> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue =
            self.channel.queue_declare(self.queue.as_str().into(), options, Default::default());
        Ok(queue.await.map_err(|error| fault(error, &self.queue))?.message_count().into())
    }

    async fn close(&self) {
        // The broker requeues unacknowledged messages however the connection ends.
        drop(self.connection.close(REPLY_SUCCESS, "".into()).await);
    }
}

#[async_trait]
impl Receipt for Acker {
    async fn ack(&self) -> Result<(), Fault> {
        Acker::ack(self, Default::default()).await.map(drop).map_err(unreachable)
    }
}
