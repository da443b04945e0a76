//! A trie over hosts and path segments that narrows a call down to the few claims it could match.

use std::sync::Arc;

use super::rule::Claim;
use super::shared_map::SharedMap;
use super::template::{Step, segments};

/// Deeper templates are filed under their leading segments. This bounds the recursion.
const MAX_DEPTH: usize = 32;

/// Maps claims to their holders. Clones share their memory.
#[derive(Clone)]
pub(crate) struct Index<V> {
    shared: ByHost<V>,
    /// For each tenant's own hosts.
    tenants: SharedMap<Arc<str>, ByHost<V>>,
}

type ByHost<V> = SharedMap<Arc<str>, Arc<Node<V>>>;

#[derive(Clone)]
struct Node<V> {
    literal: SharedMap<Arc<[u8]>, Arc<Node<V>>>,
    non_empty: Option<Arc<Node<V>>>,
    holders: SharedMap<Claim, V>,
}

impl<V: Clone> Index<V> {
    pub fn new() -> Self {
        Self { shared: SharedMap::new(), tenants: SharedMap::new() }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.tenants.is_empty()
    }

    pub fn set(&mut self, claim: Claim, holder: Option<V>) {
        let entry = claim.entry.clone();
        let steps = entry.template.steps();
        let steps = steps.get(..MAX_DEPTH).unwrap_or(steps);
        let space = claim.space.clone();
        let mut hosts = self.hosts(space.as_deref()).cloned().unwrap_or_else(SharedMap::new);
        let root = Node::with(hosts.get(&*entry.host), steps, claim, holder);
        hosts.set(Arc::from(&*entry.host), root);
        match space {
            Some(tenant) => self.tenants.set(tenant, (!hosts.is_empty()).then_some(hosts)),
            None => self.shared = hosts,
        }
    }

    fn hosts(&self, space: Option<&str>) -> Option<&ByHost<V>> {
        space.map_or(Some(&self.shared), |tenant| self.tenants.get(tenant))
    }

    /// Visits every claim of `space` on `host` that matches `path`, and some that do not.
    pub fn candidates<'a>(
        &'a self,
        space: Option<&str>,
        host: &str,
        path: &[u8],
        visit: &mut impl FnMut(&'a Claim, &'a V),
    ) {
        if let Some(root) = self.hosts(space).and_then(|hosts| hosts.get(host)) {
            root.walk(segments(path), visit);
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
            None => Self { literal: SharedMap::new(), non_empty: None, holders: SharedMap::new() },
        };
        match steps {
            [] => node.holders.set(claim, holder),
            [Step::NonEmpty, rest @ ..] => {
                node.non_empty = Self::with(node.non_empty.as_ref(), rest, claim, holder);
            }
            [Step::Literal(text), rest @ ..] => {
                let child = Self::with(node.literal.get(&**text), rest, claim, holder);
                node.literal.set(Arc::from(&**text), child);
            }
        }
        let empty = node.literal.is_empty() && node.non_empty.is_none() && node.holders.is_empty();
        (!empty).then(|| Arc::new(node))
    }

    /// Goes deepest first: a long match, found early, spares the caller from trying shorter ones.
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
        self.holders.for_each(visit);
    }
}
