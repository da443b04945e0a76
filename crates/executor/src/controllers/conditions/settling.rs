//! Holds `RolledOut=True` back while a watch may still be behind.
//!
//! Routers stop calling an old pod only when their own watches show it as terminating. And the
//! executor may see a Function's edit before an earlier edit of its Package, Environment or Secret.
//! The same wait keeps status writes away from a series of updates by Fission's CLI.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::time::Instant;

use crate::delay_queue::DelayQueue;

/// Far more than a working watch lags.
const SETTLE_TIME: Duration = Duration::from_secs(3);

/// A Function's generation and revision, and whether its rollout looks complete.
pub type Rollout = (Option<i64>, Arc<str>, bool);

/// When each Function's rollout will have settled, by the Function's UID.
type Deadlines = HashMap<Arc<str>, (Rollout, Instant)>;

pub struct Settling {
    tenants: DashMap<Arc<str>, Deadlines>,
    /// The tenant and UID of each Function that must be reconciled again.
    pub due: DelayQueue<(Arc<str>, Arc<str>)>,
}

impl Default for Settling {
    fn default() -> Self {
        Self { tenants: DashMap::new(), due: DelayQueue::new(SETTLE_TIME) }
    }
}

impl Settling {
    /// Whether the rollout has looked like this for `SETTLE_TIME`. The first call starts the clock.
    pub fn has_settled(&self, tenant: &Arc<str>, uid: &Arc<str>, rollout: Rollout) -> bool {
        let mut deadlines = self.tenants.entry(tenant.clone()).or_default();
        if let Some((_, deadline)) = deadlines.get(uid).filter(|(known, _)| *known == rollout) {
            return *deadline <= Instant::now();
        }
        deadlines.insert(uid.clone(), (rollout, self.due.push((tenant.clone(), uid.clone()))));
        false
    }

    /// Stops the clocks of the tenant's Functions for whose UID `keep` is false.
    pub fn retain(&self, tenant: &str, keep: impl Fn(&str) -> bool) {
        self.tenants.remove_if_mut(tenant, |_, deadlines| {
            deadlines.retain(|uid, _| keep(uid));
            deadlines.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rollout_settles_only_if_it_has_not_changed_for_the_whole_time() {
        let (settling, tenant, uid) = (Settling::default(), "a".into(), "1".into());
        let check =
            |revision: &str| settling.has_settled(&tenant, &uid, (Some(2), revision.into(), true));
        assert!(!check("old"));
        tokio::time::advance(SETTLE_TIME / 2).await;
        assert!(!check("new"), "the Package's edit has arrived late");
        settling.due.pop().await;
        assert!(!check("new"));
        assert_eq!(settling.due.pop().await, (tenant.clone(), uid.clone()));
        assert!(check("new"));

        settling.retain("a", |_| false);
        assert!(settling.tenants.is_empty() && !check("new"));
    }
}
