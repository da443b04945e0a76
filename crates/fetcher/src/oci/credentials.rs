//! The logins for an image, from the pull secrets of its Package and of the pod's service account.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use fetcher_api::{Failure, Reason};
use fission_api::{ImageReference, OciArchive, PullSecret, canonical_registry};
use http::HeaderValue;
use serde::Deserialize;

use crate::api::{self, Api};
use crate::disk::is_plain_name;
use crate::mounts::{Mounted, Secret};

const MAX_SECRETS: usize = 32;

#[derive(Default)]
pub(super) struct Logins {
    /// Values of `Authorization`, in the order in which to try them.
    pub(super) basic: Vec<HeaderValue>,
    /// Why each other Secret gave no login. As for the kubelet, that matters only if a login is needed.
    pub(super) unused: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceAccount {
    image_pull_secrets: Vec<PullSecret>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
}

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
}

pub(super) async fn read(
    api: &Api,
    source: &OciArchive,
    image: &ImageReference,
) -> Result<Logins, Failure> {
    // The account is out of reach if the tenant's pods run in another namespace.
    let account: ServiceAccount = match api.get(&api::SERVICE_ACCOUNT, fetcher_api::ACCOUNT).await {
        Err(failure) if failure.reason == Reason::Forbidden => ServiceAccount::default(),
        other => other?,
    };
    let names =
        source.image_pull_secrets.iter().chain(&account.image_pull_secrets).map(|it| &it.name);
    let mut logins = Logins::default();
    for name in names.filter(|name| is_plain_name(name)).take(MAX_SECRETS) {
        let found = match api.get::<Secret>(&api::SECRET, name).await {
            Ok(secret) => login_in(&secret.into_files(), image),
            Err(failure) if failure.reason == Reason::SecretNotFound => Err("does not exist"),
            Err(failure) => return Err(failure),
        };
        match found {
            Ok(login) => logins.basic.push(login),
            Err(cause) => logins.unused.push(format!("Secret {name} {cause}")),
        }
    }
    Ok(logins)
}

/// The error quotes nothing of the Secret.
fn login_in(
    files: &BTreeMap<String, Vec<u8>>,
    image: &ImageReference,
) -> Result<HeaderValue, &'static str> {
    let json = |key| {
        files.get(key).map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
    };
    let entries = match (json(".dockerconfigjson"), json(".dockercfg")) {
        (Some(config), _) => serde_json::from_slice(config).map(|it: DockerConfig| it.auths),
        (None, Some(entries)) => serde_json::from_slice(entries),
        (None, None) => return Err("has no key .dockerconfigjson"),
    };
    let entries: BTreeMap<String, Entry> =
        entries.map_err(|_| "does not hold a Docker configuration in JSON")?;
    let fitting = entries.iter().filter_map(|(key, entry)| Some((specificity(key, image)?, entry)));
    let (_, entry) = fitting
        .max_by_key(|(specificity, _)| *specificity)
        .ok_or("has no login for this registry")?;
    let encoded = match entry.auth.trim() {
        "" => STANDARD.encode(format!("{}:{}", entry.username, entry.password)),
        given => given.to_owned(),
    };
    format!("Basic {encoded}").try_into().map_err(|_| "has a malformed login")
}

/// How long the path of a configuration's key is, if the key covers the image.
fn specificity(key: &str, image: &ImageReference) -> Option<usize> {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    // Docker's own key ends with the version of its API.
    let path = Some(path.trim_end_matches('/'))
        .filter(|it| !["v1", "v2"].contains(it))
        .unwrap_or_default();
    let host = canonical_registry(host);
    let is_host = match host.strip_prefix("*.") {
        Some(domain) => image.registry.split_once('.').is_some_and(|(_, rest)| rest == domain),
        None => host == image.registry,
    };
    (is_host && std::path::Path::new(&image.repository).starts_with(path)).then_some(path.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_path() {
        let auths = json!({"auths": {
            "https://index.docker.io/v1/": {"auth": "hub"},
            "r.test": {"username": "a", "password": "b"},
            "r.test/team": {"auth": "team"},
            "*.cloud.test": {"auth": "cloud"},
        }});
        let files =
            [(".dockerconfigjson".to_owned(), format!("\u{feff}{auths}\r\n").into_bytes())].into();
        for (image, expected) in [
            ("code", Some("Basic hub")),
            ("r.test/teams/code", Some("Basic YTpi")),
            ("r.test/team/code", Some("Basic team")),
            ("eu.cloud.test/code", Some("Basic cloud")),
            ("r.test:444/code", None),
            ("r.test.other/code", None),
        ] {
            let reference =
                OciArchive { image: image.into(), ..Default::default() }.reference("").unwrap();
            assert_eq!(
                login_in(&files, &reference).ok(),
                expected.map(HeaderValue::from_static),
                "{image}"
            );
        }
    }
}
