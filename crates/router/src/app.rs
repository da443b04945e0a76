//! The router's settings, and its wiring.

use std::{sync::Arc, time::Duration};

use clap::{ArgAction, Args, Parser, value_parser};
use futures::future::try_join_all;
use invoker::Invoker;
use model::Limit;
use prometheus_client::metrics::counter::Counter;
use route_policy::{AddressRanges, Issuers};
use rpc::v1::{deliveries_server::DeliveriesServer, routes_server::RoutesServer};
use runtime::{Component, OnLapse, PeerPool, Server, Term, metering::CountMeter, settings};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use workload::{Install, watch_function_pods};

use crate::{
    auth,
    caller::Trust,
    canaries::Canaries,
    control_plane::ControlPlane,
    enforcer::Enforcer,
    events::{Deliveries, Events},
    executor_client::ExecutorClient,
    handler::{Handler, Port},
    ingress::{IngressController, IngressPolicy},
    mcp::{Mcp, McpSettings},
    routes::{HostSettings, Routes},
    server::{self, Limits},
    tenant_api::{Replicas, TenantApi, Tokens},
    timers::Timers,
    tls::{Certificates, TlsSettings},
};

const PUBLIC_PORT: u16 = 8888;
const TLS_PORT: u16 = 8443;
const INTERNAL_PORT: u16 = 8889;
const MCP_PORT: u16 = 8890;
const TENANT_API_PORT: u16 = 8891;

#[derive(Parser)]
#[command(version, about)]
pub struct Arguments {
    #[command(flatten)]
    pub common: settings::Settings,
    #[command(flatten)]
    pub router: RouterSettings,
}

#[derive(Args)]
pub struct RouterSettings {
    /// How long calls in flight may go on after SIGTERM.
    #[arg(long, env = "FISSILE_DRAIN_SECONDS", default_value_t = 120)]
    drain_seconds: u32,
    /// How long new connections are still accepted after SIGTERM, while load balancers catch up.
    #[arg(long, env = "FISSILE_LINGER_SECONDS", default_value_t = 5)]
    linger_seconds: u32,
    /// How long a connection may be idle. Keep it above a load balancer's own limit, often 60 s.
    #[arg(long, env = "FISSILE_IDLE_SECONDS", default_value_t = 75, value_parser = value_parser!(u32).range(1..))]
    idle_seconds: u32,
    /// Whether a caller at 127.0.0.1 is treated as a port-forward, and may use direct routes.
    #[arg(long, env = "FISSILE_TRUST_LOOPBACK", action = ArgAction::Set, default_value_t = true)]
    trust_loopback: bool,
    /// Whether each call is logged.
    #[arg(long, env = "DISPLAY_ACCESS_LOG", action = ArgAction::Set, default_value_t = false)]
    display_access_log: bool,
    /// Whether hosts that belong to no tenant serve every tenant's triggers.
    #[arg(long, env = "FISSILE_SHARED_ROUTES", action = ArgAction::Set, default_value_t = true)]
    shared_routes: bool,
    /// The addresses and ranges of the proxies whose forwarding headers name the client, comma-separated.
    #[arg(long, env = "FISSILE_TRUSTED_PROXIES", default_value = "", hide_default_value = true)]
    trusted_proxies: AddressRanges,
    /// The issuers whose keys may be fetched for RoutePolicies, comma-separated.
    #[arg(long, env = "FISSILE_ALLOWED_ISSUERS", value_delimiter = ',')]
    allowed_issuers: Vec<String>,
    #[command(flatten)]
    tls: TlsSettings,
    #[command(flatten)]
    mcp: McpSettings,
    #[command(flatten)]
    login: auth::LoginSettings,
    #[command(flatten)]
    signatures: runtime::hmac::SecretSettings,
    #[command(flatten)]
    ingress: IngressPolicy,
}

