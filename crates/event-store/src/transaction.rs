//! One transaction, and the totals of the tenant that it is working for.

use std::collections::BTreeMap;

use model::Limit;

use crate::{
    Error, Millis, Quota, Result, Tenant, Wakeup,
    backend::Connection,
    sql::{Row, Statement, sql},
};

/// Deliveries write too, so they would stop for good on a disk that new calls had filled. Results
/// and follow-ups may use half of this.
const RESERVED_BYTES: u64 = 64 << 20;
/// This much payload takes about as long as one statement.
const BYTES_PER_COST: usize = 16 << 10;

/// A tenant's row in `tenants`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub sequence: i64,
    pub pending: i64,
    pub dead: i64,
    pub queued_bytes: i64,
    pub result_bytes: i64,
    pub sweep_at: Millis,
    pub is_discarded: bool,
}

pub struct Transaction {
    connection: Box<dyn Connection>,
    /// Writes wait here for the next query or the commit, so that they cost no round trip.
    unsent: Vec<Statement>,
    wakeups: BTreeMap<(Tenant, String), Millis>,
    locked: Option<Tenant>,
    free_bytes: u64,
    /// The work done for the locked tenant, in statements.
    pub cost: usize,
    pub now: Millis,
    pub totals: Totals,
}

impl Transaction {
    pub fn begin(mut connection: Box<dyn Connection>) -> Result<Self> {
        Ok(Self {
            unsent: vec![connection.begin()],
            free_bytes: connection.free_bytes().map_err(Error::unavailable)?,
            cost: 0,
            connection,
            wakeups: BTreeMap::new(),
            locked: None,
            now: 0,
            totals: Totals::default(),
        })
    }

    pub fn execute(&mut self, statement: Statement) {
        let bytes = statement.blob_bytes();
        self.cost += 1 + bytes / BYTES_PER_COST;
        self.free_bytes = self.free_bytes.saturating_sub(bytes as u64);
        self.unsent.push(statement);
    }

    pub async fn query(&mut self, statement: Statement) -> Result<Vec<Row>> {
        self.execute(statement);
        self.connection.run(std::mem::take(&mut self.unsent)).await.map_err(Error::unavailable)
    }

    pub async fn query_one(&mut self, statement: Statement) -> Result<Option<Row>> {
        Ok(self.query(statement).await?.into_iter().next())
    }

    /// Locks a tenant's row. Tenants must be locked in their order, or two replicas may deadlock.
    pub async fn lock(&mut self, tenant: &Tenant) -> Result<()> {
        if self.locked.as_ref() == Some(tenant) {
            return Ok(());
        }
        self.save_totals();
        let text = "INSERT INTO tenants (uid, name) VALUES ($1, $2)
            ON CONFLICT (uid) DO UPDATE SET name = $2
            RETURNING sequence, pending, dead, queued_bytes, result_bytes, sweep_at, discarded";
        let row = self.query_one(sql!(text, &*tenant.uid, &*tenant.name)).await?;
        let mut row = row.ok_or(Error::Unavailable("the tenant has no row".to_owned()))?;
        self.totals = Totals {
            sequence: row.integer(),
            pending: row.integer(),
            dead: row.integer(),
            queued_bytes: row.integer(),
            result_bytes: row.integer(),
            sweep_at: row.integer(),
            is_discarded: row.integer() != 0,
        };
        (self.locked, self.cost) = (Some(tenant.clone()), 0);
        Ok(())
    }

    /// The UID of the locked tenant.
    pub fn tenant(&self) -> &str {
        self.locked.as_ref().map_or("", |tenant| &tenant.uid)
    }

    fn save_totals(&mut self) {
        let Some(Tenant { uid, .. }) = self.locked.take() else { return };
        let Totals { sequence, pending, dead, queued_bytes, result_bytes, sweep_at, is_discarded } =
            self.totals;
        if pending + dead + result_bytes == 0 {
            return self.execute(sql!("DELETE FROM tenants WHERE uid = $1", &*uid));
        }
        self.execute(sql!(
            "UPDATE tenants SET sequence = $2, pending = $3, dead = $4, queued_bytes = $5,
                result_bytes = $6, sweep_at = $7, discarded = $8 WHERE uid = $1",
            &*uid,
            sequence,
            pending,
            dead,
            queued_bytes,
            result_bytes,
            sweep_at,
            i64::from(is_discarded),
        ));
    }

    /// Fails unless this many more calls and bytes fit into the quota.
    pub fn check_quota(&self, quota: Quota, calls: usize, bytes: usize) -> Result<()> {
        let exceeds = |limit: Option<u64>, used: i64, more: usize| {
            limit.is_some_and(|limit| used.unsigned_abs() + more as u64 > limit)
        };
        if exceeds(quota.events, self.totals.pending + self.totals.dead, calls) {
            return Err(Error::OverQuota(Limit::QueuedEvents));
        }
        if exceeds(quota.bytes, self.totals.queued_bytes, bytes) {
            return Err(Error::OverQuota(Limit::QueuedEventBytes));
        }
        Ok(())
    }

    /// Like [`Self::check_quota`], for calls that come from outside the store.
    pub fn admit(&self, quota: Quota, calls: usize, bytes: usize) -> Result<()> {
        self.check_quota(quota, calls, bytes)?;
        if self.has_room(bytes) { Ok(()) } else { Err(Error::DiskFull) }
    }

    /// Whether the disk takes this many bytes of new calls.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.free_bytes >= RESERVED_BYTES + bytes as u64
    }

    /// Whether it takes this many bytes of results and follow-ups.
    pub fn has_spare_room(&self, bytes: usize) -> bool {
        self.free_bytes >= RESERVED_BYTES / 2 + bytes as u64
    }

    pub fn wake(&mut self, queue: &str, due: Millis) {
        let Some(tenant) = self.locked.clone() else { return };
        let earliest = self.wakeups.entry((tenant, queue.to_owned())).or_insert(due);
        *earliest = due.min(*earliest);
    }

    pub async fn commit(mut self) -> Result<(Box<dyn Connection>, Vec<Wakeup>)> {
        self.save_totals();
        let wakeups = std::mem::take(&mut self.wakeups).into_iter();
        let wakeups: Vec<_> =
            wakeups.map(|((tenant, queue), due)| Wakeup { tenant, queue, due }).collect();
        self.unsent.extend(wakeups.iter().filter_map(|wakeup| self.connection.announce(wakeup)));
        self.query(sql!("COMMIT")).await?;
        Ok((self.connection, wakeups))
    }
}
