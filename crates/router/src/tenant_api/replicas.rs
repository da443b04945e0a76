//! Asks the control plane's replicas about one tenant.

use std::{collections::BTreeMap, time::Duration};

use dashmap::DashMap;
use futures::future::join_all;
use invoker::Failure;
use rpc::v1::{
    CallStats, GetCallStatsRequest, GetTenantRequest, KeptLog, ListKeptLogsRequest, Replica,
    TenantId, kept_logs_client::KeptLogsClient, routes_client::RoutesClient,
    status_client::StatusClient,
};
use runtime::{Component, Connection, PeerPool, Peers};

use crate::events::Refusal;

const TIMEOUT: Duration = Duration::from_secs(3);
/// Each request becomes a call to every replica, on connections that all tenants share.
const MAX_REQUESTS_PER_TENANT: u32 = 8;

pub struct Replicas {
    pools: BTreeMap<Component, PeerPool>,
    in_flight: InFlight,
}

#[derive(Default)]
struct InFlight(DashMap<String, u32>);

struct Permit<'a>(&'a InFlight, &'a str);

impl InFlight {
    fn admit<'a>(&'a self, tenant: &'a str) -> Result<Permit<'a>, Refusal> {
        let mut count = self.0.entry(tenant.to_owned()).or_default();
        if *count >= MAX_REQUESTS_PER_TENANT {
            let message = format_args!(
                "a tenant may have {MAX_REQUESTS_PER_TENANT} requests for logs, limits and stats at once"
            );
            return Err(Refusal::new(Failure::RateLimited(1), message));
        }
        *count += 1;
        Ok(Permit(self, tenant))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.0.remove_if_mut(self.1, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}

impl Replicas {
    pub fn new(peers: &Peers) -> Self {
        let pools = Component::ALL.map(|it| (it, PeerPool::new(peers.clone(), it)));
        Self { pools: pools.into(), in_flight: InFlight::default() }
    }

    /// It asks every executor, since one that has been the leader still has what it read then.
    pub async fn kept_logs(
        &self,
        tenant: TenantId,
        function: String,
    ) -> Result<Vec<KeptLog>, Refusal> {
        let name = tenant.name.clone();
        let request = &ListKeptLogsRequest { tenant: Some(tenant), function };
        let list = |it| async move { KeptLogsClient::new(it).list(request.clone()).await };
        let answers = self.ask(&name, Component::Executor, list).await?;
        Ok(answers.into_iter().flat_map(|answer| answer.logs).collect())
    }

    pub async fn call_stats(&self, tenant: &str) -> Result<Vec<CallStats>, Refusal> {
        let request = &GetCallStatsRequest { tenant: tenant.to_owned() };
        let get = |it| async move { RoutesClient::new(it).get_call_stats(request.clone()).await };
        self.ask(tenant, Component::Router, get).await
    }

    /// Those that do not answer are left out.
    pub async fn statuses(&self, tenant: &str) -> Result<Vec<Replica>, Refusal> {
        let _permit = self.in_flight.admit(tenant)?;
        let request = &GetTenantRequest { namespace: tenant.to_owned(), all_components: false };
        let get = |it| async move { StatusClient::new(it).get_tenant(request.clone()).await };
        let answers = join_all(self.pools.values().map(|pool| pool.call_each(TIMEOUT, get))).await;
        Ok(answers.into_iter().flatten().flat_map(|answer| answer.replicas).collect())
    }

    /// Fails unless at least one replica answers.
    async fn ask<T, F>(
        &self,
        tenant: &str,
        component: Component,
        call: impl Fn(Connection) -> F,
    ) -> Result<Vec<T>, Refusal>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let _permit = self.in_flight.admit(tenant)?;
        let answers = self.pools[&component].call_each(TIMEOUT, call).await;
        if answers.is_empty() {
            return Err(Refusal::new(
                Failure::Overloaded,
                format_args!("no {} answers", component.name()),
            ));
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_at_its_bound_holds_up_no_other_and_leaves_nothing_behind() {
        let in_flight = InFlight::default();
        let permits = Vec::from_iter((0..20).filter_map(|_| in_flight.admit("a").ok()));
        assert_eq!(permits.len(), MAX_REQUESTS_PER_TENANT as usize);
        assert!(in_flight.admit("b").is_ok());
        drop(permits);
        assert!(in_flight.0.is_empty());
    }
}
