//! Tracks how each timer's last call ended, for its `LastRunSucceeded` condition.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

/// Bounds the status writes for a timer whose result differs from tick to tick.
const MIN_TIME_BETWEEN_CHANGES: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunResult {
    /// The status of the function's response.
    Responded(u16),
    /// The status that the router gives a call that got no whole response.
    Failed(u16),
}

impl RunResult {
    pub fn status(self) -> u16 {
        let (Self::Responded(status) | Self::Failed(status)) = self;
        status
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Responded(..400))
    }

    /// It names no time, so that a tick with the same result needs no write.
    pub fn message(self) -> String {
        match self {
            Self::Responded(status) => format!("the function answered the last tick with {status}"),
            Self::Failed(status) => {
                format!("the last tick got no whole response, and ended with {status}")
            }
        }
    }
}

/// Each scheduled timer's result and when that last changed, by UID.
type Results = HashMap<Arc<str>, Option<(RunResult, Instant)>>;

#[derive(Default)]
pub struct LastResults(HashMap<Arc<str>, Results>);

impl LastResults {
    /// Records a call's end, and returns whether the timer's condition changes.
    pub fn record(&mut self, tenant: &str, uid: &str, result: RunResult, now: Instant) -> bool {
        let Some(last) = self.0.get_mut(tenant).and_then(|all| all.get_mut(uid)) else {
            return false;
        };
        let changes =
            last.is_none_or(|(old, at)| old != result && at + MIN_TIME_BETWEEN_CHANGES <= now);
        if changes {
            *last = Some((result, now));
        }
        changes
    }

    pub fn get(&self, tenant: &str, uid: &str) -> Option<RunResult> {
        self.0.get(tenant)?.get(uid)?.map(|(result, _)| result)
    }

    /// Only these timers of the tenant are tracked, so a call that outlives its timer leaves nothing.
    pub fn set_tenant(&mut self, tenant: &Arc<str>, uids: impl Iterator<Item = Arc<str>>) {
        let before = self.0.remove(tenant).unwrap_or_default();
        let kept: Results =
            uids.map(|uid| (uid.clone(), before.get(&uid).copied().flatten())).collect();
        self.0.extend((!kept.is_empty()).then(|| (tenant.clone(), kept)));
    }
}

#[cfg(test)]
mod tests {
    use super::{RunResult::Responded, *};

    #[test]
    fn only_a_new_result_changes_the_condition_and_not_too_often() {
        let (mut results, start, tenant) = (LastResults::default(), Instant::now(), "a".into());
        results.set_tenant(&tenant, ["t".into()].into_iter());
        let changed =
            [(0, 200), (1, 500), (10, 500), (11, 200), (99, 500)].map(|(second, status)| {
                results.record("a", "t", Responded(status), start + Duration::from_secs(second))
            });
        assert_eq!(changed, [true, false, true, false, false]);
        results.set_tenant(&tenant, ["t".into()].into_iter());
        assert_eq!(results.get("a", "t"), Some(Responded(500)));

        results.set_tenant(&tenant, std::iter::empty());
        assert!(!results.record("a", "t", Responded(200), start) && results.0.is_empty());
    }
}
