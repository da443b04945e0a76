//! SQLite in a folder that one process uses at a time, and its backups.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{
    OpenFlags,
    types::{Assign, ValueRef},
};

use super::{Backend, Connection};
use crate::{
    schema,
    sql::{Row, Statement, Value, sql},
};

const DATABASE: &str = "events.db";
const RESTORED: &str = "restored.db";
/// The write-ahead log needs this much of the disk itself, whatever is free inside the file.
const LOG_BYTES: u64 = 16 << 20;
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY;";

pub struct Sqlite {
    folder: PathBuf,
    /// A server that has used one database must not find another when it reconnects.
    has_connected: AtomicBool,
    /// Lets a test pretend that the disk is nearly full.
    pub(crate) max_free_bytes: u64,
}

struct SqliteConnection {
    database: rusqlite::Connection,
    lock: File,
    max_free_bytes: u64,
}

impl Sqlite {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), has_connected: false.into(), max_free_bytes: u64::MAX }
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.join(DATABASE)
    }

    /// Writes a consistent copy of the database, which may be in use. The copy is first made in
    /// the same folder.
    pub fn back_up(&self, mut output: impl Write) -> anyhow::Result<()> {
        let database =
            rusqlite::Connection::open_with_flags(self.file(), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        self.with_scratch_file("backup.db", |copy| {
            database.execute("VACUUM INTO ?1", [copy.to_string_lossy()])?;
            io::copy(&mut File::open(copy)?, &mut output)?;
            Ok(output.flush()?)
        })
    }

    /// Checks a backup, and leaves it where it replaces the database at the next start.
    pub fn restore(&self, mut input: impl Read) -> anyhow::Result<()> {
        self.with_scratch_file("incoming.db", |incoming| {
            let mut file = File::create(incoming)?;
            io::copy(&mut input, &mut file)?;
            file.sync_all()?;
            let check =
                "SELECT integrity_check FROM pragma_integrity_check, meta WHERE name = 'version'";
            let verdict: String = rusqlite::Connection::open(incoming)?
                .query_row(check, [], |row| row.get(0))
                .context("the input is not a whole backup of the event store")?;
            ensure!(verdict == "ok", "the backup is damaged: {verdict}");
            Ok(fs::rename(incoming, self.folder.join(RESTORED))?)
        })
    }

    fn with_scratch_file(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let path = self.folder.join(name);
        remove_if_present(&path)?;
        work(&path).and(remove_if_present(&path))
    }

    fn apply_restore(&self) -> anyhow::Result<()> {
        let restored = self.folder.join(RESTORED);
        if !self.has_connected.load(Relaxed) && restored.exists() {
            remove_if_present(&self.folder.join(format!("{DATABASE}-wal")))?;
            remove_if_present(&self.folder.join(format!("{DATABASE}-shm")))?;
            fs::rename(restored, self.file())?;
            tracing::info!("the event store has been restored from a backup");
        }
        Ok(())
    }
}

fn remove_if_present(path: &Path) -> anyhow::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

#[async_trait(?Send)]
impl Backend for Sqlite {
    fn writers(&self) -> usize {
        1
    }

    async fn connect(&self) -> anyhow::Result<Box<dyn Connection>> {
        // A second process would not hear of the first one's calls.
        let lock = File::create(self.folder.join("lock"))
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        lock.try_lock().context("another process has the SQLite database open")?;
        self.apply_restore()?;
        let database = rusqlite::Connection::open(self.file())?;
        database.execute_batch(SETTINGS)?;
        database.set_prepared_statement_cache_capacity(64);
        let mut connection =
            SqliteConnection { database, lock, max_free_bytes: self.max_free_bytes };
        connection.run_script("BEGIN IMMEDIATE").await?;
        schema::migrate(&mut connection).await?;
        connection.run_script("COMMIT").await?;
        self.has_connected.store(true, Relaxed);
        Ok(Box::new(connection))
    }
}

#[async_trait(?Send)]
impl Connection for SqliteConnection {
    fn begin(&self) -> Statement {
        sql!("BEGIN IMMEDIATE")
    }

    async fn run(&mut self, statements: Vec<Statement>) -> anyhow::Result<Vec<Row>> {
        let mut rows = Vec::new();
        for Statement { text, parameters } in statements {
            // SQLite would number `$2` by where it first appears.
            let mut prepared = self.database.prepare_cached(&text.replace('$', "?"))?;
            let columns = prepared.column_count();
            let read = |row: &rusqlite::Row| {
                let values = (0..columns).map(|column| row.get_ref(column).map(Value::from));
                Ok(Row(values.collect::<Result<Vec<_>, _>>()?.into_iter()))
            };
            let found = prepared.query_map(rusqlite::params_from_iter(&parameters), read)?;
            rows = found.collect::<Result<_, _>>()?;
        }
        Ok(rows)
    }

    async fn run_script(&mut self, script: &str) -> anyhow::Result<()> {
        Ok(self.database.execute_batch(script)?)
    }

    fn free_bytes(&mut self) -> anyhow::Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize).min(self.max_free_bytes);
        // The file never shrinks, but its free pages are used again.
        let pages =
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
        let reusable: i64 = self.database.prepare_cached(pages)?.query_row([], |row| row.get(0))?;
        Ok(if free < LOG_BYTES { free } else { free.saturating_add(reusable.unsigned_abs()) })
    }
}

impl rusqlite::ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Integer(number) => parameter.assign_int(*number),
            Self::Text(text) => parameter.assign_transient_text(text),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into_owned()),
            ValueRef::Blob(bytes) => Self::Blob(Bytes::copy_from_slice(bytes)),
            ValueRef::Null | ValueRef::Real(_) => Self::Null,
        }
    }
}
