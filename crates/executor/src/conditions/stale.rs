//! Which Functions must be judged again, so that one change costs the same among a thousand.

use std::{collections::HashSet, sync::Arc};

use dashmap::DashMap;

use crate::resources::Function;

#[derive(Default)]
pub struct Stale {
    pub all: bool,
    /// By UID.
    pub functions: HashSet<Arc<str>>,
    /// The users of these Packages, by name.
    pub packages: HashSet<Arc<str>>,
}

impl Stale {
    pub fn covers(&self, function: &Function) -> bool {
        let package = function.spec.as_ref().map(|definition| definition.spec.package_name());
        self.all
            || self.functions.contains(&function.uid)
            || package.is_ok_and(|name| self.packages.contains(name))
    }
}

/// It has no entry for a tenant that is up to date.
#[derive(Default)]
pub struct Backlog(DashMap<Arc<str>, Stale>);

impl Backlog {
    pub fn mark(&self, tenant: &Arc<str>, mark: impl FnOnce(&mut Stale)) {
        mark(&mut self.0.entry(tenant.clone()).or_default());
    }

    pub fn take(&self, tenant: &str) -> Stale {
        self.0.remove(tenant).map(|(_, stale)| stale).unwrap_or_default()
    }
}

/// Functions that were taken from the backlog. Those still here when it is dropped go back, as after
/// an error or a time-out.
pub struct Owed<'a> {
    pub backlog: &'a Backlog,
    pub functions: Vec<Arc<Function>>,
}

impl Drop for Owed<'_> {
    fn drop(&mut self) {
        if let Some(first) = self.functions.first() {
            let uids = self.functions.iter().map(|function| function.uid.clone());
            self.backlog.mark(&first.namespace, |stale| stale.functions.extend(uids));
        }
    }
}
