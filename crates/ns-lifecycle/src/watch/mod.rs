//! One watch wrapper for every kind.

mod cache;
mod feed;
mod index;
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
    cache::{Feeds, RunningFeed, Source},
    feed::{Feed, Health},
    store::Store,
};
use crate::WatchScope;
pub use cache::{Cache, WatchFailed};
pub use index::Change;
#[cfg(test)]
pub(crate) use index::Index;
pub use store::Listener;

/// Makes [`Cache`]s, and knows how their watches are doing.
///
/// A watch lists once and resumes where it broke off, with backoff. It lists again only when the
/// server asks for it. One object that cannot be parsed would fail every list, so kinds that
/// tenants write need a type that always parses.
#[derive(Clone)]
pub struct Watches {
    client: Client,
    scope: WatchScope,
    sources: Arc<Mutex<Vec<Weak<Source>>>>,
}

impl Watches {
    /// Watches nothing yet.
    pub fn new(client: Client, scope: WatchScope) -> Self {
        Self { client, scope, sources: Arc::default() }
    }

    /// The client that the watches use.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Watches a kind that lives in tenants, by the [`WatchScope`]. `project` picks the fields to
    /// keep; listeners hear only of changes to those. `labels` is a label selector.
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
        if self.scope == WatchScope::Cluster {
            return self.watch_api(Api::all(self.client()), labels, project);
        }
        let store = Arc::<Store<T>>::default();
        let (client, labels, project) =
            (self.client(), labels.map(str::to_owned), Arc::new(project));
        let shared = store.clone();
        let start = Box::new(move |namespace: Arc<str>, health| {
            let api = Api::namespaced(client.clone(), &namespace);
            let (labels, project, store) = (labels.clone(), project.clone(), shared.clone());
            let within = Some(namespace);
            Feed { api, within, labels, fields: None, project, store, health }.run().boxed()
        });
        self.register::<K, T>(store, Feeds::PerNamespace { start, running: Arc::default() })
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
        self.watch_selected(api, labels, None, project)
    }

    /// Watches one object, which takes rights on that name only.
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
        self.watch_selected(api, None, Some(format!("metadata.name={name}")), project)
    }

    fn watch_selected<K, T>(
        &self,
        api: Api<K>,
        labels: Option<&str>,
        fields: Option<String>,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        let store = Arc::<Store<T>>::default();
        let (sender, health) = watch::channel(Health::default());
        let (labels, project) = (labels.map(str::to_owned), Arc::new(project));
        let feed = Feed {
            api,
            within: None,
            labels,
            fields,
            project,
            store: store.clone(),
            health: sender,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(feed.run()));
        self.register::<K, T>(store, Feeds::One(RunningFeed { health, _task: task }))
    }

    /// Resolves once every watch that is not a single tenant's has completed a list.
    pub async fn listed(&self) {
        for source in self.sources() {
            source.listed().await;
        }
    }

    /// A line for each watch that is behind, with the cause. A single tenant's watch is left out:
    /// its faults show in that tenant's status.
    pub fn stale(&self) -> Vec<String> {
        let complaint = |source: Arc<Source>| match &*source.lasting_health()?.borrow() {
            Health { error: Some(error), .. } => Some(format!("{}: {error}", source.kind)),
            Health { listed: false, .. } => Some(format!("{}: not listed yet", source.kind)),
            Health { .. } => None,
        };
        self.sources().into_iter().filter_map(complaint).collect()
    }

    /// How many watches are running.
    pub fn count(&self) -> usize {
        self.sources().iter().map(|source| source.feed_count()).sum()
    }

    fn sources(&self) -> Vec<Arc<Source>> {
        self.sources.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn register<K: Resource<DynamicType = ()>, T>(
        &self,
        store: Arc<Store<T>>,
        feeds: Feeds,
    ) -> Cache<T> {
        let source = Arc::new(Source { kind: K::plural(&()).into_owned(), feeds });
        let mut sources = self.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(Arc::downgrade(&source));
        Cache { store, source }
    }
}

/// An error and its causes on one line, for people. The API server's refusal is given in its own
/// words, without the dump that kube adds.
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
