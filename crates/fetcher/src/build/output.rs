//! Passes the command's output on to the container's log, and keeps its ending.

use std::io::{self, PipeWriter, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;

/// With the outcome after it, this fits into a termination message.
const ENDING_BYTES: usize = 2800;
/// A process that the command left behind may keep the pipe open for ever.
const LINGER: Duration = Duration::from_secs(3);

pub(super) struct Output {
    ending: Arc<Mutex<Vec<u8>>>,
    copying: JoinHandle<()>,
}

impl Output {
    pub(super) fn capture() -> io::Result<(Self, PipeWriter)> {
        let (mut reader, writer) = io::pipe()?;
        let ending = Arc::<Mutex<Vec<u8>>>::default();
        let shared = Arc::clone(&ending);
        let copying = tokio::task::spawn_blocking(move || {
            let mut chunk = vec![0; 64 * 1024];
            while let Ok(read @ 1..) = reader.read(&mut chunk) {
                let mut ending = shared.lock().unwrap_or_else(PoisonError::into_inner);
                ending.extend(&chunk[..read]);
                let excess = ending.len().saturating_sub(ENDING_BYTES);
                ending.drain(..excess);
                drop(ending);
                // The build matters more than its log.
                let _ = io::stdout().write_all(&chunk[..read]).and_then(|()| io::stdout().flush());
            }
        });
        Ok((Self { ending, copying }, writer))
    }

    /// Call it once the command has ended.
    pub(super) async fn ending(self) -> String {
        let _ = timeout(LINGER, self.copying).await;
        let ending = self.ending.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&ending).trim_start_matches(char::REPLACEMENT_CHARACTER).to_owned()
    }
}
