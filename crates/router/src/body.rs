//! Reads a request's whole body, within limits.

use std::time::Duration;

use axum::body::Body;
use futures::StreamExt;
use invoker::Failure;
use tokio::time::timeout;

const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);

/// Reads a whole body. `reserve` is called with the size of each chunk, and may reject the chunk.
pub async fn read(
    body: Body,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> Result<(), Failure>,
) -> Result<Vec<u8>, Failure> {
    let read = async {
        let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.or(Err(Failure::BadRequest))?;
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
