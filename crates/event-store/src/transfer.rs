//! Moves a store from SQLite to PostgreSQL.

use anyhow::{Context, ensure};

use crate::{
    Backend, Postgres, Sqlite,
    schema::{meta, set_meta},
    sql::{Statement, sql},
};

/// For each table, a page of rows with each `rowid` first, and the statement that stores one row.
/// Pages of calls are small, because a row can take over a megabyte.
const TABLES: [(&str, &str); 6] = [
    (
        "SELECT rowid, * FROM tenants WHERE rowid > $1 ORDER BY rowid LIMIT 64",
        "INSERT INTO tenants VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    ),
    (
        "SELECT rowid, * FROM calls WHERE rowid > $1 ORDER BY rowid LIMIT 64",
        "INSERT INTO calls VALUES
            ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)",
    ),
    (
        "SELECT rowid, * FROM triggers WHERE rowid > $1 ORDER BY rowid LIMIT 64",
        "INSERT INTO triggers VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    ),
    (
        "SELECT rowid, * FROM objects WHERE rowid > $1 ORDER BY rowid LIMIT 64",
        "INSERT INTO objects VALUES ($1, $2, $3, $4, $5)",
    ),
    (
        "SELECT rowid, * FROM usage_records WHERE rowid > $1 ORDER BY rowid LIMIT 4096",
        "INSERT INTO usage_records VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    ),
    (
        "SELECT rowid, * FROM usage_sources WHERE rowid > $1 ORDER BY rowid LIMIT 4096",
        "INSERT INTO usage_sources VALUES ($1, $2, $3)",
    ),
];

/// Copies every row in one transaction, and then renames the SQLite file, so that its calls are
/// not delivered twice. Returns the number of rows. It is safe to repeat. It blocks its thread.
pub async fn move_to_postgres(from: &Sqlite, to: &Postgres) -> anyhow::Result<usize> {
    if !from.file().exists() {
        return Ok(0);
    }
    let mut source = from.connect().await.context("cannot open the SQLite database")?;
    let mut target = to.connect().await.context("cannot connect to PostgreSQL")?;
    let id = meta(&mut *source, "id").await?.unwrap_or_default();
    target.run_script("BEGIN; LOCK TABLE tenants").await?;
    let mut copied = 0;
    if meta(&mut *target, "moved_from").await?.as_ref() != Some(&id) {
        let any_row =
            sql!("SELECT uid FROM tenants UNION ALL SELECT tenant FROM usage_records LIMIT 1");
        ensure!(
            target.run(vec![any_row]).await?.is_empty(),
            "the PostgreSQL database already holds calls or usage records; use an empty one"
        );
        target
            .run_script("DELETE FROM triggers; DELETE FROM objects; DELETE FROM usage_sources")
            .await?;
        for (select, insert) in TABLES {
            let mut last = 0_i64;
            loop {
                let rows = source.run(vec![sql!(select, last)]).await?;
                if rows.is_empty() {
                    break;
                }
                copied += rows.len();
                let inserts = rows.into_iter().map(|mut row| {
                    last = row.integer();
                    Statement { text: insert, parameters: row.0.collect() }
                });
                target.run(inserts.collect()).await?;
            }
        }
        set_meta(&mut *target, "moved_from", &id).await?;
    }
    target.run_script("COMMIT").await?;
    // Closing the database merges its log into the file.
    drop(source);
    std::fs::rename(from.file(), from.file().with_extension("db.moved"))?;
    Ok(copied)
}
