//! Turns the events of watch caches into the scheduler's changes.

use std::sync::Arc;

use model::FunctionKey;
use ns_lifecycle::{Cache, KeyQueue, Listener};
use runtime::Peers;
use scheduler::Change;

use crate::{
    caches::{Caches, tenant_if_connectors_changed},
    definition::key_of,
};

type Changes = Arc<KeyQueue<Change>>;

pub fn listen(caches: &Caches, peers: &Peers, changes: &Changes) -> Vec<Listener> {
    let (placement, of_routers) = (caches.placement.clone(), changes.clone());
    vec![
        peers.on_change(move || of_routers.push(Change::Routers)),
        forward(&caches.environments, changes, |it| vec![Change::Tenant(it.namespace.clone())]),
        forward(&caches.packages, changes, |it| vec![Change::Tenant(it.namespace.clone())]),
        forward(&caches.versions.aliases, changes, |it| vec![Change::Tenant(it.namespace.clone())]),
        forward(&caches.versions.cache, changes, |event| {
            // A version is a function of its own, and may be the fallback of its Function.
            let versions = event.old.iter().chain(&event.new);
            let own = versions.clone().map(|it| key_of(&it.function));
            let owners = versions
                .map(|it| FunctionKey { uid: (*it.function_uid).into(), ..key_of(&it.function) });
            own.chain(owners).map(Change::Function).collect()
        }),
        forward(&caches.broker_triggers, changes, |event| {
            Vec::from_iter(tenant_if_connectors_changed(event).map(|it| Change::Tenant(it.into())))
        }),
        forward(&caches.functions, changes, |event| {
            event.old.iter().chain(&event.new).map(|it| Change::Function(key_of(it))).collect()
        }),
        forward(&caches.pods, changes, move |event| {
            let tenant = placement.tenant_of(&event.namespace);
            Change::of_pod(tenant, event.old.as_deref(), event.new.as_deref())
        }),
        forward(&caches.deployments.cache, changes, |event| {
            let owners = event.old.iter().chain(&event.new).filter_map(|it| it.function.clone());
            owners.map(Change::Function).collect()
        }),
    ]
}

fn forward<T: Send + Sync + 'static>(
    cache: &Cache<T>,
    changes: &Changes,
    translate: impl Fn(&ns_lifecycle::Change<T>) -> Vec<Change> + Send + Sync + 'static,
) -> Listener {
    let changes = changes.clone();
    cache.on_change(move |event| translate(event).into_iter().for_each(|it| changes.push(it)))
}
