//! Every test in `both` runs on SQLite and on a real PostgreSQL server.

mod both;
mod postgres;
mod sqlite;

use std::{
    net::Ipv4Addr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use tempfile::TempDir;
use test_postgres::PostgresServer;

use crate::*;

const UNLIMITED: Quota = Quota { events: None, bytes: None };

#[derive(Default)]
struct Wakeups(Mutex<Vec<Wakeup>>, AtomicI64);

impl Observer for Wakeups {
    fn wake(&self, wakeup: Wakeup) {
        self.0.lock().unwrap().push(wakeup);
    }

    fn missed_wakeups(&self) {
        self.1.fetch_add(1, Relaxed);
    }
}

/// A store with a clock that only the test moves.
struct Fixture {
    store: Store,
    now: Arc<AtomicI64>,
    wakeups: Arc<Wakeups>,
}

impl std::ops::Deref for Fixture {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

fn tenant(name: &str) -> Tenant {
    Tenant { uid: format!("uid-of-{name}").into(), name: name.into() }
}

fn call(payload: &str) -> NewCall {
    let payload = Bytes::copy_from_slice(payload.as_bytes());
    NewCall { function: "f".to_owned(), payload, ..NewCall::default() }
}

fn used(hour: i64, tenant: &str, function: &str, amount: u64) -> UsageRecord {
    let key =
        UsageKey { hour, tenant_uid: format!("uid-of-{tenant}"), function: function.to_owned() };
    UsageRecord { key, tenant_name: tenant.to_owned(), amounts: [amount; 7] }
}

fn ending(state: State, reason: &str) -> Ending {
    Ending {
        function: "f".to_owned(),
        state,
        retry_after: Duration::from_secs(5),
        uses_attempt: true,
        reason: reason.to_owned(),
        result: "result".into(),
        follow_up: None,
        stop_follow_up: None,
    }
}

async fn start_postgres() -> (PostgresServer, Postgres) {
    let server = PostgresServer::start(Ipv4Addr::LOCALHOST.into()).await.unwrap();
    let backend = client_of(&server);
    (server, backend)
}

fn client_of(server: &PostgresServer) -> Postgres {
    Postgres::new(&server.url(), server.authority()).unwrap()
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
}

impl Fixture {
    fn on(backend: impl Backend) -> Self {
        let (now, wakeups) = (Arc::new(AtomicI64::new(1 << 40)), Arc::<Wakeups>::default());
        let clock = now.clone();
        let clock = Arc::new(move || clock.load(Relaxed));
        let store = Store::with_clock(Arc::new(backend), wakeups.clone(), clock).unwrap();
        Self { store, now, wakeups }
    }

    fn pass(&self, time: Duration) {
        self.now.fetch_add(millis(time), Relaxed);
    }

    async fn add(&self, call: NewCall) -> String {
        self.enqueue(&tenant("a"), call, UNLIMITED).await.unwrap()
    }

    async fn take(&self, queue: &str) -> Vec<(Lease, Call)> {
        self.claim(&tenant("a"), queue, 100).await.unwrap().calls
    }

    /// Ends every call that is due, and returns their payloads.
    async fn deliver(&self, queue: &str, ending: Ending) -> Vec<Bytes> {
        let mut payloads = Vec::new();
        for (lease, call) in self.take(queue).await {
            self.finish(&tenant("a"), &lease, ending.clone(), UNLIMITED).await.unwrap().unwrap();
            payloads.push(call.payload);
        }
        payloads
    }

    async fn succeed(&self, queue: &str) -> Vec<Bytes> {
        self.deliver(queue, ending(State::Finished, "")).await
    }

    async fn look_up(&self, id: &str) -> Option<Call> {
        self.get(&tenant("a"), id).await.unwrap()
    }

    /// The pending calls and the dead letters of all tenants.
    async fn counts(&self) -> (u64, u64) {
        let (backlogs, _) = self.census().await.unwrap();
        backlogs.iter().fold((0, 0), |sums, one| (sums.0 + one.pending, sums.1 + one.dead))
    }
}
