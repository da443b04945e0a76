//! Follows the group's assignment, and reads each partition one message at a time.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, Weak},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use model::Fault;
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message as _, Offset, TopicPartitionList,
    consumer::{
        BaseConsumer, Consumer as _, ConsumerContext, Rebalance, StreamConsumer,
        stream_consumer::StreamPartitionQueue,
    },
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::{BorrowedHeaders, BorrowedMessage, Headers},
};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use crate::broker::{Message, Receipt, Record, login_refused, refused, unreachable};

pub type Consumer = StreamConsumer<Group>;
pub type Partition = BoxStream<'static, KafkaResult<Message>>;

/// What librdkafka tells a consumer, while its main queue is polled.
pub struct Group {
    pub consumer: OnceLock<Weak<Consumer>>,
    assigned: mpsc::UnboundedSender<Partition>,
    /// Cancelled when the group takes the current assignment away.
    revoked: Mutex<CancellationToken>,
    /// The error of a request says only that no broker answered. This says why.
    pub connection_fault: Mutex<Option<Fault>>,
}

struct Position {
    consumer: Arc<Consumer>,
    next: TopicPartitionList,
    acked: Arc<Notify>,
    revoked: CancellationToken,
}

impl Group {
    pub fn new(assigned: mpsc::UnboundedSender<Partition>) -> Self {
        Self {
            consumer: OnceLock::new(),
            assigned,
            revoked: Mutex::default(),
            connection_fault: Mutex::default(),
        }
    }
}

impl ClientContext for Group {
    fn error(&self, error: KafkaError, reason: &str) {
        // The rest is a time, which would change the condition with every attempt.
        let reason = reason.split(" (after ").next().unwrap_or_default();
        let fault = match error.rdkafka_error_code() {
            Some(Code::Authentication | Code::SaslAuthenticationFailed) => login_refused(reason),
            Some(Code::BrokerTransportFailure | Code::Resolve | Code::SSL) => unreachable(reason),
            _ => return,
        };
        *self.connection_fault.lock() = Some(fault);
    }
}

impl ConsumerContext for Group {
    /// The queues are split off before fetching starts, or messages would reach the main queue.
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let revoked = CancellationToken::new();
        std::mem::replace(&mut *self.revoked.lock(), revoked.clone()).cancel();
        let consumer = self.consumer.get().and_then(Weak::upgrade);
        let (Rebalance::Assign(assignment), Some(consumer)) = (rebalance, consumer) else { return };
        for it in assignment.elements() {
            if let Some(queue) = consumer.split_partition_queue(it.topic(), it.partition()) {
                // Nobody receives any more once the connection is being closed.
                drop(self.assigned.send(in_order(consumer.clone(), queue, revoked.clone())));
            }
        }
    }
}

/// Yields a partition's next message only when the one before it has been acknowledged.
fn in_order(
    consumer: Arc<Consumer>,
    queue: StreamPartitionQueue<Group>,
    revoked: CancellationToken,
) -> Partition {
    let (queue, acked, ended) = (Arc::new(queue), Arc::new(Notify::new()), revoked.clone());
    acked.notify_one();
    let next = move |()| {
        let (consumer, queue, acked, revoked) =
            (consumer.clone(), queue.clone(), acked.clone(), revoked.clone());
        async move {
            acked.notified().await;
            let received = queue.recv().await.inspect_err(|_| acked.notify_one())?;
            let mut next = TopicPartitionList::new();
            next.add_partition_offset(
                received.topic(),
                received.partition(),
                Offset::Offset(received.offset() + 1),
            )?;
            let receipt = Box::new(Position { consumer, next, acked, revoked });
            Ok(Message { record: record_of(&received), receipt })
        }
    };
    stream::repeat(()).then(next).take_until(ended.cancelled_owned()).boxed()
}

fn record_of(message: &BorrowedMessage<'_>) -> Record {
    // The library panics at a name that is not UTF-8, which HTTP could not carry anyway.
    let read = |all: &BorrowedHeaders, index| {
        let header = catch_unwind(AssertUnwindSafe(|| all.try_get(index))).ok()??;
        Some((header.key.to_owned(), header.value.unwrap_or_default().into()))
    };
    let headers = message.headers().into_iter();
    Record {
        headers: headers
            .flat_map(|all| (0..all.count()).filter_map(move |index| read(all, index)))
            .collect(),
        body: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
    }
}

#[async_trait]
impl Receipt for Position {
    async fn ack(&self) -> Result<(), Fault> {
        if !self.revoked.is_cancelled() {
            self.consumer.store_offsets(&self.next).map_err(refused)?;
            self.acked.notify_one();
        }
        Ok(())
    }

    async fn hold(&self) {
        self.revoked.cancelled().await;
    }
}
