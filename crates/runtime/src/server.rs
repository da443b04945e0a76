//! Starts and stops a server.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, bail};
use kube::Client;
use ns_lifecycle::{NamespaceManager, Placement, Watches, describe_error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::service::Routes;

use crate::{
    Blocker, Component, Election, Metrics, Peers, Standalone, Usage, client, grpc,
    metering::{Eventing, UsageStore},
    readiness::Readiness,
    settings::Settings,
    tenant_condition,
    tenant_config::TenantConfigs,
};

/// More threads than this cost memory on a large node, and the control plane has no use for them.
const MAX_THREADS: usize = 8;

/// The shared state that a component is given. Clones share it.
#[derive(Clone)]
pub struct Server {
    pub settings: Arc<Settings>,
    pub placement: Arc<Placement>,
    pub client: Client,
    pub watches: Watches,
    pub manager: NamespaceManager,
    pub peers: Peers,
    pub election: Election,
    pub metrics: Metrics,
    pub usage: Usage,
    /// Loaded before any subscriber is called.
    pub tenant_configs: TenantConfigs,
    /// Cancelled by the first SIGTERM or SIGINT. A second ends the process at once.
    pub shutdown: CancellationToken,
    pub(crate) readiness: Readiness,
}

/// The whole of a server's `main`. `run` must call [`Server::serve`].
pub fn main(
    component: Component,
    settings: Settings,
    run: impl AsyncFnOnce(Server) -> anyhow::Result<()>,
) -> ExitCode {
    let log = settings.log.clone();
    run_process(component.name(), &log, async {
        let traces = telemetry::traces::start(component.name())?;
        let outcome = run(Server::new(component, settings).await?).await;
        // Flush the last spans, but ignore a failure to export them.
        drop(tokio::task::spawn_blocking(|| traces.map(|traces| traces.shutdown())).await);
        outcome
    })
}

/// Sets up logging and the tokio runtime, and reports the error that ends `run`.
pub fn run_process(
    name: &str,
    log: &str,
    run: impl Future<Output = anyhow::Result<()>>,
) -> ExitCode {
    telemetry::log::start(log);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    raise_open_file_limit();
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run);
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("{name}: {}", describe_error(&*error));
    ExitCode::FAILURE
}

/// containerd 2 starts containers with a soft limit of 1,024, far below what the listeners accept.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

impl Server {
    async fn new(component: Component, settings: Settings) -> anyhow::Result<Self> {
        let discovery =
            settings.discovery()?.with_marker(tenant_condition::marker(&settings.instance));
        let client = client::connect().await?;
        let watches = Watches::new(client.clone(), settings.watch_scope);
        let mut lifecycle = ns_lifecycle::Settings::default();
        lifecycle.removal = settings.removal_strategy;
        let manager = NamespaceManager::new(&watches, discovery, lifecycle);
        let metrics = Metrics::default();
        crate::metrics::common::add_process(&metrics, &watches);
        crate::metrics::common::add_lifecycle(&metrics, &manager);
        let tenant_configs = TenantConfigs::watch(
            &watches,
            &settings.pod_namespace,
            settings.tenant_domain.as_deref(),
        );
        tenant_configs.add_metrics(&metrics);
        let election = Election::new(&watches, &settings, component);
        election.add_metrics(&metrics);
        Ok(Self {
            tenant_configs,
            placement: Arc::new(settings.placement()),
            peers: Peers::watch(&watches, &settings, component),
            election,
            settings: Arc::new(settings),
            shutdown: CancellationToken::new(),
            readiness: Readiness::default(),
            usage: Usage::default(),
            client,
            watches,
            manager,
            metrics,
        })
    }

    /// Listens on every address, including IPv6 where the pod has it.
    pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
        match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
                .await
                .with_context(|| format!("cannot listen on port {port}")),
        }
    }

    /// Where to send usage records. `None` if the install has no `eventing`.
    pub fn usage_store(&self) -> Option<Arc<dyn UsageStore>> {
        let store =
            || Arc::new(Eventing::new(self.peers.clone(), self.manager.namespaces().clone())) as _;
        self.settings.eventing.then(store)
    }

    pub fn block_readiness(&self, reason: &'static str) -> Blocker {
        self.readiness.block(reason)
    }

    /// Resolves once the caches have synced and every tenant found at start is active or has
    /// failed.
    pub async fn synced(&self) {
        self.watches.listed().await;
        self.tenant_configs.loaded().await;
        self.manager.bootstrapped().await;
    }

    /// Runs the lifecycle, probes and gRPC alongside `work`, which must return after
    /// [`Self::shutdown`]. Create the caches first, so that readiness waits for them.
    pub async fn serve(
        &self,
        routes: Routes,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let warming_up = self.block_readiness("listing resources and adding tenants");
        let grpc_port = Self::listen(grpc::PORT).await?;
        let (manager, tenant_configs) = (self.manager.clone(), self.tenant_configs.clone());
        let lifecycle = AbortOnDropHandle::new(tokio::spawn(async move {
            tenant_configs.loaded().await;
            manager.run().await
        }));
        let standalone = Standalone::within(self);
        let readiness = async {
            self.synced().await;
            drop(warming_up);
            tracing::info!("caches are full");
            std::future::pending().await
        };
        let recording = self.tenant_configs.record(self.client.clone(), self.election.is_leader());
        tokio::select! {
            result = standalone.serve(work) => result?,
            never = recording, if self.peers.own().component == Component::Executor => match never {},
            result = grpc::serve(grpc_port, self, routes) => result.context("the gRPC server ended"),
            result = lifecycle => bail!("the lifecycle ended: {result:?}"),
            result = readiness => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_open_as_many_files_as_the_hard_limit_allows() {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // Only just below it, because the other tests share this process.
        let current = maximum.map(|hard| hard - 1);
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        let exit = run_process("test", "off", async { Ok(()) });
        assert_eq!((exit, getrlimit(Resource::Nofile).current), (ExitCode::SUCCESS, maximum));
    }
}
