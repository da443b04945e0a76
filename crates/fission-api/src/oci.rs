//! A Package's archive in an image.

use std::fmt;

use serde::Deserialize;

use crate::Invalid;
use crate::rules::{Checked, dns_subdomain, is_sha256_hex, require};

/// The host that serves the images of `docker.io`.
pub const DOCKER_HUB: &str = "registry-1.docker.io";
const MAX_PULL_SECRETS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct OciArchive {
    /// The image's reference.
    pub image: String,
    /// Pins the image, as `sha256:` and 64 hexadecimal digits.
    pub digest: String,
    /// The folder in the image that holds the content.
    pub sub_path: String,
    /// Secrets with which to pull the image.
    pub image_pull_secrets: Vec<PullSecret>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PullSecret {
    /// A Secret in the Package's namespace.
    pub name: String,
}

/// An image's name. Each part is safe in a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageReference {
    /// A host, with its port if it has one.
    pub registry: String,
    pub repository: String,
    pub tag: String,
    /// In lower case. If it is set, the tag does not count.
    pub digest: Option<String>,
}

impl fmt::Display for ImageReference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (mark, version) = self.digest.as_ref().map_or((':', &self.tag), |digest| ('@', digest));
        write!(formatter, "{}/{}{mark}{version}", self.registry, self.repository)
    }
}

pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(is_sha256_hex)
}

/// The one name of a registry that has several.
pub fn canonical_registry(host: &str) -> String {
    match host.to_ascii_lowercase() {
        host if host == "docker.io" || host == "index.docker.io" => DOCKER_HUB.to_owned(),
        host => host,
    }
}

impl ImageReference {
    /// Reads it as Docker does.
    fn parse(text: &str) -> Option<Self> {
        let (name, digest) =
            text.split_once('@').map_or((text, None), |(name, it)| (name, Some(it)));
        let (registry, rest) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => {
                (canonical_registry(host), rest)
            }
            _ => (DOCKER_HUB.to_owned(), name),
        };
        let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_word = |word: &str, others: &[u8]| {
            !word.is_empty()
                && !word.starts_with(['.', '-'])
                && word.bytes().all(|it| it.is_ascii_alphanumeric() || others.contains(&it))
        };
        let is_valid = text.len() <= 512
            && is_word(&registry, b".-:[]")
            && path
                .split('/')
                .all(|part| is_word(part, b"._-") && part == part.to_ascii_lowercase())
            && is_word(tag, b"._-")
            && digest.is_none_or(is_digest);
        let prefix = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        is_valid.then(|| Self {
            repository: format!("{prefix}{path}"),
            tag: tag.to_owned(),
            digest: digest.map(str::to_ascii_lowercase),
            registry,
        })
    }
}

impl OciArchive {
    /// `at` is the path of this field.
    pub fn reference(&self, at: &str) -> Result<ImageReference, Invalid> {
        require(!self.image.is_empty(), format_args!("{at}.image"), "is required")?;
        let cause = "must be REGISTRY/NAME in lower case, with an optional :TAG or @sha256:DIGEST, and with no scheme";
        let reference = ImageReference::parse(self.image.trim());
        let mut reference =
            reference.ok_or_else(|| Invalid::new(format_args!("{at}.image"), cause))?;
        if !self.digest.is_empty() {
            let field = format_args!("{at}.digest");
            require(is_digest(&self.digest), field, "must be sha256: and 64 hexadecimal digits")?;
            let own = reference.digest.get_or_insert_with(|| self.digest.to_ascii_lowercase());
            require(
                own.eq_ignore_ascii_case(&self.digest),
                field,
                "differs from the digest in image",
            )?;
        }
        Ok(reference)
    }

    pub(crate) fn validate(&self, at: &str) -> Checked {
        self.reference(at)?;
        let mut segments = self.sub_path.split_terminator('/');
        let is_clean = segments.all(|it| !matches!(it, "" | "." | ".."));
        require(
            is_clean,
            format_args!("{at}.subPath"),
            "must be a relative path with no '.', '..' or '//'",
        )?;
        let (field, secrets) = (format_args!("{at}.imagePullSecrets"), &self.image_pull_secrets);
        require(
            secrets.len() <= MAX_PULL_SECRETS,
            field,
            format_args!("may have {MAX_PULL_SECRETS} entries"),
        )?;
        secrets.iter().try_for_each(|secret| dns_subdomain(field, &secret.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_as_docker_reads_them() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, expected) in [
            ("code", "registry-1.docker.io/library/code:latest"),
            ("Docker.io/me/code:V_1", "registry-1.docker.io/me/code:V_1"),
            ("localhost/code", "localhost/code:latest"),
            ("[fd00::1]:5000/a/b", "[fd00::1]:5000/a/b:latest"),
        ] {
            assert_eq!(
                ImageReference::parse(text).map(|it| it.to_string()).as_deref(),
                Some(expected),
                "{text}"
            );
        }
        let pinned = ImageReference::parse(&format!("r.test:5000/a:1@{digest}")).unwrap();
        assert_eq!(pinned.to_string(), format!("r.test:5000/a@{digest}"));
        for text in [
            "https://r.test/a",
            "r.test/A",
            "r.test/a/../b",
            "r.test/a?x",
            "a:",
            "a@latest",
            "me:pw@r.test/a",
        ] {
            assert_eq!(ImageReference::parse(text), None, "{text}");
        }
    }
}
