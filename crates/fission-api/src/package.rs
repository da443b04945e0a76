use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::rules::{Checked, dns_label, is_sha256_hex, require, same_namespace};
use crate::{Invalid, OciArchive, Reference, Spec};

pub const MAX_LITERAL_BYTES: usize = 256 * 1024;

/// A function's code: ready to run, or source to be built.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PackageSpec {
    /// The Environment that the code is for.
    pub environment: Reference,
    /// The source to build.
    pub source: Archive,
    /// The code that functions run.
    pub deployment: Archive,
    /// The build command, in place of the Environment's.
    #[serde(rename = "buildcmd")]
    pub build_command: String,
}

/// A single file, a zip, or the files of an image. If `literal` and `url` are both set, `literal` counts.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Archive {
    /// Which field holds the archive. Only informative.
    #[serde(rename = "type")]
    pub type_: Option<ArchiveType>,
    /// The content itself, in base64. At most 256 KiB once decoded.
    #[serde(deserialize_with = "from_base64")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub literal: Vec<u8>,
    /// An http or https address to download the content from.
    pub url: String,
    pub checksum: Checksum,
    /// An image that holds the content.
    pub oci: Option<Box<OciArchive>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ArchiveType {
    Literal,
    Url,
    Oci,
}

/// If set, content with another checksum is refused.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Checksum {
    /// Only `sha256`.
    #[serde(rename = "type")]
    pub type_: String,
    /// 64 hexadecimal digits.
    pub sum: String,
}

/// The field of an [`Archive`] that takes effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content<'a> {
    Oci(&'a OciArchive),
    Literal(&'a [u8]),
    Url(&'a str),
}

/// Wrapped lines are allowed, since `base64` prints them.
fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let mut text = String::deserialize(deserializer)?.into_bytes();
    text.retain(|byte| !byte.is_ascii_whitespace());
    STANDARD.decode(text).map_err(|error| D::Error::custom(format_args!("not base64: {error}")))
}

impl Spec for PackageSpec {
    const KIND: &'static str = "Package";
    const PLURAL: &'static str = "packages";
}

impl PackageSpec {
    pub fn validate(&self, own_namespace: &str) -> Result<(), Invalid> {
        if !self.environment.name.is_empty() {
            dns_label("spec.environment.name", &self.environment.name)?;
        }
        same_namespace("spec.environment.namespace", &self.environment.namespace, own_namespace)?;
        self.source.validate("spec.source")?;
        self.deployment.validate("spec.deployment")
    }
}

impl Archive {
    pub fn content(&self) -> Option<Content<'_>> {
        if let Some(oci) = &self.oci {
            Some(Content::Oci(oci))
        } else if !self.literal.is_empty() {
            Some(Content::Literal(&self.literal))
        } else if !self.url.is_empty() {
            Some(Content::Url(&self.url))
        } else {
            None
        }
    }

    pub fn is_empty(&self) -> bool {
        self.content().is_none()
    }

    /// 32 hex digits that identify what this archive would deliver.
    ///
    /// The checksum counts for a literal too, so correcting a wrong one changes the digest.
    /// Running pods are matched by it, so the formula must stay the same across releases.
    pub fn digest(&self) -> String {
        let sum = self.checksum.sum.to_ascii_lowercase();
        let parts: &[&[u8]] = match self.content() {
            None => &[],
            Some(Content::Literal(bytes)) => &[b"literal", bytes, sum.as_bytes()],
            Some(Content::Url(url)) => &[b"url", url.as_bytes(), sum.as_bytes()],
            Some(Content::Oci(oci)) => {
                &[b"oci", oci.image.as_bytes(), oci.digest.as_bytes(), oci.sub_path.as_bytes()]
            }
        };
        let mut hash = digest::Context::new(&digest::SHA256);
        for part in parts {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hash.finish().as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
    }

    fn validate(&self, at: &str) -> Checked {
        let size = self.literal.len();
        require(
            size <= MAX_LITERAL_BYTES,
            format_args!("{at}.literal"),
            format_args!("has {size} bytes, over the limit of {MAX_LITERAL_BYTES}; use a url"),
        )?;
        let Checksum { type_, sum } = &self.checksum;
        require(
            type_ == "sha256" || (type_.is_empty() && sum.is_empty()),
            format_args!("{at}.checksum.type"),
            "must be sha256",
        )?;
        require(
            sum.is_empty() || is_sha256_hex(sum),
            format_args!("{at}.checksum.sum"),
            "must be 64 hexadecimal digits",
        )?;
        let field = format!("{at}.oci");
        let Some(oci) = &self.oci else {
            return require(
                self.type_ != Some(ArchiveType::Oci) || !self.is_empty(),
                field,
                "is required for the type oci",
            );
        };
        let is_alone = self.url.is_empty() && self.literal.is_empty();
        require(is_alone, &field, "at most one of literal, url, or oci may be set")?;
        oci.validate(&field)
    }
}

/// Shows neither the code nor the URL, which may hold credentials.
impl fmt::Debug for Archive {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Archive").field("digest", &self.digest()).finish_non_exhaustive()
    }
}
