use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::{
    Scope, Tenant,
    discovery::tests::{discovery, namespace},
};

/// Records its calls, and misbehaves as the tenant's name says.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

#[async_trait]
impl NamespaceSubscriber for Recorder {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.0.lock().push(format!("add {}", scope.namespace()));
        match &**scope.namespace() {
            "panics" => panic!("boom"),
            "hangs" => std::future::pending().await,
            _ => Ok(()),
        }
    }

    async fn resync(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.0.lock().push(format!("remove {}", scope.namespace()));
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.0.lock().push(format!("forget {}", tenant.name));
    }
}

struct Bench {
    dispatcher: Arc<Dispatcher>,
    recorder: Arc<Recorder>,
    _task: AbortOnDropHandle<()>,
}

impl Bench {
    fn new(removal: RemovalStrategy) -> Self {
        let dispatcher = Arc::new(Dispatcher::new(Settings { removal, ..Settings::default() }));
        let recorder = Arc::new(Recorder::default());
        dispatcher.subscribe("recorder", recorder.clone());
        let running = dispatcher.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { running.run().await }));
        Self { dispatcher, recorder, _task: task }
    }

    fn label(&self, name: &str, on: bool) {
        let view = discovery().view(namespace(name, "1", on));
        self.dispatcher.update(|machine, now| machine.observe(name, Some(&view), now));
    }

    /// Waits for the phase, and gives the part's error then.
    async fn reach(&self, name: &str, phase: Phase) -> Option<Arc<str>> {
        let mut changes = self.dispatcher.changes();
        loop {
            let status = self.dispatcher.read(|machine, now| machine.status(name, now)).unwrap();
            if status.phase == phase {
                return status.parts[0].last_error.clone();
            }
            timeout(Duration::from_secs(600), changes.next()).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_time_out_fails_one_tenant_and_is_retried() {
    let bench = Bench::new(RemovalStrategy::DispatchRemove);
    ["panics", "hangs", "fine"].into_iter().for_each(|name| bench.label(name, true));
    bench.dispatcher.update(|machine, _| machine.listed());
    assert_eq!(bench.reach("panics", Phase::Failed).await.as_deref(), Some("panicked: boom"));
    assert_eq!(bench.reach("fine", Phase::Active).await, None);
    bench.dispatcher.bootstrapped().await;
    assert_eq!(bench.reach("hangs", Phase::Failed).await.as_deref(), Some("timed out after 30s"));
    assert_eq!(bench.reach("hangs", Phase::Active).await, None);
    assert_eq!(bench.reach("panics", Phase::Active).await, None);
}

#[tokio::test(start_paused = true)]
async fn leaving_cancels_a_running_add_at_once() {
    let bench = Bench::new(RemovalStrategy::DispatchRemove);
    bench.label("hangs", true);
    bench.reach("hangs", Phase::Registering).await;
    tokio::task::yield_now().await;
    let left = Instant::now();
    bench.label("hangs", false);
    bench.reach("hangs", Phase::Removed).await;
    assert_eq!(left.elapsed(), Duration::ZERO);
    assert_eq!(*bench.recorder.0.lock(), ["add hangs", "remove hangs", "forget hangs"]);
}

#[tokio::test(start_paused = true)]
async fn track_only_forgets_without_removing() {
    let bench = Bench::new(RemovalStrategy::TrackOnly);
    bench.label("a", true);
    bench.reach("a", Phase::Active).await;
    bench.label("a", false);
    bench.reach("a", Phase::Removed).await;
    assert_eq!(*bench.recorder.0.lock(), ["add a", "forget a"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_subscriber_is_given_every_current_tenant() {
    let bench = Bench::new(RemovalStrategy::DispatchRemove);
    bench.label("a", true);
    bench.reach("a", Phase::Active).await;
    let late = Arc::new(Recorder::default());
    let id = bench.dispatcher.subscribe("late", late.clone());
    bench.reach("a", Phase::Active).await;
    bench.dispatcher.unsubscribe(id);
    bench.label("a", false);
    bench.reach("a", Phase::Removed).await;
    assert_eq!(*late.0.lock(), ["add a"]);
}
