//! A certificate authority, and a TLS client that trusts it.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore, pki_types::CertificateDer};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    connector: TlsConnector,
}

pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub pem: String,
    pub key_pem: String,
}

impl Certificate {
    pub fn secret(&self) -> Value {
        let entries = json!({"tls.crt": self.pem, "tls.key": self.key_pem});
        json!({"type": "kubernetes.io/tls", "stringData": entries})
    }
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let mut roots = RootCertStore::empty();
        roots.add(issuer.der().clone())?;
        let config = ClientConfig::builder_with_provider(outbound::crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { issuer, connector: Arc::new(config).into() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// `name` is a host, a wildcard or an address.
    pub fn issue(&self, name: &str) -> Result<Certificate> {
        let key = KeyPair::generate()?;
        let signed = CertificateParams::new([name.to_owned()])?.signed_by(&key, &self.issuer)?;
        Ok(Certificate {
            der: signed.der().clone(),
            pem: signed.pem(),
            key_pem: key.serialize_pem(),
        })
    }

    pub async fn connect(&self, address: SocketAddr, host: &str) -> Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(self.connector.connect(host.to_owned().try_into()?, stream).await?)
    }
}
