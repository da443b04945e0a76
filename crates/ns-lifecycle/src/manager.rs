//! The public face of the lifecycle: discovery wired to dispatch.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::PartLoad;
use crate::{
    Backoff, Cache, Change, Changes, Discovery, KeyQueue, Listener, NamespaceSubscriber,
    NamespaceView, Phase, RemovalStrategy, Settings, TenantStatus, Watches, describe_error,
    dispatch::Dispatcher, machine::PartId,
};

const LIVE_READ_TIMEOUT: Duration = Duration::from_secs(10);
const LIVE_READ_RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// Follows the cluster's namespaces, and takes each tenant through its phases. Clones share one
/// manager. Nothing is dispatched until [`run`](Self::run) is polled.
#[derive(Clone)]
pub struct NamespaceManager(Arc<Shared>);

struct Shared {
    api: Api<Namespace>,
    discovery: Discovery,
    removes: bool,
    namespaces: Cache<NamespaceView>,
    dispatcher: Arc<Dispatcher>,
    /// Namespaces that hold a part's objects and do not seem to be tenants.
    suspects: KeyQueue<(PartId, Arc<str>)>,
}

impl NamespaceManager {
    /// Starts the watch on Namespaces, so it needs a tokio runtime, and the rights to get, list and
    /// watch them.
    pub fn new(watches: &Watches, discovery: Discovery, settings: Settings) -> Self {
        let api = Api::all(watches.client());
        let rules = discovery.clone();
        Self(Arc::new(Shared {
            namespaces: watches
                .watch_api(api.clone(), None, move |namespace| rules.view(namespace)),
            api,
            discovery,
            removes: settings.removal == RemovalStrategy::DispatchRemove,
            dispatcher: Arc::new(Dispatcher::new(settings)),
            suspects: KeyQueue::default(),
        }))
    }

    /// Adds a part, at any time. It is given every current tenant, and every one to come.
    pub fn subscribe(&self, name: &str, subscriber: Arc<dyn NamespaceSubscriber>) -> Subscription {
        let Shared { dispatcher, namespaces, removes, .. } = &*self.0;
        let id = dispatcher.subscribe(name, subscriber);
        dispatcher.update(|machine, now| {
            for view in namespaces.list("").iter().filter(|view| view.marked && *removes) {
                machine.clean_up(view, Some(id), now);
            }
        });
        Subscription { manager: self.clone(), id, listeners: Mutex::default() }
    }

    /// Dispatches calls, and never returns. Poll it from one place, once. Dropping it ends the
    /// calls that are running, and the manager is of no use afterwards.
    pub async fn run(&self) {
        let Shared { dispatcher, namespaces, .. } = &*self.0;
        let manager = self.clone();
        let _listener = namespaces.follow(move |change| manager.observe(change));
        let after_first_list = async {
            namespaces.listed().await;
            dispatcher.update(|machine, _| machine.listed());
            self.confirm_leftovers().await;
        };
        tokio::join!(dispatcher.run(), after_first_list);
    }

    /// Resolves once every tenant of the first full list is active or has failed once.
    pub async fn bootstrapped(&self) {
        self.0.dispatcher.bootstrapped().await;
    }

    /// Every tenant, sorted by name, with those that have left lately. It never waits for a part.
    pub fn snapshot(&self) -> Vec<TenantStatus> {
        self.0.dispatcher.read(|machine, now| {
            machine.names().filter_map(|name| machine.status(name, now)).collect()
        })
    }

    /// The names in [`snapshot`](Self::snapshot), sorted.
    pub fn names(&self) -> Vec<Arc<str>> {
        self.0.dispatcher.read(|machine, _| machine.names().cloned().collect())
    }

    /// One tenant.
    pub fn status(&self, namespace: &str) -> Option<TenantStatus> {
        self.0.dispatcher.read(|machine, now| machine.status(namespace, now))
    }

    /// One tenant's phase.
    pub fn phase(&self, namespace: &str) -> Option<Phase> {
        self.0.dispatcher.read(|machine, _| machine.phase(namespace))
    }

    /// How busy each part is, in the order in which they subscribed.
    pub fn load(&self) -> Vec<PartLoad> {
        self.0.dispatcher.read(|machine, _| machine.load())
    }

    /// The changes from now on. Take it before a snapshot, so that none falls in between.
    pub fn changes(&self) -> Changes {
        self.0.dispatcher.changes()
    }

    /// Every namespace of the cluster, tenant or not, under the namespace `""`.
    pub fn namespaces(&self) -> &Cache<NamespaceView> {
        &self.0.namespaces
    }

