//! Runs function pods: warm pools, Deployments, cold starts, slots and reaping.
//!
//! ```text
//!            +--> executors: pools, Deployments, Services and HPAs, per tenant
//! resources -+--> dispatch: slots, starts and reaping, per function in use --> jobs --> pods
//!            +--> conditions: on Functions and Environments
//! peers' Status --> tenant_ready: the Namespace's condition
//! ```
//!
//! `budget` and `sleep` say how many pods a tenant gets, and `fairness` whose turn it is.
//! A standby keeps `resources` warm and does nothing else.

mod budget;
mod conditions;
mod configs;
mod dispatch;
mod executors;
mod fairness;
mod jobs;
mod leader;
mod metrics;
mod network_policy;
mod outcomes;
mod packages;
mod pools;
mod recipe;
mod resources;
mod settings;
mod sleep;
mod tenant_ready;

use std::{process::ExitCode, sync::Arc};

use rpc::v1::slots_server::SlotsServer;
use service::{Component, Server, Term};
use tonic::service::Routes;

use crate::{
    dispatch::SlotsService, network_policy::NetworkPolicies, resources::Resources,
    settings::Arguments,
};

fn main() -> ExitCode {
    let Arguments { common, executor } = service::settings::parse();
    service::main(Component::Executor, common, async |server: Server| {
        let network_policies = NetworkPolicies::watch(&server, executor.network_policy);
        let (signer, templates) = executor.prepare(&server.settings.pod_namespace)?;
        let resources = Arc::new(Resources::watch(&server, signer, templates));
        let slots = SlotsService::default();
        let leading = async {
            server.shutdown.run_until_cancelled(server.warmed_up()).await;
            let lead = async |term: Term| {
                let _network_policies = network_policies.subscribe(&server, &term.client);
                leader::lead(&server, &resources, &slots, term).await
            };
            server.election.run(&server.shutdown, lead).await
        };
        server.serve(Routes::new(SlotsServer::new(slots.clone())), leading).await
    })
}
