//! The leader's subscriber `canaries`, which runs CanaryConfigs. All progress is in their status.

mod step;
mod weights;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use dashmap::DashMap;
use fission_api::{
    AliasSpec, CanarySpec, CanaryState,
    conditions::{self, DesiredCondition, PROGRESSING, READY, STEP_RECORDED, reasons},
};
use jiff::Timestamp;
use kube::Client;
use ns_lifecycle::{NamespaceManager, NamespaceSubscriber, Scope, Subscription, Tenant};
use prometheus_client::metrics::{counter::Counter, family::Family};
use rpc::v1::{CanaryCalls, CountCallsRequest, routes_client::RoutesClient};
use runtime::{Metrics, PeerPool, tenant_config::TenantConfigs};
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::step::{Action, Calls, NewFunction, Observed, Step};
use crate::routes::{ActiveCanary, CanaryRules, Routes, TenantRoutes, step_id};

const IN_PROGRESS: &str = "InProgress";
/// A router that takes longer to give its counts is left out.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest wait before a step that lacks calls is counted again.
const MAX_COUNT_INTERVAL: Duration = Duration::from_secs(10);
/// A tenant whose canaries take longer than this is requeued behind the other tenants.
const MAX_RECONCILE_TIME: Duration = Duration::from_secs(3);

pub struct Canaries {
    routes: Arc<Routes>,
    routers: PeerPool,
    tenant_configs: TenantConfigs,
    finished: Family<[(&'static str, &'static str); 1], Counter>,
}

type Resync = Arc<dyn Fn(&str) + Send + Sync>;

/// Runs the canaries during one term as the leader.
struct Controller {
    shared: Arc<Canaries>,
    client: Client,
    resync: OnceLock<Resync>,
    /// By tenant.
    wakeups: DashMap<Arc<str>, Wakeup>,
}

struct Wakeup {
    counted_at: Option<Instant>,
    _timer: AbortOnDropHandle<()>,
}

impl Canaries {
    pub fn new(
        routes: Arc<Routes>,
        routers: PeerPool,
        tenant_configs: TenantConfigs,
        metrics: &Metrics,
    ) -> Arc<Self> {
        let help = "CanaryConfigs that have ended, by outcome.";
        let finished = metrics.add("fissile_canaries_finished", help, Family::default());
        Arc::new(Self { routes, routers, tenant_configs, finished })
    }

    pub fn subscribe(
        self: &Arc<Self>,
        manager: &NamespaceManager,
        client: &Client,
    ) -> Subscription {
        let (resync, wakeups) = Default::default();
        let controller =
            Arc::new(Controller { shared: self.clone(), client: client.clone(), resync, wakeups });
        let subscription = manager.subscribe("canaries", controller.clone());
        controller.resync.get_or_init(|| Arc::new(subscription.resyncer()));
        self.routes.notify("canaries", manager, &subscription);
        subscription
    }

    async fn count(&self, tenant: &str) -> Vec<CanaryCalls> {
        let ask = |connection| async move {
            RoutesClient::new(connection)
                .count_calls(CountCallsRequest { tenant: tenant.to_owned() })
                .await
        };
        let answers = self.routers.call_each(COUNT_TIMEOUT, ask).await;
        answers.into_iter().flat_map(|answer| answer.canaries).collect()
    }
}

fn new_function<'a>(routes: &'a TenantRoutes, name: &str) -> NewFunction<'a> {
    let Some(function) = routes.functions.function(name) else { return NewFunction::Missing };
    // Earlier code may answer in its place, and must not pass for it.
    let is_at_fault = function.config.has_fallback || function.cannot_load();
    match function.config.load_fault.as_deref().filter(|_| is_at_fault) {
        None => NewFunction::Available,
        Some(reasons::PACKAGE_NOT_READY) => NewFunction::Building,
        Some(cause) => NewFunction::CannotLoad(cause),
    }
}

fn stored_step(active: &ActiveCanary) -> Option<Step> {
    active
        .canary
        .status
        .condition(STEP_RECORDED)
        .and_then(|it| Step::parse(&it.reason, &it.message))
}

fn decide(routes: &TenantRoutes, active: &ActiveCanary) -> Action {
    let found = active.canary.spec.as_ref().and_then(|rules| Ok((rules, active.subject.as_ref()?)));
    let (rules, subject) = match found {
        Ok(found) => found,
        Err(fault) => return Action::Blocked(fault.reason, fault.message.clone()),
    };
    let observed = Observed {
        step: stored_step(active),
        weights: weights::read(routes, subject, &rules.spec)
            .unwrap_or_else(|| Err("its trigger is gone".to_owned())),
        new_function: new_function(routes, &active.new),
        now: Timestamp::now(),
    };
    step::next(rules, &observed)
}

fn judge(active: &ActiveCanary, rules: &CanaryRules, counts: &[CanaryCalls]) -> Action {
    let canary = &active.canary;
    let own = counts.iter().filter(|it| *it.uid == *canary.uid && it.step == step_id(canary));
    let calls = own.fold(Calls::default(), |sum, it| Calls {
        total: sum.total + it.succeeded + it.failed,
        failed: sum.failed + it.failed,
    });
    match stored_step(active) {
        Some(Step::Observing { weight, .. }) => step::judge(rules, weight, calls),
        _ => Action::Wait(MAX_COUNT_INTERVAL),
    }
}

