//! Tries a newer revision on one pod, while the revision that is known to load serves and scales.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Action, Policy, SlotAllocator, StartId};

/// No call waits for a trial, and each failed one uses up a pod.
const MIN_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub(super) struct Trial {
    /// The revision that `failures` counts for.
    revision: Option<Arc<str>>,
    pub start: Option<(StartId, Arc<str>)>,
    failures: u32,
    pub backoff_until: Option<Instant>,
}

impl Trial {
    pub fn count(&self) -> usize {
        self.start.iter().len()
    }

    /// Returns the revision, if this was the trial's start.
    pub fn end(&mut self, id: StartId) -> Option<Arc<str>> {
        self.start.take_if(|(own, _)| *own == id).map(|(_, revision)| revision)
    }

    pub fn back_off(&mut self, revision: Arc<str>, now: Instant) {
        if self.revision.as_ref() != Some(&revision) {
            (self.revision, self.failures) = (Some(revision), 0);
        }
        let backoff = MIN_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures));
        self.backoff_until = Some(now + backoff.min(MAX_BACKOFF));
        self.failures = self.failures.saturating_add(1);
    }
}

impl SlotAllocator {
    /// Like any update, a trial may exceed `max_pods` and the tenant's limit by one pod.
    pub(super) fn start_trial(&mut self, policy: &Policy, now: Instant, actions: &mut Vec<Action>) {
        let trial = &mut self.trial;
        trial.backoff_until.take_if(|until| *until <= now || trial.revision != policy.trial);
        let is_due = trial.start.is_none() && trial.backoff_until.is_none();
        if let Some(revision) = policy.trial.as_ref().filter(|_| is_due)
            && self.serving().next().is_some()
            && self.counted_pods() <= policy.max_pods
        {
            let id = self.next_start_id();
            self.trial.start = Some((id, revision.clone()));
            actions.push(Action::Start(id, revision.clone()));
        }
    }

    /// Whether a pod of this revision serves, or is about to be replaced by a trial.
    pub fn relies_on(&self, revision: &str) -> bool {
        self.trial.start.is_some() || self.serving().any(|(_, pod)| *pod.revision == *revision)
    }
}
