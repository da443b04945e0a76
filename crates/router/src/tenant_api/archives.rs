//! Passes a tenant's upload on to storagesvc, which checks the caller's token itself.

use std::time::Duration;

use axum::{body::Body, extract::Request, response::Response};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE},
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use invoker::Failure;
use tokio::time::timeout;

use crate::events::Refusal;

/// The Service is in the router's own namespace.
const URL: &str = "http://storagesvc/v1/archive";
/// storagesvc ends an upload that stalls much sooner.
const TIMEOUT: Duration = Duration::from_mins(30);
const MAX_ANSWER_BYTES: usize = 4096;

pub async fn upload(token: &HeaderValue, request: Request) -> Result<Response, Refusal> {
    let ((head, body), mut headers) = (request.into_parts(), HeaderMap::new());
    for name in [CONTENT_TYPE, CONTENT_LENGTH, http::HeaderName::from_static("x-file-size")] {
        headers.extend(head.headers.get(&name).map(|value| (name, value.clone())));
    }
    let bearer = HeaderValue::from_bytes(&[b"Bearer ", token.as_bytes()].concat());
    headers.insert(AUTHORIZATION, bearer.map_err(Refusal::invalid)?);
    let exchange = async {
        let mut request = http::Request::post(URL).body(body)?;
        *request.headers_mut() = headers;
        let (head, body) =
            Client::builder(TokioExecutor::new()).build_http().request(request).await?.into_parts();
        anyhow::Ok((head.status, axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES).await?))
    };
    let (status, answer) = timeout(TIMEOUT, exchange)
        .await
        .unwrap_or_else(|late| Err(late.into()))
        .map_err(|error| {
            tracing::debug!(%error, "an upload did not reach storagesvc");
            Refusal::new(
                Failure::Overloaded,
                "the storage service is unavailable, or the upload broke off",
            )
        })?;
    let failure = match status {
        StatusCode::OK => {
            return Ok(axum::response::IntoResponse::into_response((
                [(CONTENT_TYPE, "application/json")],
                answer,
            )));
        }
        StatusCode::UNAUTHORIZED => Failure::Unauthorized,
        StatusCode::FORBIDDEN => Failure::Forbidden,
        StatusCode::PAYLOAD_TOO_LARGE => Failure::BodyTooLarge,
        _ if status.is_client_error() => Failure::BadRequest,
        _ => Failure::Overloaded,
    };
    Err(Refusal::new(failure, String::from_utf8_lossy(&answer).trim()))
}
