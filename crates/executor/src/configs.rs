//! Tenants' Secrets and ConfigMaps, each watched only while a function in use or a connector needs it.

use std::{
    collections::HashMap,
    fmt::Debug,
    sync::{Arc, Weak},
};

use fission_api::{ConfigKind, FunctionSpec};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client, Resource, ResourceExt};
use ns_lifecycle::{Cache, KeyQueue, Listener, WatchScope, Watches};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;
use workload::digest;

/// Each watch takes a connection. Beyond this many, a tenant's other objects share one watch per
/// kind.
const MAX_WATCHES_PER_TENANT: usize = 32;

/// What is cached of a Secret or ConfigMap. Its values are never kept.
#[derive(Debug, PartialEq)]
pub struct Content {
    pub resource_version: String,
    pub digest: String,
}

#[derive(Clone, Debug)]
enum Listing {
    Pending,
    Failed(String),
    Done,
}

/// A running watch, which stops when its last `Arc` is dropped.
pub struct Watch {
    cache: Cache<Content>,
    listing: Arc<Mutex<Listing>>,
    _listener: Listener,
    _task: AbortOnDropHandle<()>,
}

/// A tenant's watches, by kind and name. A watch with no name covers every object of its kind.
type TenantWatches = HashMap<(ConfigKind, Option<String>), Weak<Watch>>;

pub struct Configs {
    client: Client,
    tenants: Mutex<HashMap<Arc<str>, TenantWatches>>,
    /// Tenants in which a watched object has changed, or a watch's initial list has succeeded or
    /// failed.
    pub changed: Arc<KeyQueue<Arc<str>>>,
}

fn find(watches: &TenantWatches, kind: ConfigKind, name: &str) -> Option<Arc<Watch>> {
    let names = [Some(name.to_owned()), None];
    names.into_iter().find_map(|name| watches.get(&(kind, name))?.upgrade())
}

impl Configs {
    pub fn new(client: Client) -> Self {
        Self { client, tenants: Mutex::default(), changed: Arc::default() }
    }

    /// Returns `None` until a watch on the object is held and has finished its initial list. The
    /// error says why the list failed.
    pub fn get(
        &self,
        tenant: &str,
        kind: ConfigKind,
        name: &str,
    ) -> Option<Result<Option<Arc<Content>>, String>> {
        let watch = find(self.tenants.lock().get(tenant)?, kind, name)?;
        let listing = watch.listing.lock().clone();
        match listing {
            Listing::Pending => None,
            Listing::Failed(cause) => Some(Err(cause)),
            Listing::Done => Some(Ok(watch.cache.get(tenant, name))),
        }
    }

    /// Watches every Secret and ConfigMap that the function refers to, until the result is dropped.
    pub fn hold(&self, tenant: &Arc<str>, spec: &FunctionSpec) -> Vec<Arc<Watch>> {
        spec.configs().map(|(kind, name)| self.hold_one(tenant, kind, name)).collect()
    }

    pub fn hold_one(&self, tenant: &Arc<str>, kind: ConfigKind, name: &str) -> Arc<Watch> {
        let mut tenants = self.tenants.lock();
        if let Some(watch) = tenants.get(tenant).and_then(|watches| find(watches, kind, name)) {
            return watch;
        }
        tenants.retain(|_, watches| {
            watches.retain(|_, watch| watch.strong_count() > 0);
            !watches.is_empty()
        });
        let watches = tenants.entry(tenant.clone()).or_default();
        let name = (watches.len() < MAX_WATCHES_PER_TENANT).then_some(name);
        let watch = Arc::new(match kind {
            ConfigKind::Secret => self.watch(tenant, name, |secret: &Secret| digest(&secret.data)),
            ConfigKind::ConfigMap => {
                self.watch(tenant, name, |map: &ConfigMap| digest(&(&map.data, &map.binary_data)))
            }
        });
        watches.insert((kind, name.map(str::to_owned)), Arc::downgrade(&watch));
        watch
    }

    fn watch<K>(&self, tenant: &Arc<str>, name: Option<&str>, digest: fn(&K) -> String) -> Watch
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        // Kept apart from the server's own watches, so that one tenant's failed watch does not make
        // the server unready.
        let watches = Watches::new(self.client.clone(), WatchScope::Cluster);
        let api = Api::namespaced(watches.client(), tenant);
        let project = move |object: K| Content {
            digest: digest(&object),
            resource_version: object.resource_version().unwrap_or_default(),
        };
        let cache = match name {
            // The tenant chooses the name, so replace the characters that are special in a field
            // selector.
            Some(name) => {
                watches.watch_one(api, &name.replace([',', '=', '\\', '/', '%'], "_"), project)
            }
            None => watches.watch_api(api, None, project),
        };
        let (changed, tenant) = (self.changed.clone(), tenant.clone());
        let notify = move || changed.push(tenant.clone());
        let listing = Arc::new(Mutex::new(Listing::Pending));
        let (state, listed, on_change) = (listing.clone(), cache.clone(), notify.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = listed.try_listed().await {
                *state.lock() = Listing::Failed(error.to_string());
                notify();
                listed.listed().await;
            }
            *state.lock() = Listing::Done;
            notify();
        });
        Watch {
            _listener: cache.on_change(move |_| on_change()),
            _task: AbortOnDropHandle::new(task),
            cache,
            listing,
        }
    }
}
