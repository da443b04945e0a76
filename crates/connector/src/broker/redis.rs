//! Redis. A message moves to a second list as it is read, and leaves that list when it is
//! acknowledged, so that a crash loses nothing.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use async_trait::async_trait;
use bytes::Bytes;
use model::{Fault, reasons};
use redis::{
    AsyncConnectionConfig, Client, ErrorKind, IntoConnectionInfo, RedisError,
    aio::MultiplexedConnection, cmd, pipe,
};

use super::{
    Broker, CONNECT_TIMEOUT, Message, PublishError, Receipt, Record, login_refused, refused,
    unreachable,
};
use crate::settings::{Settings, invalid};

/// `close` has to wait this long for a blocked read.
const BLOCK_SECONDS: u32 = 2;
const MAX_BATCH: usize = 32;

pub struct Redis {
    /// A blocking command holds up its whole connection, so reads have their own.
    reader: MultiplexedConnection,
    lists: Arc<Lists>,
    last_batch: AtomicUsize,
}

/// Each receipt has a reference to it.
struct Lists {
    connection: MultiplexedConnection,
    waiting: String,
    processing: String,
}

struct Entry {
    lists: Arc<Lists>,
    value: Bytes,
}

fn fault(error: RedisError) -> Fault {
    match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
            login_refused(error)
        }
        (_, Some("WRONGTYPE")) => {
            Fault::new(reasons::TOPIC_NOT_FOUND, "the topic's key does not hold a list")
        }
        (ErrorKind::Io, _) | (_, Some("LOADING")) => unreachable(error),
        _ => refused(error),
    }
}

fn client(settings: &Settings) -> Result<Client, Fault> {
    let address = settings.require("address")?;
    let scheme = settings.choice("enableTLS", [("false", "redis"), ("true", "rediss")])?;
    let url =
        if address.contains("://") { address.to_owned() } else { format!("{scheme}://{address}") };
    let bad_address = |_| invalid("address", "must be HOST:PORT, or a redis:// or rediss:// URL");
    let server = url.into_connection_info().map_err(bad_address)?;
    let mut login = server.redis_settings().clone();
    if let Some(user) = settings.get("username") {
        login = login.set_username(user);
    }
    if let Some(password) = settings.get("password").or(settings.get("passwordFromEnv")) {
        login = login.set_password(password);
    }
    if let Some(index) = settings.number::<u16>("databaseIndex")? {
        login = login.set_db(index.into());
    }
    Client::open(server.set_redis_settings(login)).map_err(bad_address)
}

impl Redis {
    pub async fn connect(settings: &Settings) -> Result<Self, Fault> {
        let (client, trigger) = (client(settings)?, &settings.trigger);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(None);
        let open = async || {
            client.get_multiplexed_async_connection_with_config(&config).await.map_err(fault)
        };
        let lists = Lists {
            connection: open().await?,
            waiting: settings.topic.clone(),
            processing: format!(
                "{}:processing:{}:{}",
                settings.topic, trigger.namespace, trigger.name
            ),
        };
        let redis =
            Self { reader: open().await?, lists: lists.into(), last_batch: AtomicUsize::new(0) };
        redis.recover().await?;
        Ok(redis)
    }

    /// Puts unacknowledged messages back at the head of the list, in their order.
    async fn recover(&self) -> Result<(), Fault> {
        let mut step = cmd("LMOVE");
        step.arg(&self.lists.processing).arg(&self.lists.waiting).arg("RIGHT").arg("LEFT");
        while step
            .query_async::<Option<Vec<u8>>>(&mut self.reader.clone())
            .await
            .map_err(fault)?
            .is_some()
        {}
        Ok(())
    }
}

#[async_trait]
impl Broker for Redis {
    async fn receive(&self, max: usize) -> Result<Vec<Message>, Fault> {
        let ends = (&self.lists.waiting, &self.lists.processing, "LEFT", "RIGHT");
        let mut batch = pipe();
        batch.cmd("BLMOVE").arg(ends).arg(BLOCK_SECONDS);
        // The batch grows only while there is a backlog.
        for _ in 1..max.min(MAX_BATCH).min(2 * self.last_batch.load(Relaxed)) {
            batch.cmd("LMOVE").arg(ends);
        }
        let values: Vec<Option<Vec<u8>>> =
            batch.query_async(&mut self.reader.clone()).await.map_err(fault)?;
        let message = |value: Vec<u8>| {
            let entry = Entry { lists: self.lists.clone(), value: value.into() };
            Message { record: entry.value.clone().into(), receipt: Box::new(entry) }
        };
        let messages: Vec<_> = values.into_iter().flatten().map(message).collect();
        self.last_batch.store(messages.len(), Relaxed);
        if Arc::strong_count(&self.lists) == 1 {
            // With no receipt left, the second list holds only what an earlier pod left there after
            // this one had started.
            self.recover().await?;
        }
        Ok(messages)
    }

    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError> {
        let mut push = cmd("RPUSH");
        Ok(push
            .arg(topic)
            .arg(&*record.body)
            .exec_async(&mut self.lists.connection.clone())
            .await
            .map_err(fault)?)
    }

    async fn lag(&self) -> Result<u64, Fault> {
        let Lists { connection, waiting, processing } = &*self.lists;
        let mut lengths = pipe();
        lengths.cmd("LLEN").arg(waiting).cmd("LLEN").arg(processing);
        let (waiting, processing): (u64, u64) =
            lengths.query_async(&mut connection.clone()).await.map_err(fault)?;
        Ok(waiting + processing)
    }

    async fn close(&self) {
        // If this fails, the next connection does it.
        drop(self.recover().await);
    }
}

#[async_trait]
impl Receipt for Entry {
    async fn ack(&self) -> Result<(), Fault> {
        let mut remove = cmd("LREM");
        remove.arg(&self.lists.processing).arg(1).arg(&*self.value);
        remove.exec_async(&mut self.lists.connection.clone()).await.map_err(fault)
    }
}
