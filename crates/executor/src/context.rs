//! What the scheduler's effects and the controllers share during one term as the leader.

use std::sync::Arc;

use kube::Client;

use crate::{
    caches::Caches,
    configs::{Configs, Watch},
    definition::Function,
    kept_logs::LogKeeper,
    loads::{self, Loads},
    outcomes::Outcomes,
    packages::RecentEdits,
    sleep::Sleep,
};

pub struct Context {
    /// A client that works only during this term. Its writes wait in a fair queue.
    pub client: Client,
    pub caches: Arc<Caches>,
    pub configs: Configs,
    pub loads: Loads,
    pub logs: Arc<LogKeeper>,
    pub outcomes: Outcomes,
    pub package_edits: RecentEdits,
    pub sleep: Arc<Sleep>,
}

impl Context {
    /// The version that the function runs for as long as its current code has not loaded.
    pub fn fallback(&self, function: &Function) -> Option<Arc<Function>> {
        let record = self.loads.of(&self.caches, function);
        Some(loads::fallback(&self.caches, function, &record)?.function.clone())
    }

    /// Watches the Secrets and ConfigMaps of the function and of its fallback.
    pub fn hold_configs(&self, function: &Function) -> Vec<Arc<Watch>> {
        let fallback = self.fallback(function);
        let definitions =
            [Some(function), fallback.as_deref()].into_iter().flatten().flat_map(|it| &it.spec);
        definitions.flat_map(|it| self.configs.hold(&function.namespace, &it.spec)).collect()
    }
}
