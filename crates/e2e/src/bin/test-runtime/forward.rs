//! Passes a call on to another server.

use std::sync::LazyLock;

use axum::{body::Body, extract::Request, response::Response};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};

use crate::{ErrorResponse, error_response};

static CLIENT: LazyLock<Client<HttpConnector, Body>> = LazyLock::new(|| {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
});

/// Keeps the request's method, headers and body.
pub async fn to(url: &str, mut request: Request) -> Result<Response, ErrorResponse> {
    *request.uri_mut() = url.parse().map_err(error_response)?;
    Ok(CLIENT.request(request).await.map_err(error_response)?.map(Body::new))
}
