//! The write side of the table: for each claim, the route that serves it and the routes it shadows.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::ownership::{HostScopes, Hosts};
use super::rule::{Claim, sorted_set};
use super::{Conflict, Route};

/// A route with its namespace. The order is precedence: oldest first, then by namespace and name.
pub(crate) struct IndexedRoute<T> {
    pub namespace: Arc<str>,
    pub route: Route<T>,
    /// `None` if the tenant may not use the route's host.
    scopes: Option<HostScopes>,
}

/// A change in the route, or the version of a route, that serves a claim.
pub(crate) struct HolderChange<T> {
    pub claim: Claim,
    pub from: Option<Arc<IndexedRoute<T>>>,
    pub to: Option<Arc<IndexedRoute<T>>>,
}

pub(crate) struct Claims<T> {
    /// Each tenant's routes, sorted by name.
    tenants: HashMap<Arc<str>, Vec<Arc<IndexedRoute<T>>>>,
    queues: HashMap<Claim, BTreeSet<Arc<IndexedRoute<T>>>>,
    route_count: usize,
}

impl<T> Claims<T> {
    pub fn new() -> Self {
        Self { tenants: HashMap::new(), queues: HashMap::new(), route_count: 0 }
    }

    pub fn route_count(&self) -> usize {
        self.route_count
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.tenants.is_empty() && self.queues.is_empty()
    }

    /// Recomputes which hosts each route matches, after host ownership has changed.
    pub fn apply_hosts(&mut self, hosts: &Hosts) -> Vec<HolderChange<T>> {
        let moves = |indexed: &Arc<IndexedRoute<T>>| {
            indexed.scopes != hosts.scopes(&indexed.namespace, indexed.route.rule.host()).ok()
        };
        let copy = |(tenant, routes): (&Arc<str>, &Vec<Arc<IndexedRoute<T>>>)| {
            (tenant.clone(), routes.iter().map(|indexed| indexed.route.clone()).collect())
        };
        let moved = self.tenants.iter().filter(|(_, routes)| routes.iter().any(moves));
        let moved: Vec<_> = moved.map(copy).collect();
        moved
            .into_iter()
            .flat_map(|(tenant, routes)| self.replace(&tenant, routes, hosts))
            .collect()
    }

    #[expect(clippy::mutable_key_type, reason = "a regex's cache is no part of a key")]
    pub fn replace(
        &mut self,
        namespace: &str,
        mut routes: Vec<Route<T>>,
        hosts: &Hosts,
    ) -> Vec<HolderChange<T>> {
        let namespace = Arc::<str>::from(namespace);
        routes.sort_by(|a, b| a.name.cmp(&b.name));
        routes.dedup_by(|a, b| a.name == b.name);
        let old = self.tenants.remove(&namespace).unwrap_or_default();
        let place = |route: Route<T>| {
            let scopes = hosts.scopes(&namespace, route.rule.host()).ok();
            match find(&old, &route.name) {
                Some(indexed) if indexed.scopes == scopes && is_same(&indexed.route, &route) => {
                    indexed.clone()
                }
                _ => Arc::new(IndexedRoute { namespace: namespace.clone(), route, scopes }),
            }
        };
        let new: Vec<_> = routes.into_iter().map(place).collect();

        let mut earlier_holders = HashMap::new();
        for (routes, others, joins) in [(&old, &new, false), (&new, &old, true)] {
            for indexed in routes {
                if find(others, &indexed.route.name).is_some_and(|kept| Arc::ptr_eq(kept, indexed))
                {
                    continue;
                }
                for claim in indexed.claims() {
                    let queue = self.queues.entry(claim.clone()).or_default();
                    earlier_holders.entry(claim).or_insert_with(|| queue.first().cloned());
                    if joins {
                        queue.insert(indexed.clone());
                    } else {
                        queue.remove(indexed);
                    }
                }
            }
        }
        self.route_count = self.route_count - old.len() + new.len();
        if !new.is_empty() {
            self.tenants.insert(namespace, new);
        }
        earlier_holders
            .into_iter()
            .filter_map(|(claim, from)| self.holder_change(claim, from))
            .collect()
    }

    /// Drops a claim's queue if it is empty, and returns the change of holder, if any.
    fn holder_change(
        &mut self,
        claim: Claim,
        from: Option<Arc<IndexedRoute<T>>>,
    ) -> Option<HolderChange<T>> {
        let Entry::Occupied(queue) = self.queues.entry(claim.clone()) else { return None };
        let to = queue.get().first().cloned();
        if to.is_none() {
            queue.remove();
        }
        let changed = from.as_ref().map(Arc::as_ptr) != to.as_ref().map(Arc::as_ptr);
        changed.then_some(HolderChange { claim, from, to })
    }

    /// The routes that make a claim, its holder first.
    pub fn queue(&self, claim: &Claim) -> impl Iterator<Item = &IndexedRoute<T>> {
        self.queues.get(claim).into_iter().flatten().map(|indexed| &**indexed)
    }

    /// `rank` is an index into the route's [host scopes](IndexedRoute::host_scopes).
    pub fn conflict(&self, namespace: &str, name: &str, rank: usize) -> Option<Conflict> {
        let indexed = find(self.tenants.get(namespace)?, name)?;
        let scope = indexed.host_scopes().nth(rank)?;
        let lost = |claim: Claim| {
            let holder = self.queues.get(&claim)?.first()?;
            (holder != indexed).then_some((claim.method?, holder))
        };
        let (methods, holders): (Vec<_>, Vec<_>) =
            indexed.route.rule.claims(scope).filter_map(lost).unzip();
        let neighbour = holders.into_iter().filter(|holder| *holder.namespace == *namespace).min();
        (!methods.is_empty()).then(|| Conflict {
            methods: sorted_set(methods),
            winner: neighbour.map(|holder| holder.route.name.clone()),
        })
    }
}

fn find<'a, T>(routes: &'a [Arc<IndexedRoute<T>>], name: &str) -> Option<&'a Arc<IndexedRoute<T>>> {
    routes.get(routes.binary_search_by(|indexed| indexed.route.name.as_str().cmp(name)).ok()?)
}

fn is_same<T>(a: &Route<T>, b: &Route<T>) -> bool {
    (a.created, a.is_protected) == (b.created, b.is_protected)
        && a.rule == b.rule
        && Arc::ptr_eq(&a.target, &b.target)
}

impl<T> IndexedRoute<T> {
    /// The scopes of the route's claims: its tenant's own hosts, then the shared hosts.
    fn host_scopes(&self) -> impl Iterator<Item = Option<&Arc<str>>> {
        let host_scopes = self.scopes.map(|HostScopes { own, shared }| {
            [own.then_some(Some(&self.namespace)), shared.then_some(None)]
        });
        host_scopes.into_iter().flatten().flatten()
    }

    fn claims(&self) -> impl Iterator<Item = Claim> {
        let Route { rule, is_protected, .. } = &self.route;
        let is_exposed = *is_protected && self.scopes.is_some_and(|scopes| scopes.shared);
        let protected =
            is_exposed.then(|| rule.claims(Some(&self.namespace))).into_iter().flatten();
        let protected = protected.map(|claim| Claim { is_protected: true, ..claim });
        self.host_scopes().flat_map(|scope| rule.claims(scope)).chain(protected)
    }

    fn precedence(&self) -> (Timestamp, &str, &str) {
        (self.route.created, &self.namespace, &self.route.name)
    }
}

impl<T> Ord for IndexedRoute<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.precedence().cmp(&other.precedence())
    }
}

impl<T> PartialOrd for IndexedRoute<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for IndexedRoute<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for IndexedRoute<T> {}
