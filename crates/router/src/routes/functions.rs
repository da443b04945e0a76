//! What a tenant's names lead to: `NAME`, `NAME:VERSION` and `NAME:ALIAS`.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use invoker::{Callee, Function, FunctionConfig, Invoker, Split};
use model::split_qualifier;
use ns_lifecycle::{Cache, Scope, Subscription, WatchFailed, Watches};
use runtime::Fault;

use super::{
    canaries::{ActiveCanary, Subject},
    resources::{self, Alias, CachedFunction},
    tools::ToolFunction,
};

pub struct FunctionCaches {
    functions: Cache<CachedFunction>,
    versions: Cache<FunctionConfig>,
    aliases: Cache<Alias>,
}

/// One tenant's objects, as read from the caches.
#[derive(Default)]
pub struct FunctionLists {
    pub functions: Vec<Arc<FunctionConfig>>,
    pub versions: Vec<Arc<FunctionConfig>>,
    pub aliases: Vec<Arc<Alias>>,
    pub tools: Vec<Arc<ToolFunction>>,
}

impl FunctionCaches {
    pub fn watch(watches: &Watches) -> Self {
        Self {
            functions: watches.watch(None, resources::function),
            versions: watches.watch_optional(resources::version_config),
            aliases: watches.watch_optional(Alias::of_alias),
        }
    }

    pub fn add_to(&self, subscription: &Subscription) {
        subscription.depend_on(&self.functions);
        subscription.depend_on(&self.versions);
        subscription.depend_on(&self.aliases);
    }

    pub async fn open(&self, scope: &Scope) -> Result<(), WatchFailed> {
        let (Self { functions, versions, aliases }, tenant) = (self, scope.namespace());
        let opened = tokio::try_join!(
            functions.open(scope, tenant),
            versions.open(scope, tenant),
            aliases.open(scope, tenant)
        );
        opened.map(drop)
    }

    pub fn list(&self, tenant: &str) -> FunctionLists {
        let functions = self.functions.list(tenant);
        FunctionLists {
            tools: functions.iter().filter_map(|it| it.tool.clone()).collect(),
            functions: functions.iter().map(|it| it.config.clone()).collect(),
            versions: self.versions.list(tenant),
            aliases: self.aliases.list(tenant),
        }
    }

    pub fn contains(&self, tenant: &str, qualified_name: &str) -> bool {
        let (name, qualifier) = split_qualifier(qualified_name);
        let is_version =
            |it| self.versions.get(tenant, it).is_some_and(|version| *version.key.name == *name);
        let is_alias =
            |it| self.aliases.get(tenant, it).is_some_and(|alias| is_alias_of(&alias, name));
        self.functions.get(tenant, name).is_some()
            && qualifier.is_none_or(|it| is_version(it) || is_alias(it))
    }
}

fn is_alias_of(alias: &Alias, function: &str) -> bool {
    alias.spec.as_ref().is_ok_and(|spec| spec.function_name == function)
}

/// A version is registered with the invoker at its first use, since most are never called.
struct Version {
    config: Arc<FunctionConfig>,
    registered: OnceLock<Arc<Function>>,
    invoker: Arc<Invoker>,
}

impl Version {
    fn function(&self) -> &Arc<Function> {
        self.registered.get_or_init(|| self.invoker.register(self.config.clone()))
    }
}

#[derive(Default)]
pub struct Functions {
    live: HashMap<Arc<str>, Arc<Function>>,
    versions: HashMap<Arc<str>, Arc<Version>>,
    aliases: HashMap<Arc<str>, (Arc<Alias>, Option<Callee>)>,
}

