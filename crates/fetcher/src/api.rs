//! Reads objects of one namespace from the API server. Plain GETs keep the binary small.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use fetcher_api::{Failure, Reason};
use http::uri::Authority;
use http::{HeaderValue, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::client::{Client, RETRY_DELAYS_MS, STALL_TIMEOUT, Trust, causes};
use crate::settings::Access;

/// Several times the largest object that etcd stores by default.
const MAX_OBJECT_BYTES: usize = 8 * 1024 * 1024;

pub(crate) struct Kind {
    pub(crate) name: &'static str,
    group_path: &'static str,
    plural: &'static str,
    not_found: Reason,
}

pub(crate) const PACKAGE: Kind = Kind {
    name: "Package",
    group_path: "apis/fission.io/v1",
    plural: "packages",
    not_found: Reason::PackageNotFound,
};
pub(crate) const SECRET: Kind = Kind {
    name: "Secret",
    group_path: "api/v1",
    plural: "secrets",
    not_found: Reason::SecretNotFound,
};
pub(crate) const CONFIG_MAP: Kind = Kind {
    name: "ConfigMap",
    group_path: "api/v1",
    plural: "configmaps",
    not_found: Reason::ConfigMapNotFound,
};

pub(crate) const SERVICE_ACCOUNT: Kind = Kind {
    name: "ServiceAccount",
    group_path: "api/v1",
    plural: "serviceaccounts",
    not_found: Reason::Forbidden,
};

#[derive(Default, Deserialize)]
struct ErrorStatus {
    message: String,
}

pub(crate) struct Api {
    client: Client,
    server: Authority,
    authorization: HeaderValue,
    namespace: String,
}

impl Api {
    /// Reads the token for each load, since the kubelet rotates it while a pod waits in its pool.
    pub(crate) fn new(access: &Access, namespace: &str) -> Result<Self, Failure> {
        let unavailable = |cause| Failure::new(Reason::ApiUnavailable, cause);
        let authorization = bearer(&access.account_dir.join("token")).map_err(unavailable)?;
        let client =
            Client::new(&Trust::File(access.account_dir.join("ca.crt"))).map_err(unavailable)?;
        let (server, namespace) = (access.api_server.clone(), namespace.to_owned());
        Ok(Self { client, server, authorization, namespace })
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        name: &str,
    ) -> Result<T, Failure> {
        let Self { server, namespace, .. } = self;
        let Kind { group_path, plural, .. } = kind;
        let object = format!("{} {namespace}/{name}", kind.name);
        let failure = |reason, cause: &dyn Display| {
            Failure::new(reason, format_args!("cannot read {object}: {cause}"))
        };
        let unavailable = |cause: &dyn Display| failure(Reason::ApiUnavailable, cause);

        let uri: Uri =
            format!("https://{server}/{group_path}/namespaces/{namespace}/{plural}/{name}")
                .parse()
                .map_err(|error| unavailable(&error))?;
        let response = self.client.get(&uri, Some(&self.authorization), RETRY_DELAYS_MS).await;
        let (head, body) = response.map_err(|cause| unavailable(&cause))?.into_parts();
        let body = timeout(STALL_TIMEOUT, Limited::new(body, MAX_OBJECT_BYTES).collect())
            .await
            .map_err(|error| unavailable(&error))?
            .map_err(|error| unavailable(&causes(&*error)))?
            .to_bytes();

        let explanation = || {
            let ErrorStatus { message } = serde_json::from_slice(&body).unwrap_or_default();
            format!("{}: {message}", head.status)
        };
        match head.status {
            // The parser's own message could quote a Secret's value.
            StatusCode::OK => {
                serde_json::from_slice(&body).map_err(|_| unavailable(&"the answer is malformed"))
            }
            StatusCode::NOT_FOUND => {
                Err(Failure::new(kind.not_found, format_args!("{object} does not exist")))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(failure(Reason::Forbidden, &explanation()))
            }
            _ => Err(unavailable(&explanation())),
        }
    }
}

pub(crate) fn bearer(token_file: &Path) -> Result<HeaderValue, String> {
    let unusable = |cause: &dyn Display| format!("cannot use {}: {cause}", token_file.display());
    let token = fs::read_to_string(token_file).map_err(|error| unusable(&error))?;
    format!("Bearer {}", token.trim()).try_into().map_err(|error| unusable(&error))
}
