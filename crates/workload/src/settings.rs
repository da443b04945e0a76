//! Settings of the servers that create pods.

use std::collections::BTreeMap;

use anyhow::ensure;
use clap::{ArgAction, Args};
use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

use crate::template::{FetcherSettings, variable};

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
    /// Image pull secrets for the fetcher's image, which must exist in each tenant's namespace.
    #[arg(long, env = "FETCHER_IMAGE_PULL_SECRETS", value_delimiter = ',')]
    fetcher_image_pull_secrets: Vec<String>,
    /// PEM certificates that fetchers trust in addition to the public CAs.
    #[arg(long, env = "FETCHER_CA_BUNDLE", value_parser = ca_bundle)]
    fetcher_ca_bundle: Option<String>,
    /// The proxy through which fetchers download from http URLs.
    #[arg(long, env = "FETCHER_HTTP_PROXY", hide_env_values = true)]
    fetcher_http_proxy: Option<String>,
    /// The proxy through which fetchers download from https URLs.
    #[arg(long, env = "FETCHER_HTTPS_PROXY", hide_env_values = true)]
    fetcher_https_proxy: Option<String>,
    /// Hosts, domains and IP ranges that bypass the proxy, comma-separated.
    #[arg(long, env = "FETCHER_NO_PROXY")]
    fetcher_no_proxy: Option<String>,
    /// Registries that may serve Packages' images over plain HTTP, as comma-separated HOST[:PORT].
    #[arg(long, env = "FETCHER_ALLOW_INSECURE_REGISTRIES")]
    fetcher_allow_insecure_registries: Option<String>,

    /// Whether the platform assigns user IDs, so that containers must not set `runAsUser`.
    #[arg(long, env = "FISSILE_ASSIGNED_USER", action = ArgAction::Set, default_value_t = false)]
    assigned_user: bool,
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
        let outbound = [
            (outbound::CA_BUNDLE_ENV, self.fetcher_ca_bundle),
            ("HTTP_PROXY", self.fetcher_http_proxy),
            ("HTTPS_PROXY", self.fetcher_https_proxy),
            ("NO_PROXY", self.fetcher_no_proxy),
            (fetcher_api::INSECURE_REGISTRIES_ENV, self.fetcher_allow_insecure_registries),
        ];
        let outbound =
            outbound.into_iter().filter_map(|(name, value)| Some(variable(name, &value?)));
        FetcherSettings {
            outbound: outbound.collect(),
            pull_secrets: self.fetcher_image_pull_secrets,
            assigned_user: self.assigned_user,
            image: self.fetcher_image,
            pull_policy: self.fetcher_image_pull_policy,
            resources,
            storage: format!("storagesvc.{home}"),
            tenant_api: format!("{}.{home}", model::events::TENANT_API),
        }
    }
}

pub fn pod_spec(json: &str) -> serde_json::Result<Box<PodSpec>> {
    serde_json::from_str(json)
}

fn ca_bundle(pem: &str) -> anyhow::Result<String> {
    outbound::parse_roots(pem).map(|_| pem.to_owned()).map_err(anyhow::Error::from_boxed)
}

fn quantity(text: &str) -> anyhow::Result<Quantity> {
    const UNITS: [&str; 14] =
        ["", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let text = text.trim();
    let is_amount = |number: &str| {
        number.parse::<f64>().is_ok_and(|amount| amount.is_finite() && amount >= 0.0)
    };
    // An exponent takes the place of a unit.
    let fits = |unit: &&str| {
        let number =
            text.strip_suffix(unit).filter(|it| unit.is_empty() || !it.contains(['e', 'E']));
        number.is_some_and(is_amount)
    };
    ensure!(UNITS.iter().any(fits), "expected a quantity, such as 10m or 16Mi");
    Ok(Quantity(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::quantity;

    #[test]
    fn quantities_are_checked() {
        assert!(["10m", " 16Mi", "0.5", "1e3"].iter().all(|text| quantity(text).is_ok()));
        assert!(
            ["16MB", "Mi", "-1", "inf", "1 Gi", "1e3m"].iter().all(|text| quantity(text).is_err())
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_quantity_that_passes_has_kubernetes_grammar(text in r"[-+ ]?[0-9.]{0,3}(e-?[0-9]{1,3})?(|m|Mi|E|i|inf|\PC)") {
            if let Ok(accepted) = quantity(&text) {
                let number = accepted.0.trim_end_matches(char::is_alphabetic);
                let has_two_suffixes = number.contains(['e', 'E']) && number != accepted.0;
                prop_assert!(number.parse::<f64>().is_ok() && !has_two_suffixes, "{text}");
            }
        }
    }
}
