//! The leader's subscriber `triggers`: the conditions of HTTPTriggers, and their Ingresses and
//! HTTPRoutes. It also writes those of `policy_status.rs`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use fission_api::{
    HttpTriggerSpec,
    conditions::{DEGRADED, DesiredCondition, PROTECTED, READY, ROUTE_ADMITTED, reasons},
};
use http::HeaderMap;
use kube::Client;
use ns_lifecycle::{NamespaceManager, NamespaceSubscriber, Scope, Subscription};
use route_table::{Conflict, Lookup};
use runtime::Fault;

use super::{
    Routes, Target, policy_status, resources::Trigger, tenant::Resolved, tools::PUBLIC_PREFIX,
};
use crate::ingress::{IngressController, host_fault};

/// A tenant whose status writes take longer than this is requeued behind the other tenants.
const MAX_RECONCILE_TIME: Duration = Duration::from_secs(2);

const SHADOWED: &str = "a protected route in another namespace takes its calls";

struct TriggerStatus {
    routes: Arc<Routes>,
    ingress: Arc<IngressController>,
    client: Client,
    serves_tools: bool,
}

impl TriggerStatus {
    fn admission(&self, trigger: &Trigger, target: &Resolved) -> Result<String, Fault> {
        let path = trigger.spec.as_ref().map_err(Fault::clone)?.rule.path();
        if self.serves_tools && path.starts_with(PUBLIC_PREFIX) {
            let message =
                format_args!("the router serves MCP tools on all paths under {PUBLIC_PREFIX}");
            return Err(Fault::new("PathReserved", message));
        }
        self.routes.admission(trigger, target)
    }
}

impl Routes {
    pub fn subscribe_as_leader(
        self: &Arc<Self>,
        manager: &NamespaceManager,
        ingress: &Arc<IngressController>,
        client: &Client,
        serves_tools: bool,
    ) -> Subscription {
        let subscriber = TriggerStatus {
            routes: self.clone(),
            ingress: ingress.clone(),
            client: client.clone(),
            serves_tools,
        };
        let subscription = manager.subscribe("triggers", Arc::new(subscriber));
        ingress.own(&subscription);
        self.notify("triggers", manager, &subscription);
        subscription
    }

    /// Returns the condition's message if the trigger is admitted, or else the fault.
    fn admission(&self, trigger: &Trigger, target: &Resolved) -> Result<String, Fault> {
        let (tenant, name) = (&trigger.namespace, &trigger.name);
        let spec = trigger.spec.as_ref().map_err(Fault::clone)?;
        self.table.refusal(tenant, &spec.rule).map(host_fault).map_or(Ok(()), Err)?;
        let target = target.as_ref().map_err(Fault::clone)?;
        target.fault().map_or(Ok(()), |fault| Err(fault.clone()))?;
        let own_hosts = self.table.matches_own_hosts(tenant, &spec.rule);
        // A protected route gets its own callers whatever other tenants declare.
        let loses = |conflict: &Conflict| conflict.winner.is_some() || !target.is_protected();
        let shadowed = || self.is_shadowed(target).then(|| SHADOWED.to_owned());
        let conflict = self.table.conflict(tenant, name).filter(loses).map(describe);
        if let Some(cause) = conflict.or_else(|| shadowed().filter(|_| !own_hosts)) {
            return Err(Fault::new(reasons::ROUTE_CONFLICT, cause));
        }
        let on_shared_hosts = self.table.shared_conflict(tenant, name).filter(loses).map(describe);
        let served = match on_shared_hosts.or_else(shadowed) {
            None => "the router serves this route".to_owned(),
            Some(cause) => format!(
                "the router serves this route on the tenant's own hosts; on others, {cause}"
            ),
        };
        Ok(match &target.guard {
            Some(guard) => format!("{served}, under RoutePolicy {}", guard.policy_name),
            None => served,
        })
    }

    /// Whether another tenant's protected route takes a call of this route's own path.
    fn is_shadowed(&self, target: &Target) -> bool {
        let (rule, anonymous) = (&target.rule, HeaderMap::new());
        let is_taken = |method| match self.lookup(rule.host(), method, rule.path(), &anonymous) {
            Lookup::Found(found) => {
                found.target.tenant != target.tenant && found.target.is_protected()
            }
            Lookup::WrongMethod(_) | Lookup::NotFound => false,
        };
        let is_shadowed = !target.is_protected() && rule.methods().iter().any(is_taken);
        if is_shadowed {
            self.shadowed.lock().insert(target.tenant.clone());
        }
        is_shadowed
    }
}

