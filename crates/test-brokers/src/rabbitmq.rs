//! RabbitMQ, with durable queues and persistent messages.

use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use lapin::{
    BasicProperties, Channel, Connection,
    options::{BasicGetOptions, QueueDeclareOptions},
};
use serde_json::json;
use tokio::{net::TcpStream, process::Command, sync::Mutex};

use crate::{
    Broker, Keys, MAX_BYTES, PASSWORD, Size, USER, login,
    process::{Process, free_address, tool},
    text,
};

pub struct RabbitMq {
    address: SocketAddr,
    distribution_port: u16,
    mapper_port: u16,
    process: Process,
    /// Erlang would otherwise start a port mapper that outlives the test.
    _mapper: Process,
    /// Reading takes messages out of their queue, so they are kept here.
    read: Mutex<HashMap<String, Vec<String>>>,
}

impl RabbitMq {
    pub async fn start(ip: IpAddr) -> Result<Self> {
        let (mapper, mapper_address) = (Process::new()?, free_address(Ipv4Addr::LOCALHOST.into())?);
        let mut command = Command::new(tool("conda/rabbitmq-server/bin/epmd")?);
        command.args(["-address", "127.0.0.1", "-port", &mapper_address.port().to_string()]);
        mapper
            .start(&mut command, || async { Ok(TcpStream::connect(mapper_address).await?) })
            .await?;
        let rabbit = Self {
            address: free_address(ip)?,
            distribution_port: free_address(ip)?.port(),
            mapper_port: mapper_address.port(),
            process: Process::new()?,
            _mapper: mapper,
            read: Mutex::default(),
        };
        let config = format!(
            "listeners.tcp.1 = {}\ndefault_user = {USER}\ndefault_pass = {PASSWORD}\nmax_message_size = {MAX_BYTES}\n\
             distribution.listener.interface = 127.0.0.1\n",
            rabbit.address
        );
        fs::write(rabbit.process.path("rabbitmq.conf"), config)?;
        rabbit.restart().await?;
        Ok(rabbit)
    }

    fn uri(&self, password: &str) -> String {
        format!("amqp://{}@{}", login(password), self.address)
    }

    async fn connect(&self) -> Result<(Connection, Channel)> {
        let connection = Connection::connect(&self.uri(PASSWORD), Default::default()).await?;
        let channel = connection.create_channel().await?;
        Ok((connection, channel))
    }
}

#[async_trait]
impl Broker for RabbitMq {
    /// Fission's examples end the URI with a slash.
    fn keys(&self, password: &str) -> Keys {
        Keys {
            metadata: json!({"concurrent": "1"}),
            secret: json!({"host": self.uri(password) + "/"}),
        }
    }

    async fn create(&self, topic: &str, _: Size) -> Result<()> {
        let (_connection, channel) = self.connect().await?;
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        Ok(channel.queue_declare(topic.into(), options, Default::default()).await.map(drop)?)
    }

    async fn write(&self, topic: &str, bodies: &[String]) -> Result<()> {
        let ((_connection, channel), mut confirms) = (self.connect().await?, Vec::new());
        channel.confirm_select(Default::default()).await?;
        for body in bodies {
            let persistent = BasicProperties::default().with_delivery_mode(2);
            confirms.push(
                channel
                    .basic_publish(
                        "".into(),
                        topic.into(),
                        Default::default(),
                        body.as_bytes(),
                        persistent,
                    )
                    .await?,
            );
        }
        for confirm in confirms {
            ensure!(confirm.await?.is_ack(), "a message was refused");
        }
        Ok(())
    }

    async fn read(&self, topic: &str) -> Result<Vec<String>> {
        let ((_connection, channel), mut read) = (self.connect().await?, self.read.lock().await);
        let read = read.entry(topic.to_owned()).or_default();
        while let Some(message) =
            channel.basic_get(topic.into(), BasicGetOptions { no_ack: true }).await?
        {
            read.push(text(&message.data));
        }
        Ok(read.clone())
    }

    async fn kill(&self) -> Result<()> {
        self.process.kill().await
    }

    async fn restart(&self) -> Result<()> {
        let (prefix, path) = (tool("conda/rabbitmq-server")?, |name| self.process.path(name));
        let mut command = Command::new(prefix.join("lib/rabbitmq/sbin/rabbitmq-server"));
        command
            .env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()))
            .env("HOME", path(""))
            .env("RABBITMQ_CONFIG_FILE", path("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", path("plugins"))
            .env("RABBITMQ_MNESIA_BASE", path("data"))
            .env("RABBITMQ_LOG_BASE", path("logs"))
            .env("RABBITMQ_NODENAME", "rabbit@localhost")
            .env("RABBITMQ_DIST_PORT", self.distribution_port.to_string())
            .env("ERL_EPMD_PORT", self.mapper_port.to_string())
            .env("ERL_FLAGS", "-start_epmd false");
        self.process.start(&mut command, || self.connect()).await
    }
}
