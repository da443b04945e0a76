//! Finds the protected routes that another tenant's route shadows on the shared hosts.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use http::Method;
use percent_encoding::percent_decode_str;

use crate::{Found, Snapshot, Table, claims::IndexedRoute, normalize_host, rule::Claim};

/// One tenant's best protected route for a call.
pub struct Rival<'a, T> {
    pub namespace: Arc<str>,
    pub target: Arc<T>,
    /// False if its routes match the path only with other methods.
    pub takes_method: bool,
    claim: Claim,
    holder: Arc<IndexedRoute<T>>,
    path: &'a str,
}

impl<T> Rival<'_, T> {
    pub fn found(&self) -> Found<T> {
        let decoded: Cow<[u8]> = percent_decode_str(self.path).into();
        Found::new(&self.holder.route, &self.claim.entry, self.path, &decoded)
    }
}

impl<T> Snapshot<T> {
    /// Visits the protected claims of other tenants than `winner` that match, whatever the method.
    fn visit_rivals<'a>(
        &'a self,
        winner: &str,
        host: &str,
        path: &[u8],
        mut visit: impl FnMut(&'a Claim, &'a Arc<IndexedRoute<T>>),
    ) {
        // A rule makes a claim for each of its methods, and its regex must run only once.
        let mut tried = None::<HashMap<_, _>>;
        self.index.protected_candidates(host, path, &mut |claim, holder| {
            if *holder.namespace != *winner {
                let known = tried.get_or_insert_default().entry(Arc::as_ptr(&claim.entry));
                if *known.or_insert_with(|| claim.entry.template.matches(path)) {
                    visit(claim, holder);
                }
            }
        });
    }

    pub(crate) fn has_rivals(&self, winner: &str, host: &str, path: &[u8]) -> bool {
        let mut has_rivals = false;
        self.visit_rivals(winner, host, path, |_, _| has_rivals = true);
        has_rivals
    }
}

impl<T> Table<T> {
    /// For a call that a route of `winner` was [found](Found::has_rivals) for. Sorted by namespace.
    pub fn rivals<'a>(
        &self,
        winner: &str,
        host: &str,
        method: &Method,
        path: &'a str,
    ) -> Vec<Rival<'a, T>> {
        let (current, decoded) = (self.current.load(), Cow::<[u8]>::from(percent_decode_str(path)));
        let mut all = Vec::new();
        current.visit_rivals(winner, &normalize_host(host), &decoded, |claim, holder| {
            all.push((claim, holder))
        });
        all.sort_by_key(|&(claim, holder)| {
            let (is_other, entry) = (claim.method.as_ref() != Some(method), &claim.entry);
            (&holder.namespace, is_other, entry.host.is_empty(), entry.rank(), holder)
        });
        all.dedup_by_key(|(_, holder)| holder.namespace.clone());
        let rival = |(claim, holder): (&Claim, &Arc<IndexedRoute<T>>)| Rival {
            namespace: holder.namespace.clone(),
            target: holder.route.target.clone(),
            takes_method: claim.method.as_ref() == Some(method),
            claim: claim.clone(),
            holder: holder.clone(),
            path,
        };
        all.into_iter().map(rival).collect()
    }
}
