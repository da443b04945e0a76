//! The baseline of the event store: a writer that commits one row for each call, to one table with
//! no index but its key, as durably as the store does.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use tempfile::TempDir;
use test_postgres::PostgresServer;
use tokio_postgres_rustls::MakeRustlsConnect;

/// About the size of a stored call with a small body.
const ROW: [u8; 400] = [7; 400];

pub enum BareStore {
    Sqlite { database: rusqlite::Connection, _folder: TempDir },
    Postgres(Vec<(tokio_postgres::Client, tokio_postgres::Statement)>),
}

impl BareStore {
    /// On the disk that holds the cluster's volumes.
    pub fn sqlite() -> Result<Self> {
        let folder = TempDir::new_in("/var/lib/volumes")?;
        let database = rusqlite::Connection::open(folder.path().join("bare.db"))?;
        database.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            CREATE TABLE bare (id INTEGER PRIMARY KEY, body BLOB)",
        )?;
        Ok(Self::Sqlite { database, _folder: folder })
    }

    pub async fn postgres(server: &PostgresServer, connections: usize) -> Result<Self> {
        let roots = outbound::parse_roots(server.authority()).map_err(anyhow::Error::from_boxed)?;
        let tls = rustls::ClientConfig::builder_with_provider(outbound::crypto());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let (tls, mut clients) = (MakeRustlsConnect::new(tls.with_no_client_auth()), Vec::new());
        for _ in 0..connections {
            let (client, connection) = tokio_postgres::connect(&server.url(), tls.clone()).await?;
            tokio::spawn(connection);
            client
                .batch_execute(
                    "CREATE TABLE IF NOT EXISTS bare (id BIGSERIAL PRIMARY KEY, body BYTEA)",
                )
                .await?;
            let insert = client.prepare("INSERT INTO bare (body) VALUES ($1)").await?;
            clients.push((client, insert));
        }
        Ok(Self::Postgres(clients))
    }

    async fn write(&self, connection: usize) -> Result<()> {
        match self {
            Self::Sqlite { database, .. } => {
                database
                    .prepare_cached("INSERT INTO bare (body) VALUES (?1)")?
                    .execute([&ROW[..]])?;
            }
            Self::Postgres(clients) => {
                let (client, insert) = &clients[connection];
                client.execute(insert, &[&&ROW[..]]).await?;
            }
        }
        Ok(())
    }

    /// The seconds that one write takes.
    pub async fn time_one(&self) -> Result<f64> {
        let began = Instant::now();
        self.write(0).await.map(|()| began.elapsed().as_secs_f64())
    }

    /// Rows per second, from all connections at once. SQLite has one.
    pub async fn peak(&self, span: Duration) -> Result<f64> {
        let connections = if let Self::Postgres(clients) = self { clients.len() } else { 1 };
        let start = Instant::now();
        let writers = (0..connections).map(async |connection| {
            let mut rows = 0.0;
            while start.elapsed() < span {
                self.write(connection).await?;
                rows += 1.0;
            }
            anyhow::Ok(rows)
        });
        Ok(try_join_all(writers).await?.iter().sum::<f64>() / start.elapsed().as_secs_f64())
    }
}
