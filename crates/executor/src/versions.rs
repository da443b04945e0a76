//! The cached FunctionVersions and FunctionAliases.

use std::{collections::HashSet, sync::Arc};

use dashmap::DashMap;
use fission_api::{AliasSpec, FunctionVersion, VersionSpec};
use model::FunctionKey;
use ns_lifecycle::{Cache, KeyQueue, Listener, Scope, Watches};
use runtime::Stored;
use workload::{Install, annotation, keys};

use crate::definition::{Definition, Function};

pub type Alias = Stored<AliasSpec>;

#[derive(Debug, PartialEq)]
pub struct Version {
    /// The FunctionVersion's own name and status.
    pub object: Stored<()>,
    /// The snapshot as a function of its own, with the Function's name and the version's UID.
    pub function: Arc<Function>,
    pub function_uid: String,
    pub function_generation: i64,
    pub sequence: i64,
    pub package_digest: String,
    pub environment_generation: i64,
    /// Whether this install has published it.
    pub is_ours: bool,
    /// The annotation `fissile.io/code`.
    pub code: Option<Arc<str>>,
    pub load_failed: bool,
}

impl Version {
    fn of(version: FunctionVersion, install: &Install) -> Self {
        let (spec, metadata) = (version.spec.clone().unwrap_or_default(), version.metadata.clone());
        let object = Stored::of(version.clone(), |_, _, _| Ok(()));
        let mut function = Stored::of(version, |spec: VersionSpec, namespace, metadata| {
            spec.validate(&object.name)?;
            let definition =
                Definition::named(&spec.function_name, spec.snapshot, namespace, metadata)?;
            Ok(Definition { version: Some(object.name.clone()), provisioning: None, ..definition })
        });
        function.name = spec.function_name.into();
        Self {
            function: Arc::new(function),
            function_uid: spec.function_uid,
            function_generation: spec.function_generation,
            sequence: spec.sequence,
            package_digest: spec.package_digest,
            environment_generation: spec.env_observed_generation,
            is_ours: install.owns(&metadata),
            code: annotation(&metadata, keys::CODE).map(Arc::from),
            load_failed: annotation(&metadata, keys::LOAD_FAILED).is_some(),
            object,
        }
    }

    /// False for a version of an earlier Function of the same name.
    pub fn belongs_to(&self, function: &Function) -> bool {
        self.function.name == function.name && *self.function_uid == *function.uid
    }
}

/// By tenant and Function name, oldest first.
type Index = DashMap<(Arc<str>, Arc<str>), Vec<Arc<Version>>>;

pub struct Versions {
    pub cache: Cache<Version>,
    pub aliases: Cache<Alias>,
    index: Arc<Index>,
    /// The versions that the leader's scheduler has calls or pods for, by tenant.
    in_use: DashMap<Arc<str>, HashSet<FunctionKey>>,
    pub use_changed: KeyQueue<FunctionKey>,
    _listener: Listener,
}

impl Versions {
    /// Fission 1.27 has neither kind, so their CRDs may be missing.
    pub fn watch(watches: &Watches, install: &Install) -> Self {
        let install = install.clone();
        let cache = watches.watch_optional(move |version| Version::of(version, &install));
        let aliases = watches.watch_optional(Alias::of_alias);
        let index = Arc::<Index>::default();
        let shared = index.clone();
        let _listener = cache.follow(move |change| {
            // The new form goes in first, so that a version never seems to be gone.
            for version in change.new.iter().chain(&change.old) {
                let key = (change.namespace.clone(), version.function.name.clone());
                let mut all = shared.entry(key.clone()).or_default();
                all.retain(|other| other.object.name != change.name);
                all.extend(change.new.clone().filter(|new| new.function.name == key.1));
                all.sort_by_key(|version| version.sequence);
                drop(all);
                shared.remove_if(&key, |_, all| all.is_empty());
            }
        });
        Self {
            cache,
            aliases,
            index,
            in_use: DashMap::new(),
            use_changed: KeyQueue::default(),
            _listener,
        }
    }

    pub async fn open(&self, scope: &Scope) -> Result<(), ns_lifecycle::WatchFailed> {
        let tenant = scope.namespace();
        tokio::try_join!(self.cache.open(scope, tenant), self.aliases.open(scope, tenant)).map(drop)
    }

    /// The versions of every Function that has had this name, oldest first.
    pub fn named(&self, tenant: &Arc<str>, function: &Arc<str>) -> Vec<Arc<Version>> {
        self.index
            .get(&(tenant.clone(), function.clone()))
            .map(|all| all.clone())
            .unwrap_or_default()
    }

    /// Oldest first.
    pub fn of(&self, function: &Function) -> Vec<Arc<Version>> {
        let mut all = self.named(&function.namespace, &function.name);
        all.retain(|version| version.belongs_to(function));
        all
    }

    pub fn get(&self, key: &FunctionKey) -> Option<Arc<Version>> {
        self.named(&key.namespace, &key.name).into_iter().find(|it| it.object.uid == key.uid)
    }

    /// Whether this is the name of one of the Function's versions or aliases.
    pub fn qualifies(&self, function: &Function, name: &str) -> bool {
        let is_own = |alias: Arc<Alias>| {
            alias.spec.as_ref().is_ok_and(|it| *it.function_name == *function.name)
        };
        self.cache.get(&function.namespace, name).is_some_and(|it| it.belongs_to(function))
            || self.aliases.get(&function.namespace, name).is_some_and(is_own)
    }

    /// The names of the versions that the tenant's aliases point to.
    pub fn aliased(&self, tenant: &str) -> HashSet<String> {
        let mut names = HashSet::new();
        for alias in self.aliases.list(tenant) {
            let targets = alias.spec.iter().flat_map(|spec| spec.targets(&alias.status));
            names.extend(targets.map(|(name, _)| name.to_owned()));
        }
        names
    }

    /// False for a version that no alias points to. Such a version keeps no idle pod.
    pub fn keeps_pods(&self, tenant: &str, definition: &Definition) -> bool {
        definition.version.as_ref().is_none_or(|name| self.aliased(tenant).contains(&**name))
    }

    /// The versions that are aliased or in use, or are among `others`.
    pub fn active(&self, tenant: &str, others: Vec<FunctionKey>) -> Vec<Arc<Version>> {
        if self.cache.count(tenant) == 0 {
            return Vec::new();
        }
        let in_use = self.in_use.get(tenant).map(|keys| keys.clone()).unwrap_or_default();
        let aliased =
            self.aliased(tenant).into_iter().filter_map(|name| self.cache.get(tenant, &name));
        let mut all: Vec<_> =
            in_use.iter().chain(&others).filter_map(|key| self.get(key)).chain(aliased).collect();
        all.sort_by(|a, b| a.object.name.cmp(&b.object.name));
        all.dedup_by(|a, b| a.object.name == b.object.name);
        all
    }

    pub fn set_in_use(&self, key: FunctionKey, is_in_use: bool) {
        let mut keys = self.in_use.entry(key.namespace.clone()).or_default();
        let has_changed = if is_in_use { keys.insert(key.clone()) } else { keys.remove(&key) };
        drop(keys);
        self.in_use.remove_if(&key.namespace, |_, keys| keys.is_empty());
        if has_changed {
            self.use_changed.push(key);
        }
    }

    pub fn end_term(&self) {
        self.in_use.clear();
    }
}