/// The condition is added by the first fault, and stays after that.
fn degraded<'a>(trigger: &Trigger, fault: Option<&'a Fault>) -> Option<DesiredCondition<'a>> {
    let (reason, message) = fault
        .map_or(("AsWeighted", "no function gives its share away"), |it| (it.reason, &it.message));
    let status = fault.is_some();
    (status || trigger.status.condition(DEGRADED).is_some()).then_some(DesiredCondition {
        type_: DEGRADED,
        status,
        reason,
        message,
    })
}

fn describe(Conflict { methods, winner }: Conflict) -> String {
    let methods: Vec<_> = methods.iter().map(http::Method::as_str).collect();
    let winner = winner
        .map_or("a trigger in another namespace".to_owned(), |name| format!("trigger {name}"));
    format!("{winner} is older and has the same host and path for {}", methods.join(", "))
}

#[async_trait]
impl NamespaceSubscriber for TriggerStatus {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    /// Conditions are derived from the route table, so a trigger is never reported as admitted
    /// before its route serves.
    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let tenant = scope.namespace();
        let Some(applied) = self.routes.tenants.get(tenant).map(|applied| applied.clone()) else {
            return Ok(());
        };
        let (routes, triggers) = (&self.routes, &applied.triggers);
        let check_all =
            || triggers.iter().map(|(trigger, target)| self.admission(trigger, target)).collect();
        let admissions: Vec<_> = routes.with_table_lock(triggers.len(), check_all).await;
        let requests = triggers.iter().filter_map(|(trigger, target)| {
            let spec = trigger.spec.as_ref().ok()?;
            let request = spec.ingress.as_deref()?;
            let is_refused = routes.table.refusal(tenant, &spec.rule).is_some()
                || target.as_ref().is_err_and(|fault| fault.reason != reasons::FUNCTION_NOT_FOUND);
            (!is_refused).then_some((&*trigger.name, &*trigger.uid, request))
        });
        let hosts = routes.table.hosts();
        let reconciled =
            self.ingress.apply(&self.client, scope, &hosts, requests.collect()).await?;
        let suspension = routes.tenant_configs.of(tenant).suspended.then(Fault::suspension);
        let began = Instant::now();
        for ((trigger, target), admission) in triggers.iter().zip(&admissions) {
            if began.elapsed() > MAX_RECONCILE_TIME {
                routes.requeue_status(tenant);
                break;
            }
            let unadmitted = admission.as_ref().err();
            let unready =
                unadmitted.or(suspension.as_ref()).or(reconciled.faults.get(&*trigger.name));
            let wanted = [(ROUTE_ADMITTED, unadmitted), (READY, unready)].map(|(type_, fault)| {
                let message = admission.as_deref().unwrap_or_default();
                let served = DesiredCondition {
                    type_,
                    status: true,
                    reason: reasons::ROUTE_ADMITTED,
                    message,
                };
                fault.map_or(served, |fault| fault.condition(type_))
            });
            let served = trigger.spec.as_ref().ok().zip(target.as_ref().ok());
            let degradation = served.and_then(|(spec, it)| {
                applied.functions.degradation(&spec.functions, it.callee.as_ref().ok()?)
            });
            let guard = served.and_then(|(spec, it)| Some((it.guard.as_deref()?, spec)));
            let protection = guard.and_then(|(guard, spec)| guard.protection(spec));
            let protected = protection.as_deref().map(|message| DesiredCondition {
                type_: PROTECTED,
                status: true,
                reason: "CredentialRequired",
                message,
            });
            let outdated =
                guard.and_then(|(guard, _)| guard.protected_since).is_none().then_some(PROTECTED);
            let wanted: Vec<_> = wanted
                .into_iter()
                .chain(degraded(trigger, degradation.as_ref()))
                .chain(protected)
                .collect();
            trigger.replace_conditions::<HttpTriggerSpec>(&self.client, outdated, &wanted).await?;
            tokio::task::consume_budget().await;
        }
        let is_late = || began.elapsed() > 2 * MAX_RECONCILE_TIME;
        if !policy_status::write(&self.client, &applied, self.serves_tools, is_late).await? {
            routes.requeue_status(tenant);
        }
        reconciled.to_retry.map_or(Ok(()), Err)
    }

    /// Deletes the tenant's Ingresses and HTTPRoutes. Triggers and their status belong to the
    /// tenant, and stay.
    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        let hosts = self.routes.table.hosts();
        self.ingress.apply(&self.client, scope, &hosts, Vec::new()).await.map(drop)
    }
}
