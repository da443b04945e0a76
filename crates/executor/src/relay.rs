//! Notifies the scheduler and the controllers of changes that do not come from a watch cache.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use ns_lifecycle::{NamespaceManager, Subscription};
use tokio::sync::watch;

use crate::{
    context::Context,
    controllers::{conditions::Conditions, versions::Publisher},
    scheduling::SchedulerHandle,
};

pub struct Relay<'a> {
    pub cx: &'a Context,
    pub manager: &'a NamespaceManager,
    pub scheduler: SchedulerHandle,
    pub workloads: &'a [Subscription],
    pub conditions: Conditions,
    pub publisher: Publisher,
}

impl Relay<'_> {
    /// `config_edits` announces each edit of the operator's settings for tenants.
    pub async fn run<T>(&self, mut config_edits: watch::Receiver<T>) -> Infallible {
        let Self { cx, conditions, .. } = self;
        let mut applied = HashMap::new();
        loop {
            tokio::select! {
                (tenant, name) = cx.package_edits.settled() => {
                    conditions.requeue_package_users(&tenant, name);
                }
                (tenant, uid) = cx.outcomes.changed.pop() => conditions.requeue(&tenant, uid),
                (tenant, uid) = cx.loads.changed.pop() => {
                    self.resync_workloads(&tenant);
                    self.publisher.requeue(&tenant);
                    conditions.requeue(&tenant, uid);
                }
                version = cx.caches.versions.use_changed.pop() => {
                    self.scheduler.requeue(&version.namespace);
                    self.resync_workloads(&version.namespace);
                    conditions.requeue(&version.namespace, version.uid);
                }
                () = conditions.resume_next() => {}
                () = self.publisher.resume_next() => {}
                tenant = cx.configs.changed.pop() => self.requeue(&tenant),
                tenant = cx.sleep.next_due() => {
                    self.resync_workloads(&tenant);
                    conditions.requeue_environments(&tenant);
                }
                Ok(()) = config_edits.changed() => {
                    // Requeue only the tenants whose relevant settings have changed.
                    let before = std::mem::take(&mut applied);
                    for tenant in self.manager.names() {
                        let config = cx.caches.tenant_configs.of(&tenant);
                        let relevant = (config.pods, config.sleep_after, config.suspended);
                        if before.get(&tenant) != Some(&relevant) {
                            self.requeue(&tenant);
                        }
                        applied.insert(tenant, relevant);
                    }
                }
            }
        }
    }

    fn requeue(&self, tenant: &Arc<str>) {
        self.scheduler.requeue(tenant);
        self.resync_workloads(tenant);
        self.conditions.requeue_all(tenant);
    }

    fn resync_workloads(&self, tenant: &str) {
        self.workloads.iter().for_each(|subscription| subscription.resync(tenant));
    }
}
