//! Fields that are set, and that Fissile does not act on.

use crate::{EnvironmentSpec, ExecutorType, FunctionSpec, FunctionsPerContainer};

pub(crate) fn set_fields<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
}

impl EnvironmentSpec {
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let asks_to_share = self.allowed_functions_per_container == FunctionsPerContainer::Infinite;
        set_fields([("allowedFunctionsPerContainer", asks_to_share && !self.is_shared())])
    }
}

impl FunctionSpec {
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let executor = self.executor_type();
        let pooled = executor == ExecutorType::Poolmgr;
        set_fields([
            ("resources", self.resources.is_some() && pooled),
            ("podspec", self.podspec.is_some() && executor != ExecutorType::Container),
            ("onceOnly", self.once_only && !pooled),
            ("provisionedConcurrency", self.provisioned_concurrency.is_some() && !pooled),
            ("retainPods", self.retain_pods() > 0 && !pooled),
        ])
    }
}

/// A sentence that names a spec's ignored and unknown fields, if it has any.
pub fn describe_ignored(ignored: &[&str], unknown: &[String]) -> Option<String> {
    let ignored = ignored.iter().map(|field| format!("spec.{field}"));
    let names: Vec<_> =
        ignored.chain(unknown.iter().map(|field| format!("spec.{field} (unknown)"))).collect();
    (!names.is_empty()).then(|| format!("these fields have no effect here: {}", names.join(", ")))
}
