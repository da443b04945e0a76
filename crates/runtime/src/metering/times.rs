//! Usage that every replica sees, such as the time for which pods run.
//!
//! Each replica notes when activities start and end. The leader sends the sums from the store's
//! position to now, so a new leader goes on exactly where the last one stopped.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use ns_lifecycle::Tenant;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use rpc::{
    HOUR_SECONDS,
    v1::{UsageAmounts, UsageBatch},
};

use super::{Sums, UsageStore, flush_before_exit, flush_regularly, hour_of, records};

/// Tenants are divided among this many sources, so that no transaction is large. Changing it, or
/// the hash, would count some time twice.
const SHARDS: usize = 16;
const MAX_ENDED_PER_SHARD: usize = 4096;
/// A standby keeps ended activities for this long, in milliseconds.
const STANDBY_HISTORY: i64 = 15 * 60_000;
/// No batch goes further back than this.
const MAX_CATCH_UP: i64 = 24 * 3_600_000;

#[derive(Clone, Copy)]
pub enum Kind {
    Pods,
    Builds,
}

/// Something that runs for a tenant.
#[derive(Clone, PartialEq)]
pub struct Activity {
    pub tenant: Arc<str>,
    /// What it runs for. The meter's `function_of` turns it into a function's name.
    pub subject: Arc<str>,
    pub memory_bytes: u64,
}

struct Span {
    activity: Activity,
    start: i64,
    /// With the tenant and the function at that time, since either may be gone soon after.
    end: Option<(i64, Tenant, Arc<str>)>,
}

#[derive(Default)]
struct Shard {
    running: HashMap<Arc<str>, Span>,
    ended: VecDeque<Span>,
    /// `None` until this process has sent a batch.
    position: Option<i64>,
}

type FunctionOf = Box<dyn Fn(&Activity) -> Arc<str> + Send + Sync>;

pub struct TimeMeter {
    store: Arc<dyn UsageStore>,
    kind: Kind,
    function_of: FunctionOf,
    shards: [Mutex<Shard>; SHARDS],
}

fn shard_of(tenant: &str) -> usize {
    usize::from(digest(&SHA256, tenant.as_bytes()).as_ref()[0]) % SHARDS
}

impl TimeMeter {
    pub fn new(
        store: Arc<dyn UsageStore>,
        kind: Kind,
        function_of: impl Fn(&Activity) -> Arc<str> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            kind,
            function_of: Box::new(function_of),
            shards: Default::default(),
        })
    }

    /// Takes an object's ID and activity before and after a change. `since` is for an activity that
    /// was running before this process saw it.
    pub fn observe(
        &self,
        [old, new]: [Option<(Arc<str>, Activity)>; 2],
        since: Option<jiff::Timestamp>,
    ) {
        if old != new {
            old.inspect(|(id, activity)| self.end(id, &activity.tenant));
            new.into_iter().for_each(|(id, activity)| self.start(&id, activity, since));
        }
    }

    pub(super) fn start(&self, id: &Arc<str>, activity: Activity, since: Option<jiff::Timestamp>) {
        let start = since.map_or_else(|| self.store.now(), jiff::Timestamp::as_millisecond);
        self.shards[shard_of(&activity.tenant)]
            .lock()
            .running
            .insert(id.clone(), Span { activity, start, end: None });
    }

    pub(super) fn end(&self, id: &str, tenant: &str) {
        let (mut shard, now) = (self.shards[shard_of(tenant)].lock(), self.store.now());
        let Some((span, tenant)) = shard.running.remove(id).zip(self.store.tenant(tenant)) else {
            return;
        };
        let cutoff = now - if shard.position.is_some() { MAX_CATCH_UP } else { STANDBY_HISTORY };
        while shard.ended.len() >= MAX_ENDED_PER_SHARD
            || shard.ended.front().is_some_and(|it| it.ended_by(cutoff))
        {
            shard.ended.pop_front();
        }
        let end = Some((now, tenant, (self.function_of)(&span.activity)));
        shard.ended.push_back(Span { end, ..span });
    }

    /// Never returns. Only the leader needs to run it.
    pub async fn run(&self) {
        flush_regularly(|| self.flush()).await
    }

    /// Does nothing in a process that has never led.
    pub async fn finish(&self) {
        if self.shards.iter().any(|shard| shard.lock().position.is_some()) {
            flush_before_exit(&*self.store, || self.flush()).await
        }
    }

    pub(super) async fn flush(&self) -> anyhow::Result<()> {
        for (index, shard) in self.shards.iter().enumerate() {
            // The first answer may only say where another process has left the position.
            for _ in 0..2 {
                let Some(batch) = self.batch(index, &mut shard.lock()) else { break };
                let to = batch.to;
                let position = self.store.add(batch).await?;
                let mut shard = shard.lock();
                shard.position = Some(position);
                shard.ended.retain(|span| !span.ended_by(position));
                if position >= to {
                    break;
                }
            }
        }
        Ok(())
    }

    /// `None` if nothing has run since the shard's position.
    fn batch(&self, index: usize, shard: &mut Shard) -> Option<UsageBatch> {
        if shard.running.is_empty() && shard.ended.is_empty() {
            return None;
        }
        let (from, to, mut sums) =
            (*shard.position.get_or_insert(0), self.store.now(), Sums::new());
        for span in shard.running.values().chain(&shard.ended) {
            let running = || {
                Some((
                    to,
                    self.store.tenant(&span.activity.tenant)?,
                    (self.function_of)(&span.activity),
                ))
            };
            let Some((end, tenant, function)) = span.end.clone().or_else(running) else { continue };
            let (mut at, end) = (span.start.max(from).max(to - MAX_CATCH_UP), end.min(to));
            while at < end {
                let (hour, key) = (
                    hour_of(at),
                    (tenant.uid.clone(), tenant.name.clone(), function.clone(), hour_of(at)),
                );
                let until = end.min((hour + HOUR_SECONDS) * 1000);
                *sums.entry(key).or_default() += self.amounts(&span.activity, until.abs_diff(at));
                at = until;
            }
        }
        let name = match self.kind {
            Kind::Pods => "pods",
            Kind::Builds => "builds",
        };
        (from < to).then(|| UsageBatch {
            source: format!("{name}/{index}"),
            from,
            to,
            records: records(sums),
        })
    }

    fn amounts(&self, activity: &Activity, millis: u64) -> UsageAmounts {
        let memory_byte_seconds = activity.memory_bytes.saturating_mul(millis) / 1000;
        match self.kind {
            Kind::Pods => {
                UsageAmounts { pod_millis: millis, memory_byte_seconds, ..Default::default() }
            }
            Kind::Builds => UsageAmounts { build_millis: millis, ..Default::default() },
        }
    }
}

impl Span {
    fn ended_by(&self, time: i64) -> bool {
        self.end.as_ref().is_some_and(|(end, ..)| *end <= time)
    }
}
