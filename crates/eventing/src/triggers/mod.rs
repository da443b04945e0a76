//! The leader's subscriber `event-triggers`: stores each tenant's triggers, runs their tasks, and
//! writes their conditions.

mod kinds;
mod resources;
mod task;
mod timer;
mod watch;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use event_store::{Store, Tenant};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use model::Fault;
use ns_lifecycle::{Cache, NamespaceManager, NamespaceSubscriber, Scope, Watches};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::{
    kinds::Kind,
    resources::{Definition, Producer, Resource},
    task::{Health, Task, store_fault},
};
use crate::{
    metrics::EventMetrics,
    tenants::{Standing, Tenants},
};

const LEFTOVER_INTERVAL: Duration = Duration::from_mins(10);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Triggers {
    caches: [(Kind, Cache<Option<Resource>>); 3],
    store: Store,
    tenants: Arc<Tenants>,
    metrics: EventMetrics,
}

/// A trigger, and its definition or the reason why it may not run.
type Entry<'a> = (Kind, &'a Resource, Result<&'a Definition, Fault>);
/// The rows that a tenant should have, and the ids of those to leave as they are.
type Records = (Vec<event_store::Trigger>, Vec<String>);
type Resync = Arc<dyn Fn(&str) + Send + Sync>;
type RunningTasks = HashMap<String, (Arc<Task>, AbortOnDropHandle<()>)>;

/// The state of one term as the leader. Its maps are keyed by the namespace's UID, and have no
/// entry for a tenant without triggers.
struct Controller {
    shared: Arc<Triggers>,
    client: Client,
    resync: OnceLock<Resync>,
    /// What the store holds. `None` if that is not known.
    stored: Mutex<HashMap<Arc<str>, Option<Records>>>,
    tasks: Mutex<HashMap<Arc<str>, RunningTasks>>,
}

fn tenant_of(scope: &Scope) -> Tenant {
    Tenant { uid: scope.tenant().uid.clone(), name: scope.namespace().clone() }
}

impl Triggers {
    pub fn watch(
        watches: &Watches,
        store: Store,
        tenants: Arc<Tenants>,
        metrics: EventMetrics,
    ) -> Arc<Self> {
        let caches = [
            (Kind::TopicReader, watches.watch(None, resources::topic_reader)),
            (Kind::Watch, watches.watch(None, resources::watch)),
            (Kind::Timer, watches.watch(None, resources::timer)),
        ];
        Arc::new(Self { caches, store, tenants, metrics })
    }

    /// Never returns. Dropping the future stops every watch and timer.
    pub async fn lead(
        self: &Arc<Self>,
        manager: &NamespaceManager,
        client: &Client,
    ) -> anyhow::Result<()> {
        let with_triggers = loop {
            match self.tenants_with_triggers(client).await {
                Ok(tenants) => break tenants,
                Err(_) => sleep(RETRY_DELAY).await,
            }
        };
        let controller = Arc::new(Controller {
            shared: self.clone(),
            client: client.clone(),
            resync: OnceLock::new(),
            stored: Mutex::new(with_triggers.into_iter().map(|uid| (uid, None)).collect()),
            tasks: Mutex::default(),
        });
        let subscription = manager.subscribe("event-triggers", controller.clone());
        controller.resync.get_or_init(|| Arc::new(subscription.resyncer()));
        self.caches.iter().for_each(|(_, cache)| subscription.depend_on(cache));
        self.tenants.add_functions_to(&subscription);
        tokio::join!(
            self.tenants.configs.follow_suspensions(manager, &subscription),
            self.discard_leftovers(client)
        );
        Ok(())
    }

    /// Also discards those whose namespace was deleted while nobody led.
    async fn tenants_with_triggers(&self, client: &Client) -> anyhow::Result<HashSet<Arc<str>>> {
        let mut uids = HashSet::new();
        for tenant in self.store.tenants_with_triggers().await? {
            if !self.discard_if_deleted(client, &tenant).await? {
                uids.insert(tenant.uid);
            }
        }
        Ok(uids)
    }

    /// No subscriber hears of a namespace that is deleted after it has lost its label.
    async fn discard_leftovers(&self, client: &Client) {
        loop {
            for backlog in self.store.census().await.unwrap_or_default().0 {
                // The next round tries again.
                drop(self.discard_if_deleted(client, &backlog.tenant).await);
            }
            sleep(LEFTOVER_INTERVAL).await;
        }
    }

    /// The cache may lag, so only an uncached read proves that a namespace is gone.
    async fn discard_if_deleted(&self, client: &Client, tenant: &Tenant) -> anyhow::Result<bool> {
        if self.tenants.standing(tenant) != Standing::Deleted {
            return Ok(false);
        }
        let live = Api::<Namespace>::all(client.clone()).get_opt(&tenant.name).await?;
        let is_deleted = live.and_then(|it| it.uid()).as_deref() != Some(&*tenant.uid);
        if is_deleted {
            self.store.discard(tenant).await?;
        }
        Ok(is_deleted)
    }
}

