//! The replicas of this install, and connections to them.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use fission_api::labels;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use ns_lifecycle::{Cache, Listener, Watches};
use tokio::time::sleep;
use tonic::{
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{grpc, settings::Settings};

const TOKEN_PATH: &str = "/var/run/secrets/fissile/token";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_MISSED_INTERVALS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Buildermgr,
    Eventing,
    Executor,
    Router,
}

impl Component {
    pub const ALL: [Self; 4] = [Self::Buildermgr, Self::Eventing, Self::Executor, Self::Router];

    pub fn name(self) -> &'static str {
        match self {
            Self::Buildermgr => "buildermgr",
            Self::Eventing => "eventing",
            Self::Executor => "executor",
            Self::Router => "router",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub component: Component,
    pub pod: Arc<str>,
    pub ip: Option<IpAddr>,
    pub node: Option<Arc<str>>,
    /// The process is running, even if the pod is terminating.
    pub running: bool,
    /// The pod is ready, so its Service sends it traffic.
    pub ready: bool,
}

/// A gRPC channel that sends this pod's service account token.
pub type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(MetadataValue<Ascii>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

impl Peer {
    fn of(pod: Pod) -> Option<Self> {
        let service = pod.labels().get("svc")?;
        let component = Component::ALL.into_iter().find(|component| component.name() == service)?;
        let status = pod
            .status
            .as_ref()
            .filter(|s| !matches!(s.phase.as_deref(), Some("Failed" | "Succeeded")))?;
        let containers = || status.container_statuses.iter().flatten();
        Some(Self {
            component,
            pod: pod.name_any().into(),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).map(Arc::from),
            running: containers()
                .any(|container| container.state.as_ref().is_some_and(|s| s.running.is_some())),
            ready: pod.metadata.deletion_timestamp.is_none()
                && status
                    .conditions
                    .iter()
                    .flatten()
                    .any(|c| c.type_ == "Ready" && c.status == "True"),
        })
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let address = SocketAddr::new(self.ip.context("its pod has no address yet")?, grpc::PORT);
        // The kubelet renews the token, so it is read each time.
        let token = tokio::fs::read_to_string(TOKEN_PATH).await.context(TOKEN_PATH)?;
        let mut bearer: MetadataValue<Ascii> = format!("Bearer {}", token.trim()).parse()?;
        bearer.set_sensitive(true);
        let channel = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(grpc::PING_INTERVAL)
            .keep_alive_timeout(grpc::PING_INTERVAL)
            .connect()
            .await?;
        Ok(InterceptedService::new(channel, Bearer(bearer)))
    }
}

/// Resolves once the peer has left a health check unanswered for two seconds.
pub async fn until_unresponsive(connection: Connection) {
    let mut client = HealthClient::new(connection);
    loop {
        sleep(CHECK_INTERVAL).await;
        // Sleep in steps, so that a pause of this process does not count against the peer.
        let deadline = async {
            for _ in 0..MAX_MISSED_INTERVALS {
                sleep(CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            _ = client.check(HealthCheckRequest::default()) => {}
            () = deadline => return,
        }
    }
}

#[derive(Clone)]
pub struct Peers {
    namespace: Arc<str>,
    pods: Cache<Option<Peer>>,
    own: Arc<Peer>,
}

impl Peers {
    pub(crate) fn watch(watches: &Watches, settings: &Settings, component: Component) -> Self {
        let selector = format!("svc,{}={}", labels::INSTANCE, settings.instance);
        let api = Api::namespaced(watches.client(), &settings.pod_namespace);
        let own = Peer {
            component,
            pod: settings.pod_name.as_str().into(),
            ip: None,
            node: None,
            running: true,
            ready: false,
        };
        Self {
            namespace: (*settings.pod_namespace).into(),
            pods: watches.watch_api(api, Some(&selector), Peer::of),
            own: Arc::new(own),
        }
    }

    /// Every replica, this one included, sorted by component and pod.
    pub fn all(&self) -> Vec<Peer> {
        let mut peers: Vec<_> =
            self.pods.list(&self.namespace).iter().filter_map(|peer| (**peer).clone()).collect();
        if !peers.iter().any(|peer| self.is_own(peer)) {
            peers.push((*self.own).clone());
        }
        peers.sort_by(|a, b| (a.component, &a.pod).cmp(&(b.component, &b.pod)));
        peers
    }

    pub fn get(&self, pod: &str) -> Option<Peer> {
        (*self.pods.get(&self.namespace, pod)?).clone()
    }

    pub fn own(&self) -> &Peer {
        &self.own
    }

    pub fn is_own(&self, peer: &Peer) -> bool {
        peer.pod == self.own.pod
    }

    pub fn on_change(&self, callback: impl Fn() + Send + Sync + 'static) -> Listener {
        self.pods.on_change(move |_| callback())
    }
}
