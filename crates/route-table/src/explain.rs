//! Lists every route that matches a call, to explain how the call is routed.

use std::{borrow::Cow, sync::Arc};

use http::Method;
use percent_encoding::percent_decode_str;

use crate::{MAX_PATH_BYTES, Route, Table, claims::IndexedRoute, normalize_host, ownership::Owner};

/// Bounded, because every tenant may have declared the same path.
const MAX_MATCHES: usize = 100;

/// Routes with their namespaces.
pub type Matches<T> = Vec<(Arc<str>, Route<T>)>;

pub struct Explanation<T> {
    /// The first route serves the call, and shadows the others.
    pub matches: Matches<T>,
    pub other_methods: Matches<T>,
    /// A tenant, `*` for all, or empty for none.
    pub host_owner: String,
    pub truncated: bool,
}

impl<T> Table<T> {
    /// Takes the same arguments as [`Table::lookup`], but unlike a lookup it waits for writers.
    pub fn explain(&self, host: &str, method: &Method, path: &str) -> Explanation<T> {
        self.explain_among(|_| true, host, method, path)
    }

    /// Like [`Table::explain`], but with nothing about other tenants. A host of theirs has no owner.
    pub fn explain_to(
        &self,
        tenant: &str,
        host: &str,
        method: &Method,
        path: &str,
    ) -> Explanation<T> {
        self.explain_among(|namespace| namespace == tenant, host, method, path)
    }

    fn explain_among(
        &self,
        is_shown: impl Fn(&str) -> bool,
        host: &str,
        method: &Method,
        path: &str,
    ) -> Explanation<T> {
        let (decoded, host) = (Cow::<[u8]>::from(percent_decode_str(path)), normalize_host(host));
        let claims = self.claims.lock();
        let current = self.current.load();
        let (scope, host_owner) = match current.hosts.owner(&host) {
            Owner::Tenant(tenant) if is_shown(tenant) => (Some(tenant), tenant),
            Owner::Everyone => (None, "*"),
            Owner::Tenant(_) | Owner::Nobody => (None, ""),
        };
        let (mut same, mut other) = (Vec::new(), Vec::new());
        let is_served = !host_owner.is_empty() && path.len() <= MAX_PATH_BYTES;
        for host in [&*host, ""].into_iter().filter(|_| is_served) {
            current.index.candidates(scope, host, &decoded, &mut |claim, _| {
                if claim.entry.template.matches(&decoded) {
                    let list =
                        if claim.method.as_ref() == Some(method) { &mut same } else { &mut other };
                    let rank = (host.is_empty(), claim.entry.rank());
                    let shown = claims.queue(claim).filter(|one| is_shown(&one.namespace));
                    list.extend(shown.take(MAX_MATCHES + 1).map(|one| (rank, one)));
                }
            });
        }
        other.retain(|(_, indexed)| !indexed.route.rule.methods().contains(method));
        let [mut matches, mut other_methods] = [same, other].map(in_order);
        let truncated = matches.len().max(other_methods.len()) > MAX_MATCHES;
        matches.truncate(MAX_MATCHES);
        other_methods.truncate(MAX_MATCHES);
        Explanation { matches, other_methods, host_owner: host_owner.to_owned(), truncated }
    }
}

fn in_order<R: Ord, T>(mut ranked: Vec<(R, &IndexedRoute<T>)>) -> Matches<T> {
    ranked.sort();
    ranked.dedup_by(|a, b| a.1 == b.1);
    ranked.into_iter().map(|(_, one)| (one.namespace.clone(), one.route.clone())).collect()
}
