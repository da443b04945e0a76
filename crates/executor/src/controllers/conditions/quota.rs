//! The conditions that report a tenant's `pods` limit and its suspension.

use fission_api::{
    ExecutorType,
    conditions::{PROVISIONED, READY},
};
use model::{Fault, reasons::POD_LIMIT_REACHED};
use scheduler::{quota::Quota, sleep::State};

use super::condition::Condition;
use crate::{
    context::Context,
    definition::{Function, key_of},
    outcomes::Attempt,
    pools::Pool,
    quota,
    sleep::SLEEPING,
};

pub struct QuotaStatus {
    pub quota: Option<Quota>,
    suspended: bool,
    /// Whether the limit leaves no room to load another pool pod.
    pub full: bool,
}

impl QuotaStatus {
    pub fn of(cx: &Context, tenant: &str) -> Self {
        let (caches, quota) = (&cx.caches, quota::of(&cx.caches, tenant));
        let is_full = |quota: &Quota| quota.room_beside(quota::claimed_pods(caches, tenant)) == 0;
        let suspended = caches.tenant_configs.of(tenant).suspended;
        Self { full: quota.as_ref().is_some_and(is_full), quota, suspended }
    }

    pub fn is_reached(&self, pools: &[Pool]) -> bool {
        let caps_any = self.quota.as_ref().is_some_and(Quota::caps_any)
            || pools.iter().any(|pool| pool.cap.is_some());
        !self.suspended && (self.full || caps_any)
    }

    pub fn on_pool(&self, pool: &Pool) -> Option<Condition> {
        if let State::FallingAsleep | State::Asleep = pool.state? {
            let message = "it keeps no warm pods until the next call";
            return Some(Condition::new(READY, true, SLEEPING, message));
        }
        let is_shared = pool.environment.spec.as_ref().is_ok_and(|it| it.spec.is_shared());
        self.suspension().or_else(|| match pool.cap? {
            _ if is_shared => self.condition(false, "leaves it no pod"),
            _ => self.condition(true, "leaves it fewer warm pods than its pool size"),
        })
    }

    pub fn on_function(&self, cx: &Context, function: &Function) -> Option<Condition> {
        let (quota, spec) = (self.quota.as_ref()?, &function.spec.as_ref().ok()?.spec);
        let cap = || match spec.executor_type() {
            ExecutorType::Poolmgr => {
                let name = &spec.environment.name;
                let environment = cx.caches.environments.get(&function.namespace, name);
                let is_refused = self.full
                    && (quota.limit == 0 || was_refused(cx, function))
                    && cx.caches.pods_of(&key_of(function)).is_empty();
                environment.and_then(|it| quota.cap(&it.uid)).or(is_refused.then_some(0))
            }
            ExecutorType::Newdeploy | ExecutorType::Container => quota.cap(&function.uid),
        };
        self.suspension().or_else(|| match cap()? {
            0 => self.condition(false, "leaves it no pod"),
            cap => self.condition(true, &format!("lowers its MaxScale to {cap}")),
        })
    }

    /// Whether a change elsewhere in the tenant may alter the Function's condition.
    pub fn may_affect(&self, function: &Function) -> bool {
        let is_capped = self.quota.as_ref().is_some_and(|quota| quota.cap(&function.uid).is_some());
        (is_capped && !self.suspended)
            || reports_pod_limit(function)
            || function.status.condition(PROVISIONED).is_some_and(|it| it.status != "True")
    }

    fn suspension(&self) -> Option<Condition> {
        let fault = self.suspended.then(Fault::suspension)?;
        Some(Condition::new(READY, false, fault.reason, &fault.message))
    }

    fn condition(&self, ready: bool, effect: &str) -> Option<Condition> {
        let limit = self.quota.as_ref()?.limit;
        let message = format!("the tenant's limit `pods` of {limit} {effect}");
        Some(Condition::new(READY, ready, POD_LIMIT_REACHED, &message))
    }
}

fn reports_pod_limit(function: &Function) -> bool {
    function.status.condition(READY).is_some_and(|ready| ready.reason == POD_LIMIT_REACHED)
}

fn was_refused(cx: &Context, function: &Function) -> bool {
    reports_pod_limit(function)
        || cx.outcomes.get(&function.namespace, &function.uid, Attempt::Quota).is_some()
}
