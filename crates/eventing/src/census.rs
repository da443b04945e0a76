//! Asks the store every few seconds for all backlogs, reports them, and sweeps old rows.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use event_store::{Backlog, Store, Tenant};
use model::Limit;
use parking_lot::Mutex;
use runtime::{
    Blocker, Metrics, Usage,
    metrics::{gauge, label},
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::tenants::{Standing, Tenants};

const INTERVAL: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);

type Reached = HashSet<(Arc<str>, Limit)>;

#[derive(Default)]
struct State {
    /// By the name of the namespace.
    backlogs: HashMap<Arc<str>, Backlog>,
    is_writable: bool,
    /// The limits that have refused a call since the last census.
    refused: Reached,
    reported: Reached,
}

pub struct Census {
    store: Store,
    tenants: Arc<Tenants>,
    state: Mutex<State>,
}

impl Census {
    pub fn new(store: Store, tenants: Arc<Tenants>) -> Arc<Self> {
        Arc::new(Self { store, tenants, state: Mutex::default() })
    }

    pub fn export(self: &Arc<Self>, metrics: &Metrics, usage: &Usage) {
        let per_tenant = |name, help, read: fn(&Backlog) -> u64| {
            let this = self.clone();
            metrics.series(name, help, move || {
                let series = |it: &Backlog| (label("tenant", &it.tenant.name), gauge(read(it)));
                // The calls of other tenants are meant to wait.
                let is_served =
                    |it: &&Backlog| this.tenants.standing(&it.tenant) == Standing::Served;
                this.state.lock().backlogs.values().filter(is_served).map(series).collect()
            });
        };
        per_tenant("fissile_tenant_pending_events", "Stored calls that have not ended.", |it| {
            it.pending
        });
        per_tenant("fissile_tenant_dead_letters", "Calls that have failed for good.", |it| it.dead);
        per_tenant(
            "fissile_tenant_queued_event_bytes",
            "The size of pending calls and dead letters.",
            |it| it.bytes,
        );
        per_tenant(
            "fissile_tenant_backlog_age_seconds",
            "How long the oldest pending call has been due.",
            |it| it.age.as_secs(),
        );
        let (this, help) = (self.clone(), "1 while the event store answers and its disk has room.");
        metrics.gauge("fissile_event_store_writable", help, move || {
            this.state.lock().is_writable.into()
        });

        let count = |read: fn(&Backlog) -> u64| {
            let this = self.clone();
            move |tenant: &str| this.state.lock().backlogs.get(tenant).map_or(0, read) as usize
        };
        usage.add_limited(Limit::QueuedEvents, count(|it| it.pending + it.dead));
        usage.add_limited(Limit::QueuedEventBytes, count(|it| it.bytes));
        usage.add("deadLetters", count(|it| it.dead));
    }

    pub fn note_refusal(&self, tenant: &Tenant, limit: Limit) {
        self.state.lock().refused.insert((tenant.name.clone(), limit));
    }

    /// Never returns. The server is unready while the store does not answer.
    pub async fn run(&self, block_readiness: impl Fn() -> Blocker) {
        let (mut unready, mut last_error) = (Some(block_readiness()), None);
        loop {
            let next = Instant::now() + INTERVAL;
            match self.store.census().await {
                Ok((backlogs, has_room)) => {
                    drop(unready.take());
                    if last_error.take().is_some() {
                        tracing::info!("the event store is back");
                    }
                    let due = backlogs.iter().filter(|it| it.needs_sweep);
                    let due = due.map(|it| it.tenant.clone()).collect();
                    self.record(backlogs, has_room);
                    self.sweep(due, next).await;
                    sleep_until(next).await;
                }
                Err(error) => {
                    unready.get_or_insert_with(&block_readiness);
                    self.state.lock().is_writable = false;
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::error!("{error}");
                    }
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    fn record(&self, mut backlogs: Vec<Backlog>, has_room: bool) {
        backlogs.retain(|it| {
            it.pending + it.dead > 0 && self.tenants.standing(&it.tenant) != Standing::Deleted
        });
        let mut state = self.state.lock();
        let mut reached = std::mem::take(&mut state.refused);
        let is_full = |it: &&Backlog| {
            self.tenants.quota(&it.tenant).events.is_some_and(|max| it.pending + it.dead >= max)
        };
        let full = backlogs.iter().filter(is_full);
        reached.extend(full.map(|it| (it.tenant.name.clone(), Limit::QueuedEvents)));
        for changed @ (tenant, limit) in reached.symmetric_difference(&state.reported) {
            self.tenants.configs.set_limit_reached(tenant, *limit, reached.contains(changed));
        }
        if state.is_writable && !has_room {
            tracing::error!("the event store's disk is full, so new calls are refused");
        }
        state.backlogs = backlogs.into_iter().map(|it| (it.tenant.name.clone(), it)).collect();
        (state.reported, state.is_writable) = (reached, has_room);
    }

    /// Tenants take turns. What is left at the deadline is found again by the next census.
    async fn sweep(&self, mut due: VecDeque<Tenant>, deadline: Instant) {
        fastrand::shuffle(due.make_contiguous());
        while let Some(tenant) = due.pop_front().filter(|_| Instant::now() < deadline) {
            if self.store.sweep(&tenant).await == Ok(true) {
                due.push_back(tenant);
            }
        }
    }
}
