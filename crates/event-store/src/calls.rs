//! Storing calls, reading them, and ending them.

use std::time::Duration;

use bytes::Bytes;

use crate::{
    Millis, Quota, Result, Store, Tenant, millis,
    sql::{Row, sql},
    transaction::Transaction,
};

/// What a row and its index entries count for, beside the payload or the result.
const ROW_BYTES: usize = 256;
/// The `due` of a call that waits for an earlier call with the same order key.
pub(crate) const BLOCKED: Millis = Millis::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Pending = 0,
    /// Only the result is left.
    Finished = 1,
    Dead = 2,
}

#[derive(Clone, Debug, Default)]
pub struct NewCall {
    pub function: String,
    /// A call from a trigger waits in that trigger's queue, and not in its function's.
    pub trigger: Option<String>,
    /// While a call with this key is pending, no other is stored.
    pub dedup_key: Option<String>,
    /// Calls with one key are delivered one at a time, in the order in which they were stored.
    pub order_key: Option<String>,
    pub delay: Duration,
    pub depth: u32,
    pub payload: Bytes,
}

impl NewCall {
    pub(crate) fn size(&self) -> usize {
        self.payload.len() + ROW_BYTES
    }
}

/// An event for each trigger that reads a topic.
#[derive(Clone, Debug)]
pub struct Publication {
    pub topic: String,
    pub depth: u32,
    pub payload: Bytes,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub function: String,
    pub state: State,
    pub created: Millis,
    /// When a pending call was first due, or when any other call ended.
    pub since: Millis,
    /// The attempts that have ended and were counted.
    pub attempts: u32,
    pub depth: u32,
    /// Why the last attempt or the whole call failed. Empty after a success.
    pub reason: String,
    pub result: Bytes,
    /// Empty in a list, and once the call has finished.
    pub payload: Bytes,
    pub(crate) sequence: i64,
    pub(crate) queue: String,
    pub(crate) due: Millis,
    pub(crate) lease: i64,
    size: i64,
    order_key: Option<String>,
}

/// A query for [`Call`]s. `whole` includes their results and payloads.
macro_rules! select_calls {
    (whole $rest:literal) => {
        $crate::calls::select_calls!(", result, payload", $rest)
    };
    ($rest:literal) => {
        $crate::calls::select_calls!("", $rest)
    };
    ($more:literal, $rest:literal) => {
        concat!(
            "SELECT id, function, state, created, since, attempts, depth, reason, sequence, queue, ",
            "due, lease, size, order_key",
            $more,
            " FROM calls WHERE tenant = $1 AND ",
            $rest
        )
    };
}
pub(crate) use select_calls;

impl From<Row> for Call {
    fn from(mut row: Row) -> Self {
        Self {
            id: row.text(),
            function: row.text(),
            state: match row.integer() {
                0 => State::Pending,
                1 => State::Finished,
                _ => State::Dead,
            },
            created: row.integer(),
            since: row.integer(),
            attempts: row.count(),
            depth: row.count(),
            reason: row.text(),
            sequence: row.integer(),
            queue: row.text(),
            due: row.integer(),
            lease: row.integer(),
            size: row.integer(),
            order_key: row.optional_text(),
            result: row.blob(),
            payload: row.blob(),
        }
    }
}

impl Call {
    pub fn is_running(&self, now: Millis) -> bool {
        self.state == State::Pending && self.lease != 0 && self.due > now
    }

    /// When a call that waits may next run. `None` if it waits for another call.
    pub fn due(&self) -> Option<Millis> {
        Some(self.due).filter(|due| self.state == State::Pending && *due != BLOCKED)
    }
}

impl Store {
    /// Returns the call's id, or that of the pending call with the same dedup key.
    pub async fn enqueue(&self, tenant: &Tenant, call: NewCall, quota: Quota) -> Result<String> {
        self.run(Some(tenant), async move |tx| {
            if let Some(key) = &call.dedup_key {
                let text = "SELECT id FROM calls WHERE tenant = $1 AND dedup_key = $2";
                if let Some(mut first) = tx.query_one(sql!(text, tx.tenant(), key)).await? {
                    return Ok(first.text());
                }
            }
            tx.admit(quota, 1, call.size())?;
            tx.insert(call).await
        })
        .await
    }

    /// Returns the id of the call for each trigger that reads the topic.
    pub async fn publish(
        &self,
        tenant: &Tenant,
        event: Publication,
        quota: Quota,
    ) -> Result<Vec<String>> {
        self.run(Some(tenant), async move |tx| {
            let (calls, mut ids) = (tx.fan_out(event).await?, Vec::new());
            if !calls.is_empty() {
                tx.admit(quota, calls.len(), calls.iter().map(NewCall::size).sum())?;
            }
            for call in calls {
                ids.push(tx.insert(call).await?);
            }
            Ok(ids)
        })
        .await
    }

