use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

/// A request to load one function. Every object that it names is in the function's namespace.
///
/// Warm pods outlive an upgrade, so a field added later must be one that old fetchers can ignore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub function: FunctionId,
    pub entry_point: String,
    /// 1, 2 or 3. It decides the code's path and the runtime's endpoint.
    pub environment_version: u8,
    /// Deliver a zip as a file, without unpacking it.
    pub keep_archive: bool,
    /// The pod takes one load for each function, at a path named by the function's UID, and a
    /// failed load may be tried again. Version 1 has only one path, so it ignores this.
    pub shared: bool,
    pub package: PackageId,
    /// The Package's archive, so that the fetcher need not read the Package from the API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Arc<InlineArchive>>,
    pub secrets: Vec<ConfigId>,
    pub config_maps: Vec<ConfigId>,
    /// The time limit for the whole load, including the runtime's work.
    pub time_limit: Duration,
}

/// Serializes as Kubernetes object metadata, which is how the runtime receives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionId {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
}

/// A Secret or ConfigMap as the executor saw it. The fetcher refuses another version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigId {
    pub name: String,
    pub resource_version: String,
    /// The folder for its files within the volume, in place of `<namespace>/<name>`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub mount_path: String,
}

/// The Package as the executor saw it. The fetcher refuses one that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageId {
    pub name: String,
    pub uid: String,
    /// The digest of the archive to fetch.
    pub digest: String,
}

/// An archive that is small enough to send with a load, or the address of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InlineArchive {
    Literal {
        base64: Box<str>,
    },
    /// `sha256` may be empty.
    Url {
        url: Box<str>,
        sha256: Box<str>,
    },
}

impl InlineArchive {
    /// The executor keeps each such archive in memory, so a larger one is left to the fetcher.
    pub const MAX_BYTES: usize = 8 * 1024;

    pub fn literal(bytes: &[u8]) -> Option<Self> {
        (bytes.len() <= Self::MAX_BYTES)
            .then(|| Self::Literal { base64: STANDARD.encode(bytes).into() })
    }

    pub fn url(url: &str, sha256: &str) -> Option<Self> {
        (url.len() <= Self::MAX_BYTES).then(|| Self::Url { url: url.into(), sha256: sha256.into() })
    }
}