impl Controller {
    async fn perform(
        &self,
        routes: &TenantRoutes,
        active: &ActiveCanary,
        action: Action,
    ) -> anyhow::Result<()> {
        let write = async |change: &(dyn Fn(&_, &_) -> _ + Sync)| match (
            &active.subject,
            &active.canary.spec,
        ) {
            (Ok(subject), Ok(rules)) => {
                weights::write(&self.client, routes, subject, change(subject, &rules.spec)).await
            }
            _ => Ok(false),
        };
        let was_blocked =
            active.canary.status.condition(PROGRESSING).is_some_and(|it| it.reason != IN_PROGRESS);
        match action {
            Action::Wait(_) if was_blocked => {
                let seen = Some("its step goes on".to_owned());
                self.report(active, CanaryState::Pending, IN_PROGRESS, None, seen).await
            }
            Action::Wait(_) | Action::Count => Ok(()),
            Action::SetWeight(weight) => {
                write(&|subject, spec| weights::moved(subject, spec, weight)).await.map(drop)
            }
            Action::Promote => {
                write(&|_, spec: &CanarySpec| AliasSpec::patch_to(&spec.new_function))
                    .await
                    .map(drop)
            }
            Action::Blocked(reason, cause) => {
                self.report(active, CanaryState::Pending, reason, None, Some(cause)).await
            }
            Action::Extend(seen) => {
                self.report(active, CanaryState::Pending, IN_PROGRESS, None, Some(seen)).await
            }
            Action::Record(step, seen) => {
                self.report(active, CanaryState::Pending, IN_PROGRESS, Some(step), seen).await
            }
            // An empty write fails if the weights only seem wrong because the cache is behind.
            Action::Finish(CanaryState::Aborted, _) if !write(&|_, _| json!({})).await? => Ok(()),
            Action::Finish(state, seen) => {
                let reason = match state {
                    CanaryState::Succeeded => "Succeeded",
                    CanaryState::Failed => "Failed",
                    _ => "Aborted",
                };
                self.report(active, state, reason, None, seen).await
            }
        }
    }

    async fn report(
        &self,
        active: &ActiveCanary,
        state: CanaryState,
        reason: &'static str,
        step: Option<Step>,
        seen: Option<String>,
    ) -> anyhow::Result<()> {
        let (canary, record) = (&active.canary, step.map(Step::record));
        let stored = &canary.status;
        let message = seen
            .as_deref()
            .or(stored.condition(PROGRESSING).map(|it| &*it.message))
            .unwrap_or_default();
        let both = [(PROGRESSING, reason == IN_PROGRESS), (READY, state == CanaryState::Succeeded)];
        let mut desired = both
            .map(|(type_, status)| DesiredCondition { type_, status, reason, message })
            .to_vec();
        desired.extend(record.iter().map(|(reason, message)| DesiredCondition {
            type_: STEP_RECORDED,
            status: true,
            reason,
            message,
        }));
        let Some(conditions) =
            conditions::merge(&stored.conditions, &desired, canary.generation, Timestamp::now())
        else {
            return Ok(());
        };
        let status = json!({ "status": state, "conditions": conditions });
        let written = canary.patch_status::<CanarySpec>(&self.client, status).await?;
        if written.is_some() && state != CanaryState::Pending {
            self.shared.finished.get_or_create(&[("outcome", reason)]).inc();
            tracing::info!(
                tenant = &*canary.namespace,
                canary = &*canary.name,
                outcome = reason,
                "canary ended"
            );
        }
        Ok(())
    }

    fn wake(&self, tenant: &Arc<str>, at: Instant, counted_at: Option<Instant>) {
        // `subscribe` sets it at once, and then requeues every tenant.
        let Some(resync) = self.resync.get().cloned() else { return };
        let name = tenant.clone();
        let timer = tokio::spawn(async move {
            sleep_until(at).await;
            resync(&name);
        });
        self.wakeups
            .insert(tenant.clone(), Wakeup { counted_at, _timer: AbortOnDropHandle::new(timer) });
    }
}

#[async_trait]
impl NamespaceSubscriber for Controller {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (tenant, began) = (scope.namespace(), Instant::now());
        let routes = self.shared.routes.applied(tenant);
        let mut counted_at = self.wakeups.remove(tenant).and_then(|(_, it)| it.counted_at);
        let (mut counts, mut due, mut result) = (None, Vec::new(), Ok(()));
        for active in &routes.canaries {
            if began.elapsed() > MAX_RECONCILE_TIME {
                due.push(began);
                break;
            }
            let mut action = decide(&routes, active);
            if self.shared.tenant_configs.of(tenant).suspended {
                let fault = runtime::Fault::suspension();
                action = Action::Blocked(fault.reason, fault.message);
            }
            if let (Action::Count, Ok(rules)) = (&action, &active.canary.spec) {
                // Each write of the counts causes a resync, which must not count again.
                let interval = rules.spec.step_duration().min(MAX_COUNT_INTERVAL);
                if counts.is_none() && counted_at.is_none_or(|at| at.elapsed() >= interval) {
                    (counts, counted_at) = (Some(self.shared.count(tenant).await), Some(began));
                }
                due.extend(counted_at.map(|at| at + interval));
                action = counts.as_ref().map_or(action, |counts| judge(active, rules, counts));
            }
            if let Action::Wait(time) = action {
                due.push(Instant::now() + time);
            }
            result = result.and(self.perform(&routes, active, action).await);
        }
        if let Some(at) = due.into_iter().min() {
            self.wake(tenant, at, counted_at);
        }
        result
    }

    /// The weights stay as they are.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.wakeups.remove(&tenant.name);
    }
}