    pub async fn get(&self, tenant: &Tenant, id: &str) -> Result<Option<Call>> {
        let id = id.to_owned();
        self.run(Some(tenant), async move |tx| {
            Ok(tx
                .query_one(sql!(select_calls!(whole "id = $2"), tx.tenant(), &id))
                .await?
                .map(Call::from))
        })
        .await
    }
}

impl Transaction {
    /// The call without its result and payload.
    pub async fn find(&mut self, id: &str) -> Result<Option<Call>> {
        Ok(self.query_one(sql!(select_calls!("id = $2"), self.tenant(), id)).await?.map(Call::from))
    }

    pub async fn fan_out(&mut self, event: Publication) -> Result<Vec<NewCall>> {
        let text = "SELECT id, function FROM triggers WHERE tenant = $1 AND topic = $2";
        let readers = self.query(sql!(text, self.tenant(), &event.topic)).await?;
        let call = |mut reader: Row| {
            let trigger = Some(reader.text());
            NewCall {
                function: reader.text(),
                order_key: trigger.clone(),
                trigger,
                depth: event.depth,
                payload: event.payload.clone(),
                ..NewCall::default()
            }
        };
        Ok(readers.into_iter().map(call).collect())
    }

    pub async fn insert(&mut self, call: NewCall) -> Result<String> {
        // The time comes first, so that new rows go to the end of the index.
        let random = uuid::Uuid::new_v4().as_u64_pair();
        let id = format!("{:012x}{:04x}{:016x}", self.now, random.0 >> 48, random.1);
        let since = self.now.saturating_add(millis(call.delay));
        let due = self.join_order(call.order_key.as_deref(), since).await?;
        let (queue, size) = (call.trigger.as_ref().unwrap_or(&call.function), call.size() as i64);
        self.count(State::Pending, 1, size);
        self.sweep_after(State::Pending, since);
        self.execute(sql!(
            "INSERT INTO calls (tenant, id, sequence, queue, function, state, created, since, due,
                depth, size, dedup_key, order_key, payload)
            VALUES ($1, $2, $3, $4, $5, 0, $6, $7, $8, $9, $10, $11, $12, $13)",
            self.tenant(),
            &id,
            self.totals.sequence,
            queue,
            &call.function,
            self.now,
            since,
            due,
            call.depth,
            size,
            call.dedup_key.as_ref(),
            call.order_key.as_ref(),
            &call.payload,
        ));
        if due != BLOCKED {
            self.wake(queue, since);
        }
        Ok(id)
    }

    /// Takes the next sequence number for a call, and returns its `due`.
    pub async fn join_order(&mut self, key: Option<&str>, earliest: Millis) -> Result<Millis> {
        let is_blocked = self.first_in_order(key).await?.is_some();
        self.totals.sequence += 1;
        Ok(if is_blocked { BLOCKED } else { earliest })
    }

    async fn first_in_order(&mut self, key: Option<&str>) -> Result<Option<Call>> {
        let Some(key) = key else { return Ok(None) };
        let text = select_calls!("order_key = $2 ORDER BY sequence LIMIT 1");
        Ok(self.query_one(sql!(text, self.tenant(), key)).await?.map(Call::from))
    }

    /// Turns a pending call into a result or a dead letter, and unblocks the next one in its order.
    pub async fn end(&mut self, call: &Call, state: State, reason: &str) -> Result<()> {
        let is_dead = state == State::Dead;
        let size = if is_dead { call.size } else { (call.result.len() + ROW_BYTES) as i64 };
        self.count(State::Pending, -1, -call.size);
        self.count(state, 1, size);
        self.sweep_after(state, self.now);
        self.execute(sql!(
            "UPDATE calls SET state = $3, since = $4, size = $5, reason = $6, attempts = $7,
                function = $10,
                result = coalesce($8, result), lease = 0, dedup_key = NULL, order_key = NULL,
                payload = CASE WHEN $9 = 'dead' THEN payload END
            WHERE tenant = $1 AND id = $2",
            self.tenant(),
            &call.id,
            state as i64,
            self.now,
            size,
            reason,
            call.attempts,
            (!is_dead || !call.result.is_empty()).then_some(&call.result),
            if is_dead { "dead" } else { "" },
            &call.function,
        ));
        let next = self.first_in_order(call.order_key.as_deref()).await?;
        if let Some(next) = next.filter(|next| next.due == BLOCKED) {
            let text = "UPDATE calls SET due = $3 WHERE tenant = $1 AND id = $2";
            self.execute(sql!(text, self.tenant(), &next.id, self.now));
            self.wake(&next.queue, self.now);
        }
        Ok(())
    }

    pub fn delete(&mut self, call: &Call) {
        self.count(call.state, -1, -call.size);
        self.execute(sql!(
            "DELETE FROM calls WHERE tenant = $1 AND id = $2",
            self.tenant(),
            &call.id
        ));
    }

    pub fn count(&mut self, state: State, calls: i64, bytes: i64) {
        let totals = &mut self.totals;
        match state {
            State::Pending => totals.pending += calls,
            State::Dead => totals.dead += calls,
            State::Finished => return totals.result_bytes += bytes,
        }
        totals.queued_bytes += bytes;
    }
}
