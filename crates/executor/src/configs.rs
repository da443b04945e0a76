//! Tenants' Secrets and ConfigMaps, watched only while a function in use refers to one.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt};
use ns_lifecycle::{Cache, KeyQueue, Listener, WatchScope, Watches};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use workload::digest;

/// All that is kept of one: never its values.
#[derive(Debug, PartialEq)]
pub struct Content {
    pub resource_version: String,
    pub digest: String,
}

#[derive(Clone, Debug)]
pub enum Listing {
    Pending,
    Failed(String),
    Done,
}

/// One tenant's watches. They end when the last holder lets go.
pub struct TenantConfigs {
    pub secrets: Cache<Content>,
    pub config_maps: Cache<Content>,
    listing: Arc<Mutex<Listing>>,
    _listeners: [Listener; 2],
    _task: AbortOnDropHandle<()>,
}

impl TenantConfigs {
    pub fn listing(&self) -> Listing {
        self.listing.lock().clone()
    }
}

pub struct Configs {
    client: Client,
    tenants: Mutex<HashMap<Arc<str>, Weak<TenantConfigs>>>,
    /// Tenants in which a content, or the listing, has changed.
    pub changed: Arc<KeyQueue<Arc<str>>>,
}

impl Configs {
    pub fn new(client: Client) -> Self {
        Self { client, tenants: Mutex::default(), changed: Arc::default() }
    }

    /// The watches, if somebody holds them.
    pub fn peek(&self, tenant: &str) -> Option<Arc<TenantConfigs>> {
        self.tenants.lock().get(tenant)?.upgrade()
    }

    pub fn hold(&self, tenant: &Arc<str>) -> Arc<TenantConfigs> {
        let mut tenants = self.tenants.lock();
        tenants.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let configs = Arc::new(self.watch(tenant));
            tenants.retain(|_, configs| configs.strong_count() > 0);
            tenants.insert(tenant.clone(), Arc::downgrade(&configs));
            configs
        })
    }

    fn watch(&self, tenant: &Arc<str>) -> TenantConfigs {
        // Apart from the server's own watches: one tenant's trouble is not the server's health.
        let watches = Watches::new(self.client.clone(), WatchScope::Cluster);
        let secrets =
            watches.watch_api(Api::namespaced(watches.client(), tenant), None, |secret: Secret| {
                Content {
                    digest: digest(&secret.data),
                    resource_version: secret.resource_version().unwrap_or_default(),
                }
            });
        let config_maps =
            watches.watch_api(Api::namespaced(watches.client(), tenant), None, |map: ConfigMap| {
                Content {
                    digest: digest(&(&map.data, &map.binary_data)),
                    resource_version: map.resource_version().unwrap_or_default(),
                }
            });
        let (changed, name) = (self.changed.clone(), tenant.clone());
        let notify = move || changed.push(name.clone());
        let listeners = [&secrets, &config_maps].map(|cache| {
            let notify = notify.clone();
            cache.on_change(move |_| notify())
        });
        let listing = Arc::new(Mutex::new(Listing::Pending));
        let (state, first, second) = (listing.clone(), secrets.clone(), config_maps.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = tokio::try_join!(first.try_listed(), second.try_listed()) {
                *state.lock() = Listing::Failed(error.to_string());
                notify();
                watches.listed().await;
            }
            *state.lock() = Listing::Done;
            notify();
        });
        TenantConfigs {
            secrets,
            config_maps,
            listing,
            _listeners: listeners,
            _task: AbortOnDropHandle::new(task),
        }
    }
}