pub async fn run(server: Server, settings: RouterSettings) -> anyhow::Result<()> {
    let Server { watches, manager, metrics, tenant_configs, .. } = &server;
    let install = Install::new(&server.settings.instance);
    let meter = server.usage_store().map(|store| CountMeter::new(store, metrics));
    let control_plane = Arc::new(ControlPlane {
        pods: watch_function_pods(watches, &install, server.placement.clone()),
        placement: server.placement.clone(),
        tenant_configs: tenant_configs.clone(),
        meter: meter.clone(),
        unreported: Arc::default(),
    });
    let invoker = Invoker::new(control_plane.clone(), metrics);
    for limit in [Limit::CallsInFlight, Limit::QueuedCalls] {
        let invoker = invoker.clone();
        server.usage.add_limited(limit, move |tenant| invoker.usage(tenant, limit));
    }
    let _pods = control_plane.pods.on_change({
        let invoker = invoker.clone();
        move |change| invoker.pod_changed(change.old.as_deref(), change.new.as_deref())
    });
    let executor_client = ExecutorClient {
        election: server.election.clone(),
        peers: server.peers.clone(),
        invoker: invoker.clone(),
        unreported: control_plane.unreported.clone(),
    };

    let hosts = HostSettings {
        tenant_domain: server.settings.tenant_domain.clone(),
        shared_routes: settings.shared_routes,
    };
    let issuers = Issuers::new(settings.allowed_issuers, || {
        let roots = outbound::system_roots().map_err(anyhow::Error::from_boxed)?;
        Ok(outbound::Client::new(roots, outbound::Proxies::from_env())?)
    })?;
    let routes = Routes::watch(
        watches,
        invoker.clone(),
        control_plane,
        hosts,
        route_policy::Shared::new(issuers),
    );
    routes.export(metrics, &server.usage);
    let (_routes, edits) = routes.subscribe(manager);
    let namespace = server.settings.pod_namespace.to_string();
    let ingress = IngressController::watch(watches, install, namespace, settings.ingress);
    let timers = Timers::watch(
        watches,
        metrics,
        tenant_configs.clone(),
        routes.clone(),
        server.settings.eventing,
    );
    let routers = PeerPool::new(server.peers.clone(), Component::Router);
    let canaries = Canaries::new(routes.clone(), routers, tenant_configs.clone(), metrics);
    let eventing =
        server.settings.eventing.then(|| PeerPool::new(server.peers.clone(), Component::Eventing));
    let (events, deliveries) = (Arc::new(Events::new(eventing)), Deliveries::new(routes.clone()));
    let tokens = Tokens::new(server.client.clone(), server.placement.clone(), routes.clone());
    let enforcer = Arc::new(Enforcer::new(metrics));
    let certificates = Certificates::load(settings.tls);
    let handler = Arc::new(Handler {
        mcp: Mcp::new(&settings.mcp, routes.clone(), enforcer.clone()),
        enforcer,
        routes: routes.clone(),
        tenant_api: TenantApi {
            routes: routes.clone(),
            events: events.clone(),
            replicas: Replicas::new(&server.peers),
            tokens,
            certificates: certificates.clone(),
        },
        events,
        unmatched: server.metrics.add(
            "fissile_unmatched_calls",
            "Requests that matched no trigger.",
            Counter::default(),
        ),
        trust: Trust { loopback: settings.trust_loopback, proxies: settings.trusted_proxies },
        logs_access: settings.display_access_log,
        login: settings.login.build()?,
        signatures: settings.signatures.read()?.map(auth::Signatures::new),
    });
    let mut ports = vec![
        (PUBLIC_PORT, Port::Public, None),
        (INTERNAL_PORT, Port::Internal, None),
        (TENANT_API_PORT, Port::TenantApi, None),
    ];
    ports.extend(settings.mcp.mcp.then_some((MCP_PORT, Port::Mcp, None)));
    let mut _reloading = None;
    if let Some(certificates) = certificates {
        certificates.export(metrics);
        ports.push((TLS_PORT, Port::Tls, Some(certificates.acceptor()?)));
        _reloading = Some(AbortOnDropHandle::new(tokio::spawn(certificates.follow())));
    }
    let mut listeners = Vec::new();
    for (number, port, tls) in ports {
        listeners.push((Server::listen(number).await?, port, tls));
    }

    let serving = async {
        let stop = CancellationToken::new();
        let drain = Duration::from_secs(settings.drain_seconds.into());
        let limits = Limits::new(Duration::from_secs(settings.idle_seconds.into()), drain);
        let listen = |(listener, port, tls)| {
            let serving = server::serve(listener, tls, handler.service(port), limits, stop.clone());
            AbortOnDropHandle::new(tokio::spawn(serving))
        };

        let client = AbortOnDropHandle::new(tokio::spawn(executor_client.run()));
        let lead = async |term: Term| {
            let _triggers =
                routes.subscribe_as_leader(manager, &ingress, &term.client, settings.mcp.mcp);
            let _canaries = canaries.subscribe(manager, &term.client);
            let (_timers, timer_loop) = timers.subscribe(manager, &term.client);
            let _leading = term.announce();
            // The loop runs in the term's own future, so no timer fires once leadership is lost.
            timer_loop.await
        };
        let until_drained = async {
            // Serve only once the caches have synced. A restarted router is still in its Service,
            // and its callers should wait rather than get a 404.
            if server.shutdown.run_until_cancelled(server.synced()).await.is_none() {
                return Ok(());
            }
            let listening = try_join_all(listeners.into_iter().map(listen));
            let _metering =
                meter.clone().map(|meter| AbortOnDropHandle::new(tokio::spawn(meter.run())));
            server.election.run(&server.shutdown, OnLapse::StepDown, lead).await?;
            tokio::time::sleep(Duration::from_secs(settings.linger_seconds.into())).await;
            stop.cancel();
            let (drained, (), ()) =
                tokio::join!(listening, timers.drain(drain), deliveries.drain(drain));
            invoker.record_usage();
            if let Some(meter) = &meter {
                meter.finish().await;
            }
            Ok(drained.map(drop)?)
        };
        tokio::select! {
            // Poll `edits` first, so that hosts are assigned to tenants before the first call.
            biased;
            () = edits => anyhow::bail!("the tenants' settings are no longer followed"),
            result = until_drained => result,
            result = client => anyhow::bail!("the client of the executor ended: {result:?}"),
        }
    };
    let grpc = tonic::service::Routes::new(RoutesServer::from_arc(routes.clone()));
    let deliveries = DeliveriesServer::from_arc(deliveries.clone())
        .max_decoding_message_size(rpc::MAX_EVENT_MESSAGE_BYTES);
    server.serve(grpc.add_service(deliveries), serving).await
}
