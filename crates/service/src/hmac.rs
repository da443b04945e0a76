//! Fission's HMAC signatures, which the router and storagesvc accept.

use anyhow::Context;
use clap::{ArgAction, Args};
use http::request::Parts;
use jiff::Timestamp;
use ring::{digest::Digest, hkdf, hmac};

const MAX_SKEW_SECONDS: u64 = 60;

#[derive(Args)]
pub struct SecretSettings {
    /// Whether internal calls need a signature.
    #[arg(long, env = "FISSILE_INTERNAL_AUTH", action = ArgAction::Set, default_value_t = true)]
    internal_auth: bool,
    #[arg(long, env = "FISSION_INTERNAL_AUTH_SECRET", hide_env_values = true)]
    internal_auth_secret: Option<String>,
    /// Also accepted, while the secret is being replaced.
    #[arg(long, env = "FISSION_INTERNAL_AUTH_SECRET_OLD", hide_env_values = true)]
    internal_auth_secret_old: Option<String>,
}

impl SecretSettings {
    /// None if no signature is needed.
    pub fn read(self) -> anyhow::Result<Option<Secrets>> {
        if !self.internal_auth {
            return Ok(None);
        }
        let secret = self
            .internal_auth_secret
            .context("set FISSION_INTERNAL_AUTH_SECRET, or FISSILE_INTERNAL_AUTH=false")?;
        Ok(Some(Secrets::new([secret].into_iter().chain(self.internal_auth_secret_old))))
    }
}

/// The master secrets, from which each key is derived.
pub struct Secrets(Vec<hkdf::Prk>);

impl Secrets {
    pub fn new(secrets: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let salt = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]);
        Self(secrets.into_iter().map(|secret| salt.extract(secret.as_ref())).collect())
    }

    /// `scope` names the key: `SERVICE`, or `SERVICE:NAMESPACE`. `body` is a SHA-256.
    pub fn verify(&self, scope: &str, signature: &Signature, body: &Digest) -> bool {
        let Signature { request, minute, tag } = signature;
        let body: String = body.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let signed = format!("{request}\n{body}\n{minute}");
        let info = [b"fission-internal-v1:", scope.as_bytes()];
        let mut keys = self.0.iter().flat_map(|master| master.expand(&info, hmac::HMAC_SHA256));
        keys.any(|key| hmac::verify(&key.into(), signed.as_bytes(), tag).is_ok())
    }
}

/// What a request's head says. It proves nothing until it is verified with the body.
pub struct Signature {
    request: String,
    minute: i64,
    tag: Vec<u8>,
}

impl Signature {
    /// None if it is missing, malformed or not of this time.
    pub fn of(head: &Parts, now: Timestamp) -> Option<Self> {
        let header = |name| head.headers.get(name)?.to_str().ok();
        let hex = header("x-fission-auth-signature")?;
        let tag =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
        let time = header("x-fission-auth-timestamp")?.parse::<i64>().ok();
        let time = time.filter(|time| time.abs_diff(now.as_second()) <= MAX_SKEW_SECONDS)?;
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let request = format!("{}\n{target}", head.method);
        Some(Self { request, minute: time - time % 60, tag: tag.collect::<Option<_>>()? })
    }
}
