//! A tenant's RoutePolicies, and which of them guards a trigger.

use std::{collections::BTreeMap, sync::Arc};

use fission_api::{
    DEFAULT_POLICY, RoutePolicy,
    conditions::{PROTECTED, reasons},
};
use jiff::Timestamp;
use route_policy::{Budget, Policy, Rules, Shared};
use runtime::{Fault, Stored};
use workload::digest;

use super::{
    resources::{Trigger, TriggerRule},
    seniority,
};

/// Each may cost requests to an issuer.
const MAX_POLICIES: usize = 256;

pub type StoredPolicy = Stored<Arc<Rules>>;
/// A policy, or why it closes its routes.
pub type ActivePolicy = Result<Arc<Policy>, Fault>;

pub fn policy(policy: RoutePolicy) -> StoredPolicy {
    Stored::of(policy, |spec, _, _| Ok(Arc::new(Rules::of(spec)?)))
}

#[derive(Default)]
pub struct Policies {
    budget: Option<Budget>,
    pub by_name: BTreeMap<Arc<str>, (Arc<StoredPolicy>, ActivePolicy)>,
}

/// The policy of one trigger.
#[derive(Clone)]
pub struct Guard {
    pub trigger: Arc<str>,
    pub policy_name: Arc<str>,
    pub policy: ActivePolicy,
    /// From when the condition `Protected` records this route and these kinds of token.
    pub protected_since: Option<Timestamp>,
}

impl Policies {
    /// What is unchanged is reused, so that its routes stay unchanged too.
    pub fn next(&self, mut stored: Vec<Arc<StoredPolicy>>, shared: &Arc<Shared>) -> Self {
        let mut next = Self { budget: self.budget.clone(), by_name: BTreeMap::new() };
        stored.sort_by_key(|it| it.created);
        for (index, stored) in stored.into_iter().enumerate() {
            let budget = next.budget.get_or_insert_with(|| shared.budget.for_another_tenant());
            let before = self.open(&stored.name);
            let active = stored.spec.clone().and_then(|rules| match before {
                _ if index >= MAX_POLICIES => Err(Fault::new(
                    "PolicyLimitReached",
                    format_args!("this tenant has {MAX_POLICIES} older RoutePolicies"),
                )),
                Some(same) if same.rules == rules => Ok(same.clone()),
                _ => Policy::new(rules, before.map(Arc::as_ref), &stored.namespace, budget, shared)
                    .map(Arc::new),
            });
            next.by_name.insert(stored.name.clone(), (stored, active));
        }
        next
    }

    /// Ends the streams of the keys that `next` does not have.
    pub fn revoke_removed(&self, next: &Self) {
        for (name, (_, policy)) in &self.by_name {
            let successor = next.open(name);
            let changed =
                policy.iter().filter(|it| !successor.is_some_and(|next| Arc::ptr_eq(it, next)));
            changed.for_each(|it| it.revoke_keys_except(successor.map(Arc::as_ref)));
        }
    }

    pub fn get(&self, name: &str) -> Option<&ActivePolicy> {
        Some(&self.by_name.get(name)?.1)
    }

    fn open(&self, name: &str) -> Option<&Arc<Policy>> {
        self.get(name)?.as_ref().ok()
    }

    /// `None` if the trigger names no policy, and the tenant has no default.
    pub fn guard(&self, trigger: &Trigger, spec: &TriggerRule) -> Option<Guard> {
        let name = spec.policy.as_deref().unwrap_or(DEFAULT_POLICY);
        let policy = match self.get(name) {
            None if spec.policy.is_none() => return None,
            None => Err(Fault::new(
                reasons::POLICY_NOT_FOUND,
                format_args!(
                    "the route is closed, since there is no RoutePolicy {name:.100?} in this namespace"
                ),
            )),
            Some(policy) => policy.clone().map_err(|fault| {
                let message =
                    format_args!("the route is closed by RoutePolicy {name}: {}", fault.message);
                Fault::new(reasons::POLICY_INVALID, message)
            }),
        };
        let mut guard = Guard {
            trigger: trigger.name.clone(),
            policy_name: name.into(),
            policy,
            protected_since: None,
        };
        if guard.is_protected() {
            let claim = guard.claim(spec);
            guard.protected_since =
                seniority::since(&trigger.status, PROTECTED, |it| it.contains(&claim));
        }
        Some(guard)
    }
}

impl Guard {
    /// Whether its callers send credentials. Those of a closed route may.
    pub fn is_protected(&self) -> bool {
        self.policy.as_ref().map_or(true, |policy| policy.rules.authenticates())
    }

    /// Digests of the calls that it claims. A closed route keeps whichever tokens it had claimed.
    fn claim(&self, spec: &TriggerRule) -> String {
        let short = |digest: String| digest.chars().take(16).collect::<String>();
        let route = short(digest(&(spec.rule.host(), spec.rule.path(), spec.rule.is_prefix())));
        let tokens = self.policy.as_ref().map(|policy| short(digest(&policy.rules.token_scope())));
        format!("(claim {route}/{}", tokens.map(|digest| digest + ")").unwrap_or_default())
    }

    /// The message of the condition `Protected`, unless the route is closed or needs no credential.
    pub fn protection(&self, spec: &TriggerRule) -> Option<String> {
        let is_open = self.policy.is_ok() && self.is_protected();
        is_open.then(|| {
            format!("RoutePolicy {} demands a credential {}", self.policy_name, self.claim(spec))
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let identity = |it: &Self| {
            (it.policy.as_ref().map(Arc::as_ptr).map_err(Fault::clone), it.protected_since)
        };
        identity(self) == identity(other)
    }
}
