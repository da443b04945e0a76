//! The allocator's record of one router's slots for one function.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::hung::StallRecord;
use crate::{Assignment, PodId, Report};

/// A router that takes longer to answer may be frozen. It keeps its slots, and other routers get
/// new pods.
const SILENT_AFTER: Duration = Duration::from_millis(750);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Slots {
    /// The slots that the allocator wants the router to have.
    pub granted: u32,
    /// The slots that the router may actually be using. It falls only when the router confirms a
    /// release, and is never below `granted`.
    pub charged: u32,
    /// Calls in flight, as last reported.
    pub busy: u32,
}

#[derive(Debug)]
pub(super) struct RouterSlots {
    pub pods: BTreeMap<PodId, Slots>,
    pub stalls: BTreeMap<PodId, StallRecord>,
    pub waiting: u32,
    pub open_calls: u32,
    pub connected: bool,
    pub reported_at: Instant,
    pub sent: Option<Assignment>,
    /// Whether the router has echoed `sent`.
    pub answered: bool,
    /// When the router will count as silent, unless it reports before then.
    silent_at: Option<Instant>,
    is_silent: bool,
    /// Send an assignment even if it is unchanged, to get a fresh report.
    pub needs_resend: bool,
    /// Orders routers by when each last went from no slots to some. The lowest is served first when
    /// slots are scarce.
    pub turn: u64,
}

impl RouterSlots {
    pub fn new(now: Instant) -> Self {
        Self {
            pods: BTreeMap::new(),
            stalls: BTreeMap::new(),
            waiting: 0,
            open_calls: 0,
            connected: true,
            reported_at: now,
            sent: None,
            answered: false,
            silent_at: None,
            is_silent: false,
            needs_resend: false,
            turn: 0,
        }
    }

    /// Returns whether the router has lost an assignment that it once had.
    pub fn apply_report(&mut self, report: &Report, now: Instant) -> bool {
        let echoes = self.sent.as_ref().is_some_and(|sent| Some(sent.version) == report.seen);
        let lost = self.answered && !echoes;
        // A router that has dropped the function forgets the assignment that it was about to echo.
        self.needs_resend |= lost || (report.seen.is_none() && report.is_empty());
        self.answered = echoes;
        self.waiting = report.waiting;
        self.open_calls = report.open_calls;
        self.reported_at = now;
        (self.is_silent, self.silent_at) = (false, (!echoes).then(|| now + SILENT_AFTER));
        let stalls =
            report.stalls.iter().map(|stall| (stall.pod.clone(), StallRecord::of(stall, now)));
        self.stalls = stalls.collect();
        // An assignment in flight may still grant any slot that is charged now.
        let listed = self.sent.iter().flat_map(|sent| &sent.grants);
        let sent: BTreeMap<_, _> = listed.map(|grant| (&grant.pod, grant.slots)).collect();
        for (pod, slots) in &mut self.pods {
            slots.busy = 0;
            if echoes {
                slots.charged = slots.granted.max(sent.get(pod).copied().unwrap_or(0));
            }
        }
        for usage in &report.pods {
            let slots = self.pods.entry(usage.pod.clone()).or_default();
            slots.busy = usage.busy;
            slots.charged = slots.charged.max(usage.held);
        }
        self.pods.retain(|_, slots| slots.charged > 0);
        lost
    }

    pub fn await_answer(&mut self, now: Instant) {
        self.answered = false;
        self.silent_at = self.silent_at.or(Some(now + SILENT_AFTER));
    }

    pub fn advance(&mut self, now: Instant) {
        self.is_silent = self.silent_at.is_some_and(|at| at <= now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.silent_at.filter(|_| self.is_responsive())
    }

    pub fn is_responsive(&self) -> bool {
        self.connected && !self.is_silent
    }

    /// The overdue calls. An outdated report proves none, because their slots may have new calls.
    pub fn overdue_on(&self, pod: &str) -> u32 {
        let is_current = self.connected && self.answered;
        self.stalls.get(pod).filter(|_| is_current).map_or(0, |stalled| stalled.overdue_calls)
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.stalls.is_empty() && self.waiting == 0 && self.open_calls == 0
    }

    pub fn slots(&self, pod: &str) -> Slots {
        self.pods.get(pod).copied().unwrap_or_default()
    }

    pub fn granted(&self) -> u64 {
        self.pods.values().map(|slots| u64::from(slots.granted)).sum()
    }

    pub fn grant(&mut self, pod: &PodId, more: u32) {
        let slots = self.pods.entry(pod.clone()).or_default();
        slots.granted += more;
        slots.charged = slots.charged.max(slots.granted);
    }

    /// Revokes slots, idle ones first, until `keep` are left. Returns the pods that were affected.
    pub fn shrink_to(&mut self, keep: u64) -> Vec<PodId> {
        let mut excess = self.granted().saturating_sub(keep);
        let mut shrunk = Vec::new();
        for only_idle in [true, false] {
            for (pod, slots) in self.pods.iter_mut().rev() {
                let spare = slots.granted.saturating_sub(if only_idle { slots.busy } else { 0 });
                let taken = at_most(spare, excess);
                slots.granted -= taken;
                excess -= u64::from(taken);
                shrunk.extend((taken > 0).then(|| pod.clone()));
            }
        }
        shrunk
    }
}

pub(super) fn at_most(count: u32, limit: u64) -> u32 {
    u32::try_from(limit).map_or(count, |limit| count.min(limit))
}
