//! moto's SQS. It keeps queues in memory, so a crash is played by cutting the way to it.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use aws_sdk_sqs::{
    Client,
    config::{Credentials, Region},
    types::{DeleteMessageBatchRequestEntry, QueueAttributeName, SendMessageBatchRequestEntry},
};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    sync::Mutex,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Broker, Keys, MAX_BYTES, PASSWORD, Size, USER,
    process::{Process, free_address},
};

const REGION: &str = "us-east-1";
const ACCOUNT: &str = "123456789012";

pub struct Sqs {
    server: SocketAddr,
    /// Where triggers connect.
    address: SocketAddr,
    forwarder: Mutex<Option<AbortOnDropHandle<()>>>,
    client: Client,
    /// Reading takes messages out of their queue, so they are kept here.
    read: Mutex<HashMap<String, Vec<String>>>,
    _process: Process,
}

impl Sqs {
    /// It takes either any login or none.
    pub async fn start(ip: IpAddr, refuses_logins: bool) -> Result<Self> {
        let (process, server) = (Process::new()?, free_address(Ipv4Addr::LOCALHOST.into())?);
        let mut command = Command::new("moto_server");
        command.args(["--host", "127.0.0.1", "--port", &server.port().to_string()]);
        command.envs(refuses_logins.then_some(("INITIAL_NO_AUTH_ACTION_COUNT", "0")));
        process.start(&mut command, || async { Ok(TcpStream::connect(server).await?) }).await?;
        let config = aws_sdk_sqs::Config::builder()
            .region(Region::new(REGION))
            .endpoint_url(format!("http://{server}"))
            .credentials_provider(Credentials::new(USER, PASSWORD, None, None, "test"))
            .http_client(aws_smithy_http_client::Builder::new().build_http());
        let sqs = Self {
            server,
            address: free_address(ip)?,
            forwarder: Mutex::default(),
            client: Client::from_conf(config.build()),
            read: Mutex::default(),
            _process: process,
        };
        sqs.restart().await?;
        Ok(sqs)
    }

    fn url(&self, queue: &str) -> String {
        format!("http://{}/{ACCOUNT}/{queue}", self.address)
    }
}

async fn forward(listener: TcpListener, server: SocketAddr) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
        });
    }
}

#[async_trait]
impl Broker for Sqs {
    fn keys(&self, password: &str) -> Keys {
        Keys {
            metadata: json!({"queueURL": self.url("in"), "awsRegion": REGION, "awsEndpoint": format!("http://{}", self.address)}),
            secret: json!({"AWS_ACCESS_KEY_ID": USER, "awsSecretAccessKey": password}),
        }
    }

    async fn create(&self, topic: &str, size: Size) -> Result<()> {
        let mut request = self
            .client
            .create_queue()
            .queue_name(topic)
            .attributes(QueueAttributeName::VisibilityTimeout, "6");
        if size == Size::Limited {
            request =
                request.attributes(QueueAttributeName::MaximumMessageSize, MAX_BYTES.to_string());
        }
        Ok(request.send().await.map(drop)?)
    }

    async fn write(&self, topic: &str, bodies: &[String]) -> Result<()> {
        for batch in bodies.chunks(10) {
            let entry = |(id, body): (usize, _)| {
                SendMessageBatchRequestEntry::builder()
                    .id(id.to_string())
                    .message_body(body)
                    .build()
            };
            let entries = batch.iter().enumerate().map(entry).collect::<Result<_, _>>()?;
            let sent = self
                .client
                .send_message_batch()
                .queue_url(self.url(topic))
                .set_entries(Some(entries))
                .send()
                .await?;
            ensure!(sent.failed.is_empty(), "{sent:?}");
        }
        Ok(())
    }

    async fn read(&self, topic: &str) -> Result<Vec<String>> {
        let mut read = self.read.lock().await;
        let read = read.entry(topic.to_owned()).or_default();
        loop {
            let request =
                self.client.receive_message().queue_url(self.url(topic)).max_number_of_messages(10);
            let mut entries = Vec::new();
            for (id, message) in request.send().await?.messages.into_iter().flatten().enumerate() {
                read.extend(message.body);
                entries.push(
                    DeleteMessageBatchRequestEntry::builder()
                        .id(id.to_string())
                        .set_receipt_handle(message.receipt_handle)
                        .build()?,
                );
            }
            if entries.is_empty() {
                return Ok(read.clone());
            }
            self.client
                .delete_message_batch()
                .queue_url(self.url(topic))
                .set_entries(Some(entries))
                .send()
                .await?;
        }
    }

    async fn kill(&self) -> Result<()> {
        if let Some(forwarder) = self.forwarder.lock().await.take() {
            forwarder.abort();
            drop(forwarder.await);
        }
        Ok(())
    }

    async fn restart(&self) -> Result<()> {
        self.kill().await?;
        let forwarder = tokio::spawn(forward(TcpListener::bind(self.address).await?, self.server));
        *self.forwarder.lock().await = Some(AbortOnDropHandle::new(forwarder));
        Ok(())
    }
}
