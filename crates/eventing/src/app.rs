//! The arguments of `eventing`, and its wiring.

use std::sync::Arc;

use anyhow::bail;
use clap::Parser;
use event_store::Store;
use rpc::v1::{events_server::EventsServer, usage_records_server::UsageRecordsServer};
use runtime::{Component, OnLapse, PeerPool, Server, Term};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use crate::{
    census::Census,
    delivery::{Courier, Dispatcher, Queues},
    metrics::EventMetrics,
    service::EventsService,
    storage::{Command, StorageSettings},
    tenants::Tenants,
    triggers::Triggers,
    usage::{StoredBytes, UsageService, UsageSettings},
};

#[derive(Parser)]
#[command(version, about)]
pub struct Arguments {
    #[command(flatten)]
    pub common: runtime::settings::Settings,
    #[command(flatten)]
    pub storage: StorageSettings,
    #[command(flatten)]
    pub usage: UsageSettings,
    #[command(subcommand)]
    pub command: Option<Command>,
}

pub async fn run(
    server: Server,
    storage: StorageSettings,
    usage: UsageSettings,
) -> anyhow::Result<()> {
    let Server { watches, manager, tenant_configs, shutdown, .. } = &server;
    let queues = Arc::<Queues>::default();
    let store = Store::open(storage.backend()?, queues.clone())?;
    let metrics = EventMetrics::new(&server.metrics, &store);
    let tenants = Tenants::watch(watches, manager, tenant_configs);
    let _functions = manager.subscribe("functions", tenants.clone());

    let census = Census::new(store.clone(), tenants.clone());
    census.export(&server.metrics, &server.usage);
    let routers = PeerPool::new(server.peers.clone(), Component::Router);
    let courier = Courier::new(store.clone(), tenants.clone(), routers, metrics.clone());
    let dispatcher = Dispatcher::new(queues, courier, shutdown.clone());
    let triggers = Triggers::watch(watches, store.clone(), tenants.clone(), metrics.clone());
    let usage = UsageService { store: store.clone(), settings: usage };
    let stored_bytes =
        StoredBytes { store: store.clone(), namespaces: manager.namespaces().clone() };
    let service = EventsService { store, tenants, census: census.clone(), metrics };

    let serving = async {
        if shutdown.run_until_cancelled(server.synced()).await.is_none() {
            return Ok(());
        }
        let delivering = AbortOnDropHandle::new(tokio::spawn(dispatcher.run()));
        let lead = async |term: Term| {
            let _leading = term.announce();
            tokio::select! {
                result = triggers.lead(manager, &term.client) => result,
                () = usage.sweep() => bail!("the sweep of usage records ended"),
                () = stored_bytes.run() => bail!("the sampling of stored bytes ended"),
            }
        };
        server.election.run(shutdown, OnLapse::StepDown, lead).await?;
        Ok(delivering.await?)
    };
    let work = async {
        tokio::select! {
            biased;
            () = census.run(|| server.block_readiness("connecting to the event store")) => bail!("the census ended"),
            result = serving => result,
        }
    };
    let service =
        EventsServer::new(service).max_decoding_message_size(rpc::MAX_EVENT_MESSAGE_BYTES);
    let records = UsageRecordsServer::new(usage.clone()).max_decoding_message_size(64 << 20);
    server.serve(Routes::new(service).add_service(records), work).await
}
