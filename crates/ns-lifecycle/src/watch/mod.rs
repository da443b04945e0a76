//! Watches and caches for any kind.

mod cache;
mod index;
mod reflector;
mod store;
#[cfg(test)]
mod tests;

use std::{
    error::Error,
    fmt::Debug,
    sync::{Arc, Weak},
};

use futures::FutureExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{
    cache::{Reflectors, RunningReflector, Source},
    reflector::{Health, Reflector},
    store::Store,
};
use crate::WatchScope;
pub use cache::{Cache, WatchFailed};
pub use index::Change;
#[cfg(test)]
pub(crate) use index::Index;
pub use reflector::needs_relist;
pub use store::Listener;

/// Creates [`Cache`]s, and tracks the health of their watches.
///
/// A watch lists once, and after a disconnect resumes from its last resourceVersion, with backoff.
/// It lists again only when the server asks for it. One object that cannot be parsed would fail
/// every list, so kinds that tenants write need a type that always parses.
#[derive(Clone)]
pub struct Watches {
    client: Client,
    scope: WatchScope,
    sources: Arc<Mutex<Vec<Weak<Source>>>>,
}

impl Watches {
    /// Starts no watch yet.
    pub fn new(client: Client, scope: WatchScope) -> Self {
        Self { client, scope, sources: Arc::default() }
    }

    /// The client that the watches use.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Watches a kind in tenants' namespaces, according to the [`WatchScope`]. `project` picks the
    /// fields to keep, and listeners are called only when those change. `labels` is a label
    /// selector.
    pub fn watch<K, T>(
        &self,
        labels: Option<&str>,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        self.watch_tenants(labels, false, project)
    }

    /// Like [`watch`](Self::watch), for a kind whose CRD may not be installed. The cache is empty
    /// until it is.
    pub fn watch_optional<K, T>(&self, project: impl Fn(K) -> T + Send + Sync + 'static) -> Cache<T>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        self.watch_tenants(None, true, project)
    }

    fn watch_tenants<K, T>(
        &self,
        labels: Option<&str>,
        is_optional: bool,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        if self.scope == WatchScope::Cluster {
            return self.watch_selected(
                Api::all(self.client()),
                labels,
                None,
                is_optional,
                project,
            );
        }
        let store = Arc::<Store<T>>::default();
        let (client, labels, project) =
            (self.client(), labels.map(str::to_owned), Arc::new(project));
        let shared = store.clone();
        let start = Box::new(move |namespace: Arc<str>, health| {
            let api = Api::namespaced(client.clone(), &namespace);
            let (labels, project, store) = (labels.clone(), project.clone(), shared.clone());
            let within = Some(namespace);
            Reflector { api, within, labels, fields: None, is_optional, project, store, health }
                .run()
                .boxed()
        });
        self.register::<K, T>(store, Reflectors::PerNamespace { start, running: Arc::default() })
    }

    /// Watches exactly what `api` covers, whatever the [`WatchScope`].
    pub fn watch_api<K, T>(
        &self,
        api: Api<K>,
        labels: Option<&str>,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        self.watch_selected(api, labels, None, false, project)
    }

    /// Watches one object, which needs RBAC permissions for that name only.
    pub fn watch_one<K, T>(
        &self,
        api: Api<K>,
        name: &str,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        self.watch_selected(api, None, Some(format!("metadata.name={name}")), false, project)
    }

    fn watch_selected<K, T>(
        &self,
        api: Api<K>,
        labels: Option<&str>,
        fields: Option<String>,
        is_optional: bool,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        let store = Arc::<Store<T>>::default();
        let (sender, health) = watch::channel(Health::default());
        let (labels, project) = (labels.map(str::to_owned), Arc::new(project));
        let reflector = Reflector {
            api,
            within: None,
            labels,
            fields,
            is_optional,
            project,
            store: store.clone(),
            health: sender,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(reflector.run()));
        self.register::<K, T>(store, Reflectors::One(RunningReflector { health, _task: task }))
    }

    /// Resolves once every watch, except the per-tenant ones, has completed a list.
    pub async fn listed(&self) {
        for source in self.sources() {
            source.listed().await;
        }
    }

    /// A line for each stale watch, with the cause. Per-tenant watches are left out, because their
    /// errors show in the tenant's status.
    pub fn stale(&self) -> Vec<String> {
        let staleness = |source: Arc<Source>| match &*source.shared_health()?.borrow() {
            Health { error: Some(error), .. } => Some(format!("{}: {error}", source.kind)),
            Health { listed: false, .. } => Some(format!("{}: not listed yet", source.kind)),
            Health { .. } => None,
        };
        self.sources().into_iter().filter_map(staleness).collect()
    }

    /// How many watches are running.
    pub fn count(&self) -> usize {
        self.sources().iter().map(|source| source.reflector_count()).sum()
    }

    fn sources(&self) -> Vec<Arc<Source>> {
        self.sources.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn register<K: Resource<DynamicType = ()>, T>(
        &self,
        store: Arc<Store<T>>,
        reflectors: Reflectors,
    ) -> Cache<T> {
        let source = Arc::new(Source { kind: K::plural(&()).into_owned(), reflectors });
        let mut sources = self.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(Arc::downgrade(&source));
        Cache { store, source }
    }
}

/// Formats an error and its causes on one line. An API server error is shown as its message only,
/// without the debug dump that kube adds.
pub fn describe_error(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |error| (*error).source()) {
        let refusal = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.message.clone()),
            _ => None,
        };
        let text = refusal.clone().unwrap_or_else(|| cause.to_string());
        if !line.contains(&text) {
            line.push_str(if line.is_empty() { "" } else { ": " });
            line.push_str(&text);
        }
        if refusal.is_some() {
            break;
        }
    }
    line
}
