//! Fission's HMAC signatures on direct calls.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use jiff::Timestamp;
use ring::digest;
use service::hmac::{Secrets, Signature};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::wire::Failure;

const SERVICE: &str = "router-internal";
const MAX_BODY_BYTES: usize = 64 << 20;
/// The signature covers the body, so anybody who reaches the port can have one read.
const MAX_BYTES_OF_ALL_BODIES: usize = 128 << 20;

pub struct Signatures {
    secrets: Secrets,
    memory: Arc<Semaphore>,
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
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, memory: Arc::new(Semaphore::new(MAX_BYTES_OF_ALL_BODIES)) }
    }

    /// Gives the body back if the signature holds.
    pub async fn check(&self, head: &Parts, body: Body, now: Timestamp) -> Result<Body, Failure> {
        let signature = Signature::of(head, now).ok_or(Failure::Unauthorized)?;
        let reserve = |bytes: usize| {
            let bytes = bytes.try_into().or(Err(Failure::BodyTooLarge))?;
            self.memory.clone().try_acquire_many_owned(bytes).or(Err(Failure::Overloaded))
        };
        let mut memory = reserve(0)?;
        let grow = |bytes| reserve(bytes).map(|more| memory.merge(more));
        let bytes = super::read_body(body, MAX_BODY_BYTES, grow).await?;
        // In pieces, so that a large body does not hold up the thread's other calls.
        let mut hash = digest::Context::new(&digest::SHA256);
        for piece in bytes.chunks(16 * 1024) {
            hash.update(piece);
            tokio::task::consume_budget().await;
        }
        if !self.secrets.verify(SERVICE, &signature, &hash.finish()) {
            return Err(Failure::Unauthorized);
        }
        Ok(Bytes::from_owner(Buffered { bytes, _memory: memory }).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a known signature of `GET /v1/archive` with no body.
    async fn check(secrets: &[&str], path: &str, body: &'static str, late: i64) -> Option<Failure> {
        let signatures =
            Signatures { secrets: Secrets::new(secrets), memory: Arc::new(Semaphore::new(4)) };
        let signature = "a3a926dcb45e2e07e51850d504c37c4da91f490b2ce04aab710758ead7778623";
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
