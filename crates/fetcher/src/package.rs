//! Fetches one of a Package's archives into a file.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use fetcher_api::{Failure, InlineArchive, PackageId, Reason};
use fission_api::{Archive, Content, Package, PackageSpec};

use crate::api::{self, Api};
use crate::client::Trust;
use crate::disk::write_failed;
use crate::download::download;
use crate::storage::Storage;

/// Reads the Package. `pick` selects the archive whose digest is in `expected`.
pub(crate) async fn read(
    api: &Api,
    expected: &PackageId,
    pick: fn(PackageSpec) -> Archive,
) -> Result<Archive, Failure> {
    let changed = |how: &str| {
        Failure::new(Reason::PackageChanged, format!("Package {} {how}", expected.name))
    };
    let package: Package = api.get(&api::PACKAGE, &expected.name).await?;
    if package.metadata.uid.as_ref() != Some(&expected.uid) {
        return Err(changed("was replaced"));
    }
    let spec = package.spec.map_err(|invalid| changed(&format!("is now invalid: {invalid}")))?;
    let archive = pick(spec);
    if archive.digest() != expected.digest {
        return Err(changed("has another archive now"));
    }
    Ok(archive)
}

/// Returns the archive's checksum, which may be empty.
pub(crate) async fn fetch(
    archive: Archive,
    storage: Option<&Storage>,
    to: &Path,
) -> Result<String, Failure> {
    match archive.content() {
        Some(Content::Literal(bytes)) => {
            tokio::fs::write(to, bytes).await.map_err(|error| write_failed(to, &error))?;
        }
        Some(Content::Url(url)) => download(url, &Trust::System, storage, to).await?,
        Some(Content::Oci(_)) => {
            let message = "only a deployment archive can be an image";
            return Err(Failure::new(Reason::NotSupported, message));
        }
        None => {
            let message = "the Package has no such archive";
            return Err(Failure::new(Reason::InvalidArchive, message));
        }
    }
    Ok(archive.checksum.sum)
}

/// Like [`fetch`], for an archive that came with the load.
pub(crate) async fn fetch_inline(
    archive: &InlineArchive,
    storage: Option<&Storage>,
    to: &Path,
) -> Result<String, Failure> {
    match archive {
        InlineArchive::Literal { base64 } => {
            let bytes = STANDARD.decode(&**base64);
            let bytes = bytes.map_err(|error| Failure::new(Reason::InvalidRequest, error))?;
            tokio::fs::write(to, bytes).await.map_err(|error| write_failed(to, &error))?;
            Ok(String::new())
        }
        InlineArchive::Url { url, sha256 } => {
            download(url, &Trust::System, storage, to).await.map(|()| sha256.to_string())
        }
    }
}
