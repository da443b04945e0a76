//! Adding, listing, redriving and purging one tenant's dead letters.

use bytes::Bytes;

use crate::{
    Call, Millis, NewCall, Quota, Result, State, Store, Tenant, calls::select_calls, sql::sql,
    sweep::BATCH, transaction::Transaction, triggers::is_trigger,
};

/// A place in the list of dead letters, which is oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Page {
    since: Millis,
    sequence: i64,
}

impl Page {
    pub fn after(call: &Call) -> Self {
        Self { since: call.since, sequence: call.sequence }
    }

    pub fn token(self) -> String {
        format!("{}-{}", self.since, self.sequence)
    }

    pub fn from_token(token: &str) -> Option<Self> {
        let (since, sequence) = token.split_once('-')?;
        Some(Self { since: since.parse().ok()?, sequence: sequence.parse().ok()? })
    }
}

/// A call that has failed outside the store.
#[derive(Clone, Debug, Default)]
pub struct NewDeadLetter {
    /// Without one, the dead letter cannot be redriven.
    pub function: String,
    pub payload: Bytes,
    pub reason: String,
    pub attempts: u32,
    pub result: Bytes,
}

#[derive(Clone, Debug)]
pub enum Selection {
    Ids(Vec<String>),
    /// Those that are dead already.
    All,
}

#[derive(Clone, Copy)]
enum Action {
    Redrive,
    Purge,
}

impl Store {
    pub async fn add_dead_letter(
        &self,
        tenant: &Tenant,
        letter: NewDeadLetter,
        quota: Quota,
    ) -> Result<String> {
        self.run(Some(tenant), async move |tx| {
            let NewDeadLetter { function, payload, reason, attempts, result } = letter;
            let call = NewCall { function, payload, ..NewCall::default() };
            tx.admit(quota, 1, call.size())?;
            let id = tx.insert(call).await?;
            if let Some(mut call) = tx.find(&id).await? {
                (call.attempts, call.result) = (attempts, result);
                tx.end(&call, State::Dead, &reason).await?;
            }
            Ok(id)
        })
        .await
    }

    pub async fn dead_letters(
        &self,
        tenant: &Tenant,
        page: Page,
        max_calls: u32,
    ) -> Result<Vec<Call>> {
        self.run(Some(tenant), async move |tx| {
            let text = select_calls!(
                "state = 2 AND (since, sequence) > ($2, $3) ORDER BY since, sequence LIMIT $4"
            );
            let rows =
                tx.query(sql!(text, tx.tenant(), page.since, page.sequence, max_calls)).await?;
            Ok(rows.into_iter().map(Call::from).collect())
        })
        .await
    }

    /// Queues dead letters again, with their attempts, age and depth reset. Returns how many.
    pub async fn redrive(&self, tenant: &Tenant, selection: Selection) -> Result<usize> {
        self.apply(tenant, selection, Action::Redrive).await
    }

    pub async fn purge(&self, tenant: &Tenant, selection: Selection) -> Result<usize> {
        self.apply(tenant, selection, Action::Purge).await
    }

    /// Works in batches, so that other tenants' jobs get their turns.
    async fn apply(
        &self,
        tenant: &Tenant,
        mut selection: Selection,
        action: Action,
    ) -> Result<usize> {
        let (start, mut page, mut total) = (self.now(), Page::default(), 0);
        loop {
            let ids = match &mut selection {
                Selection::Ids(ids) => ids.drain(..ids.len().min(BATCH as usize)).collect(),
                Selection::All => {
                    let oldest = self.dead_letters(tenant, page, BATCH).await?;
                    page = oldest.last().map_or(page, Page::after);
                    Vec::from_iter(
                        oldest.into_iter().filter(|call| call.since <= start).map(|call| call.id),
                    )
                }
            };
            if ids.is_empty() {
                return Ok(total);
            }
            total += self.run(Some(tenant), async move |tx| tx.apply(ids, action).await).await?;
        }
    }
}

impl Transaction {
    async fn apply(&mut self, ids: Vec<String>, action: Action) -> Result<usize> {
        let mut count = 0;
        for id in ids {
            let Some(call) = self.find(&id).await?.filter(|call| call.state == State::Dead) else {
                continue;
            };
            match action {
                Action::Redrive if call.function.is_empty() => continue,
                Action::Redrive => self.redrive(&call).await?,
                Action::Purge => self.delete(&call),
            }
            count += 1;
        }
        Ok(count)
    }

    async fn redrive(&mut self, call: &Call) -> Result<()> {
        let is_orphan = is_trigger(&call.queue) && self.trigger_spec(&call.queue).await?.is_none();
        let queue = if is_orphan { &call.function } else { &call.queue };
        // A trigger's events go to the end of its queue, and run one at a time.
        let order_key = Some(queue.as_str()).filter(|queue| is_trigger(queue));
        let due = self.join_order(order_key, self.now).await?;
        self.count(State::Dead, -1, 0);
        self.count(State::Pending, 1, 0);
        self.sweep_after(State::Pending, self.now);
        self.execute(sql!(
            "UPDATE calls SET state = 0, queue = $3, since = $4, due = $5, attempts = 0, depth = 0,
                reason = '', result = NULL, order_key = $6, sequence = $7
            WHERE tenant = $1 AND id = $2",
            self.tenant(),
            &call.id,
            queue,
            self.now,
            due,
            order_key,
            self.totals.sequence,
        ));
        self.wake(queue, self.now);
        Ok(())
    }
}
