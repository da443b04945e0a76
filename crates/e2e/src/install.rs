//! The one Helm release that all tests share, and the lock on it.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::sync::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::api::{Api, DEPLOYMENT, NAMESPACE, POD, SERVICE, text};
use crate::command::{run, run_with_input};
use crate::{Component, Frozen, HOME, Pod, RELEASE, eventually};

/// Held while a test waits for the install's lock, so that tests start in order and only one
/// installs.
static QUEUE: Mutex<()> = Mutex::const_new(());
static INSTALL_LOCK: RwLock<()> = RwLock::const_new(());
static STATE: parking_lot::Mutex<State> = parking_lot::Mutex::new(State {
    values: None,
    settled: false,
    signalled: Vec::new(),
    broken: None,
});

struct State {
    /// On top of `dev/values.yaml`.
    values: Option<Value>,
    settled: bool,
    /// The next test gets new pods for these, since the kubelet delays a second restart.
    signalled: Vec<String>,
    /// Why the default install failed. The remaining tests then fail at once.
    broken: Option<String>,
}

/// A test's lock on the install.
pub struct Cluster {
    /// For cluster-wide objects.
    pub api: Api,
    /// For objects in the install's namespace.
    pub home: Api,
    /// The Service `router`.
    pub router: SocketAddr,
    _guard: InstallGuard,
}

enum InstallGuard {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Exclusive { _guard: RwLockWriteGuard<'static, ()> },
}

impl Cluster {
    /// The default install, for a test that only adds tenants.
    pub async fn shared() -> Result<Self> {
        let _queue = QUEUE.lock().await;
        let guard = INSTALL_LOCK.read().await;
        if is_ready_with(&json!({})) {
            return Self::connect(InstallGuard::Shared { _guard: guard }).await;
        }
        drop(guard);
        let guard = INSTALL_LOCK.write().await;
        prepare(json!({})).await?;
        Self::connect(InstallGuard::Shared { _guard: guard.downgrade() }).await
    }

    /// The default install, for a test that disturbs or measures it.
    pub async fn exclusive() -> Result<Exclusive> {
        Self::with_values(json!({})).await
    }

    /// The install with these Helm values, for this test alone.
    pub async fn with_values(values: Value) -> Result<Exclusive> {
        let _queue = QUEUE.lock().await;
        let guard = INSTALL_LOCK.write().await;
        if !is_ready_with(&values) {
            prepare(values).await?;
        }
        STATE.lock().settled = false;
        Ok(Exclusive(Self::connect(InstallGuard::Exclusive { _guard: guard }).await?))
    }

    /// Another checkout's chart with these values, for this test alone.
    pub async fn from_chart(chart: &str, values: Value) -> Result<Exclusive> {
        ensure!(is_inside_cluster(), "run this with dev/cluster-test");
        let _queue = QUEUE.lock().await;
        let guard = INSTALL_LOCK.write().await;
        STATE.lock().settled = false;
        STATE.lock().values = None;
        let line = format!(
            "helm upgrade --install {RELEASE} {chart} --namespace {HOME} --create-namespace \
             --values dev/values.yaml --values -"
        );
        run_with_input(&line, &values.to_string()).await?;
        let cluster = Self::connect(InstallGuard::Exclusive { _guard: guard }).await?;
        cluster.settled().await?;
        Ok(Exclusive(cluster))
    }

