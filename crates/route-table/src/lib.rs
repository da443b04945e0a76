//! The route table: which route serves a call, and which routes shadow one another. No I/O.
//!
//! ```text
//! HTTPTrigger --> Rule --> RegexBudget --> Table::set_tenant --> Claims (locked)
//!                                                                  | winners
//! request ----------------------------> Table::lookup <--------- Index (immutable)
//! ```
//!
//! A *claim* is a host, a path template and a method, which only one route can serve. Writers queue
//! every route under its claims, oldest first. Readers see only the head of each queue, in an
//! immutable index that a write replaces atomically. So a lookup takes no lock, and costs the same
//! whether one tenant or all of them declare a path.
//!
//! Routes compete within a *host scope*: there is one for each tenant's own hosts, and one for the
//! shared hosts. On those, a protected route also makes claims that only its own tenant competes
//! for, so that no other tenant can hide it.

mod budget;
mod claims;
mod explain;
mod host;
mod index;
mod matcher;
mod ownership;
mod protected;
mod rule;
mod template;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::{HeaderName, Method};
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

pub use budget::{Refusal, RegexBudget};
use claims::{Claims, IndexedRoute};
pub use explain::{Explanation, Matches};
pub use host::normalize_host;
use index::Index;
use ownership::Owner;
pub use ownership::{HostError, Hosts};
pub use protected::Rival;
use rule::Entry;
pub use rule::{Rule, RuleError, RulePath};

/// A longer path matches nothing. This bounds the time that a regex can take.
pub const MAX_PATH_BYTES: usize = 8192;

/// One trigger of a tenant.
#[derive(Debug)]
pub struct Route<T> {
    pub name: String,
    pub created: Timestamp,
    pub rule: Arc<Rule>,
    /// Its callers send credentials, so it is [reported](Found::has_rivals) wherever it is shadowed.
    pub is_protected: bool,
    pub target: Arc<T>,
}

impl<T> Clone for Route<T> {
    fn clone(&self) -> Self {
        let Self { name, rule, target, .. } = self;
        Self { name: name.clone(), rule: rule.clone(), target: target.clone(), ..*self }
    }
}

/// Why a route does not serve all of its methods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The methods that older routes serve, sorted by name.
    pub methods: Vec<Method>,
    /// A route that serves in its place, if one is in the same namespace.
    pub winner: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup<T> {
    Found(Found<T>),
    /// With the methods that the path does have, sorted by name.
    WrongMethod(Vec<Method>),
    NotFound,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Found<T> {
    pub target: Arc<T>,
    /// Each path variable's `X-Fission-Params-*` header name and decoded value.
    pub params: Vec<(HeaderName, Vec<u8>)>,
    /// How many bytes of the path, as the caller escaped it, are the rule's prefix.
    /// It is `None` for an exact rule, and 0 for a templated prefix, which is never removed.
    pub prefix_len: Option<usize>,
    /// Another tenant has a protected route that matches too. [`Table::rivals`] lists those.
    pub has_rivals: bool,
}

impl<T> Found<T> {
    fn new(route: &Route<T>, entry: &Entry, path: &str, decoded: &[u8]) -> Self {
        Self {
            target: route.target.clone(),
            params: entry.template.params(decoded),
            prefix_len: route.rule.prefix_len().map(|len| escaped_len(path, len)),
            has_rivals: false,
        }
    }
}

/// The routes of many tenants, each leading to a `T`.
pub struct Table<T> {
    current: ArcSwap<Snapshot<T>>,
    claims: Mutex<Claims<T>>,
}

struct Snapshot<T> {
    hosts: Arc<Hosts>,
    index: Index<Arc<IndexedRoute<T>>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let empty = Snapshot { hosts: Arc::default(), index: Index::new() };
        Self { current: ArcSwap::from_pointee(empty), claims: Mutex::new(Claims::new()) }
    }
}

impl<T> Table<T> {
    /// Replaces a tenant's routes atomically. If two routes have the same name, the first is used.
    ///
    /// Returns the other namespaces whose conflicts may have changed, sorted.
    pub fn set_tenant(&self, namespace: &str, routes: Vec<Route<T>>) -> Vec<String> {
        let mut claims = self.claims.lock();
        let (hosts, mut index) = (self.hosts(), self.current.load().index.clone());
        let mut affected = Vec::new();
        for change in claims.replace(namespace, routes, &hosts) {
            // Routes further back in the queue lose to another tenant both before and after.
            let holders = change.from.iter().chain(&change.to);
            let others = holders.map(|holder| &*holder.namespace).filter(|n| *n != namespace);
            affected.extend(others.map(str::to_owned));
            index.set(change.claim, change.to);
        }
        self.current.store(Arc::new(Snapshot { hosts, index }));
        affected.sort_unstable();
        affected.dedup();
        affected
    }

