//! Who holds each claim, and who waits behind them.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::ownership::{Hosts, Reach};
use super::rule::{Claim, sorted_set};
use super::{Conflict, Route};

/// A route with its namespace. The order is precedence: oldest first, then by namespace and name.
pub(crate) struct Placed<T> {
    pub namespace: Arc<str>,
    pub route: Route<T>,
    /// `None` if its host is refused.
    reach: Option<Reach>,
}

/// A claim that passes from one route, or one version of a route, to another.
pub(crate) struct Handover<T> {
    pub claim: Claim,
    pub from: Option<Arc<Placed<T>>>,
    pub to: Option<Arc<Placed<T>>>,
}

pub(crate) struct Claims<T> {
    /// Each tenant's routes, sorted by name.
    tenants: HashMap<Arc<str>, Vec<Arc<Placed<T>>>>,
    queues: HashMap<Claim, BTreeSet<Arc<Placed<T>>>>,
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

    /// Works out anew where each route answers.
    pub fn rehost(&mut self, hosts: &Hosts) -> Vec<Handover<T>> {
        let moves = |placed: &Arc<Placed<T>>| {
            placed.reach != hosts.reach(&placed.namespace, placed.route.rule.host()).ok()
        };
        let copy = |(tenant, routes): (&Arc<str>, &Vec<Arc<Placed<T>>>)| {
            (tenant.clone(), routes.iter().map(|placed| placed.route.clone()).collect())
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
    ) -> Vec<Handover<T>> {
        let namespace = Arc::<str>::from(namespace);
        routes.sort_by(|a, b| a.name.cmp(&b.name));
        routes.dedup_by(|a, b| a.name == b.name);
        let old = self.tenants.remove(&namespace).unwrap_or_default();
        let place = |route: Route<T>| {
            let reach = hosts.reach(&namespace, route.rule.host()).ok();
            match find(&old, &route.name) {
                Some(placed) if placed.reach == reach && is_same(&placed.route, &route) => {
                    placed.clone()
                }
                _ => Arc::new(Placed { namespace: namespace.clone(), route, reach }),
            }
        };
        let new: Vec<_> = routes.into_iter().map(place).collect();

        let mut earlier_holders = HashMap::new();
        for (routes, others, joins) in [(&old, &new, false), (&new, &old, true)] {
            for placed in routes {
                if find(others, &placed.route.name).is_some_and(|kept| Arc::ptr_eq(kept, placed)) {
                    continue;
                }
                for claim in placed.spaces().flat_map(|space| placed.route.rule.claims(space)) {
                    let queue = self.queues.entry(claim.clone()).or_default();
                    earlier_holders.entry(claim).or_insert_with(|| queue.first().cloned());
                    if joins {
                        queue.insert(placed.clone());
                    } else {
                        queue.remove(placed);
                    }
                }
            }
        }
        self.route_count = self.route_count - old.len() + new.len();
        if !new.is_empty() {
            self.tenants.insert(namespace, new);
        }
        earlier_holders.into_iter().filter_map(|(claim, from)| self.settle(claim, from)).collect()
    }

    /// Drops a claim's queue if it is empty, and tells whether its holder has changed.
    fn settle(&mut self, claim: Claim, from: Option<Arc<Placed<T>>>) -> Option<Handover<T>> {
        let Entry::Occupied(queue) = self.queues.entry(claim.clone()) else { return None };
        let to = queue.get().first().cloned();
        if to.is_none() {
            queue.remove();
        }
        let changed = from.as_ref().map(Arc::as_ptr) != to.as_ref().map(Arc::as_ptr);
        changed.then_some(Handover { claim, from, to })
    }

    /// The routes that make a claim, its holder first.
    pub fn queue(&self, claim: &Claim) -> impl Iterator<Item = &Placed<T>> {
        self.queues.get(claim).into_iter().flatten().map(|placed| &**placed)
    }

    /// `rank` counts the route's [spaces](Placed::spaces) from 0.
    pub fn conflict(&self, namespace: &str, name: &str, rank: usize) -> Option<Conflict> {
        let placed = find(self.tenants.get(namespace)?, name)?;
        let space = placed.spaces().nth(rank)?;
        let lost = |claim: Claim| {
            let holder = self.queues.get(&claim)?.first()?;
            (holder != placed).then_some((claim.method?, holder))
        };
        let (methods, holders): (Vec<_>, Vec<_>) =
            placed.route.rule.claims(space).filter_map(lost).unzip();
        let neighbour = holders.into_iter().filter(|holder| *holder.namespace == *namespace).min();
        (!methods.is_empty()).then(|| Conflict {
            methods: sorted_set(methods),
            winner: neighbour.map(|holder| holder.route.name.clone()),
        })
    }
}

fn find<'a, T>(routes: &'a [Arc<Placed<T>>], name: &str) -> Option<&'a Arc<Placed<T>>> {
    routes.get(routes.binary_search_by(|placed| placed.route.name.as_str().cmp(name)).ok()?)
}

fn is_same<T>(a: &Route<T>, b: &Route<T>) -> bool {
    a.created == b.created && a.rule == b.rule && Arc::ptr_eq(&a.target, &b.target)
}

impl<T> Placed<T> {
    /// Where it makes its claims: on its tenant's own hosts, then on the shared ones.
    fn spaces(&self) -> impl Iterator<Item = Option<&Arc<str>>> {
        let spaces = self.reach.map(|Reach { own, shared }| {
            [own.then_some(Some(&self.namespace)), shared.then_some(None)]
        });
        spaces.into_iter().flatten().flatten()
    }

    fn precedence(&self) -> (Timestamp, &str, &str) {
        (self.route.created, &self.namespace, &self.route.name)
    }
}

impl<T> Ord for Placed<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.precedence().cmp(&other.precedence())
    }
}

impl<T> PartialOrd for Placed<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Placed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Placed<T> {}