    async fn connect(guard: InstallGuard) -> Result<Self> {
        let api = Api::connect().await?;
        let home = api.namespaced(HOME);
        let ip = text(&home.get(SERVICE, "router").await?["spec"]["clusterIP"]).parse()?;
        Ok(Self { api, home, router: SocketAddr::new(ip, 80), _guard: guard })
    }
}

fn is_ready_with(values: &Value) -> bool {
    let state = STATE.lock();
    state.settled && state.values.as_ref() == Some(values)
}

/// Tests and benchmarks break things, so they must never reach whatever cluster KUBECONFIG names.
pub fn is_inside_cluster() -> bool {
    let is_ours = std::env::var("KUBECONFIG").is_ok_and(|path| path.starts_with("/run/cluster/"));
    is_ours && Path::new("/run/cluster/parts").is_dir()
}

async fn prepare(values: Value) -> Result<()> {
    ensure!(is_inside_cluster(), "run this with dev/cluster-test");
    if let Some(cause) = STATE.lock().broken.clone() {
        bail!("the install failed for an earlier test: {cause}");
    }
    let outcome = restore(&values).await;
    let mut state = STATE.lock();
    state.settled = outcome.is_ok();
    if values == json!({}) {
        state.broken = outcome.as_ref().err().map(|error| format!("{error:#}"));
    }
    outcome
}

async fn restore(values: &Value) -> Result<()> {
    let api = Api::connect().await?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    api.apply(NAMESPACE, HOME, json!({"metadata": {"labels": labels}})).await?;
    let home = api.namespaced(HOME);
    let signalled = std::mem::take(&mut STATE.lock().signalled);
    for pod in signalled {
        home.delete(POD, &pod).await?;
    }
    upgrade(values).await?;
    crate::control_plane::settle(&home).await
}

async fn upgrade(values: &Value) -> Result<()> {
    let installed = STATE.lock().values.take();
    if installed.as_ref() != Some(values) {
        let line = format!(
            "helm upgrade --install {RELEASE} charts/fissile --namespace {HOME} \
             --values dev/values.yaml --values -"
        );
        // Left unset, it would stay off after a test that turned it off.
        let mut values = values.clone();
        values["eventing"]["enabled"] = (values["eventing"]["enabled"] != false).into();
        run_with_input(&line, &values.to_string()).await?;
    }
    STATE.lock().values = Some(values.clone());
    Ok(())
}

/// The chart's objects that mention a word, with these values.
pub async fn render(values: &Value, word: &str) -> Result<Vec<Value>> {
    let line = format!(
        "helm template {RELEASE} charts/fissile --namespace {HOME} --kube-version 1.34.0 \
         --set installCRDs=false --values dev/values.yaml --values -"
    );
    let text = run_with_input(&line, &values.to_string()).await?;
    let documents = text.split("\n---\n").filter(|document| document.contains(word));
    documents.map(|document| Ok(serde_saphyr::from_str(document)?)).collect()
}

/// An exclusive lock, whose holder may disturb the install. The next test restores the install.
pub struct Exclusive(Cluster);

impl Deref for Exclusive {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Exclusive {
    /// Runs `helm upgrade`, and does not wait for the rollout.
    pub async fn upgrade(&self, values: Value) -> Result<()> {
        upgrade(&values).await
    }

    /// Uninstalls as the manual says, and waits until the control plane's pods have gone.
    pub async fn uninstall(&self) -> Result<()> {
        STATE.lock().values = None;
        run(&format!("helm uninstall {RELEASE} --namespace {HOME}")).await?;
        eventually("the control plane to go", async || {
            let pods = self.home.pods("svc").await?;
            ensure!(pods.is_empty(), "there are {pods:?}");
            Ok(())
        })
        .await?;
        run(&format!(
            "kubectl delete lease executor router buildermgr eventing --ignore-not-found -n {HOME}"
        ))
        .await
        .map(drop)
    }

    /// Does what `kubectl rollout restart` does, and does not wait.
    pub async fn roll(&self, component: Component) -> Result<()> {
        let annotations = json!({"e2e/restart": crate::unique("restart")});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        self.home.patch(DEPLOYMENT, component.name(), patch).await.map(drop)
    }

    /// Sends a signal, such as `SIGKILL`, to a control-plane pod's process.
    pub async fn signal(&self, pod: &Pod, signal: &str) -> Result<()> {
        STATE.lock().signalled.push(pod.name.clone());
        pod.signal(signal).await
    }

    pub async fn freeze(&self, pod: &Pod) -> Result<Frozen> {
        STATE.lock().signalled.push(pod.name.clone());
        pod.freeze().await
    }

    /// Waits until the kubelet has started a new process in the pod, and that one is ready.
    pub async fn restarted(&self, pod: &Pod) -> Result<()> {
        eventually("the pod's process to be replaced", async || {
            let now = Pod::from(&self.home.get(POD, &pod.name).await?);
            ensure!(now.restarts > pod.restarts && now.ready, "{now:?}");
            now.readiness().await.map(drop)
        })
        .await
    }

    /// Kills the API server, and returns once it is back.
    pub async fn stop_api_server(&self, seconds: u64) -> Result<()> {
        let outcome = run(&format!("dev/cluster bounce kube-apiserver {seconds}")).await;
        outcome.context("cannot restart the API server")?;
        // With stale watches, they take nodes for lost, and send a Service's calls to pods that are gone.
        for part in ["kube-controller-manager", "kube-proxy"] {
            run(&format!("dev/cluster bounce {part} 0")).await?;
        }
        Ok(())
    }

    /// Waits until earlier tests' namespaces have gone, and with them any work that they cause.
    pub async fn quiet(&self) -> Result<()> {
        eventually("earlier tests' namespaces to go", async || {
            for namespace in self.api.list(NAMESPACE, "").await? {
                let (name, status) = (&namespace["metadata"]["name"], &namespace["status"]);
                ensure!(status["phase"] == "Active", "{name}: {status}");
            }
            Ok(())
        })
        .await
    }
}
