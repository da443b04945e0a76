//! The Kubernetes client, configured like kubectl's.

use std::{collections::BTreeSet, fmt::Debug, path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use ns_lifecycle::NamespaceName;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 200;
const DEFAULT_INSTALL_NAMESPACE: &str = "fission";
const FISSILE_SELECTOR: &str = "app.kubernetes.io/name=fissile";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// The tenant's namespace.
    #[arg(short, long, global = true)]
    namespace: Option<NamespaceName>,
    /// The kubeconfig file to use instead of $KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long, global = true)]
    context: Option<String>,
    /// A user to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// The namespace that Fissile is installed in. Detected by default.
    #[arg(long, global = true, env = "FISSILE_NAMESPACE", value_name = "NAMESPACE")]
    install_namespace: Option<NamespaceName>,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// For a request whose body is a stream, which `client` cannot send.
    pub config: Config,
    access: Access,
}

impl Cluster {
    pub async fn connect(access: Access) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: access.context.clone(), ..Default::default() };
        let mut config = match (&access.kubeconfig, &access.context) {
            (Some(file), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context("cannot find a kubeconfig")?,
        };
        config.auth_info.impersonate = access.impersonate.clone().or(config.auth_info.impersonate);
        config.default_retry = false;
        Ok(Self { client: config.clone().try_into()?, config, access })
    }

    /// As if this namespace had been given with `-n`.
    pub fn in_namespace(&self, namespace: NamespaceName) -> Self {
        let mut cluster = self.clone();
        cluster.access.namespace = Some(namespace);
        cluster
    }

    /// The namespace given with `-n`.
    pub fn named_namespace(&self) -> Option<&str> {
        self.access.namespace.as_deref()
    }

    /// The namespace given with `-n`, or else the context's.
    pub fn namespace(&self) -> &str {
        self.named_namespace().unwrap_or(self.client.default_namespace())
    }

    /// The ready pods of a component of Fissile. There is at least one.
    pub async fn component_pods(&self, component: &str) -> anyhow::Result<Vec<Pod>> {
        let selector = format!("{FISSILE_SELECTOR},svc={component}");
        if let Some(namespace) = &self.access.install_namespace {
            return self.ready_pods(namespace, &selector).await;
        }
        let everywhere = list(&Api::<Pod>::all(self.client.clone()), &selector).await;
        let install_namespaces: BTreeSet<_> = match everywhere {
            Err(error) if status_of(&error) == Some(403) => BTreeSet::new(),
            other => other?.iter().filter_map(ResourceExt::namespace).collect(),
        };
        if install_namespaces.len() > 1 {
            bail!(
                "Fissile runs in each of {install_namespaces:?}: choose one with --install-namespace"
            );
        }
        let install_namespace =
            install_namespaces.first().map_or(DEFAULT_INSTALL_NAMESPACE, String::as_str);
        self.ready_pods(install_namespace, &selector).await.map_err(|error| {
            match status_of(&error) {
                Some(403) => error.context("this command takes rights in Fissile's own namespace"),
                _ => error
                    .context("cannot reach Fissile; if it is elsewhere, use --install-namespace"),
            }
        })
    }

    /// A service account's token that lasts ten minutes.
    pub async fn token(
        &self,
        namespace: &str,
        account: &str,
        audiences: &[&str],
    ) -> anyhow::Result<String> {
        let api = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let request = json!({ "spec": { "audiences": audiences, "expirationSeconds": 600 } });
        let (params, request) = (PostParams::default(), serde_json::from_value(request)?);
        let granted = with_timeout(api.create_token_request(account, &params, &request)).await?;
        Ok(crate::output::text(&json!(granted.status)["token"]).to_owned())
    }

    pub async fn ready_pods(&self, namespace: &str, selector: &str) -> anyhow::Result<Vec<Pod>> {
        let mut pods = list(&Api::namespaced(self.client.clone(), namespace), selector).await?;
        pods.retain(is_ready);
        if pods.is_empty() {
            bail!("namespace {namespace} has no ready pod with the labels {selector}");
        }
        Ok(pods)
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The HTTP status of an API server error.
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// Adds the role to a refusal of a command that changes a tenant's resources.
pub fn name_edit_role(error: anyhow::Error) -> anyhow::Error {
    const ROLE: &str = "fissile-tenant-edit";
    let text = format!("{error:#}");
    // A quota or a namespace that is being deleted gives 403 too, but names no user.
    if status_of(&error) == Some(403) && text.contains("forbidden: User") && !text.contains(ROLE) {
        return error
            .context(format!("check the namespace, and that you have the role {ROLE} in it"));
    }
    error
}

/// Awaits one API request, with a timeout.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(REQUEST_TIMEOUT, request).await.context("the API server did not answer")??)
}

pub async fn list<K>(api: &Api<K>, selector: &str) -> anyhow::Result<Vec<K>>
where
    K: Clone + Debug + DeserializeOwned,
{
    let mut all = Vec::new();
    visit(api, selector, |object| all.push(object)).await?;
    Ok(all)
}

/// Holds only one page at a time, since Packages can be large. Returns the list's resource version.
pub async fn visit<K>(
    api: &Api<K>,
    selector: &str,
    mut each: impl FnMut(K),
) -> anyhow::Result<String>
where
    K: Clone + Debug + DeserializeOwned,
{
    let mut params = ListParams::default().labels(selector).limit(PAGE_SIZE);
    loop {
        let page = with_timeout(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut each);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// Tenants write the names in references, and those names go into request paths.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
