//! The leading router's part: the conditions of HTTPTriggers, and their Ingresses and HTTPRoutes.

use std::sync::Arc;

use async_trait::async_trait;
use fission_api::{
    HttpTriggerSpec,
    conditions::{READY, ROUTE_ADMITTED, Wanted, reasons},
};
use kube::Client;
use ns_lifecycle::{NamespaceSubscriber, Scope, Subscription};
use service::{Fault, Server};

use super::{Routes, resources::Trigger};
use crate::exposure::Exposure;

struct TriggerStatus {
    routes: Arc<Routes>,
    exposure: Arc<Exposure>,
    client: Client,
}

impl Routes {
    pub fn subscribe_as_leader(
        self: &Arc<Self>,
        server: &Server,
        exposure: &Arc<Exposure>,
        client: &Client,
    ) -> Subscription {
        let part = TriggerStatus {
            routes: self.clone(),
            exposure: exposure.clone(),
            client: client.clone(),
        };
        let subscription = server.manager.subscribe("triggers", Arc::new(part));
        exposure.own(&subscription);
        *self.on_applied.lock() = Some(Box::new(subscription.resyncer()));
        // A tenant that was applied just before the line above went unheard.
        server.manager.names().iter().for_each(|name| subscription.resync(name));
        subscription
    }

    fn verdict(&self, trigger: &Trigger, missing: Option<&str>) -> Result<(), Fault> {
        trigger.spec.as_ref().map_err(Fault::clone)?;
        if let Some(function) = missing {
            return Err(Fault::new(
                reasons::FUNCTION_NOT_FOUND,
                format_args!("there is no Function {function} in this namespace"),
            ));
        }
        let Some(conflict) = self.table.conflict(&trigger.namespace, &trigger.name) else {
            return Ok(());
        };
        let methods: Vec<_> = conflict.methods.iter().map(http::Method::as_str).collect();
        let winner = conflict
            .winner
            .map_or("a trigger in another namespace".to_owned(), |name| format!("trigger {name}"));
        let message = format_args!(
            "{winner} is older and has the same host and path for {}",
            methods.join(", ")
        );
        Err(Fault::new(reasons::ROUTE_CONFLICT, message))
    }
}

#[async_trait]
impl NamespaceSubscriber for TriggerStatus {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    /// It speaks of what the table holds, so a trigger is never called admitted before it serves.
    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let tenant = scope.namespace();
        let Some(applied) = self.routes.tenants.get(tenant).map(|applied| applied.clone()) else {
            return Ok(());
        };
        let wishes = applied.triggers.iter().filter_map(|(trigger, _)| {
            Some((&*trigger.name, &*trigger.uid, trigger.spec.as_ref().ok()?.exposure.as_deref()?))
        });
        let exposed = self.exposure.apply(&self.client, scope, wishes.collect()).await?;
        for (trigger, missing) in &applied.triggers {
            let verdict = self.routes.verdict(trigger, missing.as_deref());
            let unadmitted = verdict.as_ref().err();
            let unready = unadmitted.or(exposed.faults.get(&*trigger.name));
            let wanted = [(ROUTE_ADMITTED, unadmitted), (READY, unready)].map(|(type_, fault)| {
                let (reason, message) = (reasons::ROUTE_ADMITTED, "the router serves this route");
                let served = Wanted { type_, status: true, reason, message };
                fault.map_or(served, |fault| fault.condition(type_))
            });
            trigger.set_conditions::<HttpTriggerSpec>(&self.client, &wanted).await?;
        }
        exposed.to_retry.map_or(Ok(()), Err)
    }

    /// Triggers and their status are the tenant's own, and stay.
    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.exposure.apply(&self.client, scope, Vec::new()).await.map(drop)
    }
}
