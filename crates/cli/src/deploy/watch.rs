//! Notices when the code is saved.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::timeout};

/// An editor saves in several steps, and a formatter may follow.
const QUIET_TIME: Duration = Duration::from_millis(40);
/// A file that keeps changing, such as a log, must not hold up a deploy for good.
const MAX_DELAYS: usize = 25;

pub struct Saves {
    changed: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl Saves {
    pub fn watch(code: &Path) -> anyhow::Result<Self> {
        let changed = Arc::new(Notify::new());
        let sender = changed.clone();
        // Packing reads the files, which must not count. An error may stand for lost events.
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if !event.is_ok_and(|it| it.kind.is_access()) {
                sender.notify_one();
            }
        })?;
        let mut start = || {
            let code = code.canonicalize()?;
            // Editors replace a file, which would end a watch of the file itself.
            let (path, mode) = match code.parent().filter(|_| code.is_file()) {
                Some(folder) => (folder, RecursiveMode::NonRecursive),
                None => (&*code, RecursiveMode::Recursive),
            };
            watcher.watch(path, mode).map_err(anyhow::Error::from)
        };
        start().with_context(|| format!("cannot watch {}", code.display()))?;
        Ok(Self { changed, _watcher: watcher })
    }

    pub async fn next(&self) {
        self.changed.notified().await;
        for _ in 0..MAX_DELAYS {
            if timeout(QUIET_TIME, self.changed.notified()).await.is_err() {
                break;
            }
        }
    }
}
