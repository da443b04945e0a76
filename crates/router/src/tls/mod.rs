//! The router's certificates, which are read from mounted Secrets and chosen by SNI.

mod certificate;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use clap::Args;
use jiff::Timestamp;
use runtime::{
    Metrics,
    metrics::{gauge, label},
};
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use self::certificate::Certificate;

/// The kubelet replaces a mounted Secret's files in place.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct TlsSettings {
    /// Folders with `tls.crt` and `tls.key`, comma-separated. With any, port 8443 serves TLS.
    #[arg(long, env = "FISSILE_TLS_FOLDERS", value_delimiter = ',')]
    tls_folders: Vec<PathBuf>,
}

/// One Secret.
#[derive(Clone, Debug, Default)]
struct Source {
    folder: PathBuf,
    /// The last good one.
    certificate: Option<Arc<Certificate>>,
    /// Why the files that are there now are not used.
    error: Option<String>,
}

#[derive(Debug)]
pub struct Certificates(ArcSwap<Vec<Source>>);

impl Source {
    fn name(&self) -> std::borrow::Cow<'_, str> {
        self.folder.file_name().unwrap_or_default().to_string_lossy()
    }

    fn reloaded(&self, now: Timestamp) -> Self {
        let (secret, known) = (self.name(), self.certificate.as_ref());
        let (certificate, error) = match Certificate::read(&self.folder, known) {
            Ok(new) if new.is_valid(now) => (Some(new), None),
            // One that clients will refuse is still better than none.
            Ok(new) => {
                let error = format!("it is valid from {} to {}", new.not_before, new.not_after);
                (known.filter(|known| known.is_valid(now)).cloned().or(Some(new)), Some(error))
            }
            Err(error) => (known.cloned(), Some(format!("{error:#}"))),
        };
        let is_new = certificate.as_ref().map(Arc::as_ptr) != known.map(Arc::as_ptr);
        match (&error, &certificate) {
            (Some(cause), _) if error != self.error => {
                tracing::warn!(%secret, cause, "a TLS Secret is unusable; its last good certificate, if any, stays");
            }
            (None, Some(new)) if is_new => {
                tracing::info!(%secret, names = ?new.names, expires = %new.not_after, "loaded a certificate");
            }
            _ => {}
        }
        Self { folder: self.folder.clone(), certificate, error }
    }
}

impl Certificates {
    /// `None` if TLS is off.
    pub fn load(settings: TlsSettings) -> Option<Arc<Self>> {
        let source = |folder| Source { folder, ..Source::default() }.reloaded(Timestamp::now());
        let sources = Vec::from_iter(settings.tls_folders.into_iter().map(source));
        (!sources.is_empty()).then(|| Arc::new(Self(ArcSwap::from_pointee(sources))))
    }

    /// Whether a valid certificate has this name.
    pub fn cover(&self, host: &str) -> bool {
        let (sources, now) = (self.0.load(), Timestamp::now());
        let mut all = sources.iter().flat_map(|source| &source.certificate);
        all.any(|it| it.is_valid(now) && it.covers(host).is_some())
    }

    fn reload(&self) {
        self.0.store(Arc::new(
            self.0.load().iter().map(|source| source.reloaded(Timestamp::now())).collect(),
        ));
    }

    /// Never returns. Open connections keep the certificate that they began with.
    pub async fn follow(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let this = self.clone();
            drop(tokio::task::spawn_blocking(move || this.reload()).await);
        }
    }

    pub fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(outbound::crypto())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub fn export(self: &Arc<Self>, metrics: &Metrics) {
        let per_secret = |name, help, read: fn(&Source) -> Option<u64>| {
            let this = self.clone();
            metrics.series(name, help, move || {
                this.0
                    .load()
                    .iter()
                    .filter_map(|it| Some((label("secret", it.name()), gauge(read(it)?))))
                    .collect()
            });
        };
        per_secret(
            "fissile_tls_secret_usable",
            "1 if the Secret's current certificate is valid and in use.",
            |it| Some(it.error.is_none().into()),
        );
        per_secret(
            "fissile_tls_certificate_expiry_seconds",
            "When the certificate in use expires, since 1970.",
            |it| it.certificate.as_ref()?.not_after.as_second().try_into().ok(),
        );
    }
}

impl ResolvesServerCert for Certificates {
    /// A valid certificate comes first, then an exact name before a wildcard, then the list's order.
    /// A name that none has gets the first.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (sources, now) = (self.0.load(), Timestamp::now());
        let rank = |it: &&Arc<Certificate>| {
            let by_wildcard = hello.server_name().and_then(|name| it.covers(name));
            (by_wildcard.is_none(), !it.is_valid(now), by_wildcard)
        };
        sources
            .iter()
            .flat_map(|source| &source.certificate)
            .min_by_key(rank)
            .map(|it| it.key.clone())
    }
}
