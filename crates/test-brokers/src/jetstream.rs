//! NATS with JetStream. Each topic is a stream of its own.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use async_nats::{
    ConnectOptions,
    jetstream::{
        self, Context,
        consumer::{AckPolicy, push},
        stream,
    },
};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::{process::Command, sync::Mutex};

use crate::{
    Broker, Keys, MAX_BYTES, PASSWORD, Size, USER, login,
    process::{Process, free_address},
    text,
};

pub struct JetStream {
    address: SocketAddr,
    process: Process,
    /// What has been read of each stream.
    read: Mutex<std::collections::HashMap<String, Vec<String>>>,
}

impl JetStream {
    pub async fn start(ip: IpAddr) -> Result<Self> {
        let nats =
            Self { address: free_address(ip)?, process: Process::new()?, read: Mutex::default() };
        nats.restart().await?;
        Ok(nats)
    }

    async fn connect(&self) -> Result<Context> {
        let options = ConnectOptions::with_user_and_password(USER.to_owned(), PASSWORD.to_owned());
        let mut context = jetstream::new(options.connect(self.address.to_string()).await?);
        context.set_timeout(std::time::Duration::from_secs(30));
        Ok(context)
    }

    /// Makes the durable push consumer that Fission's connector makes, and acknowledges some messages.
    pub async fn consume_as_fission(
        &self,
        topic: &str,
        consumer: &str,
        count: usize,
    ) -> Result<()> {
        let config = push::Config {
            durable_name: Some(consumer.to_owned()),
            deliver_subject: format!("_INBOX.{consumer}"),
            filter_subject: topic.to_owned(),
            ack_policy: AckPolicy::Explicit,
            ..Default::default()
        };
        let consumer = self.connect().await?.create_consumer_on_stream(config, topic).await?;
        let mut messages = consumer.messages().await?.take(count);
        while let Some(message) = messages.try_next().await? {
            message.double_ack().await.map_err(anyhow::Error::from_boxed)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Broker for JetStream {
    fn keys(&self, password: &str) -> Keys {
        let url = format!("nats://{}@{}", login(password), self.address);
        Keys {
            metadata: json!({"consumer": "durable", "ackwait": "4s"}),
            secret: json!({"natsServer": url}),
        }
    }

    async fn create(&self, topic: &str, size: Size) -> Result<()> {
        let max_message_size = if size == Size::Limited { MAX_BYTES as i32 } else { -1 };
        let config =
            stream::Config { name: topic.to_owned(), max_message_size, ..Default::default() };
        Ok(self.connect().await?.create_stream(config).await.map(drop)?)
    }

    async fn write(&self, topic: &str, bodies: &[String]) -> Result<()> {
        let context = self.connect().await?;
        for body in bodies {
            context.publish(topic.to_owned(), body.clone().into()).await?.await?;
        }
        Ok(())
    }

    async fn read(&self, topic: &str) -> Result<Vec<String>> {
        let (stream, mut read) =
            (self.connect().await?.get_stream(topic).await?, self.read.lock().await);
        let read = read.entry(topic.to_owned()).or_default();
        for sequence in read.len() as u64 + 1..=stream.cached_info().state.last_sequence {
            read.push(text(&stream.get_raw_message(sequence).await?.payload));
        }
        Ok(read.clone())
    }

    async fn kill(&self) -> Result<()> {
        self.process.kill().await
    }

    async fn restart(&self) -> Result<()> {
        let mut command = Command::new("nats-server");
        command.args([
            "--addr",
            &self.address.ip().to_string(),
            "--port",
            &self.address.port().to_string(),
        ]);
        command.args(["--jetstream", "--store_dir", "data", "--user", USER, "--pass", PASSWORD]);
        self.process
            .start(&mut command, || async {
                Ok(self.connect().await?.stream_names().try_next().await?)
            })
            .await
    }
}
