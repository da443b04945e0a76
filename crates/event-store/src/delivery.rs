//! Claiming calls under a lease, and recording how each attempt ended.

use std::time::Duration;

use bytes::Bytes;
use model::reasons::QUEUE_FULL;

use crate::{
    Call, Millis, NewCall, Publication, Quota, Result, State, Store, Tenant, Wakeup,
    calls::{BLOCKED, select_calls},
    millis,
    sql::sql,
    sweep::BATCH,
    transaction::Transaction,
    triggers::is_trigger,
};

/// How long a claimed call is hidden from other claims, unless its lease is renewed.
pub const LEASE: Duration = Duration::from_secs(20);

/// The right to end one call. It is void once the call has been claimed again.
#[derive(Clone, Debug)]
pub struct Lease {
    id: String,
    token: i64,
}

#[derive(Debug, Default)]
pub struct Claim {
    pub calls: Vec<(Lease, Call)>,
    /// The current spec of the trigger whose queue this is.
    pub trigger: Option<Bytes>,
    /// When the queue next has a call to claim. `None` if it is empty.
    pub next_due: Option<Millis>,
}

#[derive(Clone, Debug)]
pub enum FollowUp {
    Call(NewCall),
    Publish(Publication),
}

#[derive(Clone, Debug)]
pub struct Ending {
    /// The function that was called. For a trigger's call, that can differ between attempts.
    pub function: String,
    /// `Pending` for a retry. A failed call that would be `Finished` is `Dead` unless its follow-up
    /// reaches somebody.
    pub state: State,
    pub retry_after: Duration,
    pub uses_attempt: bool,
    /// Empty for a success.
    pub reason: String,
    pub result: Bytes,
    pub follow_up: Option<FollowUp>,
    /// Stores the follow-up as a dead letter with this reason, instead of queueing it.
    pub stop_follow_up: Option<&'static str>,
}

impl Store {
    pub async fn claim(&self, tenant: &Tenant, queue: &str, max_calls: u32) -> Result<Claim> {
        let queue = queue.to_owned();
        self.run(Some(tenant), async move |tx| {
            let mut claim = Claim::default();
            if is_trigger(&queue) {
                claim.trigger = tx.trigger_spec(&queue).await?;
            }
            if is_trigger(&queue) && claim.trigger.is_none() {
                claim.next_due = tx.discard_queue(&queue).await?;
                return Ok(claim);
            }
            let text = select_calls!(whole
                "state = 0 AND queue = $2 AND due <= $3 ORDER BY due, sequence LIMIT $4");
            for row in tx.query(sql!(text, tx.tenant(), &queue, tx.now, max_calls)).await? {
                let call = Call::from(row);
                let lease = Lease { id: call.id.clone(), token: fastrand::i64(1..) };
                let text = "UPDATE calls SET lease = $3, due = $4 WHERE tenant = $1 AND id = $2";
                tx.execute(sql!(text, tx.tenant(), &call.id, lease.token, tx.now + millis(LEASE)));
                claim.calls.push((lease, call));
            }
            let text = "SELECT due FROM calls WHERE tenant = $1 AND state = 0 AND queue = $2
                ORDER BY due LIMIT 1";
            let next = tx.query_one(sql!(text, tx.tenant(), &queue)).await?;
            claim.next_due = next.map(|mut row| row.integer()).filter(|due| *due != BLOCKED);
            Ok(claim)
        })
        .await
    }

    pub async fn renew(&self, tenant: &Tenant, lease: &Lease) -> Result<()> {
        let Lease { id, token } = lease.clone();
        self.run(Some(tenant), async move |tx| {
            let text = "UPDATE calls SET due = $4 WHERE tenant = $1 AND id = $2 AND lease = $3";
            tx.execute(sql!(text, tx.tenant(), &id, token, tx.now + millis(LEASE)));
            Ok(())
        })
        .await
    }