impl Functions {
    /// What is unchanged is reused, so that its routes stay unchanged too.
    pub fn next(
        &self,
        invoker: &Arc<Invoker>,
        lists: FunctionLists,
        canaries: &[ActiveCanary],
    ) -> Self {
        let mut next = Self::default();
        for config in lists.functions {
            let same =
                self.live.get(&config.key.name).filter(|it| Arc::ptr_eq(&it.config, &config));
            let function = same.cloned().unwrap_or_else(|| invoker.register(config));
            next.live.insert(function.config.key.name.clone(), function);
        }
        for config in lists.versions {
            let owner = next.live.get(&config.key.name).map(|it| &it.config.key.uid);
            if let Some(version) =
                config.version.as_ref().filter(|it| Some(&it.function_uid) == owner)
            {
                let name = version.name.clone();
                let version = next_version(self.versions.get(&name), invoker, config);
                next.versions.insert(name, version);
            }
        }
        for alias in lists.aliases {
            let canary = ActiveCanary::of(canaries, &Subject::Alias(alias.name.clone()));
            let callee = alias.spec.as_ref().ok().and_then(|spec| {
                let qualify = |name: &str| format!("{}:{name}", spec.function_name);
                let versions = spec
                    .targets(&alias.status)
                    .into_iter()
                    .map(|(name, weight)| (qualify(name), weight));
                next.split(&versions.collect::<Vec<_>>(), Some(qualify(&alias.name)), canary)
            });
            next.aliases.insert(alias.name.clone(), (alias, callee));
        }
        next
    }

    /// Closes the functions that `next` does not have.
    pub fn close_removed(&self, next: &Self) {
        for (name, old) in &self.live {
            if next.live.get(name).is_none_or(|new| new.config.key != old.config.key) {
                old.close();
            }
        }
        for (name, old) in &self.versions {
            if next.versions.get(name).is_none_or(|new| new.config.key != old.config.key) {
                old.registered.get().inspect(|function| function.close());
            }
        }
    }

    pub fn alias(&self, name: &str) -> Option<&Arc<Alias>> {
        Some(&self.aliases.get(name)?.0)
    }

    /// A Function or one of its versions.
    pub fn function(&self, qualified_name: &str) -> Option<&Arc<Function>> {
        match split_qualifier(qualified_name) {
            (name, None) => self.live.get(name),
            (name, Some(version)) => Some(
                self.versions.get(version).filter(|it| *it.config.key.name == *name)?.function(),
            ),
        }
    }

    pub fn find(&self, qualified_name: &str) -> Option<Callee> {
        self.function(qualified_name).cloned().map(Callee::Function).or_else(|| {
            let (name, qualifier) = split_qualifier(qualified_name);
            self.aliases.get(qualifier?).filter(|(alias, _)| is_alias_of(alias, name))?.1.clone()
        })
    }

    /// What a trigger calls. A missing function gives its share to the others.
    pub fn find_weighted(
        &self,
        weights: &[(String, u32)],
        canary: Option<&ActiveCanary>,
    ) -> Result<Callee, Fault> {
        let callee = match weights {
            [(name, 1..)] => self.find(name),
            _ => self.split(weights, None, canary),
        };
        let heaviest =
            || weights.iter().max_by_key(|(_, weight)| *weight).map_or("", |(name, _)| name);
        callee.ok_or_else(|| Fault::missing_function(heaviest()))
    }

    /// A function of weight 0 stands by only during a canary. Otherwise it may not be meant to serve.
    fn split(
        &self,
        weights: &[(String, u32)],
        alias: Option<String>,
        canary: Option<&ActiveCanary>,
    ) -> Option<Callee> {
        let wanted = weights
            .iter()
            .filter(|(name, weight)| *weight > 0 || canary.is_some_and(|it| it.old == *name));
        let functions: Vec<_> = wanted
            .filter_map(|(name, weight)| Some((self.function(name)?.clone(), *weight)))
            .collect();
        let canary =
            canary.and_then(|it| Some((self.function(&it.new)?.clone(), it.counts.clone())));
        (!functions.is_empty()).then(|| Callee::Split(Arc::new(Split { alias, functions, canary })))
    }

    /// Why one of a weighted trigger's functions, or of an alias's versions, gets no calls.
    pub fn degradation(&self, weights: &[(String, u32)], callee: &Callee) -> Option<Fault> {
        let rest = "so the others get its share";
        if let Some((name, _)) = weights.iter().find(|(name, _)| self.find(name).is_none()) {
            let Fault { reason, message } = Fault::missing_function(name);
            return Some(Fault::new(reason, format_args!("{message}, {rest}")));
        }
        let functions = callee.functions();
        let (failing, working): (Vec<_>, Vec<_>) = functions
            .iter()
            .map(|(it, _)| &it.config)
            .partition(|it| it.blocking_fault().is_some());
        let config = failing.first().filter(|_| !working.is_empty())?;
        let (name, cause) = (config.qualified_name(), config.blocking_fault()?);
        let message =
            format_args!("Function {name} cannot load ({cause}), {rest} while it has no pod");
        Some(Fault::new("FunctionCannotLoad", message))
    }
}