impl Controller {
    /// A trigger that may not run keeps its row, so that its events and its checkpoint survive.
    async fn store(&self, tenant: &Tenant, entries: &[Entry<'_>]) -> event_store::Result<()> {
        let runnable = || {
            entries.iter().filter_map(|(kind, it, found)| Some((kind, it, found.as_ref().ok()?)))
        };
        let kept = entries.iter().filter(|(.., found)| found.is_err());
        let kept: Vec<_> = kept.map(|(_, trigger, _)| resources::id_of(&trigger.uid)).collect();
        let records = (Vec::from_iter(runnable().map(|(.., it)| it.record.clone())), kept.clone());
        match self.stored.lock().get(&tenant.uid) {
            None if records.0.is_empty() => return Ok(()),
            Some(Some(stored)) if *stored == records => return Ok(()),
            _ => {}
        }
        let store = &self.shared.store;
        let with_start = |(kind, trigger, definition): (&Kind, &&Resource, &&Definition)| {
            let start = if *kind == Kind::Timer { timer::start(trigger).as_second() } else { 0 };
            event_store::Trigger { start, ..definition.record.clone() }
        };
        let rows = runnable().map(with_start).collect();
        self.stored.lock().insert(tenant.uid.clone(), None);
        store.set_triggers(tenant, rows, kept).await?;
        match entries {
            [] => self.stored.lock().remove(&tenant.uid),
            _ => self.stored.lock().insert(tenant.uid.clone(), Some(records)),
        };
        Ok(())
    }

    /// Starts and stops tasks, so that exactly these run.
    fn run_tasks(&self, tenant: &Tenant, wanted: Vec<&Definition>, resync: &Resync) {
        let mut all = self.tasks.lock();
        let mut before = all.remove(&tenant.uid).unwrap_or_default();
        for definition in wanted.into_iter().filter(|it| it.producer != Producer::Topic) {
            let id = &definition.record.id;
            let same = before.remove(id).filter(|(task, _)| task.definition == *definition);
            let running = same.unwrap_or_else(|| {
                let (resync, name) = (resync.clone(), tenant.name.clone());
                let task = Arc::new(Task {
                    tenant: tenant.clone(),
                    definition: definition.clone(),
                    client: self.client.clone(),
                    store: self.shared.store.clone(),
                    tenants: self.shared.tenants.clone(),
                    metrics: self.shared.metrics.clone(),
                    health: Mutex::default(),
                    on_health_change: Box::new(move || resync(&name)),
                });
                (task.clone(), AbortOnDropHandle::new(tokio::spawn(task.run())))
            });
            all.entry(tenant.uid.clone()).or_default().insert(id.clone(), running);
        }
    }

    fn health(&self, tenant: &Tenant, definition: &Definition) -> Health {
        let tasks = self.tasks.lock();
        let running = tasks.get(&tenant.uid).and_then(|own| own.get(&definition.record.id));
        running.map_or(Some(Ok(())), |(task, _)| task.health.lock().clone())
    }

    fn missing_function(&self, tenant: &Tenant, definition: &Definition) -> Option<Fault> {
        let is_missing = |name: &&String| !self.shared.tenants.has_function(tenant, name);
        definition
            .functions
            .iter()
            .map(|(name, _)| name)
            .find(is_missing)
            .map(|it| Fault::missing_function(it))
    }
}

#[async_trait]
impl NamespaceSubscriber for Controller {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        // `lead` sets it right after it has subscribed.
        let resync = self.resync.wait();
        let (tenant, shared, mut listed) = (tenant_of(scope), &self.shared, Vec::new());
        shared.tenants.open(scope).await?;
        for (kind, cache) in &shared.caches {
            cache.open(scope, &tenant.name).await?;
            listed.push((*kind, cache.list(&tenant.name)));
        }
        let mut entries = Vec::new();
        for (kind, triggers) in &listed {
            let mut triggers: Vec<_> = triggers.iter().filter_map(|it| (**it).as_ref()).collect();
            // An invalid trigger counts too, because it may still have its row.
            triggers.sort_by_key(|trigger| trigger.created);
            entries.extend(triggers.into_iter().enumerate().map(|(older, trigger)| {
                let definition = trigger.spec.as_ref().map_err(Fault::clone);
                (
                    *kind,
                    trigger,
                    definition.and_then(|it| kind.limit_fault(older).map_or(Ok(it), Err)),
                )
            }));
        }

        let stored = self.store(&tenant, &entries).await;
        let suspension = shared.tenants.configs.of(&tenant.name).suspended.then(Fault::suspension);
        let blocked = stored.clone().err().map(store_fault).or(suspension);
        let runnable = entries.iter().filter_map(|(.., definition)| definition.clone().ok());
        self.run_tasks(&tenant, runnable.filter(|_| blocked.is_none()).collect(), resync);

        for (kind, trigger, definition) in entries {
            let (stopped, undeliverable) = match definition {
                Err(fault) => (Some(fault), None),
                Ok(definition) => {
                    let Some(health) = self.health(&tenant, definition) else { continue };
                    (blocked.clone().or(health.err()), self.missing_function(&tenant, definition))
                }
            };
            kind.write_conditions(&self.client, trigger, stopped.as_ref(), undeliverable.as_ref())
                .await?;
        }
        Ok(stored?)
    }

    /// A namespace that only loses its label keeps everything.
    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.forget(scope.tenant());
        if scope.namespace_is_deleted() {
            self.shared.store.discard(&tenant_of(scope)).await?;
            self.stored.lock().remove(&scope.tenant().uid);
        }
        Ok(())
    }

    fn forget(&self, tenant: &ns_lifecycle::Tenant) {
        self.tasks.lock().remove(&tenant.uid);
    }
}
