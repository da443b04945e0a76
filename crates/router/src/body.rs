//! Reads a request's whole body, within limits.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use fair_queue::{Bounds, FairQueue, Permit};
use futures::StreamExt;
use invoker::Failure;
use tokio::time::timeout;

const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);
/// A request holds one permit for its head and first bytes, and one more for each further 64 KiB.
const PERMITS: Bounds = Bounds { total: 2048, per_tenant: 512, reserved: 512 };
const BYTES_PER_PERMIT: usize = 64 << 10;

/// Memory for whole bodies, which tenants share.
pub struct Buffers(FairQueue);

struct Buffered {
    bytes: Vec<u8>,
    _permits: Vec<Permit>,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for Buffers {
    fn default() -> Self {
        Self(FairQueue::new(PERMITS))
    }
}

impl Buffers {
    /// The body counts against its tenant's share until the last reference to it is dropped.
    pub async fn read(&self, tenant: &str, body: Body, max_bytes: usize) -> Result<Bytes, Failure> {
        let (mut permits, mut total) = (Vec::new(), 0);
        let mut reserve = |bytes| {
            total += bytes;
            while permits.len() <= total / BYTES_PER_PERMIT {
                permits.push(self.0.try_acquire(tenant).ok_or(Failure::Overloaded)?);
            }
            Ok(())
        };
        reserve(0)?;
        let bytes = read(body, max_bytes, reserve).await?;
        Ok(Bytes::from_owner(Buffered { bytes, _permits: permits }))
    }
}

/// Reads a whole body. `reserve` is called with the size of each chunk, and may reject the chunk.
pub async fn read(
    body: Body,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> Result<(), Failure>,
) -> Result<Vec<u8>, Failure> {
    let read = async {
        let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|error| Failure::of_body(&error).unwrap_or(Failure::BadRequest))?;
            if whole.len() + chunk.len() > max_bytes {
                return Err(Failure::BodyTooLarge);
            }
            reserve(chunk.len())?;
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    };
    timeout(BODY_TIME_LIMIT, read).await.unwrap_or(Err(Failure::BodyTooSlow))
}