fn next_version(
    known: Option<&Arc<Version>>,
    invoker: &Arc<Invoker>,
    config: Arc<FunctionConfig>,
) -> Arc<Version> {
    if let Some(same) = known.filter(|it| Arc::ptr_eq(&it.config, &config)) {
        return same.clone();
    }
    let version = Version { config, registered: OnceLock::new(), invoker: invoker.clone() };
    // Its slots last only as long as it stays registered.
    if known.is_some_and(|it| it.registered.get().is_some()) {
        version.function();
    }
    Arc::new(version)
}

#[cfg(test)]
mod tests {
    use invoker::testing::{Harness, MAX_WAIT};
    use serde_json::{Value, from_value, json};

    use super::*;

    /// The Functions `f` and `g`, the versions `f-v1` and `f-v2`, and `f-v3` of an earlier `f`.
    fn functions(alias: Value) -> Functions {
        let function = |name| {
            let ready = json!({ "type": "Ready", "status": "False", "reason": "LoadFailed", "message": "no", "lastTransitionTime": "2026-01-01T00:00:00Z" });
            let status = if name == "g" { json!({ "conditions": [ready] }) } else { json!({}) };
            let object = json!({ "metadata": { "name": name, "uid": name }, "status": status });
            resources::function(from_value(object).unwrap()).config
        };
        let version = |(name, owner)| {
            let spec = json!({ "functionName": "f", "functionUID": owner });
            let object = json!({ "metadata": { "name": name, "uid": name }, "spec": spec });
            Arc::new(resources::version_config(from_value(object).unwrap()))
        };
        let alias = from_value(json!({ "metadata": { "name": "prod" }, "spec": alias })).unwrap();
        let lists = FunctionLists {
            functions: ["f", "g"].map(function).into(),
            versions: [("f-v1", "f"), ("f-v2", "f"), ("f-v3", "earlier")].map(version).into(),
            aliases: vec![Arc::new(Alias::of_alias(alias))],
            tools: Default::default(),
        };
        Functions::default().next(&Harness::new(MAX_WAIT).invoker, lists, &[])
    }

    fn describe(callee: &Callee) -> String {
        let functions = callee.functions().into_iter();
        functions.map(|(it, weight)| format!("{}={weight} ", it.config.qualified_name())).collect()
    }

    #[test]
    fn a_qualifier_is_an_alias_or_a_version_of_that_very_function() {
        let all = functions(
            json!({ "functionName": "f", "version": "f-v1", "weight": 90, "secondaryVersion": "f-v2" }),
        );
        let find = |name| all.find(name).as_ref().map(describe).unwrap_or_default();
        assert_eq!(
            ["f", "f:f-v2", "f:prod"].map(find),
            ["f=1 ", "f:f-v2=1 ", "f:f-v1=90 f:f-v2=10 "]
        );
        assert_eq!(["g:f-v1", "g:prod", "f:f-v3", "f:", "f-v1"].map(find), [""; 5]);
    }

    #[test]
    fn a_missing_or_failing_function_gives_its_share_to_those_that_have_one() {
        let all = functions(json!({}));
        let route = |weights: [(&str, u32); 2]| {
            let weights = weights.map(|(name, weight)| (name.to_owned(), weight));
            let callee = all.find_weighted(&weights, None).map_err(|fault| fault.reason)?;
            Ok((describe(&callee), all.degradation(&weights, &callee).map(|fault| fault.reason)))
        };
        assert_eq!(route([("f", 1), ("gone", 9)]), Ok(("f=1 ".into(), Some("FunctionNotFound"))));
        assert_eq!(
            route([("f", 1), ("g", 9)]),
            Ok(("f=1 g=9 ".into(), Some("FunctionCannotLoad")))
        );
        assert_eq!(route([("f", 1), ("g", 0)]), Ok(("f=1 ".into(), None)));
        assert_eq!(route([("f", 0), ("gone", 9)]), Err("FunctionNotFound"));
    }
}
