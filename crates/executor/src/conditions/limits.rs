//! What conditions say of a tenant's limit `pods`, and of its suspension.

use fission_api::{
    ExecutorType,
    conditions::{READY, Wanted},
};
use service::Fault;

use crate::{
    budget::{Budget, loaded_pods},
    leader::Leader,
    outcomes::Attempt,
    pools::Pool,
    resources::{Function, key_of},
    sleep::{SLEEPING, State},
};

pub const POD_LIMIT: &str = "PodLimitReached";

/// A `Ready` condition that is not the plain one.
pub struct Remark {
    pub ready: bool,
    pub why: Fault,
}

impl Remark {
    pub fn condition(&self) -> Wanted<'_> {
        Wanted { status: self.ready, ..self.why.condition(READY) }
    }
}

pub struct Limits {
    pub budget: Option<Budget>,
    suspended: bool,
    /// No further pool pod may be loaded.
    pub full: bool,
}

impl Limits {
    pub fn of(leader: &Leader, tenant: &str) -> Self {
        let (resources, budget) = (&leader.resources, Budget::of(&leader.resources, tenant));
        let is_full =
            |budget: &Budget| budget.room_beside(loaded_pods(resources, tenant).len()) == 0;
        let suspended = resources.policies.of(tenant).suspended;
        Self { full: budget.as_ref().is_some_and(is_full), budget, suspended }
    }

    pub fn is_reached(&self, pools: &[Pool]) -> bool {
        let cuts = self.budget.as_ref().is_some_and(Budget::cuts_any)
            || pools.iter().any(|pool| pool.cap.is_some());
        !self.suspended && (self.full || cuts)
    }

    pub fn on_pool(&self, pool: &Pool) -> Option<Remark> {
        if let State::FallingAsleep | State::Asleep = pool.state? {
            let why = Fault::new(SLEEPING, "it keeps no warm pods until the next call");
            return Some(Remark { ready: true, why });
        }
        let is_shared = pool.environment.spec.as_ref().is_ok_and(|it| it.spec.is_shared());
        self.suspension().or_else(|| match pool.cap? {
            _ if is_shared => self.remark(false, "leaves it no pod"),
            _ => self.remark(true, "leaves it fewer warm pods than its pool size"),
        })
    }

    pub fn on_function(&self, leader: &Leader, function: &Function) -> Option<Remark> {
        let (budget, spec) = (self.budget.as_ref()?, &function.spec.as_ref().ok()?.spec);
        let cap = || match spec.executor_type() {
            ExecutorType::Poolmgr => {
                let name = &spec.environment.name;
                let environment = leader.resources.environments.get(&function.namespace, name);
                let is_refused = self.full
                    && (budget.limit == 0 || was_refused(leader, function))
                    && leader.resources.pods_of(&key_of(function)).is_empty();
                environment.and_then(|it| budget.cap(&it.uid)).or(is_refused.then_some(0))
            }
            ExecutorType::Newdeploy | ExecutorType::Container => budget.cap(&function.uid),
        };
        self.suspension().or_else(|| match cap()? {
            0 => self.remark(false, "leaves it no pod"),
            cap => self.remark(true, &format!("lowers its MaxScale to {cap}")),
        })
    }

    /// Whether a change elsewhere in the tenant may alter what is said of it.
    pub fn may_touch(&self, function: &Function) -> bool {
        let is_cut = self.budget.as_ref().is_some_and(|budget| budget.cap(&function.uid).is_some());
        (is_cut && !self.suspended) || names_the_limit(function)
    }

    fn suspension(&self) -> Option<Remark> {
        self.suspended.then(|| Remark { ready: false, why: Fault::suspension() })
    }

    fn remark(&self, ready: bool, effect: &str) -> Option<Remark> {
        let limit = self.budget.as_ref()?.limit;
        let message = format_args!("the tenant's limit `pods` of {limit} {effect}");
        Some(Remark { ready, why: Fault::new(POD_LIMIT, message) })
    }
}

fn names_the_limit(function: &Function) -> bool {
    function.status.condition(READY).is_some_and(|ready| ready.reason == POD_LIMIT)
}

fn was_refused(leader: &Leader, function: &Function) -> bool {
    names_the_limit(function)
        || leader.outcomes.get(&function.namespace, &function.uid, Attempt::Room).is_some()
}
