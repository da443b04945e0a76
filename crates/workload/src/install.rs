//! The labels that mark an object as this install's, and how objects are named.

use std::{collections::BTreeMap, sync::Arc};

use fission_api::labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

use crate::keys;

/// One Helm release of Fissile.
#[derive(Clone, Debug)]
pub struct Install(Arc<str>);

impl Install {
    pub fn new(instance: &str) -> Self {
        Self(instance.into())
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let labels =
            [(labels::MANAGED_BY, labels::MANAGED_BY_FISSILE), (labels::INSTANCE, &self.0)];
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    /// A label selector for every object that this install created.
    pub fn selector(&self) -> String {
        self.labels()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// A label selector for the objects that one subscriber created.
    pub fn subscriber_selector(&self, part: &str) -> String {
        format!("{},{}={part}", self.selector(), keys::PART)
    }

    /// The metadata of an object that the subscriber `part` owns.
    pub fn metadata(&self, part: &str, namespace: &str, name: &str) -> ObjectMeta {
        let mut labels = self.labels();
        labels.insert(keys::PART.to_owned(), part.to_owned());
        let annotations = [
            (keys::INSTALL, &*self.0),
            // Argo CD may track by the label `instance`, and would then prune what it did not apply.
            ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
            ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
        ];
        ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            labels: Some(labels),
            annotations: Some(annotations.map(|(key, value)| (key.into(), value.into())).into()),
            ..ObjectMeta::default()
        }
    }

    /// Whether this install created the object.
    pub fn owns(&self, metadata: &ObjectMeta) -> bool {
        metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(keys::INSTALL))
            .is_some_and(|name| **name == *self.0)
    }
}

/// A hash of a value's JSON, as 32 hex digits. It must stay the same in every release.
pub fn digest(value: &impl Serialize) -> String {
    let mut hex = sha256_hex(&serde_json::to_vec(value).unwrap_or_default());
    hex.truncate(32);
    hex
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    fetcher_api::hex(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// A name for the objects of one resource: valid for a Service, and unique by the resource's UID.
pub fn object_name(prefix: &str, name: &str, uid: &str) -> String {
    let letters = |text: &str, max_chars| -> String {
        text.chars()
            .take(max_chars)
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .collect()
    };
    format!("{prefix}-{}-{}", letters(name, 32), letters(&digest(&uid), 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_or_dotted_names_give_distinct_service_names() {
        let name = "a.b".repeat(80);
        let [first, second] = ["uid-1", "uid-2"].map(|uid| object_name("newdeploy", &name, uid));
        assert_ne!(first, second);
        assert!(first.parse::<ns_lifecycle::NamespaceName>().is_ok(), "{first}");
    }

    #[test]
    fn the_digest_never_changes() {
        assert_eq!(digest(&"a"), "ac8d8342bbb2362d13f0a559a3621bb4");
    }
}
