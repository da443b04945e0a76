//! Fission's HMAC signatures on direct calls.

use std::net::IpAddr;

use axum::body::Body;
use bytes::Bytes;
use http::request::Parts;
use jiff::Timestamp;
use ring::digest;
use runtime::hmac::{Secrets, Signature};

use super::buffers::{Buffers, MAX_BODY_BYTES, Reservation};
use invoker::Failure;

const SERVICE: &str = "router-internal";

pub struct Signatures {
    secrets: Secrets,
    buffers: Buffers,
}

/// A buffered body, which keeps its memory reservation until it has been forwarded.
struct Buffered {
    bytes: Vec<u8>,
    _memory: Reservation,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Signatures {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, buffers: Buffers::default() }
    }

    /// Verifies the request's signature, and returns the buffered body if the signature is valid.
    pub async fn check(
        &self,
        peer: IpAddr,
        head: &Parts,
        body: Body,
        now: Timestamp,
    ) -> Result<Body, Failure> {
        let signature = Signature::of(head, now).ok_or(Failure::Unauthorized)?;
        let mut memory = self.buffers.reserve(peer);
        let grow = |bytes| memory.grow(bytes).then_some(()).ok_or(Failure::Overloaded);
        let bytes = crate::body::read(body, MAX_BODY_BYTES, grow).await?;
        // Hash in chunks, so that a large body does not block the other calls on this thread.
        let mut hash = digest::Context::new(&digest::SHA256);
        for chunk in bytes.chunks(16 * 1024) {
            hash.update(chunk);
            tokio::task::consume_budget().await;
        }
        if !self.secrets.verify(SERVICE, &signature, &hash.finish()) {
            return Err(Failure::Unauthorized);
        }
        self.buffers.remember_signer(peer);
        Ok(Bytes::from_owner(Buffered { bytes, _memory: memory }).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a known signature of `GET /v1/archive` with no body.
    async fn check(secrets: &[&str], path: &str, body: &'static str, late: i64) -> Option<Failure> {
        let signatures = Signatures::new(Secrets::new(secrets));
        let signature = "a3a926dcb45e2e07e51850d504c37c4da91f490b2ce04aab710758ead7778623";
        let request = http::Request::get(path)
            .header("x-fission-auth-timestamp", "1700000000")
            .header("x-fission-auth-signature", signature);
        let (head, ()) = request.body(()).unwrap().into_parts();
        let now = Timestamp::from_second(1_700_000_000 + late).unwrap();
        signatures.check([10, 0, 0, 1].into(), &head, body.into(), now).await.err()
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
}
