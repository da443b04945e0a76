//! Tracks which Functions need a reconcile, so that a change to one Function does not reconcile all
//! of the tenant's other Functions.

use std::{collections::HashSet, sync::Arc};

use dashmap::DashMap;

use crate::definition::Function;

/// The Functions of one tenant that need a reconcile.
#[derive(Default)]
pub struct Dirty {
    pub all: bool,
    /// Single Functions, by UID.
    pub functions: HashSet<Arc<str>>,
    /// Package names. Every Function that uses one of these Packages is dirty.
    pub packages: HashSet<Arc<str>>,
}

impl Dirty {
    pub fn contains(&self, function: &Function) -> bool {
        let package = function.spec.as_ref().map(|definition| definition.spec.package_name());
        self.all
            || self.functions.contains(&function.uid)
            || package.is_ok_and(|name| self.packages.contains(name))
    }
}

/// The dirty Functions, by tenant. A tenant that is up to date has no entry.
#[derive(Default)]
pub struct Backlog(DashMap<Arc<str>, Dirty>);

impl Backlog {
    pub fn mark(&self, tenant: &Arc<str>, mark: impl FnOnce(&mut Dirty)) {
        mark(&mut self.0.entry(tenant.clone()).or_default());
    }

    pub fn take(&self, tenant: &str) -> Dirty {
        self.0.remove(tenant).map(|(_, dirty)| dirty).unwrap_or_default()
    }
}

/// Functions taken from the backlog for one reconcile. Dropping the batch, as after an error or a
/// timeout, puts the unfinished Functions back.
pub struct Batch<'a> {
    pub backlog: &'a Backlog,
    pub functions: Vec<Arc<Function>>,
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if let Some(first) = self.functions.first() {
            let uids = self.functions.iter().map(|function| function.uid.clone());
            self.backlog.mark(&first.namespace, |dirty| dirty.functions.extend(uids));
        }
    }
}
