//! Pulls a Package's image. No byte of it is unpacked before its digest has been checked.

mod credentials;
mod layers;
mod registry;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use fetcher_api::{Failure, Reason};
use fission_api::{ImageReference, OciArchive, is_digest};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use self::{credentials::Logins, layers::Layer, registry::Registry};
use crate::api::Api;
use crate::client::Trust;
use crate::disk::{self, write_failed};
use crate::unpack::Limits;

const MAX_LAYERS: usize = 128;
const MAX_NESTED_INDEXES: usize = 2;

/// An image's manifest, or an index of such manifests.
#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    platform: Option<Platform>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

/// An image whose layers are on disk.
pub(crate) struct Image {
    folder: PathBuf,
    layers: Vec<Layer>,
    sub_path: PathBuf,
}

fn invalid(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::InvalidArchive, cause)
}

/// Downloads the layers into `folder`.
pub(crate) async fn pull(
    api: &Api,
    source: &OciArchive,
    insecure_registries: &str,
    folder: &Path,
) -> Result<Image, Failure> {
    let reference = source.reference("spec.deployment.oci").map_err(invalid)?;
    let logins = credentials::read(api, source, &reference).await?;
    download(&reference, logins, insecure_registries, &Trust::System, &source.sub_path, folder)
        .await
}

async fn download(
    reference: &ImageReference,
    logins: Logins,
    insecure_registries: &str,
    trust: &Trust,
    sub_path: &str,
    folder: &Path,
) -> Result<Image, Failure> {
    let pulling = async {
        let mut registry = Registry::connect(reference, logins, insecure_registries, trust).await?;
        let descriptors = layers_of(&mut registry, reference).await?;
        disk::remove(folder)
            .and_then(|()| fs::create_dir(folder))
            .map_err(|error| write_failed(folder, &error))?;
        let (mut layers, mut received) = (Vec::new(), 0);
        for (index, Descriptor { media_type, digest, .. }) in descriptors.into_iter().enumerate() {
            let layer = Layer::new(folder.join(index.to_string()), digest, &media_type)?;
            received = registry.save_blob(&layer.digest, &layer.file, received).await?;
            layers.push(layer);
        }
        Ok(Image { folder: folder.to_owned(), layers, sub_path: sub_path.into() })
    };
    let named = |Failure { reason, message }| {
        Failure::new(reason, format_args!("image {reference}: {message}"))
    };
    pulling.await.map_err(named)
}

async fn layers_of(
    registry: &mut Registry<'_>,
    reference: &ImageReference,
) -> Result<Vec<Descriptor>, Failure> {
    let mut wanted = reference.digest.clone().unwrap_or_else(|| reference.tag.clone());
    for _ in 0..=MAX_NESTED_INDEXES {
        let bytes = registry.manifest(&wanted).await?;
        let actual = format!("sha256:{}", fetcher_api::hex(digest(&SHA256, &bytes)));
        if is_digest(&wanted) && !actual.eq_ignore_ascii_case(&wanted) {
            let message = format_args!("its manifest's digest is {actual}, not {wanted}");
            return Err(Failure::new(Reason::ChecksumMismatch, message));
        }
        let manifest: Manifest = serde_json::from_slice(&bytes)
            .map_err(|error| invalid(format_args!("its manifest is malformed: {error}")))?;
        if !manifest
            .layers
            .iter()
            .chain(&manifest.manifests)
            .flatten()
            .all(|it| is_digest(&it.digest))
        {
            return Err(invalid("its manifest has a digest that is not SHA-256"));
        }
        match manifest {
            Manifest { manifests: Some(entries), .. } => wanted = for_this_node(entries)?,
            Manifest { layers: Some(layers), .. } if layers.len() <= MAX_LAYERS => {
                return Ok(layers);
            }
            _ => {
                return Err(invalid(format_args!(
                    "its manifest must list up to {MAX_LAYERS} layers"
                )));
            }
        }
    }
    Err(invalid("its indexes are nested too deeply"))
}

/// The digest of an index's entry for this node's platform, or else of one that names no platform.
fn for_this_node(entries: Vec<Descriptor>) -> Result<String, Failure> {
    let own = match std::env::consts::ARCH {
        "x86_64" => "linux/amd64".to_owned(),
        "aarch64" => "linux/arm64".to_owned(),
        other => format!("linux/{other}"),
    };
    let name = |Platform { os, architecture }| format!("{os}/{architecture}");
    let (digests, platforms): (Vec<_>, Vec<_>) =
        entries.into_iter().map(|it| (it.digest, name(it.platform.unwrap_or_default()))).unzip();
    let found =
        [&*own, "/"].into_iter().find_map(|wanted| platforms.iter().position(|it| it == wanted));
    let found = found.and_then(|index| digests.into_iter().nth(index));
    found.ok_or_else(|| {
        invalid(format_args!(
            "its index has no image for {own}, only for: {}",
            platforms.join(", ")
        ))
    })
}

impl Image {
    /// Blocks. `code_path` is created atomically, as a folder.
    pub(crate) fn install(self, code_path: &Path) -> Result<(), Failure> {
        let (unpacked, failed) =
            (self.folder.join("unpacked"), |error| write_failed(code_path, &error));
        layers::flatten(&self.layers, &self.sub_path, &unpacked, Limits::DEFAULT)?;
        // An earlier attempt may have left its code here.
        disk::remove(code_path).map_err(failed)?;
        fs::rename(unpacked, code_path).and_then(|()| disk::remove(&self.folder)).map_err(failed)
    }
}
