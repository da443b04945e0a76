//! One attempt at a claimed call: sends it through a router, renews its lease, and stores the end.

use std::{convert::Infallible, sync::Arc, time::Duration};

use event_store::{Call, Ending, LEASE, Lease, State, Store, Tenant};
use model::events::{INVOCATION_ATTEMPT, INVOCATION_DEPTH, INVOCATION_ID};
use prost::Message;
use rpc::v1::{
    Delivery, DeliveryResult, TenantId, deliveries_client::DeliveriesClient,
    delivery_result::Outcome,
};
use runtime::PeerPool;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::outcome::Attempt;
use crate::{
    metrics::EventMetrics,
    policy::{Payload, Policy, StoredTrigger},
    service::public_id,
    tenants::Tenants,
};

/// If the store stays away for longer, the call runs again.
const FINISH_TIMEOUT: Duration = Duration::from_mins(5);
const FINISH_RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Courier {
    pub store: Store,
    pub tenants: Arc<Tenants>,
    routers: PeerPool,
    metrics: EventMetrics,
    abandoned: CancellationToken,
}

/// The platform's own failure, which uses up no attempt even if the function has run.
fn interrupted(reason: &str) -> DeliveryResult {
    DeliveryResult {
        outcome: Outcome::NotRun.into(),
        reason: reason.to_owned(),
        ..Default::default()
    }
}

impl Courier {
    pub fn new(
        store: Store,
        tenants: Arc<Tenants>,
        routers: PeerPool,
        metrics: EventMetrics,
    ) -> Self {
        Self { store, tenants, routers, metrics, abandoned: CancellationToken::new() }
    }

    /// Makes every delivery hand its call back to the queue.
    pub fn abandon(&self) {
        self.abandoned.cancel();
    }

    /// Returns whether the call was turned away.
    pub async fn deliver(
        &self,
        tenant: &Tenant,
        lease: &Lease,
        call: Call,
        trigger: Option<StoredTrigger>,
    ) -> bool {
        // A payload that cannot be read is refused by the router, and ends as a dead letter.
        let Payload { request, policy } = Payload::decode(call.payload).unwrap_or_default();
        let attempt = Attempt {
            tenant: &tenant.name,
            id: public_id(&call.id),
            function: trigger
                .as_ref()
                .and_then(StoredTrigger::pick_function)
                .unwrap_or(call.function),
            policy: trigger
                .as_ref()
                .map(|it| it.policy.clone())
                .or(policy)
                .unwrap_or_else(Policy::standard),
            request,
            earlier_attempts: call.attempts,
            depth: call.depth,
            since: call.since,
        };
        let result = match attempt.has_expired(self.store.now()) {
            true => None,
            false => Some(tokio::select! {
                result = self.send(tenant, &attempt, trigger) => result,
                () = self.abandoned.cancelled() => interrupted("eventing_stopped"),
                never = self.keep_lease(tenant, lease) => match never {},
            }),
        };
        let ending =
            attempt.ending(result, self.store.now(), |name| self.tenants.policy(tenant, name));
        let was_refused = ending.state == State::Pending && !ending.uses_attempt;
        let outcome = match timeout(FINISH_TIMEOUT, self.finish(tenant, lease, &ending)).await {
            Ok(Some(State::Pending)) if was_refused => "deferred",
            Ok(Some(State::Pending)) => "retried",
            Ok(Some(State::Finished)) if ending.reason.is_empty() => "succeeded",
            Ok(Some(State::Finished)) => "failed",
            Ok(Some(State::Dead)) => "dead",
            Ok(None) | Err(_) => "lease_lost",
        };
        self.metrics.delivered(outcome);
        let (tenant, function, id) = (attempt.tenant, &attempt.function, &attempt.id);
        tracing::debug!(tenant, function, id, outcome, reason = ending.reason, "delivery");
        was_refused
    }

    async fn send(
        &self,
        tenant: &Tenant,
        attempt: &Attempt<'_>,
        trigger: Option<StoredTrigger>,
    ) -> DeliveryResult {
        let mut request = attempt.request.clone();
        for header in trigger.iter().flat_map(|trigger| &trigger.headers) {
            request.set_header(&header.name, &header.value);
        }
        request.set_header(INVOCATION_ID, &attempt.id);
        request.set_header(INVOCATION_ATTEMPT, attempt.number().to_string());
        request.set_header(INVOCATION_DEPTH, attempt.depth.to_string());
        request.set_header("ce-specversion", "1.0");
        request.set_header("ce-id", &attempt.id);
        let delivery = Delivery {
            tenant: Some(TenantId { name: tenant.name.to_string(), uid: tenant.uid.to_string() }),
            function: attempt.function.clone(),
            request: Some(request),
            max_body_bytes: attempt.max_response_bytes() as u32,
        };
        let sent = self
            .routers
            .call(None, |router| async { DeliveriesClient::new(router).deliver(delivery).await });
        sent.await.unwrap_or_else(|status| {
            tracing::debug!(cause = status.message(), "a router did not take a delivery");
            interrupted("router_unavailable")
        })
    }

    async fn keep_lease(&self, tenant: &Tenant, lease: &Lease) -> Infallible {
        loop {
            sleep(LEASE / 4).await;
            // The next renewal may get through, and otherwise the call only runs again.
            drop(self.store.renew(tenant, lease).await);
        }
    }

    async fn finish(&self, tenant: &Tenant, lease: &Lease, ending: &Ending) -> Option<State> {
        loop {
            match self.store.finish(tenant, lease, ending.clone(), self.tenants.quota(tenant)).await
            {
                Ok(state) => return state,
                Err(_) => sleep(FINISH_RETRY_DELAY).await,
            }
        }
    }
}
