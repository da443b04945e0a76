//! The Kubernetes client.
//!
//! kube's own stack has no deadline, retries writes unseen for minutes and never closes idle
//! connections. Here every request has a deadline, and its caller decides on retries.

use std::time::Duration;

use anyhow::Context;
use hyper_util::{
    client::legacy::connect::HttpConnector,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Up to the response's headers, so it does not end a watch.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

pub(crate) async fn connect() -> anyhow::Result<Client> {
    client_of(Config::infer().await.context("cannot find the Kubernetes API server")?)
}

pub fn client_of(config: Config) -> anyhow::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEPALIVE / 3));
    tcp.set_keepalive_retries(Some(3));
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_CONNECTION_LIFE)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .timeout(REQUEST_TIMEOUT)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_request(identify)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// The API server names the manager of the fields that we write after this header.
fn identify<B>(mut request: http::Request<B>) -> http::Request<B> {
    let agent = http::HeaderValue::from_static(concat!("fissile/", env!("CARGO_PKG_VERSION")));
    request.headers_mut().insert(http::header::USER_AGENT, agent);
    request
}
