//! Whether each Function's code has loaded, and which code it falls back on until then.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dashmap::DashMap;
use fission_api::{ExecutorType, conditions::READY};
use jiff::Timestamp;
use model::{LoadRecord, LoadState};
use ns_lifecycle::KeyQueue;
use scheduler::sleep::later;
use workload::Verify;

use crate::{
    caches::Caches,
    definition::{Function, HALF_DIGEST},
    sleep::SLEEPING,
    versions::Version,
};

/// An older Function with no record comes from a migration or an upgrade, and has not changed.
const MAX_AGE_OF_NEW: Duration = Duration::from_mins(10);

/// The records that the Functions' conditions do not show yet, by tenant and UID.
#[derive(Default)]
pub struct Loads {
    unstored: DashMap<Arc<str>, HashMap<Arc<str>, LoadRecord>>,
    /// The tenant and UID of each Function whose record has changed.
    pub changed: KeyQueue<(Arc<str>, Arc<str>)>,
}

impl Loads {
    pub fn of(&self, caches: &Caches, function: &Function) -> LoadRecord {
        let mut last = self.last(function);
        let is_old = || later(function.created, MAX_AGE_OF_NEW) < Timestamp::now();
        let defers = if verify_of(function) == Verify::Always {
            last.iter_mut()
                .filter(|it| it.state == LoadState::Deferred)
                .for_each(|it| it.state = LoadState::Pending);
            false
        } else {
            !is_verified(caches, function) || (last.is_none() && is_old())
        };
        LoadRecord::next(last.as_ref(), code_of(caches, function).unwrap_or_default(), defers)
    }

    pub fn record(&self, function: &Function, code: Arc<str>, has_loaded: bool) {
        let record = LoadRecord::next(self.last(function).as_ref(), code, false).after(has_loaded);
        let (tenant, uid) = (function.namespace.clone(), function.uid.clone());
        self.unstored.entry(tenant.clone()).or_default().insert(uid.clone(), record);
        self.changed.push((tenant, uid));
    }

    /// Forgets the Function's record if its condition has caught up.
    pub fn forget_stored(&self, caches: &Caches, function: &Function) {
        let key = (&function.namespace, &function.uid);
        let own = self.unstored.get(key.0).and_then(|all| all.get(key.1).cloned());
        if own.is_some() && function.status.load_record() == Some(self.of(caches, function)) {
            self.unstored.remove_if_mut(key.0, |_, all| {
                all.retain(|uid, record| uid != key.1 || Some(&*record) != own.as_ref());
                all.is_empty()
            });
        }
    }

    pub fn retain(&self, tenant: &str, keep: impl Fn(&str) -> bool) {
        self.unstored.remove_if_mut(tenant, |_, all| {
            all.retain(|uid, _| keep(uid));
            all.is_empty()
        });
    }

    fn last(&self, function: &Function) -> Option<LoadRecord> {
        let all = self.unstored.get(&function.namespace);
        all.and_then(|all| all.get(&function.uid).cloned())
            .or_else(|| function.status.load_record())
    }
}

fn verify_of(function: &Function) -> Verify {
    function.spec.as_ref().map(|definition| definition.annotations.verify).unwrap_or_default()
}

/// Whether changed code is loaded without waiting for a call.
pub fn is_verified(caches: &Caches, function: &Function) -> bool {
    match verify_of(function) {
        Verify::Always => true,
        Verify::Never => false,
        Verify::UnlessAsleep => !pool_sleeps(caches, function),
    }
}

pub fn pool_sleeps(caches: &Caches, function: &Function) -> bool {
    let spec = function.spec.as_ref().ok().map(|definition| &definition.spec);
    let pooled = spec.filter(|spec| spec.executor_type() == ExecutorType::Poolmgr);
    let environment =
        pooled.and_then(|it| caches.environments.get(&function.namespace, &it.environment.name));
    environment
        .is_some_and(|it| it.status.condition(READY).is_some_and(|ready| ready.reason == SLEEPING))
}

/// The digest of a function's archive and of how it is loaded. It leaves out the contents of
/// Secrets, ConfigMaps and the Environment, which no version keeps. `None` if it has no code.
pub fn code_of(caches: &Caches, function: &Function) -> Option<Arc<str>> {
    let definition = function.spec.as_ref().ok()?;
    if definition.spec.executor_type() == ExecutorType::Container {
        return Some((*definition.load_hash).into());
    }
    let package = caches.packages.get(&function.namespace, definition.spec.package_name())?;
    let archive = package.spec.as_ref().ok()?.deployment.as_ref()?.get(..HALF_DIGEST)?;
    Some([&definition.load_hash, archive].concat().into())
}

/// The annotation counts first, since the version's Package may not be cached yet.
pub fn code_of_version(caches: &Caches, version: &Version) -> Option<Arc<str>> {
    version.code.clone().or_else(|| code_of(caches, &version.function))
}

/// The newest version that has this code.
pub fn version_with(caches: &Caches, function: &Function, code: &str) -> Option<Arc<Version>> {
    let mut versions = caches.versions.of(function).into_iter().rev();
    versions.find(|version| code_of_version(caches, version).as_deref() == Some(code))
}

/// The version to run for as long as the current code has not loaded.
pub fn fallback(caches: &Caches, function: &Function, record: &LoadRecord) -> Option<Arc<Version>> {
    let executor = |it: &Function| Some(it.spec.as_ref().ok()?.spec.executor_type());
    let version = version_with(caches, function, record.fallback()?)?;
    executor(function).is_none_or(|own| Some(own) == executor(&version.function)).then_some(version)
}
