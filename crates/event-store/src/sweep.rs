//! How long rows are kept, and the census that finds the tenants with something to do.

use std::time::Duration;

use crate::{
    Call, Millis, Quota, Result, State, Store, Tenant,
    calls::select_calls,
    millis,
    sql::{Row, sql},
    transaction::Transaction,
};

const DAY: Duration = Duration::from_hours(24);
/// The longest that a call may stay pending once it is due.
pub const MAX_AGE: Duration = DAY.saturating_mul(7);
pub const EVENT_AGE_EXCEEDED: &str = "EventAgeExceeded";
/// The most rows that one job deletes or changes.
pub(crate) const BATCH: u32 = 256;
const STATES: [State; 3] = [State::Pending, State::Finished, State::Dead];

fn retention(state: State) -> Millis {
    millis(match state {
        // Delivery ends an expired call, and queues its destination. This is for tenants that get
        // no deliveries.
        State::Pending => MAX_AGE + Duration::from_hours(1),
        State::Finished => DAY,
        State::Dead => DAY.saturating_mul(14),
    })
}

/// A tenant that has pending calls, dead letters, or rows to sweep.
#[derive(Clone, Debug, PartialEq)]
pub struct Backlog {
    pub tenant: Tenant,
    pub pending: u64,
    pub dead: u64,
    pub bytes: u64,
    /// How long the oldest pending call has been due.
    pub age: Duration,
    pub needs_sweep: bool,
}

impl Store {
    /// One query for all tenants, and whether the disk has room for a call with the largest body.
    pub async fn census(&self) -> Result<(Vec<Backlog>, bool)> {
        self.run(None, async |tx| {
            let text = "SELECT uid, name, pending, dead, queued_bytes,
                    (SELECT since FROM calls WHERE tenant = uid AND state = 0 ORDER BY since LIMIT 1),
                    sweep_at
                FROM tenants WHERE pending + dead > 0 OR sweep_at <= $1";
            let now = tx.now;
            let backlog = |mut row: Row| Backlog {
                tenant: Tenant { uid: row.text().into(), name: row.text().into() },
                pending: row.integer().unsigned_abs(),
                dead: row.integer().unsigned_abs(),
                bytes: row.integer().unsigned_abs(),
                age: Duration::from_millis(
                    (now - row.optional_integer().unwrap_or(now)).try_into().unwrap_or(0),
                ),
                needs_sweep: row.integer() <= now,
            };
            let backlogs = tx.query(sql!(text, now)).await?.into_iter().map(backlog).collect();
Ok((backlogs, tx.has_room(model::events::MAX_BODY_BYTES)))
        })
        .await
    }

    /// Ends or deletes a batch of the rows that are past their time. Returns whether more are.
    pub async fn sweep(&self, tenant: &Tenant) -> Result<bool> {
        self.run(Some(tenant), async |tx| {
            let is_discarded = tx.totals.is_discarded;
            for state in STATES {
                let cutoff = if is_discarded { Millis::MAX } else { tx.now - retention(state) };
                for call in tx.oldest(state, cutoff, BATCH).await? {
                    if state == State::Pending && !is_discarded {
                        tx.end(&call, State::Dead, EVENT_AGE_EXCEEDED).await?;
                    } else {
                        tx.delete(&call);
                    }
                }
            }
            tx.totals.sweep_at = Millis::MAX;
            for state in STATES {
                for call in tx.oldest(state, Millis::MAX, 1).await? {
                    tx.sweep_after(state, if is_discarded { Millis::MIN } else { call.since });
                }
            }
            Ok(tx.totals.sweep_at <= tx.now)
        })
        .await
    }

    /// Forgets a deleted namespace. The next sweeps delete its calls.
    pub async fn discard(&self, tenant: &Tenant) -> Result<()> {
        self.run(Some(tenant), async |tx| {
            (tx.totals.is_discarded, tx.totals.sweep_at) = (true, 0);
            tx.execute(sql!("DELETE FROM triggers WHERE tenant = $1", tx.tenant()));
            tx.execute(sql!("DELETE FROM objects WHERE tenant = $1", tx.tenant()));
            Ok(())
        })
        .await
    }
}

impl Transaction {
    pub fn sweep_after(&mut self, state: State, since: Millis) {
        self.totals.sweep_at = self.totals.sweep_at.min(since.saturating_add(retention(state)));
    }

    async fn oldest(&mut self, state: State, cutoff: Millis, max_calls: u32) -> Result<Vec<Call>> {
        let text = select_calls!("state = $2 AND since <= $3 ORDER BY since, sequence LIMIT $4");
        let rows = self.query(sql!(text, self.tenant(), state as i64, cutoff, max_calls)).await?;
        Ok(rows.into_iter().map(Call::from).collect())
    }

    /// Deletes the oldest results while they exceed their budget.
    pub async fn trim_results(&mut self, quota: Quota) -> Result<()> {
        let is_over =
            |tx: &Self| quota.bytes.is_some_and(|max| tx.totals.result_bytes.unsigned_abs() > max);
        for _ in 0..BATCH {
            if !is_over(self) {
                break;
            }
            self.oldest(State::Finished, Millis::MAX, 1)
                .await?
                .iter()
                .for_each(|it| self.delete(it));
        }
        Ok(())
    }
}
