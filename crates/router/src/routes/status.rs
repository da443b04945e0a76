//! The leader's subscriber `triggers`: the conditions of HTTPTriggers, and their Ingresses and
//! HTTPRoutes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use fission_api::{
    HttpTriggerSpec,
    conditions::{DEGRADED, DesiredCondition, READY, ROUTE_ADMITTED, reasons},
};
use kube::Client;
use ns_lifecycle::{NamespaceManager, NamespaceSubscriber, Scope, Subscription};
use route_table::Conflict;
use runtime::Fault;

use super::{Routes, resources::Trigger, tenant::Resolved};
use crate::ingress::{IngressController, host_fault};

/// A tenant whose status writes take longer than this is requeued behind the other tenants.
const MAX_RECONCILE_TIME: Duration = Duration::from_secs(2);

struct TriggerStatus {
    routes: Arc<Routes>,
    ingress: Arc<IngressController>,
    client: Client,
}

impl Routes {
    pub fn subscribe_as_leader(
        self: &Arc<Self>,
        manager: &NamespaceManager,
        ingress: &Arc<IngressController>,
        client: &Client,
    ) -> Subscription {
        let subscriber = TriggerStatus {
            routes: self.clone(),
            ingress: ingress.clone(),
            client: client.clone(),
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
        target.as_ref().map_err(Fault::clone)?;
        if let Some(conflict) = self.table.conflict(tenant, name) {
            return Err(Fault::new(reasons::ROUTE_CONFLICT, describe(conflict)));
        }
        Ok(match self.table.shared_conflict(tenant, name) {
            None => "the router serves this route".to_owned(),
            Some(conflict) => format!(
                "the router serves this route on the tenant's own hosts; on others, {}",
                describe(conflict)
            ),
        })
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
            || triggers.iter().map(|(trigger, target)| routes.admission(trigger, target)).collect();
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
            let degradation = served
                .and_then(|(spec, it)| applied.functions.degradation(&spec.functions, &it.callee));
            let wanted: Vec<_> =
                wanted.into_iter().chain(degraded(trigger, degradation.as_ref())).collect();
            trigger.set_conditions::<HttpTriggerSpec>(&self.client, &wanted).await?;
            tokio::task::consume_budget().await;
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
