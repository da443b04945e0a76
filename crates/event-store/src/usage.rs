//! Usage records: sums by hour, tenant and function.

use std::time::Duration;

use crate::{
    Error, Result, Store, millis,
    sql::{Row, sql},
    transaction::Transaction,
};

/// With its indexes, roughly.
const RECORD_BYTES: usize = 300;
const SWEEP_BATCH: u32 = 2000;
/// A source repeats a batch only while its process runs, and catches up on at most a day.
const SOURCE_RETENTION: Duration = Duration::from_hours(7 * 24);
/// Far above any real amount, and far below what would overflow a sum.
const MAX_AMOUNT: u64 = 1 << 52;

/// Records are listed in this order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageKey {
    /// In seconds since 1970.
    pub hour: i64,
    pub tenant_uid: String,
    pub function: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageRecord {
    pub key: UsageKey,
    pub tenant_name: String,
    /// In the order of the table's columns. The last is kept as a maximum, and the others as sums.
    pub amounts: [u64; 7],
}

impl From<Row> for UsageRecord {
    fn from(mut row: Row) -> Self {
        Self {
            key: UsageKey { hour: row.integer(), tenant_uid: row.text(), function: row.text() },
            tenant_name: row.text(),
            amounts: [(); 7].map(|()| row.integer().unsigned_abs()),
        }
    }
}

impl Transaction {
    /// Batches touch many tenants' records in any order, so replicas take turns with all of them.
    fn lock_usage(&mut self) {
        self.execute(sql!("UPDATE meta SET value = value WHERE name = 'id'"));
    }
}

impl Store {
    /// Adds what a source has measured between two positions, unless it is already beyond `from`.
    /// Returns the source's position.
    pub async fn add_usage(
        &self,
        source: String,
        [from, to]: [i64; 2],
        records: Vec<UsageRecord>,
    ) -> Result<i64> {
        self.run(None, async move |tx| {
            if !tx.has_spare_room(records.len() * RECORD_BYTES) {
                return Err(Error::DiskFull);
            }
            tx.lock_usage();
            let known = tx.query_one(sql!("SELECT position FROM usage_sources WHERE name = $1", &source)).await?;
            if let Some(position) = known.map(|mut row| row.integer()).filter(|position| *position > from) {
                return Ok(position);
            }
            let text = "INSERT INTO usage_sources VALUES ($1, $2, $3)
                ON CONFLICT (name) DO UPDATE SET position = $2, updated = $3";
            tx.execute(sql!(text, &source, to, tx.now));
            let text = "INSERT INTO usage_records AS r VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
                ON CONFLICT (hour, tenant, function) DO UPDATE SET calls = r.calls + $5, errors = r.errors + $6,
                    run_micros = r.run_micros + $7, pod_millis = r.pod_millis + $8,
                    memory_byte_seconds = r.memory_byte_seconds + $9, build_millis = r.build_millis + $10,
                    stored_bytes = CASE WHEN r.stored_bytes > $11 THEN r.stored_bytes ELSE $11 END";
            for UsageRecord { key, tenant_name, amounts } in &records {
                let mut statement = sql!(text, key.hour, &key.tenant_uid, &key.function, tenant_name);
                statement.parameters.extend(amounts.map(|it| it.min(MAX_AMOUNT).cast_signed().into()));
                tx.execute(statement);
            }
            Ok(to)
        })
        .await
    }

    /// Up to `count` records from `first` on, of hours before `end`. An empty `only_uid` means all tenants.
    pub async fn usage(
        &self,
        only_uid: String,
        first: UsageKey,
        end: i64,
        count: u32,
    ) -> Result<Vec<UsageRecord>> {
        let UsageKey { hour, tenant_uid, function } = &first;
        let statement = match &*only_uid {
            "" => sql!(
                "SELECT * FROM usage_records WHERE (hour, tenant, function) >= ($1, $2, $3) AND hour < $4
                    ORDER BY hour, tenant, function LIMIT $5",
                *hour, tenant_uid, function, end, count
            ),
            uid => sql!(
                "SELECT * FROM usage_records WHERE tenant = $1 AND (hour, function) >= ($2, $3) AND hour < $4
                    ORDER BY hour, function LIMIT $5",
                uid, *hour, function, end, count
            ),
        };
        self.run(None, async |tx| {
            Ok(tx.query(statement).await?.into_iter().map(UsageRecord::from).collect())
        })
        .await
    }

    /// Deletes a batch of the records whose hours ended longer ago than `retention`. Returns whether
    /// more may be left.
    pub async fn sweep_usage(&self, retention: Duration) -> Result<bool> {
        self.run(None, async move |tx| {
            tx.lock_usage();
            tx.execute(sql!("DELETE FROM usage_sources WHERE updated < $1", tx.now - millis(SOURCE_RETENTION)));
            let text = "DELETE FROM usage_records WHERE (hour, tenant, function) IN
                (SELECT hour, tenant, function FROM usage_records WHERE hour <= $1 LIMIT $2) RETURNING hour";
            let last_hour = (tx.now - millis(retention + Duration::from_hours(1))) / 1000;
            Ok(tx.query(sql!(text, last_hour, SWEEP_BATCH)).await?.len() == SWEEP_BATCH as usize)
        })
        .await
    }
}
