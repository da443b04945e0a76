//! Fission's HMAC signatures on direct calls.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::body::Body;
use bytes::Bytes;
use clap::{ArgAction, Args};
use http::request::Parts;
use jiff::Timestamp;
use ring::{digest, hkdf, hmac};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::wire::Failure;

const SERVICE: &str = "router-internal";
const MAX_SKEW_SECONDS: u64 = 60;
const MAX_BODY_BYTES: usize = 64 << 20;
/// The signature covers the body, so anybody who reaches the port can have one read.
const MAX_BYTES_OF_ALL_BODIES: usize = 128 << 20;

#[derive(Args)]
pub struct SignatureSettings {
    /// Whether calls on the internal port need a signature.
    #[arg(long, env = "FISSILE_INTERNAL_AUTH", action = ArgAction::Set, default_value_t = true)]
    internal_auth: bool,
    #[arg(long, env = "FISSION_INTERNAL_AUTH_SECRET", hide_env_values = true)]
    internal_auth_secret: Option<String>,
    /// Also accepted, while the secret is being replaced.
    #[arg(long, env = "FISSION_INTERNAL_AUTH_SECRET_OLD", hide_env_values = true)]
    internal_auth_secret_old: Option<String>,
}

pub struct Signatures {
    keys: Vec<hmac::Key>,
    memory: Arc<Semaphore>,
}

impl SignatureSettings {
    pub fn build(self) -> anyhow::Result<Option<Signatures>> {
        if !self.internal_auth {
            return Ok(None);
        }
        let secret = self
            .internal_auth_secret
            .context("set FISSION_INTERNAL_AUTH_SECRET, or FISSILE_INTERNAL_AUTH=false")?;
        let secrets = [secret].into_iter().chain(self.internal_auth_secret_old);
        let keys = secrets.map(|secret| derive(&secret, SERVICE)).collect::<Result<_, _>>()?;
        Ok(Some(Signatures { keys, memory: Arc::new(Semaphore::new(MAX_BYTES_OF_ALL_BODIES)) }))
    }
}

fn derive(secret: &str, service: &str) -> anyhow::Result<hmac::Key> {
    let master = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret.as_bytes());
    let info = [b"fission-internal-v1:", service.as_bytes()];
    let key =
        master.expand(&info, hmac::HMAC_SHA256).map_err(|_| anyhow!("cannot derive a key"))?;
    Ok(key.into())
}

/// A body that counts against the shared bound until it has been sent on.
struct Buffered {
    bytes: Vec<u8>,
    _memory: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Signatures {
    /// Gives the body back if the signature holds.
    pub async fn check(&self, head: &Parts, body: Body, now: Timestamp) -> Result<Body, Failure> {
        let (time, signature) = claim(head)
            .filter(|(time, _)| time.abs_diff(now.as_second()) <= MAX_SKEW_SECONDS)
            .ok_or(Failure::Unauthorized)?;
        let reserve = |bytes: usize| {
            let bytes = bytes.try_into().or(Err(Failure::BodyTooLarge))?;
            self.memory.clone().try_acquire_many_owned(bytes).or(Err(Failure::Overloaded))
        };
        let (mut memory, method) = (reserve(0)?, &head.method);
        let grow = |bytes| reserve(bytes).map(|more| memory.merge(more));
        let bytes = super::read_body(body, MAX_BODY_BYTES, grow).await?;
        // In pieces, so that a large body does not hold up the thread's other calls.
        let mut hash = digest::Context::new(&digest::SHA256);
        for piece in bytes.chunks(16 * 1024) {
            hash.update(piece);
            tokio::task::consume_budget().await;
        }
        let hash: String =
            hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let signed = format!("{method}\n{target}\n{hash}\n{}", time - time % 60);
        if !self.keys.iter().any(|key| hmac::verify(key, signed.as_bytes(), &signature).is_ok()) {
            return Err(Failure::Unauthorized);
        }
        Ok(Bytes::from_owner(Buffered { bytes, _memory: memory }).into())
    }
}

fn claim(head: &Parts) -> Option<(i64, Vec<u8>)> {
    let header = |name| head.headers.get(name)?.to_str().ok();
    let hex = header("x-fission-auth-signature")?;
    let bytes =
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    Some((header("x-fission-auth-timestamp")?.parse().ok()?, bytes.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a known signature of `GET /v1/archive` with no body.
    async fn check(secrets: &[&str], path: &str, body: &'static str, late: i64) -> Option<Failure> {
        let keys = secrets.iter().map(|secret| derive(secret, "storagesvc").unwrap()).collect();
        let signatures = Signatures { keys, memory: Arc::new(Semaphore::new(4)) };
        let signature = "d1d53e0b7af2f5aca8f241a9ab6596e74842d17e5ac2cbb6e012ec2ca33bb48e";
        let request = http::Request::get(path)
            .header("x-fission-auth-timestamp", "1700000000")
            .header("x-fission-auth-signature", signature);
        let (head, ()) = request.body(()).unwrap().into_parts();
        let now = Timestamp::from_second(1_700_000_000 + late).unwrap();
        let failure = signatures.check(&head, body.into(), now).await.err();
        assert_eq!(signatures.memory.available_permits(), 4);
        failure
    }

    #[tokio::test]
    async fn a_signature_covers_the_secret_the_target_the_body_and_the_time() {
        let refused = Some(Failure::Unauthorized);
        assert_eq!(check(&["new", "example"], "/v1/archive", "", 60).await, None);
        assert_eq!(check(&["new"], "/v1/archive", "", 0).await, refused);
        assert_eq!(check(&["example"], "/v1/archive?a", "", 0).await, refused);
        assert_eq!(check(&["example"], "/v1/archive", "a", 0).await, refused);
        assert_eq!(check(&["example"], "/v1/archive", "", 61).await, refused);
    }

    #[tokio::test]
    async fn bodies_share_a_bound() {
        assert_eq!(check(&["example"], "/", "12345", 0).await, Some(Failure::Overloaded));
    }
}
