//! The cache that a watch fills.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    index::Change,
    reflector::Health,
    store::{Listener, Store},
};
use crate::Scope;

/// Enough for a watch to list again after its version has expired.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A watch that has never managed to list, or not since the tenant joined.
#[derive(Debug, thiserror::Error)]
#[error("cannot list {kind}: {cause}")]
pub struct WatchFailed {
    kind: String,
    cause: Arc<str>,
}

/// Starts the reflector of one namespace.
pub(super) type StartReflector =
    dyn Fn(Arc<str>, watch::Sender<Health>) -> BoxFuture<'static, ()> + Send + Sync;

pub(super) struct RunningReflector {
    pub health: watch::Receiver<Health>,
    pub _task: AbortOnDropHandle<()>,
}

type ReflectorsByNamespace = Mutex<HashMap<Arc<str>, (RunningReflector, CancellationToken)>>;

pub(super) enum Reflectors {
    One(RunningReflector),
    PerNamespace { start: Box<StartReflector>, running: Arc<ReflectorsByNamespace> },
}

pub(super) struct Source {
    pub kind: String,
    pub reflectors: Reflectors,
}

impl Source {
    /// The health of the cache's single reflector. `None` if there is one for each namespace.
    pub fn shared_health(&self) -> Option<watch::Receiver<Health>> {
        match &self.reflectors {
            Reflectors::One(reflector) => Some(reflector.health.clone()),
            Reflectors::PerNamespace { .. } => None,
        }
    }

    pub async fn listed(&self) {
        if let Some(mut health) = self.shared_health() {
            // The reflector stops only when the cache is dropped, and the caller holds the cache.
            let _ = health.wait_for(|health| health.listed).await;
        }
    }

    pub fn reflector_count(&self) -> usize {
        match &self.reflectors {
            Reflectors::One(_) => 1,
            Reflectors::PerNamespace { running, .. } => running.lock().len(),
        }
    }
}

/// The objects of one kind, reduced to the fields in use. Clones share one cache, whose watches end
/// when the last clone is dropped.
pub struct Cache<T> {
    pub(super) store: Arc<Store<T>>,
    pub(super) source: Arc<Source>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), source: self.source.clone() }
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// One object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.store.index.get(namespace, name)
    }

    /// The objects of a namespace, sorted by name.
    pub fn list(&self, namespace: &str) -> Vec<Arc<T>> {
        self.store.index.list(namespace)
    }

    /// How many objects a namespace has.
    pub fn count(&self, namespace: &str) -> usize {
        self.store.index.count(namespace)
    }

    /// Calls back on each change from now on. The callback runs on the watch's task: it must be
    /// quick, and must not register a listener on this cache.
    pub fn on_change(&self, callback: impl Fn(&Change<T>) + Send + Sync + 'static) -> Listener {
        self.store.listen(Arc::new(callback), false)
    }

    /// Like [`on_change`](Self::on_change), but first reports each existing object as added.
    pub fn follow(&self, callback: impl Fn(&Change<T>) + Send + Sync + 'static) -> Listener {
        self.store.listen(Arc::new(callback), true)
    }

    /// Resolves after the first complete list; at once for a cache that is filled per tenant.
    pub async fn listed(&self) {
        self.source.listed().await;
    }

    /// Whether this namespace has been listed and its watch is up, so that a missing object is
    /// really missing.
    pub fn is_current(&self, namespace: &str) -> bool {
        self.has_health(namespace, |health| health.listed && health.error.is_none())
    }

    /// Whether the kind of an [optional](crate::Watches::watch_optional) watch is not installed.
    pub fn is_absent(&self, namespace: &str) -> bool {
        self.has_health(namespace, |health| health.is_absent)
    }

    fn has_health(&self, namespace: &str, check: impl Fn(&Health) -> bool) -> bool {
        let holds = |reflector: &RunningReflector| check(&reflector.health.borrow());
        match &self.source.reflectors {
            Reflectors::One(reflector) => holds(reflector),
            Reflectors::PerNamespace { running, .. } => {
                running.lock().get(namespace).is_some_and(|(reflector, _)| holds(reflector))
            }
        }
    }
}

impl<T: PartialEq + Send + Sync + 'static> Cache<T> {
    /// Waits until the objects of `namespace` have been listed. Call it before reading the cache in
    /// a subscriber. In [namespace scope](crate::WatchScope::Namespace) it also starts the watch,
    /// which ends once the tenant of `scope` has been removed.
    ///
    /// A watch that broke before the tenant joined must catch up first, because the cache may still
    /// hold the objects of an earlier namespace of the same name.
    pub async fn open(&self, scope: &Scope, namespace: &str) -> Result<(), WatchFailed> {
        let mut health = match &self.source.reflectors {
            Reflectors::One(reflector) => reflector.health.clone(),
            Reflectors::PerNamespace { start, running } => {
                self.reflector_for(scope, namespace.into(), start, running)
            }
        };
        self.first_list(health.clone()).await?;
        let predates = |health: &Health| {
            health.stale_since.zip(scope.joined).is_some_and(|(stale, joined)| stale <= joined)
        };
        if predates(&health.borrow()) {
            let _ = timeout(CATCH_UP_TIMEOUT, health.wait_for(|health| !predates(health))).await;
        }
        let health = health.borrow();
        match health.error.clone().filter(|_| predates(&health)) {
            Some(cause) => Err(WatchFailed { kind: self.source.kind.clone(), cause }),
            None => Ok(()),
        }
    }

    /// Like [`listed`](Self::listed), but gives up as soon as a list has failed.
    pub async fn try_listed(&self) -> Result<(), WatchFailed> {
        match self.source.shared_health() {
            Some(health) => self.first_list(health).await,
            None => Ok(()),
        }
    }

    async fn first_list(&self, mut health: watch::Receiver<Health>) -> Result<(), WatchFailed> {
        let cause = match health
            .wait_for(|health| health.listed || health.error.is_some())
            .await
            .as_deref()
        {
            Ok(Health { listed: true, .. }) => return Ok(()),
            Ok(Health { error: Some(error), .. }) => error.clone(),
            _ => "the watch has ended".into(),
        };
        Err(WatchFailed { kind: self.source.kind.clone(), cause })
    }

    fn reflector_for(
        &self,
        scope: &Scope,
        namespace: Arc<str>,
        start: &StartReflector,
        reflectors: &Arc<ReflectorsByNamespace>,
    ) -> watch::Receiver<Health> {
        let mut running = reflectors.lock();
        if let Some((reflector, _)) =
            running.get(&namespace).filter(|(_, ended)| !ended.is_cancelled())
        {
            return reflector.health.clone();
        }
        let (sender, health) = watch::channel(Health::default());
        let (reflector, ended) =
            (start(namespace.clone(), sender), scope.cancel_on_removal.clone());
        let (store, reflectors, key) =
            (self.store.clone(), Arc::downgrade(reflectors), namespace.clone());
        let task = tokio::spawn(async move {
            ended.run_until_cancelled(reflector).await;
            let Some(reflectors) = reflectors.upgrade() else { return };
            store.write(|index| {
                let mut running = reflectors.lock();
                // If the tenant has already returned, its new reflector owns the entries.
                if running.get(&key).is_some_and(|(_, ended)| !ended.is_cancelled()) {
                    return Vec::new();
                }
                running.remove(&key);
                index.replace(Some(&key), Vec::new())
            });
        });
        let reflector =
            RunningReflector { health: health.clone(), _task: AbortOnDropHandle::new(task) };
        running.insert(namespace, (reflector, scope.cancel_on_removal.clone()));
        health
    }
}
