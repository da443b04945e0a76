//! Requests over http and https.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::{sleep, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server may stay silent.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const PAUSES_MS: &[u64] = &[50, 250, 1000];

type Body = UnsyncBoxBody<Bytes, std::io::Error>;

/// Whose certificates a client accepts.
pub(crate) enum Trust {
    /// For plain http, which need not pay for reading any roots.
    Nobody,
    System,
    File(PathBuf),
}

pub(crate) struct Client(legacy::Client<HttpsConnector<HttpConnector>, Body>);

impl Client {
    pub(crate) fn new(trust: &Trust) -> Result<Self, String> {
        let tls = tls_config(trust).map_err(|error| format!("cannot load CA roots: {error}"))?;
        let mut tcp = tcp_connector();
        tcp.enforce_http(false);
        let connector = HttpsConnector::from((tcp, tls));
        Ok(Self(legacy::Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// Tries again after each pause while the fault may pass. Returns the last outcome.
    pub(crate) async fn get(
        &self,
        uri: &Uri,
        authorization: Option<&HeaderValue>,
        pauses_ms: &[u64],
    ) -> Result<Response<Incoming>, String> {
        let once = || {
            let mut request = Request::get(uri);
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            self.send(request, Body::default(), STALL_TIMEOUT)
        };
        for &pause in pauses_ms {
            if let Ok(response) = once().await
                && !is_passing(response.status())
            {
                return Ok(response);
            }
            sleep(Duration::from_millis(pause)).await;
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
        timeout(limit, self.0.request(request.map_err(|error| error.to_string())?))
            .await
            .map_err(|_| format!("no answer within {limit:?}"))?
            .map_err(|error| causes(&error))
    }
}

pub(crate) fn is_passing(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS
        || (status.is_server_error() && status != StatusCode::INSUFFICIENT_STORAGE)
}

pub(crate) fn tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and static")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_config(trust: &Trust) -> Result<ClientConfig, Box<dyn Error>> {
    let builder =
        ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    match trust {
        Trust::Nobody => {}
        Trust::System => return Ok(builder.with_native_roots()?.with_no_client_auth()),
        Trust::File(path) => {
            let certificates = CertificateDer::pem_file_iter(path)
                .map_err(|error| format!("{}: {error}", path.display()))?;
            roots.add_parsable_certificates(certificates.flatten());
        }
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// An error with all its sources, since hyper's outermost one says next to nothing.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
