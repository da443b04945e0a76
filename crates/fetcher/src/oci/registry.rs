//! The pulling half of the OCI distribution protocol.

use std::net::IpAddr;
use std::path::Path;

use bytes::Bytes;
use fetcher_api::{Failure, Reason};
use fission_api::ImageReference;
use http::{HeaderValue, Response, StatusCode, header::WWW_AUTHENTICATE};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::time::timeout;

use super::credentials::Logins;
use crate::client::{Client, STALL_TIMEOUT, Trust};
use crate::download::{self, failed};
use crate::url::Url;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_JSON_BYTES: usize = 4 << 20;

pub(super) struct Registry<'a> {
    /// The URL of the repository in the API. It has the authorization that last worked.
    base: Url,
    repository: &'a str,
    logins: Logins,
    trust: &'a Trust,
}

fn allows_plain_http(registry: &Url, listed: &str) -> bool {
    let (host, server) = (
        registry.uri.host().unwrap_or_default(),
        registry.uri.authority().map_or("", |it| it.as_str()),
    );
    let is_private = match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(ip)) => ip.is_loopback() || ip.is_private(),
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unique_local(),
        Err(_) => host == "localhost",
    };
    is_private || listed.split(',').any(|it| it.trim().eq_ignore_ascii_case(server))
}

fn parse(text: &str) -> Result<Url, Failure> {
    Url::parse(text.as_bytes()).ok_or_else(|| {
        Failure::new(
            Reason::DownloadFailed,
            "the registry's address, or one that it gave, is not valid",
        )
    })
}

/// A parameter of a `WWW-Authenticate` header.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let rest =
        &challenge[challenge.to_ascii_lowercase().find(&format!("{name}="))? + name.len() + 1..];
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split(',').next(),
    }
}

async fn read(url: &Url, response: Response<Incoming>) -> Result<Bytes, Failure> {
    let body =
        timeout(STALL_TIMEOUT, Limited::new(response.into_body(), MAX_JSON_BYTES).collect()).await;
    Ok(body.map_err(|error| failed(url, error))?.map_err(|error| failed(url, error))?.to_bytes())
}

impl<'a> Registry<'a> {
    /// Uses plain HTTP only if that is allowed, and TLS gives no answer.
    pub(super) async fn connect(
        image: &'a ImageReference,
        logins: Logins,
        insecure_registries: &str,
        trust: &'a Trust,
    ) -> Result<Self, Failure> {
        let at = |scheme| parse(&format!("{scheme}://{}/v2/{}/", image.registry, image.repository));
        let mut base = at("https")?;
        if allows_plain_http(&base, insecure_registries) {
            let client = Client::new(trust).map_err(|cause| failed(&base, cause))?;
            match client
                .get(&parse(&format!("https://{}/v2/", image.registry))?.uri, None, &[])
                .await
            {
                // That server has TLS, so its certificate is the fault to report.
                Err(cause) if !cause.contains("certificate") => base = at("http")?,
                _ => {}
            }
        }
        Ok(Self { base, repository: &image.repository, logins, trust })
    }

    /// `version` is a tag or a digest.
    pub(super) async fn manifest(&mut self, version: &str) -> Result<Bytes, Failure> {
        let (url, response) = self.get(&format!("manifests/{version}"), MANIFEST_TYPES).await?;
        read(&url, response).await
    }

    /// `received` and the result are as for [`download::save`].
    pub(super) async fn save_blob(
        &mut self,
        digest: &str,
        to: &Path,
        received: u64,
    ) -> Result<u64, Failure> {
        let (url, response) = self.get(&format!("blobs/{digest}"), "*/*").await?;
        download::save(&url, response.into_body(), to, received).await
    }

    /// Answers a challenge on any request, since a token may expire during a pull.
    async fn get(
        &mut self,
        path: &str,
        media_types: &str,
    ) -> Result<(Url, Response<Incoming>), Failure> {
        let own = parse(&format!("{}{path}", self.base.uri))?;
        let (trust, refused) = (self.trust, [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN]);
        let send = |authorization| {
            download::open(Url { authorization, ..own.clone() }, media_types, trust, None)
        };
        let (mut url, mut response) = send(self.base.authorization.clone()).await?;
        // A server that the registry redirects to must not be able to ask for the login.
        let challenge = response
            .headers()
            .get(WWW_AUTHENTICATE)
            .filter(|_| url.uri.authority() == own.uri.authority());
        if let Some(challenge) = challenge.and_then(|it| it.to_str().ok()).map(str::to_owned) {
            for login in self.logins.basic.iter().map(Some).chain([None]) {
                if !refused.contains(&response.status()) {
                    break;
                }
                if let Some(authorization) = self.answer(&challenge, login).await? {
                    self.base.authorization = Some(authorization.clone());
                    (url, response) = send(Some(authorization)).await?;
                }
            }
        }
        let cause = match response.status() {
            StatusCode::OK => return Ok((url, response)),
            StatusCode::NOT_FOUND => "the registry does not have it".to_owned(),
            status if refused.contains(&status) && self.logins.basic.is_empty() => {
                let cause = "the registry asks for a login or lacks the image, and no pull secret has a login for it".to_owned();
                Vec::from_iter([cause].into_iter().chain(self.logins.unused.clone())).join("; ")
            }
            status if refused.contains(&status) => {
                "the registry refused the login of every pull secret, or lacks the image".to_owned()
            }
            status => format!("the registry answered {status}"),
        };
        Err(failed(&url, cause))
    }

    /// The `Authorization` for a challenge, or `None` if this login gives none.
    async fn answer(
        &self,
        challenge: &str,
        login: Option<&HeaderValue>,
    ) -> Result<Option<HeaderValue>, Failure> {
        let is_bearer =
            challenge.get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case("bearer "));
        let Some(realm) = parameter(challenge, "realm").filter(|_| is_bearer) else {
            return Ok(login.cloned());
        };
        let service = utf8_percent_encode(
            parameter(challenge, "service").unwrap_or_default(),
            NON_ALPHANUMERIC,
        );
        let mark = if realm.contains('?') { '&' } else { '?' };
        let mut url = parse(&format!(
            "{realm}{mark}service={service}&scope=repository:{}:pull",
            self.repository
        ))?;
        if self.base.is_https() && !url.is_https() {
            return Err(failed(&url, "the registry wants its login sent over plain http"));
        }
        url.authorization = login.cloned();
        let (url, response) = download::open(url, "application/json", self.trust, None).await?;
        if response.status().is_server_error() {
            return Err(failed(
                &url,
                format_args!("the registry's token service answered {}", response.status()),
            ));
        }
        let answer: Value =
            serde_json::from_slice(&read(&url, response).await?).unwrap_or_default();
        let token = ["token", "access_token"]
            .into_iter()
            .find_map(|field| answer[field].as_str().filter(|it| !it.is_empty()));
        Ok(token.and_then(|token| format!("Bearer {token}").try_into().ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_addresses_and_listed_registries_may_lack_tls() {
        let allows = |server: &str| {
            allows_plain_http(&parse(&format!("https://{server}/")).unwrap(), "a.test:5000, B.test")
        };
        assert!(
            ["localhost:1", "10.0.0.1", "[::1]:1", "a.test:5000", "b.test"].into_iter().all(allows)
        );
        assert!(!["a.test", "b.test:1", "203.0.113.1", "10.0.0.1.c.test"].into_iter().any(allows));
    }
}
