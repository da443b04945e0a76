//! One certificate chain with its key.

use std::{fs, path::Path, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

#[derive(Debug)]
pub struct Certificate {
    pub key: Arc<CertifiedKey>,
    /// In lower case.
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// The digest of its files.
    digest: String,
}

impl Certificate {
    /// Returns `known` if the files have not changed.
    pub fn read(folder: &Path, known: Option<&Arc<Self>>) -> anyhow::Result<Arc<Self>> {
        let read = |name| {
            fs::read_to_string(folder.join(name)).with_context(|| format!("cannot read {name}"))
        };
        let (chain, key) =
            (read("tls.crt")?.replace('\u{feff}', ""), read("tls.key")?.replace('\u{feff}', ""));
        let digest = workload::digest(&(&chain, &key));
        if let Some(same) = known.filter(|known| known.digest == digest) {
            return Ok(same.clone());
        }
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain.as_bytes())
            .collect::<Result<_, _>>()
            .context("tls.crt is not PEM")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .context("tls.key has no unencrypted key in PEM")?;
        let leaf = chain.first().context("tls.crt has no certificate")?.clone();
        let (_, leaf) = parse_x509_certificate(&leaf).context("tls.crt is not X.509")?;
        let key = CertifiedKey::from_der(chain, key, &outbound::crypto()).context(
            "tls.key is not the key of the first certificate in tls.crt, or of an unsupported type",
        )?;
        let names =
            leaf.subject_alternative_name()?.into_iter().flat_map(|it| &it.value.general_names);
        let names = names.filter_map(|it| {
            if let GeneralName::DNSName(name) = it { Some(name.to_ascii_lowercase()) } else { None }
        });
        Ok(Arc::new(Self {
            key: Arc::new(key),
            names: names.collect(),
            not_before: Timestamp::from_second(leaf.validity().not_before.timestamp())?,
            // The latest date, which means no expiry, is beyond jiff's range.
            not_after: Timestamp::from_second(leaf.validity().not_after.timestamp())
                .unwrap_or(Timestamp::MAX),
            digest,
        }))
    }

    pub fn is_valid(&self, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    /// Whether it takes a wildcard to cover the host. `None` if no name covers it.
    pub fn covers(&self, host: &str) -> Option<bool> {
        let host = route_table::normalize_host(host);
        let parent = host.split_once('.').map(|(_, parent)| parent);
        let by_wildcard = |name: &String| match name.strip_prefix("*.") {
            Some(domain) => (Some(domain) == parent).then_some(true),
            None => (*name == host).then_some(false),
        };
        self.names.iter().filter_map(by_wildcard).min()
    }
}