    /// Replaces the host ownership and re-indexes the routes to match, atomically.
    pub fn set_hosts(&self, hosts: Hosts) {
        let mut claims = self.claims.lock();
        let mut index = self.current.load().index.clone();
        claims.apply_hosts(&hosts).into_iter().for_each(|moved| index.set(moved.claim, moved.to));
        self.current.store(Arc::new(Snapshot { hosts: Arc::new(hosts), index }));
    }

    pub fn hosts(&self) -> Arc<Hosts> {
        self.current.load().hosts.clone()
    }

    /// Whether the rule matches on hosts that belong to the tenant.
    pub fn matches_own_hosts(&self, namespace: &str, rule: &Rule) -> bool {
        self.current.load().hosts.scopes(namespace, rule.host()).is_ok_and(|scopes| scopes.own)
    }

    /// Why the tenant may not use this rule's host, if it may not.
    pub fn refusal(&self, namespace: &str, rule: &Rule) -> Option<HostError> {
        self.current.load().hosts.scopes(namespace, rule.host()).err()
    }

    /// The methods that a route loses to older routes with the same kind, host and path text. It
    /// covers the tenant's own hosts if the route matches there, and otherwise the shared hosts.
    pub fn conflict(&self, namespace: &str, name: &str) -> Option<Conflict> {
        self.claims.lock().conflict(namespace, name, 0)
    }

    /// The conflict on the shared hosts, for a route that matches on both own and shared hosts.
    pub fn shared_conflict(&self, namespace: &str, name: &str) -> Option<Conflict> {
        self.claims.lock().conflict(namespace, name, 1)
    }

    /// Finds the route for a call. `host` and `path` are as the caller sent them, without a query.
    pub fn lookup(&self, host: &str, method: &Method, path: &str) -> Lookup<T> {
        if path.len() > MAX_PATH_BYTES {
            return Lookup::NotFound;
        }
        let decoded: Cow<[u8]> = percent_decode_str(path).into();
        let host = normalize_host(host);
        let current = self.current.load();
        let scope = match current.hosts.owner(&host) {
            Owner::Tenant(tenant) => Some(tenant),
            Owner::Everyone => None,
            Owner::Nobody => return Lookup::NotFound,
        };
        for candidate in [&*host, ""] {
            let mut best: Option<(&Entry, &IndexedRoute<T>)> = None;
            current.index.candidates(scope, candidate, &decoded, &mut |claim, holder| {
                let entry = &*claim.entry;
                if claim.method.as_ref() == Some(method) {
                    let ahead = best.is_none_or(|(best_entry, best_holder)| {
                        (entry.rank(), &**holder) < (best_entry.rank(), best_holder)
                    });
                    if ahead && entry.template.matches(&decoded) {
                        best = Some((entry, holder));
                    }
                }
            });
            if let Some((entry, IndexedRoute { route, namespace, .. })) = best {
                let has_rivals = scope.is_none() && current.has_rivals(namespace, &host, &decoded);
                return Lookup::Found(Found {
                    has_rivals,
                    ..Found::new(route, entry, path, &decoded)
                });
            }
        }
        // A rule makes a claim for each of its methods, and its regex must run only once.
        let (mut tried, mut allowed) = (HashMap::new(), None::<Vec<Method>>);
        for host in [&*host, ""] {
            current.index.candidates(scope, host, &decoded, &mut |claim, _| {
                let template = &claim.entry.template;
                let is_known = claim.method.as_ref().is_some_and(|other| {
                    other == method || allowed.iter().flatten().any(|known| known == other)
                });
                let matches = || template.matches(&decoded);
                if !is_known && *tried.entry(Arc::as_ptr(&claim.entry)).or_insert_with(matches) {
                    allowed.get_or_insert_default().extend(claim.method.clone());
                }
            });
        }
        allowed.map_or(Lookup::NotFound, |allowed| Lookup::WrongMethod(rule::sorted_set(allowed)))
    }

    /// The number of routes, including shadowed ones.
    pub fn len(&self) -> usize {
        self.claims.lock().route_count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// How many bytes at the start of `path` decode to `decoded_len` bytes.
fn escaped_len(path: &str, decoded_len: usize) -> usize {
    (0..decoded_len).fold(0, |at, _| match path.as_bytes().get(at..at + 3) {
        Some([b'%', high, low]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => at + 3,
        _ => at + 1,
    })
}
