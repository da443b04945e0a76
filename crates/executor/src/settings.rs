//! The executor's own settings.

use anyhow::Context;
use clap::{ArgAction, Args, Parser};
use fetcher_api::Signer;
use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use workload::{
    settings::{FetcherArguments, PULL_POLICIES, pod_spec},
    template::Templates,
};

#[derive(Parser)]
#[command(version, about = "Runs Fissile's function pods")]
pub struct Arguments {
    #[command(flatten)]
    pub common: runtime::settings::Settings,
    #[command(flatten)]
    pub executor: ExecutorSettings,
}

#[derive(Args)]
pub struct ExecutorSettings {
    /// At least 32 random characters. The key signs load requests, and keys the revision hash.
    #[arg(long, env = "FISSILE_SIGNING_KEY", hide_env_values = true)]
    signing_key: String,
    #[command(flatten)]
    fetcher: FetcherArguments,
    #[arg(long, env = "RUNTIME_IMAGE_PULL_POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    runtime_image_pull_policy: String,
    /// A pod spec in JSON, merged into every function pod.
    #[arg(long, env = "FISSILE_RUNTIME_POD_SPEC", value_parser = pod_spec)]
    runtime_pod_spec: Option<Box<PodSpec>>,
    #[command(flatten)]
    pub connector: ConnectorSettings,

    /// Gives each tenant a NetworkPolicy for its function pods.
    #[arg(long, env = "FISSILE_NETWORK_POLICY", action = ArgAction::Set, default_value_t = true)]
    pub network_policy: bool,
    /// Has no effect: a new leader always adopts the existing pods.
    #[arg(long, env = "ADOPT_EXISTING_RESOURCES")]
    adopt_existing_resources: Option<String>,
}

#[derive(Args, Clone)]
pub struct ConnectorSettings {
    /// The image of the pods that read message brokers.
    #[arg(long, env = "CONNECTOR_IMAGE")]
    pub connector_image: Option<String>,

    /// The requests and limits of those pods, in JSON.
    #[arg(long, env = "CONNECTOR_RESOURCES", value_parser = resources)]
    pub connector_resources: Option<ResourceRequirements>,
}

fn resources(json: &str) -> serde_json::Result<ResourceRequirements> {
    serde_json::from_str(json)
}

impl ExecutorSettings {
    pub fn prepare(self, install_namespace: &str) -> anyhow::Result<(Signer, Templates)> {
        let signer =
            Signer::from_seed(self.signing_key.trim().as_bytes()).context("FISSILE_SIGNING_KEY")?;
        let templates = Templates {
            fetcher: self.fetcher.settings(install_namespace),
            public_key: signer.public_key(),
            pull_policy: self.runtime_image_pull_policy,
            overlay: self.runtime_pod_spec.map(|spec| *spec),
        };
        Ok((signer, templates))
    }
}
