//! The operator's settings for tenants: limits, suspension and hosts.
//!
//! They come from a ConfigMap in the install's namespace, and apply without a restart. The leading
//! executor copies the settings in effect to a second ConfigMap. So a process that starts while the
//! first has an invalid edit gets the same last valid settings as the running processes.

mod record;
mod snapshot;
mod tenant;
#[cfg(test)]
mod tests;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use ns_lifecycle::{Cache, NamespaceManager, Subscription, Watches};
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::Metrics;
pub use model::Limit;
pub use snapshot::{Keys, Rejection, TenantConfigSnapshot};
pub use tenant::TenantConfig;
pub use values::host_name;

pub const CONFIG_MAP: &str = "fissile-tenants";
const ACCEPTED_CONFIG_MAP: &str = "fissile-tenants-accepted";

/// The limits that each tenant is hitting in this process.
pub(crate) type LimitsReached = BTreeMap<Arc<str>, BTreeSet<Limit>>;

#[derive(PartialEq)]
struct Source {
    version: usize,
    keys: Keys,
}

impl Source {
    fn of(map: ConfigMap) -> Self {
        let version = map.metadata.resource_version.and_then(|version| version.parse().ok());
        let mut keys = map.data.unwrap_or_default();
        // kubectl puts a file that is not UTF-8 in `binaryData`. It is rejected like any invalid
        // text.
        let binary = map.binary_data.into_iter().flatten();
        keys.extend(binary.map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into())));
        Self { version: version.unwrap_or(0), keys }
    }
}

struct Shared {
    namespace: String,
    written: Cache<Source>,
    accepted: Cache<Source>,
    snapshot: ArcSwap<TenantConfigSnapshot>,
    /// The resourceVersion of the ConfigMap that was last read.
    version: AtomicUsize,
    loaded: CancellationToken,
    changes: watch::Sender<()>,
    reached: watch::Sender<LimitsReached>,
}

/// The settings in effect, kept up to date. Clones share them.
#[derive(Clone)]
pub struct TenantConfigs {
    shared: Arc<Shared>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl TenantConfigs {
    /// Follows the settings of the install in `namespace`. It needs no [`Server`](crate::Server).
    pub fn watch(watches: &Watches, namespace: &str, tenant_domain: Option<&str>) -> Self {
        let watch = |name| {
            watches.watch_one(Api::namespaced(watches.client(), namespace), name, Source::of)
        };
        let shared = Arc::new(Shared {
            namespace: namespace.to_owned(),
            written: watch(CONFIG_MAP),
            accepted: watch(ACCEPTED_CONFIG_MAP),
            snapshot: ArcSwap::from_pointee(TenantConfigSnapshot::new(tenant_domain)),
            version: AtomicUsize::new(0),
            loaded: CancellationToken::new(),
            changes: watch::Sender::default(),
            reached: watch::Sender::default(),
        });
        let task = AbortOnDropHandle::new(tokio::spawn(shared.clone().follow()));
        Self { shared, _task: Arc::new(task) }
    }

    /// Resolves once the settings have been read. Until then they are the built-in defaults.
    pub async fn loaded(&self) {
        self.shared.loaded.cancelled().await;
    }

    /// One tenant's settings, read without a lock.
    pub fn of(&self, namespace: &str) -> Arc<TenantConfig> {
        self.shared.snapshot.load().of(namespace).clone()
    }

    pub fn snapshot(&self) -> Arc<TenantConfigSnapshot> {
        self.shared.snapshot.load_full()
    }

    /// Signals when any tenant's settings may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.shared.changes.subscribe()
    }

    /// Calls `on_edit` with the old and new settings after each edit. The future never resolves.
    pub fn follow<F: FnMut(&TenantConfigSnapshot, &TenantConfigSnapshot)>(
        &self,
        mut on_edit: F,
    ) -> impl Future<Output = ()> + use<F> {
        let (this, mut changes, mut snapshot) = (self.clone(), self.changes(), self.snapshot());
        async move {
            // `this` holds the sender, so this cannot fail.
            while changes.changed().await.is_ok() {
                let before = std::mem::replace(&mut snapshot, this.snapshot());
                on_edit(&before, &snapshot);
            }
        }
    }

