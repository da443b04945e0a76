//! A listener's open connections, and which of them to close when there is no room.
//!
//! A connection with no call in flight belongs to no tenant, so no limit holds it. If such ones
//! could fill the listener, anybody's slow headers would lock every tenant out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, Id, JoinSet};

use super::activity::Activity;

/// One search closes up to this fraction of the connections, so that searches are rare.
const SHED_ONE_IN: usize = 16;

#[derive(Default)]
pub(super) struct Crowd {
    tasks: JoinSet<()>,
    members: HashMap<Id, (AbortHandle, Arc<Activity>)>,
}

impl Crowd {
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn add(&mut self, activity: Arc<Activity>, run: impl Future<Output = ()> + Send + 'static) {
        let task = self.tasks.spawn(run);
        self.members.insert(task.id(), (task, activity));
    }

    /// Waits for a connection to end. `None` if there is none. It is safe to cancel.
    pub async fn one_ended(&mut self) -> Option<()> {
        let id =
            self.tasks.join_next_with_id().await?.map_or_else(|error| error.id(), |(id, ())| id);
        self.members.remove(&id);
        Some(())
    }

    /// Closes some that have been idle for `grace`: first those that never made a call, and among
    /// equals the longest idle.
    pub fn shed(&self, grace: Duration) {
        let idle = self.members.values().filter_map(|(task, activity)| {
            let idle = activity.idle_time().filter(|idle| *idle >= grace)?;
            Some(((activity.has_had_calls(), std::cmp::Reverse(idle)), task))
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_unstable_by_key(|(order, _)| *order);
        idle.truncate(self.len().div_ceil(SHED_ONE_IN));
        if !idle.is_empty() {
            tracing::warn!(connections = idle.len(), "closing idle connections to make room");
        }
        idle.iter().for_each(|(_, task)| task.abort());
    }

    pub async fn cut(&mut self) {
        self.tasks.shutdown().await;
    }
}
