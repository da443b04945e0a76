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
use crate::settings::{Settings, invalid_url};

/// `close` has to wait this long for a blocked read.
const BLOCK_SECONDS: u32 = 2;
const MAX_BATCH: usize = 32;

pub struct Redis {
    /// A blocking command holds up its whole connection, so reads have their own.
    reader: MultiplexedConnection,
    lists: Arc<Lists>,
    last_batch: AtomicUsize,
    /// `processing:NAMESPACE:TRIGGER`. It ends the second list's name, and is a key that holds the topic.
    marker: String,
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
    // The error of a pipeline has its commands' codes only in its text.
    let text = error.to_string();
    match error.kind() {
        _ if text.contains("NOAUTH") => {
            login_refused("it needs a password, and the key `password` is not set")
        }
        kind if kind == ErrorKind::AuthenticationFailed || text.contains("WRONGPASS") => {
            login_refused(text)
        }
        _ if text.contains("WRONGTYPE") => {
            Fault::new(reasons::TOPIC_NOT_FOUND, "the topic's key does not hold a list")
        }
        ErrorKind::Parse => unreachable("what answers at its address does not speak as Redis does"),
        kind if kind == ErrorKind::Io || text.contains("LOADING") => unreachable(text),
        _ => refused(text),
    }
}

fn client(settings: &Settings) -> Result<Client, Fault> {
    let address = settings.require("address")?;
    let scheme = settings.choice("enableTLS", [("false", "redis"), ("true", "rediss")])?;
    // The key can turn TLS on for a URL too, but never off.
    let address = address.strip_prefix("redis://").unwrap_or(address);
    let url =
        if address.contains("://") { address.to_owned() } else { format!("{scheme}://{address}") };
    let bad_address = |_| invalid_url("address", "HOST:6379 or redis://USER:PASSWORD@HOST:6379");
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
        let marker = format!("processing:{}:{}", trigger.namespace, trigger.name);
        let lists = Lists {
            connection: open().await?,
            waiting: settings.topic.clone(),
            processing: format!("{}:{marker}", settings.topic),
        };
        let redis = Self {
            reader: open().await?,
            lists: lists.into(),
            last_batch: AtomicUsize::new(0),
            marker,
        };
        redis.recover(&settings.topic).await?;
        // A user whose rights cover only the topic's keys does without this.
        drop(redis.recover_earlier_topic().await);
        Ok(redis)
    }

    /// The topic may have been edited while the last connector could not put its messages back.
    async fn recover_earlier_topic(&self) -> Result<(), Fault> {
        let mut reader = self.reader.clone();
        let earlier: Option<String> =
            cmd("GET").arg(&self.marker).query_async(&mut reader).await.map_err(fault)?;
        if let Some(topic) = earlier {
            self.recover(&topic).await?;
        }
        cmd("SET")
            .arg(&self.marker)
            .arg(&self.lists.waiting)
            .exec_async(&mut reader)
            .await
            .map_err(fault)
    }

    /// Puts unacknowledged messages back at the head of the list, in their order.
    async fn recover(&self, topic: &str) -> Result<(), Fault> {
        let (mut step, mut reader) = (cmd("LMOVE"), self.reader.clone());
        step.arg((format!("{topic}:{}", self.marker), topic, "RIGHT", "LEFT"));
        while step.query_async::<Option<Vec<u8>>>(&mut reader).await.map_err(fault)?.is_some() {}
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
            self.recover(&self.lists.waiting).await?;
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
        if self.recover(&self.lists.waiting).await.is_ok() {
            drop(cmd("DEL").arg(&self.marker).exec_async(&mut self.reader.clone()).await);
        }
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
