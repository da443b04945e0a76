//! A Package without its large fields.

use std::sync::Arc;

use fetcher_api::InlineArchive;
use fission_api::{Archive, Content, Package, PackageSpec, conditions::reasons, labels};
use runtime::{Fault, Stored};

use crate::install::sha256_hex;

/// What is kept of a Package's spec. Its size is bounded, however large the code is.
#[derive(Debug, PartialEq)]
pub struct PackageSummary {
    /// The digest of the deployment archive, if there is one.
    pub deployment: Option<String>,
    pub has_source: bool,
    /// Whether `kubectl fissile deploy` made the last edit. Set only by [`stored`](Self::stored).
    pub is_from_deploy: bool,
    /// Set only by [`stored`](Self::stored).
    pub archive: Option<Arc<InlineArchive>>,
}

impl PackageSummary {
    /// Keeps the deployment archive, if it can be sent with a load. That of a version is not kept,
    /// since most versions never run again.
    pub fn stored(package: Package) -> Stored<Self> {
        Stored::of(package, |spec, namespace, metadata| {
            let summary = Self::of(&spec, namespace)?;
            let is_copy =
                metadata.labels.iter().any(|all| all.contains_key(labels::FUNCTION_VERSION));
            let archive = match spec.deployment.content().filter(|_| !is_copy) {
                Some(Content::Literal(bytes)) => InlineArchive::literal(bytes),
                Some(Content::Url(url)) => InlineArchive::url(url, &spec.deployment.checksum.sum),
                Some(Content::Oci(_)) | None => None,
            };
            let deployed = crate::annotation(metadata, crate::keys::DEPLOYED_GENERATION);
            let is_from_deploy = deployed.is_some_and(|it| it.parse().ok() == metadata.generation);
            Ok(Self { archive: archive.map(Arc::new), is_from_deploy, ..summary })
        })
    }

    pub fn of(spec: &PackageSpec, namespace: &str) -> Result<Self, Fault> {
        spec.validate(namespace)?;
        if spec.source.oci.is_some() {
            let message = "spec.source.oci: only a deployment archive can be an image";
            return Err(Fault::new(reasons::NOT_SUPPORTED, message));
        }
        check_archive("spec.source", &spec.source)?;
        check_archive("spec.deployment", &spec.deployment)?;
        let deployment = (!spec.deployment.is_empty()).then(|| spec.deployment.digest());
        Ok(Self {
            deployment,
            has_source: !spec.source.is_empty(),
            is_from_deploy: false,
            archive: None,
        })
    }
}

/// A version's `packageDigest`: that of the content if it is known, and otherwise that of its address.
pub fn content_digest(archive: &Archive) -> Option<String> {
    let hex = match archive.content()? {
        Content::Literal(bytes) => sha256_hex(bytes),
        Content::Url(url) if archive.checksum.sum.is_empty() => sha256_hex(url.as_bytes()),
        Content::Url(_) => archive.checksum.sum.clone(),
        Content::Oci(oci) => [&oci.digest, &oci.image]
            .into_iter()
            .find_map(|text| Some(text.split_once("sha256:")?.1.to_owned()))
            .unwrap_or_else(|| sha256_hex(oci.image.as_bytes())),
    };
    Some(format!("sha256:{}", hex.to_ascii_lowercase()))
}

/// Validates an archive without fetching it.
fn check_archive(field: &str, archive: &Archive) -> Result<(), Fault> {
    let expected = &archive.checksum.sum;
    match archive.content() {
        Some(Content::Literal(bytes)) if !expected.is_empty() => {
            let actual = sha256_hex(bytes);
            if actual.eq_ignore_ascii_case(expected) {
                return Ok(());
            }
            let message =
                format_args!("{field}.checksum: the literal's SHA-256 is {actual}, not {expected}");
            Err(Fault::new(fetcher_api::Reason::ChecksumMismatch.as_str(), message))
        }
        _ => Ok(()),
    }
}
