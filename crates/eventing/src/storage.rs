//! Which database holds the event store, and the operator's commands for it.

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use event_store::{Backend, Postgres, Sqlite};

#[derive(Args)]
pub struct StorageSettings {
    /// The folder of the SQLite database.
    #[arg(long, env = "FISSILE_EVENT_FOLDER", default_value = "/events")]
    event_folder: PathBuf,
    /// Keeps the events in this PostgreSQL database instead.
    #[arg(long, env = "FISSILE_POSTGRES_URL", hide_env_values = true)]
    postgres_url: Option<String>,
    /// Certificates in PEM, trusted for PostgreSQL as well as the public authorities.
    #[arg(long, env = "FISSILE_POSTGRES_CA", hide_env_values = true, allow_hyphen_values = true)]
    postgres_ca: Option<String>,
    /// Refuses to start without a PostgreSQL URL.
    #[arg(long, env = "FISSILE_REQUIRE_POSTGRES")]
    require_postgres: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a consistent copy of the SQLite database to standard output.
    Backup,
    /// Read a backup from standard input. It replaces the SQLite database at the next start.
    Restore,
    /// Move everything from SQLite to an empty PostgreSQL database. No server may be running.
    MoveToPostgres,
}

impl StorageSettings {
    fn postgres(&self) -> anyhow::Result<Option<Postgres>> {
        let has_url = self.postgres_url.is_some();
        ensure!(has_url || !self.require_postgres, "FISSILE_POSTGRES_URL is empty");
        let authorities = self.postgres_ca.as_deref().unwrap_or_default();
        let postgres = self.postgres_url.as_ref().map(|url| Postgres::new(url, authorities));
        postgres.transpose().context("FISSILE_POSTGRES_URL")
    }

    pub fn backend(&self) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(match self.postgres()? {
            Some(postgres) => Arc::new(postgres),
            None => Arc::new(Sqlite::new(&self.event_folder)),
        })
    }

    pub fn perform(&self, command: Command) -> ExitCode {
        runtime::run_process("eventing", "warn", async {
            let sqlite = Sqlite::new(&self.event_folder);
            match (command, self.postgres()?) {
                (Command::Backup, None) => sqlite.back_up(io::stdout().lock())?,
                (Command::Restore, None) => {
                    sqlite.restore(io::stdin().lock())?;
                    println!("The backup is whole. Restart eventing to put it in place.");
                }
                (Command::MoveToPostgres, Some(postgres)) => {
                    let rows = event_store::move_to_postgres(&sqlite, &postgres).await?;
                    println!("Moved {rows} rows to PostgreSQL.");
                }
                (Command::MoveToPostgres, None) => anyhow::bail!("set FISSILE_POSTGRES_URL"),
                (_, Some(_)) => anyhow::bail!("the events are in PostgreSQL; use its own tools"),
            }
            Ok(())
        })
    }
}
