//! One pod's HTTP/2 connections.

use std::{io, sync::Arc};

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::stream::Upload;
use crate::{
    MAX_BUFFER_BYTES, MAX_HEAD_BYTES,
    upstream::{ConnectError, Upstream},
};

/// Servers commonly allow 100 at once, and a further stream would wait for one of those.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW_BYTES: u32 = 128 * 1024;
/// Room for every stream, so that a caller who does not read stalls no other.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS as u32 * STREAM_WINDOW_BYTES;

/// Each stream holds a reference. The connection closes once the last one is dropped.
type Connection = Arc<SendRequest<Upload>>;

#[derive(Default)]
pub struct Connections(Mutex<Vec<Connection>>);

impl Connections {
    pub(super) async fn get(
        &self,
        pod: &Upstream,
        deadline: Instant,
    ) -> Result<Connection, ConnectError> {
        if Instant::now() >= deadline {
            return Err(ConnectError::Deadline);
        }
        if let Some(connection) = self.with_room() {
            return Ok(connection);
        }
        let socket = TokioIo::new(pod.connect(deadline).await?);
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buf_size(MAX_BUFFER_BYTES)
            .handshake(socket)
            .await
            .map_err(|error| ConnectError::Other(io::Error::other(error)))?;
        tokio::spawn(connection);
        let sender = Arc::new(sender);
        self.0.lock().push(sender.clone());
        Ok(sender)
    }

    /// Also closes the unused connections that a burst has left behind the first.
    fn with_room(&self) -> Option<Connection> {
        let (mut open, mut found) = (self.0.lock(), None);
        open.retain(|it| {
            let streams = Arc::strong_count(it) - 1;
            let is_kept = !it.is_closed() && (found.is_none() || streams > 0);
            if is_kept && streams < MAX_STREAMS {
                found.get_or_insert_with(|| it.clone());
            }
            is_kept
        });
        found
    }
}
