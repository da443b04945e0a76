//! Kafka. The connector is a member of the trigger's consumer group.

mod config;
mod partitions;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream::SelectAll};
use model::Fault;
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer as _},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use tokio::{
    sync::{Mutex, OnceCell, mpsc},
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::partitions::{Consumer, Group, Partition};
use super::{
    Broker, CONNECT_TIMEOUT, Message, PublishError, RECEIVE_WAIT, Record, login_refused, not_found,
    refused, unreachable,
};
use crate::settings::Settings;

pub struct Kafka {
    topic: String,
    config: ClientConfig,
    /// Made when it is first needed, since it has threads and connections of its own.
    producer: OnceCell<FutureProducer>,
    /// `None` once closed.
    open: Mutex<Option<Reader>>,
    consumer: std::sync::Weak<Consumer>,
}

/// The fields are dropped in this order, so that the poller holds the last reference to the consumer.
struct Reader {
    partitions: SelectAll<Partition>,
    assigned: mpsc::UnboundedReceiver<Partition>,
    errors: mpsc::Receiver<KafkaError>,
    _stop: DropGuard,
    poller: JoinHandle<()>,
}

fn fault(error: &KafkaError, topic: &str) -> Fault {
    match error.rdkafka_error_code() {
        Some(Code::UnknownTopic | Code::UnknownTopicOrPartition) => not_found("topic", topic),
        Some(Code::Authentication | Code::SaslAuthenticationFailed) => login_refused(error),
        Some(
            Code::AllBrokersDown
            | Code::BrokerTransportFailure
            | Code::OperationTimedOut
            | Code::MessageTimedOut,
        ) => unreachable(error),
        _ => refused(error),
    }
}

/// librdkafka gets over these by itself, by turning to another broker.
fn is_passing(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::BrokerTransportFailure
                | Code::Resolve
                | Code::SSL
                | Code::OperationTimedOut
                | Code::AutoOffsetReset
        )
    )
}

/// Serves the main queue, which keeps the consumer in its group, and then leaves the group.
async fn poll(consumer: Arc<Consumer>, errors: mpsc::Sender<KafkaError>, stop: CancellationToken) {
    while let Some(event) = stop.run_until_cancelled(consumer.recv()).await.map(|it| it.map(drop)) {
        // A message here would be skipped, so it ends the connection before anything is committed.
        let error = event.err().unwrap_or(KafkaError::MessageConsumption(Code::State));
        if !is_passing(&error) {
            drop(errors.try_send(error));
        }
    }
    // Dropping a consumer commits its offsets, and blocks until then.
    drop(spawn_blocking(move || drop(consumer)).await);
}

/// Each of the topic's partitions, with this offset.
fn partitions_at(
    consumer: &Consumer,
    topic: &str,
    offset: Offset,
) -> KafkaResult<TopicPartitionList> {
    let (metadata, mut list) =
        (consumer.fetch_metadata(Some(topic), CONNECT_TIMEOUT)?, TopicPartitionList::new());
    for found in metadata.topics() {
        if let Some(error) = found.error() {
            return Err(KafkaError::MetadataFetch(error.into()));
        }
        found
            .partitions()
            .iter()
            .try_for_each(|it| list.add_partition_offset(topic, it.id(), offset))?;
    }
    Ok(list)
}

fn offsets(list: &TopicPartitionList) -> impl Iterator<Item = Option<i64>> {
    list.elements()
        .into_iter()
        .map(|it| if let Offset::Offset(at) = it.offset() { Some(at) } else { None })
}

/// Commits a new group's place at the end of the topic. If librdkafka chose that place, a restart
/// before the first commit would skip whatever had been written since.
fn start_at_end(consumer: &Consumer, topic: &str) -> KafkaResult<()> {
    let partitions = partitions_at(consumer, topic, Offset::End)?;
    if offsets(&consumer.committed_offsets(partitions.clone(), 3 * CONNECT_TIMEOUT)?)
        .any(|it| it.is_some())
    {
        return Ok(());
    }
    consumer.commit(&consumer.offsets_for_times(partitions, CONNECT_TIMEOUT)?, CommitMode::Sync)
}

fn lag(consumer: &Consumer, topic: &str) -> KafkaResult<u64> {
    let mut partitions = partitions_at(consumer, topic, Offset::End)?;
    let ends = consumer.offsets_for_times(partitions.clone(), CONNECT_TIMEOUT)?;
    partitions.set_all_offsets(Offset::Beginning)?;
    let starts = consumer.offsets_for_times(partitions.clone(), CONNECT_TIMEOUT)?;
    let committed = consumer.committed_offsets(partitions, 3 * CONNECT_TIMEOUT)?;
    let places =
        offsets(&starts).zip(offsets(&committed)).map(|(start, committed)| start.max(committed));
    let behind = offsets(&ends)
        .zip(places)
        .filter_map(|(end, place)| u64::try_from(end?.checked_sub(place?)?).ok());
    Ok(behind.fold(0, u64::saturating_add))
}