    /// Resyncs each tenant that is suspended or resumed. The future never resolves.
    pub fn follow_suspensions(
        &self,
        manager: &NamespaceManager,
        subscription: &Subscription,
    ) -> impl Future<Output = ()> + use<> {
        let (manager, resync) = (manager.clone(), subscription.resyncer());
        self.follow(move |before, after| {
            let has_changed =
                |name: &&Arc<str>| before.of(name).suspended != after.of(name).suspended;
            manager.names().iter().filter(has_changed).for_each(|name| resync(name));
        })
    }

    /// Records whether a tenant is at a limit, for gRPC status. Pass `false` when the tenant
    /// leaves.
    pub fn set_limit_reached(&self, namespace: &str, limit: Limit, is_reached: bool) {
        let changed = self.shared.reached.send_if_modified(|tenants| {
            if is_reached {
                return tenants.entry(namespace.into()).or_default().insert(limit);
            }
            let Some(limits) = tenants.get_mut(namespace) else { return false };
            let removed = limits.remove(&limit);
            if limits.is_empty() {
                tenants.remove(namespace);
            }
            removed
        });
        if changed && is_reached {
            tracing::info!(
                parent: None,
                tenant = namespace,
                limit = limit.name(),
                "a tenant has reached a limit"
            );
        }
    }

    pub(crate) fn limits_reached(&self) -> watch::Receiver<LimitsReached> {
        self.shared.reached.subscribe()
    }

    pub fn add_metrics(&self, metrics: &Metrics) {
        let gauge = |name, help, read: fn(&Shared) -> usize| {
            let shared = self.shared.clone();
            metrics.gauge(name, help, move || read(&shared));
        };
        gauge("fissile_rejected_settings", "Invalid keys in the tenant settings.", |shared| {
            shared.snapshot.load().rejections().len()
        });
        gauge(
            "fissile_settings_version",
            "The resourceVersion of the tenant settings.",
            |shared| shared.version.load(Relaxed),
        );
        gauge("fissile_limited_tenants", "Tenants that are hitting a limit.", |shared| {
            shared.reached.borrow().len()
        });
    }
}

impl Shared {
    async fn follow(self: Arc<Self>) {
        let edited = Arc::new(Notify::new());
        let notify = edited.clone();
        let _listener = self.written.on_change(move |_| notify.notify_one());
        self.written.listed().await;
        self.accepted.listed().await;
        let mut snapshot = TenantConfigSnapshot::clone(&self.snapshot.load());
        if let Some(accepted) = self.accepted.get(&self.namespace, ACCEPTED_CONFIG_MAP) {
            snapshot = snapshot.edited(&accepted.keys);
        }
        loop {
            let written = self.written.get(&self.namespace, CONFIG_MAP);
            snapshot = match &written {
                Some(written) => snapshot.edited(&written.keys),
                None => snapshot.orphaned(CONFIG_MAP),
            };
            self.publish(&snapshot);
            self.version.store(written.map_or(0, |written| written.version), Relaxed);
            self.loaded.cancel();
            edited.notified().await;
        }
    }

    fn publish(&self, snapshot: &TenantConfigSnapshot) {
        let before = self.snapshot.load_full();
        if *before == *snapshot {
            return;
        }
        let is_new = |rejection: &&Rejection| !before.rejections().contains(rejection);
        for Rejection { key, cause } in snapshot.rejections().iter().filter(is_new) {
            tracing::error!(key, cause, "bad tenant settings; the last good ones stay in force");
        }
        self.snapshot.store(Arc::new(snapshot.clone()));
        self.changes.send_replace(());
    }
}
