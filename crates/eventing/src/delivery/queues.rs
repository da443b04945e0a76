//! When each queue next has a call to claim. A queue with no pending call has no entry.

use std::{collections::HashMap, sync::Arc};

use event_store::{Millis, Observer, Tenant, Wakeup};
use ns_lifecycle::KeyQueue;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub type QueueKey = (Tenant, String);

#[derive(Default)]
pub struct Queue {
    due: Mutex<Option<Millis>>,
    pub woken: Notify,
}

impl Queue {
    pub fn due(&self) -> Option<Millis> {
        *self.due.lock()
    }

    /// Call it before a claim, so that a wakeup during the claim is kept.
    pub fn clear(&self) {
        self.due.lock().take();
    }

    pub fn wake_at(&self, time: Millis) {
        let mut due = self.due.lock();
        if due.is_none_or(|due| time < due) {
            *due = Some(time);
            self.woken.notify_one();
        }
    }
}

#[derive(Default)]
pub struct Queues {
    entries: Mutex<HashMap<QueueKey, Arc<Queue>>>,
    added: KeyQueue<QueueKey>,
    pub needs_listing: Notify,
}

impl Queues {
    /// Waits for a queue that has just been given an entry.
    pub async fn next_added(&self) -> (QueueKey, Arc<Queue>) {
        let key = self.added.pop().await;
        let queue = self.entries.lock().entry(key.clone()).or_default().clone();
        (key, queue)
    }

    pub fn remove_if_empty(&self, key: &QueueKey) -> bool {
        let mut entries = self.entries.lock();
        entries.get(key).is_some_and(|queue| queue.due().is_none()) && entries.remove(key).is_some()
    }
}

impl Observer for Queues {
    fn wake(&self, Wakeup { tenant, queue, due }: Wakeup) {
        let add = |key: &QueueKey| {
            self.added.push(key.clone());
            Arc::default()
        };
        self.entries.lock().entry((tenant, queue)).or_insert_with_key(add).wake_at(due);
    }

    fn missed_wakeups(&self) {
        self.needs_listing.notify_one();
    }
}