impl Kafka {
    pub async fn connect(settings: &Settings) -> Result<Self, Fault> {
        let config = config::common(settings)?;
        let starts_at_end =
            settings.choice("offsetResetPolicy", [("latest", true), ("earliest", false)])?;
        let ((assign, assigned), (report, errors)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let consumer =
            config::consumer(config.clone(), settings)?.create_with_context(Group::new(assign));
        let consumer: Arc<Consumer> = Arc::new(consumer.map_err(|error| {
            let cause = match error {
                // The last part of this one is the value, which may be a password.
                KafkaError::ClientConfig(_, _, key, _) => format!("{key} has a bad value"),
                other => other.to_string(),
            };
            Fault::new(
                model::reasons::INVALID_KEY,
                format_args!("the keys for Kafka cannot be used: {cause}"),
            )
        })?);
        let (weak, stop) = (Arc::downgrade(&consumer), CancellationToken::new());
        consumer.context().consumer.get_or_init(|| weak.clone());
        let poller = tokio::spawn(poll(consumer, report, stop.clone()));
        let reader = Reader {
            partitions: SelectAll::new(),
            assigned,
            errors,
            _stop: stop.drop_guard(),
            poller,
        };
        let kafka = Self {
            topic: settings.topic.clone(),
            config,
            producer: OnceCell::new(),
            open: Mutex::new(Some(reader)),
            consumer: weak,
        };
        let subscribe = move |consumer: &Consumer, topic: &str| {
            match starts_at_end {
                true => start_at_end(consumer, topic)?,
                false => drop(partitions_at(consumer, topic, Offset::End)?),
            }
            consumer.subscribe(&[topic])
        };
        kafka.ask(subscribe).await?;
        Ok(kafka)
    }

    /// Makes requests that block.
    async fn ask<T: Send + 'static>(
        &self,
        requests: impl FnOnce(&Consumer, &str) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let (consumer, topic) = (self.consumer.upgrade().ok_or_else(closed)?, self.topic.clone());
        let answer = spawn_blocking(move || requests(&consumer, &topic)).await.map_err(refused)?;
        answer.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &KafkaError) -> Fault {
        let fault = fault(error, &self.topic);
        let consumer =
            self.consumer.upgrade().filter(|_| fault.reason == model::reasons::BROKER_UNREACHABLE);
        consumer.and_then(|it| it.context().connection_fault.lock().take()).unwrap_or(fault)
    }
}

fn closed() -> Fault {
    unreachable("the connection is closed")
}

#[async_trait]
impl Broker for Kafka {
    async fn receive(&self, _: usize) -> Result<Vec<Message>, Fault> {
        let mut open = self.open.lock().await;
        let Reader { partitions, assigned, errors, .. } = open.as_mut().ok_or_else(closed)?;
        let next = async {
            tokio::select! {
                biased;
                error = errors.recv() => error.map(Err),
                Some(partition) = assigned.recv() => {
                    partitions.push(partition);
                    None
                }
                Some(next) = partitions.next() => Some(next),
            }
        };
        match timeout(RECEIVE_WAIT, next).await {
            Ok(Some(Ok(message))) => Ok(vec![message]),
            Ok(Some(Err(error))) if !is_passing(&error) => Err(self.explain(&error)),
            _ => Ok(Vec::new()),
        }
    }

    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError> {
        let create = async || config::producer(self.config.clone()).create();
        let producer = self.producer.get_or_try_init(create).await.map_err(refused)?;
        let add = |all: OwnedHeaders, (key, value): &(String, Vec<u8>)| {
            all.insert(Header { key, value: Some(value) })
        };
        let headers = record.headers.iter().fold(OwnedHeaders::new(), add);
        let record = FutureRecord::<(), [u8]>::to(topic).payload(&record.body).headers(headers);
        let Err((error, _)) = producer.send(record, CONNECT_TIMEOUT).await else { return Ok(()) };
        Err(match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord) => {
                PublishError::Rejected(error.to_string())
            }
            _ => fault(&error, topic).into(),
        })
    }

    async fn lag(&self) -> Result<u64, Fault> {
        self.ask(lag).await
    }

    async fn close(&self) {
        let poller = self.open.lock().await.take().map(|reader| reader.poller);
        if let Some(poller) = poller {
            drop(poller.await);
        }
    }
}
