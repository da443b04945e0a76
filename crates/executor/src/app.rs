//! The executor's wiring.

use std::sync::Arc;

use anyhow::bail;
use futures::future::OptionFuture;
use rpc::v1::{kept_logs_server::KeptLogsServer, slots_server::SlotsServer};
use runtime::{
    OnLapse, Server, Term,
    metering::TimeMeter,
    status::{Detail, PeerStatusCache},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use workload::Install;

use crate::{
    caches::{self, Caches},
    configs::Configs,
    context::Context,
    controllers::{
        conditions, connectors::Connectors, network_policy::NetworkPolicies, tenant_ready, usage,
        versions, workloads,
    },
    kept_logs::{self, LogKeeper, LogStore},
    loads::Loads,
    metrics::Metrics,
    outcomes::Outcomes,
    packages::RecentEdits,
    pod_time,
    relay::Relay,
    scheduling::{EventLoop, SlotsService},
    settings::ExecutorSettings,
    sleep::Sleep,
    writes,
};

/// The state that lives as long as the process, across terms as the leader.
struct App {
    server: Server,
    caches: Arc<Caches>,
    network_policies: NetworkPolicies,
    connectors: Arc<Connectors>,
    slots: SlotsService,
    logs: Arc<LogStore>,
    meter: Option<Arc<TimeMeter>>,
}

pub async fn run(server: Server, settings: ExecutorSettings) -> anyhow::Result<()> {
    let Server { watches, manager, placement, .. } = &server;
    let (install, namespace) =
        (Install::new(&server.settings.instance), &server.settings.pod_namespace);
    let network_policies =
        NetworkPolicies::watch(watches, &install, placement, namespace, settings.network_policy);
    let connectors = Connectors::new(
        settings.connector.clone(),
        network_policies.clone(),
        manager,
        &server.metrics,
    );
    let (signer, templates) = settings.prepare(namespace)?;
    let dependencies = caches::Dependencies {
        namespaces: manager.namespaces().clone(),
        tenant_configs: server.tenant_configs.clone(),
        placement: placement.clone(),
        metrics: Metrics::new(manager, &server.metrics),
        install,
        templates,
        signer,
    };
    let caches = Arc::new(Caches::watch(watches, namespace, dependencies));
    caches.export_usage(&server.usage);

    let (meter, _pods) = server.usage_store().map(|store| pod_time::follow(store, &caches)).unzip();

    let (slots, logs) = (SlotsService::default(), Arc::<LogStore>::default());
    let _expiring = AbortOnDropHandle::new(tokio::spawn(kept_logs::expire(logs.clone())));

    let app = App { server, caches, network_policies, connectors, slots, logs, meter };
    let server = &app.server;
    let leading = async {
        server.shutdown.run_until_cancelled(server.synced()).await;
        // Slots and loads need no API server, so a leader serves cold starts through an outage.
        server
            .election
            .run(&server.shutdown, OnLapse::ContinueWithoutWrites, async |term| {
                app.lead(term).await
            })
            .await?;
        OptionFuture::from(app.meter.as_deref().map(TimeMeter::finish)).await;
        Ok(())
    };
    let grpc = Routes::new(SlotsServer::new(app.slots.clone()));
    server.serve(grpc.add_service(KeptLogsServer::from_arc(app.logs.clone())), leading).await
}

impl App {
    /// Runs one term as the leader. Dropping the future stops all of the leader's work.
    async fn lead(&self, term: Term) -> anyhow::Result<()> {
        let Self { server, caches, .. } = self;
        let manager = &server.manager;
        let (placement, waiting) = (server.placement.clone(), caches.metrics.queue("writes"));
        let (logs, _deletions) =
            LogKeeper::follow(term.client.clone(), caches.clone(), self.logs.clone());
        let cx = Arc::new(Context {
            client: term.client_through(|client| writes::fair_client(client, placement, waiting)),
            caches: caches.clone(),
            configs: Configs::new(term.client.clone()),
            loads: Loads::default(),
            logs,
            outcomes: Outcomes::default(),
            package_edits: RecentEdits::follow(&caches.packages),
            sleep: Sleep::begin_term(),
        });
        let config_edits = server.tenant_configs.changes();

        let (event_loop, scheduler) =
            EventLoop::new(cx.clone(), manager.clone(), server.peers.clone(), term.clone());
        let _network_policies = self.network_policies.subscribe(manager, &cx.client);
        let _accounts = caches.accounts.subscribe(manager, &cx.client);
        let mut workloads = Vec::from(workloads::subscribe_all(manager, &cx));
        workloads.push(self.connectors.subscribe(manager, &cx));
        let _serving = scheduler.subscribe(manager, caches);
        let conditions = conditions::subscribe(manager, &cx);
        let publisher = versions::subscribe(manager, &cx);
        let _usage = usage::subscribe(manager, caches);
        let _timing = tenant_ready::timing::follow(manager, caches.metrics.onboarding.clone());
        let _streams = self.slots.accept(scheduler.clone());
        let _leading = term.announce();

        let scheduling = AbortOnDropHandle::new(tokio::spawn(event_loop.run()));
        let readiness = AbortOnDropHandle::new(tokio::spawn(tenant_ready::run(
            manager.namespaces().clone(),
            PeerStatusCache::start(server, Detail::Brief),
            server.settings.instance.to_string(),
            cx.client.clone(),
        )));
        let relay =
            Relay { cx: &cx, manager, scheduler, workloads: &workloads, conditions, publisher };
        tokio::select! {
            result = scheduling => bail!("the scheduler ended: {result:?}"),
            result = readiness => bail!("the writer of FissionReady ended: {result:?}"),
            Some(()) = OptionFuture::from(self.meter.as_deref().map(TimeMeter::run)) => bail!("the meter ended"),
            never = relay.run(config_edits) => match never {},
        }
    }
}
