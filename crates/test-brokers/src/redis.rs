//! Redis, with an append-only file.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use async_trait::async_trait;
use redis::{AsyncConnectionConfig, Client, aio::MultiplexedConnection, cmd};
use serde_json::json;
use tokio::process::Command;

use crate::{
    Broker, Keys, PASSWORD, Size,
    process::{Process, free_address},
};

pub struct Redis {
    address: SocketAddr,
    process: Process,
}

impl Redis {
    pub async fn start(ip: IpAddr) -> Result<Self> {
        let redis = Self { address: free_address(ip)?, process: Process::new()? };
        redis.restart().await?;
        Ok(redis)
    }

    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        let client =
            Client::open(format!("redis://:{}@{}", PASSWORD.replace('@', "%40"), self.address))?;
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
    }
}

#[async_trait]
impl Broker for Redis {
    fn keys(&self, password: &str) -> Keys {
        Keys {
            metadata: json!({"address": self.address}),
            secret: json!({"passwordFromEnv": password}),
        }
    }

    /// A list exists from its first entry on.
    async fn create(&self, _: &str, _: Size) -> Result<()> {
        Ok(())
    }

    async fn write(&self, topic: &str, bodies: &[String]) -> Result<()> {
        Ok(cmd("RPUSH").arg(topic).arg(bodies).exec_async(&mut self.connect().await?).await?)
    }

    async fn read(&self, topic: &str) -> Result<Vec<String>> {
        Ok(cmd("LRANGE").arg((topic, 0, -1)).query_async(&mut self.connect().await?).await?)
    }

    async fn kill(&self) -> Result<()> {
        self.process.kill().await
    }

    async fn restart(&self) -> Result<()> {
        let mut command = Command::new("redis-server");
        command.args([
            "--bind",
            &self.address.ip().to_string(),
            "--port",
            &self.address.port().to_string(),
        ]);
        // With the default of a second, a slow disk makes Redis hold writes back in memory.
        command.args([
            "--requirepass",
            PASSWORD,
            "--save",
            "",
            "--appendonly",
            "yes",
            "--appendfsync",
            "no",
        ]);
        self.process.start(&mut command, || self.read("probe")).await
    }
}
