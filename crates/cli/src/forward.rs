//! Port-forwards that live inside this process, and open no local port.

use std::time::Duration;

use anyhow::Context;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};

use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use crate::cluster::{Cluster, with_timeout};

const STATUS_READER_ACCOUNT: &str = "fissile-status-reader";
const GRPC_PORT: u16 = 9090;
const GRPC_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps an idle watch open, and detects a dead one.
const PING_INTERVAL: Duration = Duration::from_secs(15);

async fn open(
    client: Client,
    pod: Pod,
    port: u16,
) -> anyhow::Result<TokioIo<impl AsyncRead + AsyncWrite + Unpin + use<>>> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let api = Api::<Pod>::namespaced(client, &namespace);
    let what = || {
        format!(
            "cannot port-forward to {namespace}/{name}, which takes the right to get and create pods/portforward"
        )
    };
    let mut forward = with_timeout(api.portforward(&name, &[port])).await.with_context(what)?;
    Ok(TokioIo::new(forward.take_stream(port).with_context(what)?))
}

/// Requests a token if the install does not trust port-forwards.
async fn token(cluster: &Cluster, pod: &Pod) -> anyhow::Result<Option<MetadataValue<Ascii>>> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut variables = containers.flat_map(|container| container.env.iter().flatten());
    if !variables
        .any(|it| it.name == "FISSILE_GRPC_TRUST_LOOPBACK" && it.value.as_deref() == Some("false"))
    {
        return Ok(None);
    }
    let namespace = pod.namespace().unwrap_or_default();
    let token = cluster.token(&namespace, STATUS_READER_ACCOUNT, &["fissile"]).await;
    let token = token.with_context(|| format!("cannot get a token of the account {STATUS_READER_ACCOUNT}, which takes the right to create serviceaccounts/token"))?;
    Ok(Some(format!("Bearer {token}").parse()?))
}

/// Adds the token, if there is one, to every call.
#[derive(Clone)]
pub struct Authorize(Option<MetadataValue<Ascii>>);

impl Interceptor for Authorize {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.clone());
        }
        Ok(request)
    }
}

pub type GrpcChannel = InterceptedService<Channel, Authorize>;

/// A gRPC channel to the first of these pods that accepts a connection.
pub async fn grpc(cluster: &Cluster, pods: Vec<Pod>) -> anyhow::Result<GrpcChannel> {
    let token = token(cluster, pods.first().context("there is no pod to ask")?).await?;
    let endpoint = Endpoint::from_static("http://fissile")
        .timeout(GRPC_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL);
    let mut outcome = Err(anyhow::anyhow!("there is no pod to ask"));
    for pod in pods {
        let client = cluster.client.clone();
        let connector = tower::service_fn(move |_| open(client.clone(), pod.clone(), GRPC_PORT));
        outcome = endpoint.connect_with_connector(connector).await.map_err(Into::into);
        if outcome.is_ok() {
            break;
        }
    }
    Ok(InterceptedService::new(outcome?, Authorize(token)))
}

/// Reduces a gRPC status to its message.
pub fn grpc_error(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}

/// One HTTP request to a port of a pod.
pub async fn http<B>(
    cluster: &Cluster,
    pod: &Pod,
    port: u16,
    mut request: Request<B>,
) -> anyhow::Result<Response<Incoming>>
where
    B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let stream = open(cluster.client.clone(), pod.clone(), port).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    request.headers_mut().insert(http::header::HOST, http::HeaderValue::from_static("localhost"));
    Ok(sender.send_request(request).await?)
}
