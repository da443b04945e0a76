//! Claims due calls, and shares the deliveries between tenants, and then between their queues.

mod courier;
mod outcome;
#[cfg(test)]
mod outcome_tests;
mod queues;

use std::{sync::Arc, time::Duration};

use event_store::{Millis, Observer, millis};
use fair_queue::{Bounds, FairQueue};
use ns_lifecycle::Backoff;
use prost::Message;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::queues::{Queue, QueueKey};
use crate::{policy::StoredTrigger, tenants::Standing};
pub use courier::Courier;
pub use queues::Queues;

/// Each queue has at most one waiter here, so a tenant's queues take turns.
const DELIVERIES: Bounds = Bounds { total: 512, per_tenant: 128, reserved: 128 };
const MAX_CLAIM: usize = 16;
/// How a queue slows down while its calls are turned away, or the store does not answer.
const SLOW_DOWN: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
/// How often a paused tenant's queue looks at the caches again. That costs no query.
const RECHECK: Duration = Duration::from_secs(1);
/// A new namespace can be missing from the cache for a while, too.
const MAX_MISSES: u32 = 60;
/// Finds the calls whose wakeup went to a replica that has died since.
const LIST_INTERVAL: Duration = Duration::from_mins(5);
/// Timers do not follow the wall clock when that is changed.
const MAX_SLEEP: Duration = Duration::from_mins(1);
/// Routers send calls to a stopping replica until they see that it is stopping.
const LINGER: Duration = Duration::from_secs(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Dispatcher {
    queues: Arc<Queues>,
    courier: Arc<Courier>,
    permits: FairQueue,
    shutdown: CancellationToken,
}

/// One queue's deliveries. Each says whether its call was turned away.
#[derive(Default)]
struct Deliveries {
    running: JoinSet<bool>,
    refusals: u32,
    paused_until: Millis,
    /// How often the tenant's namespace was not in the cache.
    misses: u32,
}

impl Deliveries {
    fn record(&mut self, was_refused: bool, now: Millis) {
        if !was_refused {
            (self.refusals, self.paused_until) = (0, 0);
        } else if self.paused_until <= now {
            self.refusals += 1;
            self.paused_until = now + millis(SLOW_DOWN.pause(self.refusals));
        }
    }
}

impl Dispatcher {
    pub fn new(queues: Arc<Queues>, courier: Courier, shutdown: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            queues,
            courier: Arc::new(courier),
            permits: FairQueue::new(DELIVERIES),
            shutdown,
        })
    }

    /// Returns after the shutdown, once the calls in flight have ended or been handed back.
    pub async fn run(self: Arc<Self>) {
        let tasks = TaskTracker::new();
        let start_tasks = async {
            loop {
                let (key, queue) = self.queues.next_added().await;
                tasks.spawn(self.clone().serve(key, queue));
            }
        };
        self.shutdown
            .run_until_cancelled(async { tokio::join!(start_tasks, self.keep_listing()) })
            .await;
        tasks.close();
        sleep(LINGER).await;
        if timeout(DRAIN_TIMEOUT, tasks.wait()).await.is_err() {
            tracing::warn!("handing back the calls that are still running");
            self.courier.abandon();
            let _ = timeout(DRAIN_TIMEOUT / 6, tasks.wait()).await;
        }
    }

    async fn keep_listing(&self) {
        loop {
            let pause = if self.list_queues().await.is_ok() { LIST_INTERVAL } else { RECHECK };
            let _ = timeout(pause, self.queues.needs_listing.notified()).await;
        }
    }

    async fn list_queues(&self) -> event_store::Result<()> {
        let store = &self.courier.store;
        for backlog in store.census().await?.0.iter().filter(|backlog| backlog.pending > 0) {
            store.queues(&backlog.tenant).await?.into_iter().for_each(|it| self.queues.wake(it));
        }
        Ok(())
    }

    /// Runs for as long as the queue has pending calls.
    async fn serve(self: Arc<Self>, key: QueueKey, queue: Arc<Queue>) {
        let (Courier { store, tenants, .. }, mut deliveries) =
            (&*self.courier, Deliveries::default());
        while !self.shutdown.is_cancelled() {
            while let Some(ended) = deliveries.running.try_join_next() {
                deliveries.record(ended.unwrap_or(true), store.now());
            }
            if deliveries.running.is_empty() && self.queues.remove_if_empty(&key) {
                return;
            }
            let limit = tenants.max_deliveries(&key.0, &key.1) as usize;
            let room = limit.saturating_sub(deliveries.running.len());
            let due = queue.due().filter(|_| room > 0).map(|due| due.max(deliveries.paused_until));
            let wait = due.map(|due| due.saturating_sub(store.now()).try_into().unwrap_or(0));
            if wait == Some(0) {
                self.claim(&key, &queue, room, &mut deliveries).await;
                continue;
            }
            tokio::select! {
                Some(ended) = deliveries.running.join_next() => {
                    deliveries.record(ended.unwrap_or(true), store.now());
                }
                () = queue.woken.notified() => {}
                () = sleep(wait.map_or(MAX_SLEEP, Duration::from_millis).min(MAX_SLEEP)) => {}
                () = self.shutdown.cancelled() => {}
            }
        }
        while deliveries.running.join_next().await.is_some() {}
    }

    async fn claim(
        &self,
        (tenant, name): &QueueKey,
        queue: &Queue,
        room: usize,
        deliveries: &mut Deliveries,
    ) {
        let store = &self.courier.store;
        let first = self.shutdown.run_until_cancelled(self.permits.acquire(&tenant.uid, MAX_SLEEP));
        let Some(Some(first)) = first.await else { return };
        match self.courier.tenants.standing(tenant) {
            Standing::Served => {}
            Standing::Deleted if deliveries.misses == MAX_MISSES => return queue.clear(),
            standing => {
                deliveries.misses += u32::from(standing == Standing::Deleted);
                return deliveries.paused_until = store.now() + millis(RECHECK);
            }
        }
        let more = std::iter::from_fn(|| self.permits.try_acquire(&tenant.uid));
        let permits: Vec<_> = [first].into_iter().chain(more).take(room.min(MAX_CLAIM)).collect();
        queue.clear();
        let Ok(claim) = store.claim(tenant, name, permits.len() as u32).await else {
            queue.wake_at(0);
            return deliveries.record(true, store.now());
        };
        claim.next_due.into_iter().for_each(|due| queue.wake_at(due));
        let trigger = claim.trigger.and_then(|spec| StoredTrigger::decode(spec).ok());
        for ((lease, call), permit) in claim.calls.into_iter().zip(permits) {
            let (courier, tenant, trigger) =
                (self.courier.clone(), tenant.clone(), trigger.clone());
            deliveries.running.spawn(async move {
                let _permit = permit;
                courier.deliver(&tenant, &lease, call, trigger).await
            });
        }
    }
}