    fn observe(&self, change: &Change<NamespaceView>) {
        let was_marked = change.old.as_ref().is_some_and(|old| old.marked);
        let newly_marked =
            change.new.as_ref().filter(|new| new.marked && !was_marked && self.0.removes);
        self.0.dispatcher.update(|machine, now| {
            machine.observe(&change.name, change.new.as_deref(), now);
            if let Some(view) = newly_marked {
                machine.clean_up(view, None, now);
            }
        });
    }

    /// The watch on Namespaces may lag behind the one that saw the object, so only a live read can
    /// prove that its namespace is no tenant.
    async fn confirm_leftovers(&self) {
        let Shared { api, discovery, dispatcher, suspects, .. } = &*self.0;
        let mut failures = 0;
        loop {
            let (part, name) = suspects.pop().await;
            if self.phase(&name).is_some_and(Phase::is_tenant) {
                continue;
            }
            let error = match timeout(LIVE_READ_TIMEOUT, api.get_opt(&name)).await {
                Ok(Ok(found)) => {
                    failures = 0;
                    if let Some(view) = found.map(|namespace| discovery.view(namespace)) {
                        dispatcher.update(|machine, now| machine.clean_up(&view, Some(part), now));
                    }
                    continue;
                }
                Ok(Err(error)) => describe_error(&error),
                Err(elapsed) => elapsed.to_string(),
            };
            tracing::warn!(namespace = &*name, error, "cannot confirm a leftover");
            suspects.push((part, name));
            failures += 1;
            sleep(LIVE_READ_RETRY.pause(failures)).await;
        }
    }
}

/// A part's place in a manager. Dropping it takes the part out, as when leadership is lost: its
/// running calls end, and `remove` is not called.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription {
    manager: NamespaceManager,
    id: PartId,
    listeners: Mutex<Vec<Listener>>,
}

impl Subscription {
    /// Asks for a `resync` of a tenant. Requests that come before it starts count as one. For a
    /// namespace that is no tenant it does nothing.
    pub fn resync(&self, namespace: &str) {
        self.resyncer()(namespace);
    }

    /// A function that does what [`resync`](Self::resync) does, for use from elsewhere.
    pub fn resyncer(&self) -> impl Fn(&str) + Clone + Send + Sync + use<> {
        let (dispatcher, id) = (self.manager.0.dispatcher.clone(), self.id);
        move |namespace| dispatcher.update(|machine, now| machine.resync(id, namespace, now))
    }

    /// Resyncs a tenant whenever one of its objects in `cache` changes.
    pub fn depend_on<T: Send + Sync + 'static>(&self, cache: &Cache<T>) {
        self.depend_on_some(cache, |change| Some(change.namespace.to_string()));
    }

    /// Resyncs the tenant, if any, that `affected` names for each change in `cache`.
    pub fn depend_on_some<T: Send + Sync + 'static>(
        &self,
        cache: &Cache<T>,
        affected: impl Fn(&Change<T>) -> Option<String> + Send + Sync + 'static,
    ) {
        let resync = self.resyncer();
        let listener =
            cache.on_change(move |change| affected(change).iter().for_each(|name| resync(name)));
        self.listeners.lock().push(listener);
    }

    /// Declares objects in `cache` as made by this part. `tenant_of` names the tenant that an object
    /// was made for; it gives `None` for another part's objects, and for those being deleted.
    ///
    /// A change to one resyncs its tenant. One whose namespace is not a tenant gets `remove` called
    /// for it, once a live read has confirmed that: so a departure during an outage is cleaned up.
    pub fn own<T: Send + Sync + 'static>(
        &self,
        cache: &Cache<T>,
        tenant_of: impl Fn(&str, &T) -> Option<String> + Send + Sync + 'static,
    ) {
        let (manager, id, resync) = (self.manager.clone(), self.id, self.resyncer());
        self.listeners.lock().push(cache.follow(move |change| {
            let owner = |object: &Option<Arc<T>>| tenant_of(&change.namespace, object.as_ref()?);
            let (before, after) = (owner(&change.old), owner(&change.new));
            before.iter().chain(&after).for_each(|tenant| resync(tenant));
            let appeared = after.filter(|_| before.is_none() && manager.0.removes);
            if let Some(tenant) =
                appeared.filter(|name| !manager.phase(name).is_some_and(Phase::is_tenant))
            {
                manager.0.suspects.push((id, tenant.into()));
            }
        }));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.manager.0.dispatcher.unsubscribe(self.id);
    }
}
