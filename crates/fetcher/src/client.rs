//! The HTTP client, with retries.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use outbound::Proxies;
use rustls::RootCertStore;
use tokio::time::{sleep, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server may send nothing before a request fails.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const RETRY_DELAYS_MS: &[u64] = &[50, 250, 1000];
/// A call is usually waiting for the load, and each of several retries can wait this long.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);

type Body = UnsyncBoxBody<Bytes, std::io::Error>;

/// The CA roots that a client trusts.
pub(crate) enum Trust {
    /// For plain http, which avoids the cost of reading any roots.
    NoRoots,
    System,
    File(PathBuf),
}

pub(crate) struct Client(outbound::Client<Body>);

impl Client {
    /// For the API server and storagesvc, which are never behind a proxy.
    pub(crate) fn new(trust: &Trust) -> Result<Self, String> {
        Self::through(Proxies::builder().build(), trust)
    }

    pub(crate) fn through(proxies: Proxies, trust: &Trust) -> Result<Self, String> {
        let roots = roots(trust).map_err(|error| format!("cannot load CA roots: {error}"))?;
        outbound::Client::new(roots, proxies).map(Self).map_err(|error| error.to_string())
    }

    /// Retries transient failures, once after each delay in `delays_ms`. Returns the last outcome.
    pub(crate) async fn get(
        &self,
        uri: &Uri,
        authorization: Option<&HeaderValue>,
        delays_ms: &[u64],
    ) -> Result<Response<Incoming>, String> {
        self.get_accepting("*/*", uri, authorization, delays_ms).await
    }

    pub(crate) async fn get_accepting(
        &self,
        media_types: &str,
        uri: &Uri,
        authorization: Option<&HeaderValue>,
        delays_ms: &[u64],
    ) -> Result<Response<Incoming>, String> {
        let once = || {
            let mut request = Request::get(uri).header(ACCEPT, media_types);
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            self.send(request, Body::default(), STALL_TIMEOUT)
        };
        for &delay in delays_ms {
            let asked = match once().await {
                Ok(response) if !is_transient(response.status()) => return Ok(response),
                Ok(response) => retry_after(response.headers()),
                Err(_) => Duration::ZERO,
            };
            sleep(Duration::from_millis(delay).max(asked)).await;
        }
        once().await
    }

    pub(crate) async fn send(
        &self,
        request: http::request::Builder,
        body: Body,
        limit: Duration,
    ) -> Result<Response<Incoming>, String> {
        let request = request.header(USER_AGENT, "fissile-fetcher").body(body);
        timeout(limit, self.0.send(request.map_err(|error| error.to_string())?))
            .await
            .map_err(|_| format!("no answer within {limit:?}"))?
            .map_err(|error| causes(&error))
    }
}

pub(crate) fn is_transient(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS
        || (status.is_server_error() && status != StatusCode::INSUFFICIENT_STORAGE)
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).min(MAX_RETRY_AFTER)
}

pub(crate) fn tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

fn roots(trust: &Trust) -> Result<RootCertStore, Box<dyn Error + Send + Sync>> {
    match trust {
        Trust::NoRoots => Ok(RootCertStore::empty()),
        Trust::System => outbound::system_roots(),
        Trust::File(path) => {
            let pem = std::fs::read_to_string(path);
            outbound::parse_roots(&pem.map_err(|error| format!("{}: {error}", path.display()))?)
        }
    }
}

/// Formats an error with all its sources, since hyper's outermost error has little detail.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::testing::{Server, answer};

    #[test]
    fn retry_after_is_read_in_seconds_up_to_a_limit() {
        for (header, seconds) in [("2", 2), ("999", 5), ("soon", 0)] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from_static(header))]);
            assert_eq!(retry_after(&headers), Duration::from_secs(seconds));
        }
    }

    #[tokio::test]
    async fn a_retry_comes_no_sooner_than_the_server_asked() {
        let server = Server::http(|_| {
            let mut response = answer(429, "");
            response.headers_mut().insert(RETRY_AFTER, 1.into());
            response
        })
        .await;
        let uri = format!("http://{}/", server.address).parse().unwrap();
        let began = Instant::now();
        Client::new(&Trust::NoRoots).unwrap().get(&uri, None, &[1]).await.unwrap();
        assert!(began.elapsed() >= Duration::from_secs(1));
        assert_eq!(server.requests().len(), 2);
    }
}
