//! What the control plane's pods are doing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::api::{Api, DEPLOYMENT, LEASE, SERVICE, text};
use crate::{Answer, Call, Cluster, Pod, eventually, within};

/// After an outage of the API server, the kubelet may take a minute over each step.
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Buildermgr,
    Eventing,
    Executor,
    Router,
}

impl Component {
    pub const ALL: [Self; 4] = [Self::Buildermgr, Self::Eventing, Self::Executor, Self::Router];

    /// The name of its Deployment, Service and Lease.
    pub fn name(self) -> &'static str {
        match self {
            Self::Buildermgr => "buildermgr",
            Self::Eventing => "eventing",
            Self::Executor => "executor",
            Self::Router => "router",
        }
    }

    /// Its service account, as `NAMESPACE:NAME`.
    pub fn account(self) -> String {
        format!("{}:fissile-{}", crate::HOME, self.name())
    }
}

impl Pod {
    /// What a control-plane pod says at `/readyz`, whether it is ready or not.
    pub async fn readyz(&self) -> Result<Answer> {
        Call::get(self.address(8080)?, "/readyz").send().await
    }

    pub(crate) async fn readiness(&self) -> Result<String> {
        Ok(self.readyz().await?.expect_status(200)?.text())
    }
}

impl Cluster {
    /// Those that are not terminating.
    pub async fn pods(&self, component: Component) -> Result<Vec<Pod>> {
        let mut pods = all_pods(&self.home, component).await?;
        pods.retain(|pod| !pod.terminating);
        Ok(pods)
    }

    /// Each ready router's public port.
    pub async fn routers(&self) -> Result<Vec<SocketAddr>> {
        let pods = self.pods(Component::Router).await?;
        let ready = pods.iter().filter(|pod| pod.ready).map(|pod| pod.address(8888));
        let ready = ready.collect::<Result<Vec<_>>>()?;
        ensure!(!ready.is_empty(), "no router is ready: {pods:?}");
        Ok(ready)
    }

    /// The restart count of each [`Component`]'s pod. It differs after any restart or replacement.
    pub async fn restarts(&self) -> Result<BTreeMap<String, u64>> {
        let pods = self.home.pods("svc,svc!=storagesvc").await?;
        Ok(pods.into_iter().map(|pod| (pod.name, pod.restarts)).collect())
    }

    /// The pod that the Lease names, or "".
    pub async fn lease_holder(&self, component: Component) -> Result<String> {
        lease_holder(&self.home, component).await
    }

    pub async fn leader(&self, component: Component) -> Result<Pod> {
        eventually("a leader", async || {
            let (holder, pods) = (self.lease_holder(component).await?, self.pods(component).await?);
            let leader = pods.iter().find(|pod| pod.name == holder).cloned();
            leader.with_context(|| format!("the Lease names {holder:?}, and the pods are {pods:?}"))
        })
        .await
    }

    pub async fn standby(&self, component: Component) -> Result<Pod> {
        let leader = self.leader(component).await?;
        let mut pods = self.pods(component).await?.into_iter();
        pods.find(|pod| pod.name != leader.name).context("there is no standby")
    }

    /// Waits until every new pod is ready. Old ones may still be draining.
    pub async fn rolled_out(&self) -> Result<()> {
        within(ROLLOUT_TIMEOUT, "the rollout", async || {
            for component in installed(&self.home).await? {
                check_rollout(&self.home, component.name()).await?;
            }
            Ok(())
        })
        .await
    }

    /// Waits until old pods have gone, new ones are ready and up to date, and each Lease is held.
    pub async fn settled(&self) -> Result<()> {
        settle(&self.home).await
    }
}

/// `eventing` can be off, and the last release has none.
async fn installed(home: &Api) -> Result<Vec<Component>> {
    let has_eventing = home.find(DEPLOYMENT, Component::Eventing.name()).await?.is_some();
    let pods = all_pods(home, Component::Eventing).await?;
    ensure!(has_eventing || pods.is_empty(), "there are still {pods:?}");
    Ok(Component::ALL.into_iter().filter(|it| has_eventing || *it != Component::Eventing).collect())
}

pub(crate) async fn settle(home: &Api) -> Result<()> {
    within(ROLLOUT_TIMEOUT, "the control plane to settle", async || {
        for component in installed(home).await? {
            let wanted = check_rollout(home, component.name()).await?;
            let pods = all_pods(home, component).await?;
            let steady = pods.iter().all(|pod| pod.ready && !pod.terminating);
            ensure!(steady && pods.len() as u64 == wanted, "wanted {wanted} of {pods:?}");
            for pod in &pods {
                let readiness = pod.readiness().await?;
                ensure!(!readiness.contains("stale"), "{}: {readiness}", pod.name);
            }
            if wanted > 0 {
                let holder = lease_holder(home, component).await?;
                let held = pods.iter().any(|pod| pod.name == holder);
                ensure!(held, "the Lease names {holder:?}, and the pods are {pods:?}");
                // The node learns of a Service's pods a moment after they are ready.
                let service = home.get(SERVICE, component.name()).await?;
                let address = SocketAddr::new(text(&service["spec"]["clusterIP"]).parse()?, 9090);
                tokio::net::TcpStream::connect(address)
                    .await
                    .context("its Service is not reachable")?;
            }
        }
        crate::storage::check_settled(home).await
    })
    .await
}

/// Returns the number of replicas.
pub(crate) async fn check_rollout(home: &Api, name: &str) -> Result<u64> {
    let deployment = home.get(DEPLOYMENT, name).await?;
    let (status, wanted) = (&deployment["status"], deployment["spec"]["replicas"].as_u64());
    let wanted = wanted.unwrap_or_default();
    let counts = ["replicas", "updatedReplicas", "readyReplicas"].map(|name| status[name].as_u64());
    let done = status["observedGeneration"] == deployment["metadata"]["generation"]
        && counts.iter().all(|count| count.unwrap_or_default() == wanted);
    ensure!(done, "{name} has {status} and pods {:?}", home.pods(&format!("svc={name}")).await?);
    Ok(wanted)
}

async fn all_pods(home: &Api, component: Component) -> Result<Vec<Pod>> {
    home.pods(&format!("svc={}", component.name())).await
}

async fn lease_holder(home: &Api, component: Component) -> Result<String> {
    Ok(text(&home.get(LEASE, component.name()).await?["spec"]["holderIdentity"]).to_owned())
}
