//! Numbered migrations. A released one is never edited: a change is a new file.

use anyhow::ensure;

use crate::{backend::Connection, sql::sql};

const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")];

/// Brings the tables up to date. The caller holds a transaction that excludes other replicas.
pub async fn migrate(connection: &mut dyn Connection) -> anyhow::Result<()> {
    let table = "CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)";
    connection.run_script(table).await?;
    let version: usize = meta(connection, "version").await?.map_or(Ok(0), |text| text.parse())?;
    ensure!(
        version <= MIGRATIONS.len(),
        "its format {version} is from a later release of Fissile, and this one reads up to {}",
        MIGRATIONS.len()
    );
    if version == 0 {
        set_meta(connection, "id", &uuid::Uuid::new_v4().to_string()).await?;
    }
    for (number, migration) in (1..).zip(MIGRATIONS).skip(version) {
        connection.run_script(migration).await?;
        set_meta(connection, "version", &format!("{number}")).await?;
    }
    Ok(())
}

pub async fn meta(connection: &mut dyn Connection, name: &str) -> anyhow::Result<Option<String>> {
    let mut rows =
        connection.run(vec![sql!("SELECT value FROM meta WHERE name = $1", name)]).await?;
    Ok(rows.first_mut().map(|row| row.text()))
}

pub async fn set_meta(
    connection: &mut dyn Connection,
    name: &str,
    value: &str,
) -> anyhow::Result<()> {
    let text = "INSERT INTO meta VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
    connection.run(vec![sql!(text, name, value)]).await.map(drop)
}
