//! The executor's own settings.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use clap::{Args, Parser};
use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use loading::Signer;
use workload::template::{FetcherSettings, Templates};

const PULL_POLICIES: [&str; 3] = ["Always", "IfNotPresent", "Never"];

#[derive(Parser)]
#[command(version, about = "Runs Fissile's function pods")]
pub struct Arguments {
    #[command(flatten)]
    pub common: service::settings::Settings,
    #[command(flatten)]
    pub executor: ExecutorSettings,
}

#[derive(Args)]
pub struct ExecutorSettings {
    /// At least 32 random characters. They sign loads, and key the revisions of pods.
    #[arg(long, env = "FISSILE_SIGNING_KEY", hide_env_values = true)]
    signing_key: String,
    /// The image of the sidecar in function pods.
    #[arg(long, env = "FETCHER_IMAGE")]
    fetcher_image: String,
    #[arg(long, env = "FETCHER_IMAGE_PULL_POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    fetcher_image_pull_policy: String,
    #[arg(long, env = "RUNTIME_IMAGE_PULL_POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    runtime_image_pull_policy: String,
    /// The fetcher's CPU request.
    #[arg(long, env = "FETCHER_MINCPU", value_parser = quantity)]
    fetcher_min_cpu: Option<Quantity>,
    /// The fetcher's memory request.
    #[arg(long, env = "FETCHER_MINMEM", value_parser = quantity)]
    fetcher_min_memory: Option<Quantity>,
    /// The fetcher's CPU limit.
    #[arg(long, env = "FETCHER_MAXCPU", value_parser = quantity)]
    fetcher_max_cpu: Option<Quantity>,
    /// The fetcher's memory limit.
    #[arg(long, env = "FETCHER_MAXMEM", value_parser = quantity)]
    fetcher_max_memory: Option<Quantity>,
    /// A pod spec in JSON, merged into every function pod.
    #[arg(long, env = "FISSILE_RUNTIME_POD_SPEC", value_parser = |text: &str| serde_json::from_str::<Box<PodSpec>>(text))]
    runtime_pod_spec: Option<Box<PodSpec>>,
    /// Has no effect: a new leader always takes on the pods that are there.
    #[arg(long, env = "ADOPT_EXISTING_RESOURCES")]
    adopt_existing_resources: Option<String>,
}

fn quantity(text: &str) -> anyhow::Result<Quantity> {
    const UNITS: [&str; 14] =
        ["", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let text = text.trim();
    let is_amount = |number: &str| {
        number.parse::<f64>().is_ok_and(|amount| amount.is_finite() && amount >= 0.0)
    };
    ensure!(
        UNITS.iter().filter_map(|unit| text.strip_suffix(unit)).any(is_amount),
        "expected a quantity, such as 10m or 16Mi"
    );
    Ok(Quantity(text.to_owned()))
}

impl ExecutorSettings {
    pub fn prepare(self) -> anyhow::Result<(Signer, Templates)> {
        let signer =
            Signer::from_seed(self.signing_key.trim().as_bytes()).context("FISSILE_SIGNING_KEY")?;
        let amounts = |cpu: Option<Quantity>, memory| {
            let given = [("cpu", cpu), ("memory", memory)].into_iter();
            Some(
                given
                    .filter_map(|(name, amount)| Some((name.to_owned(), amount?)))
                    .collect::<BTreeMap<_, _>>(),
            )
        };
        let resources = ResourceRequirements {
            requests: amounts(self.fetcher_min_cpu, self.fetcher_min_memory),
            limits: amounts(self.fetcher_max_cpu, self.fetcher_max_memory),
            claims: None,
        };
        let templates = Templates {
            fetcher: FetcherSettings {
                image: self.fetcher_image,
                pull_policy: self.fetcher_image_pull_policy,
                resources,
            },
            public_key: signer.public_key(),
            pull_policy: self.runtime_image_pull_policy,
            overlay: self.runtime_pod_spec.map(|spec| *spec),
        };
        Ok((signer, templates))
    }
}

#[cfg(test)]
mod tests {
    use super::quantity;

    #[test]
    fn quantities_are_checked() {
        assert!(["10m", " 16Mi", "0.5", "1e3"].iter().all(|text| quantity(text).is_ok()));
        assert!(["16MB", "Mi", "-1", "inf", "1 Gi"].iter().all(|text| quantity(text).is_err()));
    }
}
