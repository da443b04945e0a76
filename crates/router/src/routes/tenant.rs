//! One tenant's routes, computed from its HTTPTriggers and Functions.

use std::sync::Arc;

use fission_api::conditions::reasons;
use invoker::Callee;
use runtime::Fault;

use super::{
    Target,
    canaries::{ActiveCanary, Subject},
    functions::Functions,
    policies::{Guard, Policies},
    resources::{Trigger, TriggerRule},
    tools::Tools,
};
use route_table::{Refusal, RegexBudget, Route};

pub const ROUTE_LIMIT_REACHED: &str = "RouteLimitReached";

/// A trigger's target, or the reason why the trigger is not in the table.
pub type Resolved = Result<Arc<Target>, Fault>;

/// What a tenant's triggers refer to.
#[derive(Default)]
pub struct Parts {
    pub functions: Functions,
    pub canaries: Vec<ActiveCanary>,
    pub policies: Policies,
    pub tools: Tools,
    pub regexes: RegexBudget,
}

/// What the table holds for one tenant.
#[derive(Default)]
pub struct TenantRoutes {
    /// The namespace's UID.
    pub uid: Arc<str>,
    pub functions: Functions,
    pub canaries: Vec<ActiveCanary>,
    pub policies: Policies,
    pub tools: Tools,
    /// Sorted by name.
    pub triggers: Vec<(Arc<Trigger>, Resolved)>,
    pub is_over_limit: bool,
    regexes: RegexBudget,
}

impl TenantRoutes {
    pub fn is_over_regex_budget(&self) -> bool {
        self.regexes.is_exhausted
    }

    /// Compiles the triggers' regexes, oldest trigger first. This is the slow step before
    /// [`next`](Self::next).
    pub fn compile(&self, triggers: &[Arc<Trigger>]) -> RegexBudget {
        let mut triggers: Vec<_> = triggers.iter().filter(|trigger| has_regex(trigger)).collect();
        triggers.sort_by_key(|trigger| trigger.created);
        let rules = triggers.iter().filter_map(|it| Some((&it.name, &it.spec.as_ref().ok()?.rule)));
        self.regexes.next(rules)
    }

    /// Computes the tenant's new routes. `triggers` must be sorted by name.
    pub fn next(
        &self,
        Parts { functions, canaries, policies, tools, regexes }: Parts,
        triggers: Vec<Arc<Trigger>>,
        limit: Option<u32>,
    ) -> Self {
        let valid = triggers.iter().filter(|trigger| trigger.spec.is_ok());
        let first_refused =
            first_beyond(valid.map(|trigger| (trigger.created, trigger.name.clone())), limit);
        let over_limit = || {
            let limit = limit.unwrap_or_default();
            let message = format_args!("older triggers use up this tenant's limit routes={limit}");
            Fault::new(ROUTE_LIMIT_REACHED, message)
        };
        let target = |trigger: &Trigger| {
            let spec = trigger.spec.as_ref().map_err(Fault::clone)?;
            let age = (trigger.created, &trigger.name);
            if first_refused.as_ref().is_some_and(|(created, name)| age >= (*created, name)) {
                return Err(over_limit());
            }
            let canary = ActiveCanary::of(&canaries, &Subject::Trigger(trigger.name.clone()));
            let callee = match &spec.fault {
                Some(fault) => Err(Fault::clone(fault)),
                None => functions.find_weighted(&spec.functions, canary),
            };
            self.target(trigger, spec, &regexes, callee, policies.guard(trigger, spec))
        };
        let triggers = triggers.iter().map(|trigger| (trigger.clone(), target(trigger))).collect();
        Self {
            functions,
            canaries,
            policies,
            tools,
            triggers,
            is_over_limit: first_refused.is_some(),
            regexes,
            uid: self.uid.clone(),
        }
    }

    pub fn trigger(&self, name: &str) -> Option<&(Arc<Trigger>, Resolved)> {
        self.triggers.get(self.triggers.binary_search_by(|(it, _)| (*it.name).cmp(name)).ok()?)
    }

    pub fn has_protected_routes(&self) -> bool {
        self.triggers.iter().any(|(_, target)| target.as_ref().is_ok_and(|it| it.is_protected()))
    }

    pub fn routes(&self) -> Vec<Route<Target>> {
        let route = |(trigger, target): &(Arc<Trigger>, Resolved)| {
            Some(Route {
                name: trigger.name.to_string(),
                created: trigger.created,
                rule: target.as_ref().ok()?.rule.clone(),
                is_protected: target.as_ref().ok()?.is_protected(),
                target: target.as_ref().ok()?.clone(),
            })
        };
        self.triggers.iter().filter_map(route).collect()
    }

    /// Resolves a trigger's target. An unchanged target is reused, so that the table updates only
    /// the routes that an edit touched.
    fn target(
        &self,
        trigger: &Trigger,
        spec: &TriggerRule,
        regexes: &RegexBudget,
        callee: Result<Callee, Fault>,
        guard: Option<Guard>,
    ) -> Resolved {
        let name = &trigger.name;
        let rule = regexes.get(name, &spec.rule).map_err(|refusal| match refusal {
            Refusal::Invalid(_) => Fault::new(reasons::INVALID_ROUTE_TEMPLATE, refusal),
            Refusal::OverBudget => Fault::new(ROUTE_LIMIT_REACHED, refusal),
        })?;
        let cors = spec.cors.clone();
        let target = Target {
            tenant: trigger.namespace.clone(),
            created: trigger.created,
            callee: match guard.as_ref().is_some_and(Guard::is_protected) {
                true => callee.map_err(Box::new),
                false => Ok(callee?),
            },
            guard: guard.map(Box::new),
            rule,
            keep_prefix: spec.keep_prefix,
            is_async: spec.is_async,
            cors,
        };
        let before = self.trigger(name).and_then(|(_, target)| target.as_ref().ok());
        Ok(before
            .filter(|before| before.is_same(&target))
            .cloned()
            .unwrap_or_else(|| target.into()))
    }
}

pub fn has_regex(trigger: &Trigger) -> bool {
    trigger.spec.as_ref().is_ok_and(|spec| spec.rule.has_regex())
}

/// The smallest item after the `limit` smallest, or `None` if all items are within the limit.
fn first_beyond<T: Ord>(items: impl Iterator<Item = T>, limit: Option<u32>) -> Option<T> {
    let limit = usize::try_from(limit?).ok()?;
    let mut items: Vec<_> = items.collect();
    (limit < items.len()).then(|| {
        items.select_nth_unstable(limit);
        items.swap_remove(limit)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_triggers_are_within_the_limit() {
        let beyond = |limit| first_beyond([30, 10, 20].into_iter(), limit);
        let limits = [Some(0), Some(2), Some(3), None];
        assert_eq!(limits.map(beyond), [Some(10), Some(30), None, None]);
    }
}
