//! What differs between the two databases.

mod postgres;
mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    Observer, Wakeup,
    sql::{Row, Statement},
};

pub use postgres::Postgres;
pub use sqlite::Sqlite;

#[async_trait(?Send)]
pub trait Backend: Send + Sync + 'static {
    /// How many connections may write at once.
    fn writers(&self) -> usize;

    /// Connects, and migrates the tables. It may block its thread.
    async fn connect(&self) -> anyhow::Result<Box<dyn Connection>>;

    /// Starts a task that passes on the wakeups of other replicas, if there can be any.
    fn listen(self: Arc<Self>, _: Arc<dyn Observer>) -> Option<tokio::task::JoinHandle<()>> {
        None
    }
}

/// Dropping a connection rolls its transaction back. Its methods may block their thread.
#[async_trait(?Send)]
pub trait Connection {
    fn begin(&self) -> Statement;

    /// Runs the statements in order, and returns the rows of the last one.
    async fn run(&mut self, statements: Vec<Statement>) -> anyhow::Result<Vec<Row>>;

    async fn run_script(&mut self, script: &str) -> anyhow::Result<()>;

    /// How much more the database can take, if that can be known.
    fn free_bytes(&mut self) -> anyhow::Result<u64> {
        Ok(u64::MAX)
    }

    /// The statement that tells other replicas of a wakeup when the transaction commits.
    fn announce(&self, _: &Wakeup) -> Option<Statement> {
        None
    }

    fn is_closed(&self) -> bool {
        false
    }
}
