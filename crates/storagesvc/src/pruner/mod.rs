//! Deletes the archives that no Package refers to.
//!
//! Each replica prunes on its own evidence, which is complete, so they need no leader.

mod orphans;
mod references;

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Context;
use kube::Client;
use ns_lifecycle::describe_error;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::{Instant, sleep};

use crate::{refusal::Refusal, store::Store};
pub use orphans::Orphans;

/// How long after a list began it may still condemn an archive. The rest wait for the next run.
const LIST_LIFE: Duration = Duration::from_secs(300);

pub type SharedOrphans = Arc<Mutex<Orphans>>;

pub struct Pruner {
    client: Client,
    store: Arc<Store>,
    orphans: SharedOrphans,
    pub runs: Family<[(&'static str, &'static str); 1], Counter>,
    pub pruned: Counter,
}

impl Pruner {
    pub fn new(client: Client, store: Arc<Store>, orphans: SharedOrphans) -> Self {
        let runs = Family::<_, Counter>::default();
        // An alert on its increase would miss a series that begins at 1.
        drop(runs.get_or_create(&[("outcome", "cancelled")]));
        Self { client, store, orphans, runs, pruned: Counter::default() }
    }

    pub async fn run_every(&self, interval: Duration) -> ! {
        loop {
            let outcome = match self.run().await {
                Ok(()) => "complete",
                Err(error) => {
                    tracing::warn!(error = describe_error(&*error), "pruning was cancelled");
                    "cancelled"
                }
            };
            self.runs.get_or_create(&[("outcome", outcome)]).inc();
            sleep(interval).await;
        }
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        // The archives first, so that none is judged by a list that is older than it.
        let stored = self.store.list(None).await?;
        let mut unreferenced: HashSet<_> = stored.iter().map(|(name, _)| name.uuid).collect();
        let began = Instant::now();
        let packages = references::visit(&self.client, |archive| {
            unreferenced.remove(&archive);
            self.orphans.lock().spare(archive);
        });
        if packages.await.context("cannot list the Packages of all namespaces")? == 0 {
            // As in a new cluster that was given an old volume, and waits for its restore.
            unreferenced.clear();
        }
        self.orphans.lock().conclude(&unreferenced, Instant::now());
        for (name, bytes) in stored {
            if !self.orphans.lock().is_due(name.uuid, began) {
                continue;
            }
            anyhow::ensure!(began.elapsed() < LIST_LIFE, "the list of Packages has grown old");
            match self.store.delete(&name).await {
                Ok(()) => {
                    self.pruned.inc();
                    tracing::info!(archive = %name, bytes, "pruned an archive");
                }
                // Another replica was first.
                Err(Refusal::NotFound) => {}
                Err(error) => tracing::warn!(archive = %name, %error, "cannot prune an archive"),
            }
        }
        Ok(())
    }
}
