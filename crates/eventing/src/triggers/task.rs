//! The task that turns one watch's events or one timer's ticks into stored calls.

use std::{sync::Arc, time::Duration};

use event_store::{Error, Progress, Store, Tenant};
use fission_api::conditions::reasons;
use kube::Client;
use model::Fault;
use ns_lifecycle::Backoff;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::resources::{Definition, Producer};
use crate::{metrics::EventMetrics, tenants::Tenants};

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

/// `None` until the task has started or failed.
pub type Health = Option<Result<(), Fault>>;

pub struct Task {
    pub tenant: Tenant,
    pub definition: Definition,
    pub client: Client,
    pub store: Store,
    pub tenants: Arc<Tenants>,
    pub metrics: EventMetrics,
    pub health: Mutex<Health>,
    pub on_health_change: Box<dyn Fn() + Send + Sync>,
}

/// The message leaves out the store's own error, which may name the operator's hosts.
pub fn store_fault(error: Error) -> Fault {
    match error {
        Error::OverQuota(_) => {
            Fault::new(reasons::QUEUE_FULL, format_args!("events wait, because {error}"))
        }
        _ => Fault::new(
            reasons::STORE_UNAVAILABLE,
            "events wait, because the event store is unavailable or full",
        ),
    }
}

impl Task {
    /// Each round starts from the checkpoint in the store, so a failure neither loses nor repeats
    /// an event.
    pub async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let result = self.follow().await;
            failures = if *self.health.lock() == Some(Ok(())) { 1 } else { failures + 1 };
            if result.is_err() {
                self.report(result);
            }
            sleep(RETRY.pause(failures)).await;
        }
    }

    async fn follow(&self) -> Result<(), Fault> {
        let checkpoint = self.store.checkpoint(&self.tenant, &self.definition.record).await;
        let missing =
            || Fault::new(reasons::STORE_UNAVAILABLE, "the event store has lost this trigger");
        let checkpoint = checkpoint.map_err(store_fault)?.ok_or_else(missing)?;
        match &self.definition.producer {
            Producer::Topic => Ok(()),
            Producer::Watch { kind, selector } => self.watch(kind, selector, checkpoint).await,
            Producer::Timer { name, spec } => self.tick(name, spec, checkpoint).await,
        }
    }

    pub fn report(&self, health: Result<(), Fault>) {
        if self.health.lock().replace(health.clone()) != Some(health) {
            (self.on_health_change)();
        }
    }

    pub async fn advance(&self, source: &'static str, progress: Progress) -> Result<(), Fault> {
        let (count, quota) = (progress.calls.len(), self.tenants.quota(&self.tenant));
        let stored =
            self.store.advance(&self.tenant, &self.definition.record, progress, quota).await;
        if !stored.inspect_err(|error| self.metrics.refused(error)).map_err(store_fault)? {
            return Err(Fault::new(reasons::STORE_UNAVAILABLE, "the stored checkpoint has moved"));
        }
        self.metrics.accepted(source, count);
        Ok(())
    }
}
