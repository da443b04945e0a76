//! A trie over hosts and path segments that narrows a call down to the few claims it could match.

use std::{hash::Hash, sync::Arc};

use rpds::HashTrieMapSync;

use super::rule::Claim;
use super::template::{Step, segments};

/// Deeper templates are filed under their leading segments. This bounds the recursion.
const MAX_DEPTH: usize = 32;

/// Most nodes have one child or none, and a small degree keeps those small.
const MAP_DEGREE: u8 = 8;

fn new_map<K: Eq + Hash, V>() -> HashTrieMapSync<K, V> {
    HashTrieMapSync::new_sync_with_degree(MAP_DEGREE)
}

/// Stores a value, or removes the key if given `None`.
fn set<K: Eq + Hash, V>(map: &mut HashTrieMapSync<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert_mut(key, value),
        None => drop(map.remove_mut(&key)),
    }
}

/// Maps claims to their holders. Clones share their memory.
#[derive(Clone)]
pub(crate) struct Index<V> {
    shared: ByHost<V>,
    /// The protected routes on the shared hosts.
    protected: ByHost<V>,
    /// For each tenant's own hosts.
    tenants: HashTrieMapSync<Arc<str>, ByHost<V>>,
}

type ByHost<V> = HashTrieMapSync<Arc<str>, Arc<Node<V>>>;

#[derive(Clone)]
struct Node<V> {
    literal: HashTrieMapSync<Arc<[u8]>, Arc<Node<V>>>,
    non_empty: Option<Arc<Node<V>>>,
    holders: HashTrieMapSync<Claim, V>,
}

impl<V: Clone> Index<V> {
    pub fn new() -> Self {
        Self { shared: new_map(), protected: new_map(), tenants: new_map() }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.protected.is_empty() && self.tenants.is_empty()
    }

    pub fn set(&mut self, claim: Claim, holder: Option<V>) {
        let entry = claim.entry.clone();
        let steps = entry.template.steps();
        let steps = steps.get(..MAX_DEPTH).unwrap_or(steps);
        if claim.is_protected {
            let root = Node::with(self.protected.get(&*entry.host), steps, claim, holder);
            return set(&mut self.protected, Arc::from(&*entry.host), root);
        }
        let scope = claim.scope.clone();
        let mut hosts = self.hosts(scope.as_deref()).cloned().unwrap_or_else(new_map);
        let root = Node::with(hosts.get(&*entry.host), steps, claim, holder);
        set(&mut hosts, Arc::from(&*entry.host), root);
        match scope {
            Some(tenant) => set(&mut self.tenants, tenant, (!hosts.is_empty()).then_some(hosts)),
            None => self.shared = hosts,
        }
    }

    fn hosts(&self, scope: Option<&str>) -> Option<&ByHost<V>> {
        scope.map_or(Some(&self.shared), |tenant| self.tenants.get(tenant))
    }

    /// Visits every claim of `scope` on `host` that matches `path`, and some that do not.
    pub fn candidates<'a>(
        &'a self,
        scope: Option<&str>,
        host: &str,
        path: &[u8],
        visit: &mut impl FnMut(&'a Claim, &'a V),
    ) {
        if let Some(root) = self.hosts(scope).and_then(|hosts| hosts.get(host)) {
            root.walk(segments(path), visit);
        }
    }

    /// Like [`Self::candidates`], for the protected claims on `host` and on any host.
    pub fn protected_candidates<'a>(
        &'a self,
        host: &str,
        path: &[u8],
        visit: &mut impl FnMut(&'a Claim, &'a V),
    ) {
        if !self.protected.is_empty() {
            let roots = [host, ""].into_iter().filter_map(|host| self.protected.get(host));
            roots.for_each(|root| root.walk(segments(path), visit));
        }
    }
}

impl<V: Clone> Node<V> {
    /// A copy of `node` with the claim's new holder, or `None` if nothing is left in it.
    fn with(
        node: Option<&Arc<Self>>,
        steps: &[Step],
        claim: Claim,
        holder: Option<V>,
    ) -> Option<Arc<Self>> {
        let mut node = match node {
            Some(node) => Self::clone(node),
            None => Self { literal: new_map(), non_empty: None, holders: new_map() },
        };
        match steps {
            [] => set(&mut node.holders, claim, holder),
            [Step::NonEmpty, rest @ ..] => {
                node.non_empty = Self::with(node.non_empty.as_ref(), rest, claim, holder);
            }
            [Step::Literal(text), rest @ ..] => {
                let child = Self::with(node.literal.get(&**text), rest, claim, holder);
                set(&mut node.literal, Arc::from(&**text), child);
            }
        }
        let empty = node.literal.is_empty() && node.non_empty.is_none() && node.holders.is_empty();
        (!empty).then(|| Arc::new(node))
    }

    /// Visits the deepest nodes first, so that an early long match lets the caller skip shorter
    /// ones.
    fn walk<'a, 'p>(
        &'a self,
        mut segments: impl Iterator<Item = &'p [u8]> + Clone,
        visit: &mut impl FnMut(&'a Claim, &'a V),
    ) {
        if let Some(segment) = segments.next() {
            for child in self.literal.get(segment).into_iter().chain(&self.non_empty) {
                child.walk(segments.clone(), visit);
            }
        }
        self.holders.iter().for_each(|(claim, holder)| visit(claim, holder));
    }
}