    /// Ends an attempt, and queues its follow-up in the same transaction. Returns the call's new
    /// state, or `None` if the lease is void. So it is safe to repeat.
    pub async fn finish(
        &self,
        tenant: &Tenant,
        lease: &Lease,
        ending: Ending,
        quota: Quota,
    ) -> Result<Option<State>> {
        let Lease { id, token } = lease.clone();
        self.run(Some(tenant), async move |tx| {
            let Some(mut call) = tx.find(&id).await?.filter(|call| call.lease == token) else {
                return Ok(None);
            };
            call.function.clone_from(&ending.function);
            call.attempts += u32::from(ending.uses_attempt);
            if tx.has_spare_room(ending.result.len()) {
                call.result = ending.result.clone();
            }
            if ending.state == State::Pending {
                tx.retry(&call, &ending);
                return Ok(Some(State::Pending));
            }
            tx.conclude(call, ending, quota).await.map(Some)
        })
        .await
    }

    /// The earliest call of each of a tenant's queues.
    pub async fn queues(&self, tenant: &Tenant) -> Result<Vec<Wakeup>> {
        let owner = tenant.clone();
        self.run(Some(tenant), async move |tx| {
            let text = "SELECT queue, due FROM calls WHERE tenant = $1 AND state = 0 AND queue > $2
                ORDER BY queue, due LIMIT 1";
            let (mut queues, mut queue) = (Vec::new(), String::new());
            while let Some(mut row) = tx.query_one(sql!(text, tx.tenant(), &queue)).await? {
                queue = row.text();
                // A queue with only blocked calls is what is left of a deleted trigger's.
                let due = Some(row.integer()).filter(|due| *due != BLOCKED).unwrap_or(tx.now);
                queues.push(Wakeup { tenant: owner.clone(), queue: queue.clone(), due });
            }
            Ok(queues)
        })
        .await
    }
}

impl Transaction {
    fn retry(&mut self, call: &Call, ending: &Ending) {
        let due = self.now.saturating_add(millis(ending.retry_after));
        self.execute(sql!(
            "UPDATE calls SET due = $3, lease = 0, attempts = $4, reason = $5, result = $6,
                function = $7
            WHERE tenant = $1 AND id = $2",
            self.tenant(),
            &call.id,
            due,
            call.attempts,
            &ending.reason,
            &call.result,
            &call.function,
        ));
        self.wake(&call.queue, due);
    }

    async fn conclude(&mut self, mut call: Call, ending: Ending, quota: Quota) -> Result<State> {
        let Ending { mut state, mut reason, follow_up, stop_follow_up, .. } = ending;
        let mut follow_ups = match follow_up {
            Some(FollowUp::Call(call)) => vec![call],
            Some(FollowUp::Publish(event)) => self.fan_out(event).await?,
            None => Vec::new(),
        };
        // A tenant whose queue is full must still be able to work it off.
        let double = |limit: Option<u64>| limit.map(|limit| limit.saturating_mul(2));
        let doubled = Quota { events: double(quota.events), bytes: double(quota.bytes) };
        let bytes = follow_ups.iter().map(NewCall::size).sum();
        let fits = self.check_quota(doubled, follow_ups.len(), bytes).is_ok()
            && self.has_spare_room(bytes);
        if !follow_ups.is_empty() && !fits {
            follow_ups.clear();
            if reason.is_empty() {
                QUEUE_FULL.clone_into(&mut reason);
                // A success's response may be large, and no quota counts a dead letter's.
                call.result.clear();
            }
        }
        if !reason.is_empty() && follow_ups.is_empty() {
            state = State::Dead;
        }
        self.end(&call, state, &reason).await?;
        for follow_up in follow_ups {
            let id = self.insert(follow_up).await?;
            if let Some(reason) = stop_follow_up
                && let Some(stopped) = self.find(&id).await?
            {
                self.end(&stopped, State::Dead, reason).await?;
            }
        }
        self.trim_results(quota).await?;
        Ok(state)
    }

    /// Deletes some calls of a trigger that is gone. Returns when to go on.
    async fn discard_queue(&mut self, queue: &str) -> Result<Option<Millis>> {
        let text = select_calls!("state = 0 AND queue = $2 ORDER BY due, sequence LIMIT $3");
        let rows = self.query(sql!(text, self.tenant(), queue, BATCH)).await?;
        let has_more = rows.len() == BATCH as usize;
        rows.into_iter().for_each(|row| self.delete(&row.into()));
        Ok(has_more.then_some(self.now))
    }
}
