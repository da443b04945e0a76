//! The tenant API, reached through the API server's proxy with a short-lived token.

use std::{
    cell::RefCell,
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{Request, Response, request::Builder};
use http_body_util::{BodyExt, Limited};
use hyper_util::{client::legacy, rt::TokioExecutor};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, Client, ResourceExt,
    client::{Body, ConfigExt},
};
use model::events::{
    AUDIENCE, CLIENT_ACCOUNT, INSTALL_NAMESPACE_ANNOTATION, TENANT_API, TOKEN, VIEWER_ACCOUNT,
};
use ns_lifecycle::NamespaceName;
use serde_json::Value;
use tokio::time::timeout;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::cluster::{Cluster, status_of, with_timeout};

/// A stored request, in base64, is the largest answer.
const MAX_JSON_BYTES: usize = 32 << 20;
const STREAM_TIMEOUT: Duration = Duration::from_mins(30);
/// Well within the lifetime of a token.
const RENEW_TOKEN_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct TenantApi {
    client: Client,
    pub install_namespace: NamespaceName,
    base: String,
    token: String,
    connected: Instant,
}

impl TenantApi {
    pub async fn to_edit(cluster: &Cluster) -> anyhow::Result<Self> {
        Self::connect(
            cluster,
            CLIENT_ACCOUNT,
            "fissile-tenant-edit",
            &[AUDIENCE, fetcher_api::STORAGE_AUDIENCE],
        )
        .await
    }

    pub async fn to_view(cluster: &Cluster) -> anyhow::Result<Self> {
        Self::connect(cluster, VIEWER_ACCOUNT, "fissile-tenant-view", &[AUDIENCE]).await
    }

    async fn connect(
        cluster: &Cluster,
        account: &str,
        role: &str,
        audiences: &[&str],
    ) -> anyhow::Result<Self> {
        let namespace = cluster.namespace();
        let explain = |error: anyhow::Error| match status_of(&error) {
            Some(403) => {
                error.context(format!("this takes the role {role} in namespace {namespace}"))
            }
            Some(404) => anyhow!("namespace {namespace} is not a tenant of Fissile, or not yet"),
            _ => error,
        };
        let accounts = Api::<ServiceAccount>::namespaced(cluster.client.clone(), namespace);
        let found = with_timeout(accounts.get(account)).await.map_err(explain)?;
        let install = found.annotations().get(INSTALL_NAMESPACE_ANNOTATION);
        let install: NamespaceName = install
            .with_context(|| format!("Fissile did not make the account {account}"))?
            .parse()?;
        Ok(Self {
            client: cluster.client.clone(),
            base: format!("/api/v1/namespaces/{install}/services/{TENANT_API}:http/proxy"),
            token: cluster.token(namespace, account, audiences).await.map_err(explain)?,
            install_namespace: install,
            connected: Instant::now(),
        })
    }

    /// Fails unless the answer is a function's own, or a success of the tenant API.
    pub async fn send(
        &self,
        request: Builder,
        target: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Response<Body>> {
        check(self.client.send(self.address(request, target).body(body.into())?).await?).await
    }

    /// Like [`Self::post`], for a body that is read while it is sent.
    pub async fn stream<B>(
        &self,
        cluster: &Cluster,
        request: Builder,
        target: &str,
        body: B,
    ) -> anyhow::Result<Value>
    where
        B: hyper::body::Body<Data = Bytes, Error = Infallible> + Send + Unpin + 'static,
    {
        let config = &cluster.config;
        let client =
            legacy::Client::builder(TokioExecutor::new()).build(config.rustls_https_connector()?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(client);
        let exchange =
            timeout(STREAM_TIMEOUT, service.oneshot(self.address(request, target).body(body)?));
        let response =
            exchange.await.context("it took too long")?.map_err(anyhow::Error::from_boxed)?;
        read_json(check(response).await?).await
    }

    fn address(&self, request: Builder, target: &str) -> Builder {
        request.uri(format!("{}{target}", self.base)).header(TOKEN, &self.token)
    }

    pub async fn get(&self, target: &str) -> anyhow::Result<Value> {
        read_json(self.send(Request::builder(), target, Vec::new()).await?).await
    }

    pub async fn post(&self, target: &str, body: &Value) -> anyhow::Result<Value> {
        read_json(
            self.send(Request::builder().method("POST"), target, body.to_string().into()).await?,
        )
        .await
    }
}

/// The tenant API, for a viewer that may read for longer than a token lasts.
#[derive(Default)]
pub struct Viewer(RefCell<Option<TenantApi>>);

impl Viewer {
    /// After a failure, the next use gets a new token.
    pub async fn with<T>(
        &self,
        cluster: &Cluster,
        read: impl AsyncFnOnce(&TenantApi) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let known = self.0.borrow().clone().filter(|it| it.connected.elapsed() < RENEW_TOKEN_AFTER);
        let api = match known {
            Some(api) => api,
            None => TenantApi::to_view(cluster).await?,
        };
        let result = read(&api).await;
        self.0.replace(result.is_ok().then_some(api));
        result
    }

    pub async fn get(&self, cluster: &Cluster, target: &str) -> anyhow::Result<Value> {
        self.with(cluster, async |api| api.get(target).await).await
    }
}

async fn check<B: hyper::body::Body<Error: Into<BoxError>>>(
    response: Response<B>,
) -> anyhow::Result<Response<B>> {
    let (status, has) = (response.status(), |name| response.headers().contains_key(name));
    if has("x-fission-request-id") && !has("x-fission-component") {
        return Ok(response);
    }
    let error = read_json(response).await.unwrap_or_default();
    match ["message", "reason"].iter().find_map(|field| error[field].as_str()) {
        Some(cause) => bail!("{status}: {cause}"),
        None => bail!("the tenant API gave {status}"),
    }
}

pub async fn read_json(
    response: Response<impl hyper::body::Body<Error: Into<BoxError>>>,
) -> anyhow::Result<Value> {
    let body = Limited::new(response.into_body(), MAX_JSON_BYTES).collect().await;
    Ok(serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?)
}

/// Makes a name one segment of a path.
pub fn segment(name: &str) -> String {
    const KEPT: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');
    percent_encoding::utf8_percent_encode(name, KEPT).to_string()
}
