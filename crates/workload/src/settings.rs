//! Settings of the servers that make pods.

use std::collections::BTreeMap;

use anyhow::ensure;
use clap::Args;
use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

use crate::template::FetcherSettings;

pub const PULL_POLICIES: [&str; 3] = ["Always", "IfNotPresent", "Never"];

#[derive(Args)]
pub struct FetcherArguments {
    /// The fetcher's image.
    #[arg(long, env = "FETCHER_IMAGE")]
    fetcher_image: String,
    #[arg(long, env = "FETCHER_IMAGE_PULL_POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    fetcher_image_pull_policy: String,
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
}

impl FetcherArguments {
    /// `home` is the install's namespace.
    pub fn settings(self, home: &str) -> FetcherSettings {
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
        FetcherSettings {
            image: self.fetcher_image,
            pull_policy: self.fetcher_image_pull_policy,
            resources,
            storage: format!("storagesvc.{home}"),
        }
    }
}

pub fn pod_spec(json: &str) -> serde_json::Result<Box<PodSpec>> {
    serde_json::from_str(json)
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

#[cfg(test)]
mod tests {
    use super::quantity;

    #[test]
    fn quantities_are_checked() {
        assert!(["10m", " 16Mi", "0.5", "1e3"].iter().all(|text| quantity(text).is_ok()));
        assert!(["16MB", "Mi", "-1", "inf", "1 Gi"].iter().all(|text| quantity(text).is_err()));
    }
}
