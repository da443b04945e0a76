//! What this leader has heard of the use of pools, and when it must look at them again. It keeps
//! nothing for a tenant whose pools all sleep.

mod clock;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fission_api::conditions::READY;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use workload::Made;

use self::clock::{Facts, later};
use crate::resources::Environment;
pub use clock::{State, parse_period};

/// The reason in the `Ready` condition of an Environment whose pool sleeps.
pub const SLEEPING: &str = "Sleeping";
/// Longer than a new leader waits for the routers' reports.
const INFORMED_AFTER: Duration = Duration::from_secs(8);
/// A pool can be found falling asleep before its alarm has had the condition written.
const ASK_FOR_CONDITION_EVERY: Duration = Duration::from_secs(3);
/// So that a jump of the wall clock is noticed.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

struct Use {
    last: Timestamp,
    ongoing: usize,
    /// Use up to then changes nothing.
    covered: Timestamp,
    heard_at: Timestamp,
}

#[derive(Default)]
struct Memory {
    /// By tenant, then by the Environment's name.
    uses: HashMap<Arc<str>, HashMap<Arc<str>, Use>>,
    alarms: BTreeSet<(Timestamp, Arc<str>)>,
    alarm_of: HashMap<Arc<str>, Timestamp>,
}

impl Memory {
    fn set_alarm(&mut self, tenant: &Arc<str>, at: Option<Timestamp>) {
        if let Some(before) = self.alarm_of.remove(tenant) {
            self.alarms.remove(&(before, tenant.clone()));
        }
        if let Some(at) = at {
            self.alarm_of.insert(tenant.clone(), at);
            self.alarms.insert((at, tenant.clone()));
        }
    }
}

pub struct Sleep {
    memory: Mutex<Memory>,
    /// Tenants whose pools have been used in a way that their clocks do not show.
    used: ns_lifecycle::KeyQueue<Arc<str>>,
    alarms_changed: Notify,
    informed_at: Timestamp,
}

/// Keeps a pool awake until it is dropped.
pub struct InUse {
    sleep: Arc<Sleep>,
    tenant: Arc<str>,
    pub environment: Arc<str>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.sleep.record(&self.tenant, &self.environment, Timestamp::now(), -1);
    }
}

impl Sleep {
    pub fn begin_term() -> Arc<Self> {
        let (memory, used, alarms_changed) = Default::default();
        let informed_at = later(Timestamp::now(), INFORMED_AFTER);
        Arc::new(Self { memory, used, alarms_changed, informed_at })
    }

    pub fn note_use(&self, tenant: &Arc<str>, environment: &Arc<str>, ago: Duration) {
        let at = Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::MIN);
        self.record(tenant, environment, at, 0);
    }

    pub fn hold(self: &Arc<Self>, tenant: &Arc<str>, environment: &Arc<str>) -> InUse {
        self.record(tenant, environment, Timestamp::now(), 1);
        InUse { sleep: self.clone(), tenant: tenant.clone(), environment: environment.clone() }
    }

    fn record(&self, tenant: &Arc<str>, environment: &Arc<str>, at: Timestamp, holds: isize) {
        let mut memory = self.memory.lock();
        let uses = memory.uses.entry(tenant.clone()).or_default();
        let new = Use { last: at, ongoing: 0, covered: Timestamp::MIN, heard_at: at };
        let used = uses.entry(environment.clone()).or_insert(new);
        (used.last, used.ongoing) = (used.last.max(at), used.ongoing.saturating_add_signed(holds));
        used.heard_at = Timestamp::now();
        if at > used.covered {
            self.used.push(tenant.clone());
        }
    }

    pub fn state(
        &self,
        environment: &Environment,
        deployment: Option<&Made>,
        sleep_after: Option<Duration>,
    ) -> State {
        let (now, memory) = (Timestamp::now(), self.memory.lock());
        let used = memory.uses.get(&environment.namespace).and_then(|of| of.get(&environment.name));
        let ready = environment.status.condition(READY);
        clock::decide(Facts {
            sleep_after,
            recorded: deployment.map(|made| made.used_at.unwrap_or(made.created)),
            said_to_sleep: ready.is_some_and(|ready| ready.reason == SLEEPING),
            last_use: used.map(|used| if used.ongoing > 0 { now } else { used.last }),
            informed_at: self.informed_at,
            now,
        })
    }

    /// Takes what was decided at `decided_at` for all of a tenant's pools, by Environment.
    pub fn follow(&self, tenant: &Arc<str>, states: &HashMap<&str, State>, decided_at: Timestamp) {
        let mut memory = self.memory.lock();
        if let Some(uses) = memory.uses.get_mut(tenant) {
            uses.retain(|name, used| {
                let covers = match states.get(&**name) {
                    Some(State::Awake { covers, .. }) => Some(*covers),
                    _ => None,
                };
                // News from while the decision was made is kept for the next, which it has asked for.
                let is_needed = covers.is_some() || used.ongoing > 0 || used.heard_at >= decided_at;
                used.covered = covers.unwrap_or(Timestamp::MIN);
                is_needed
            });
            if uses.is_empty() {
                memory.uses.remove(tenant);
            }
        }
        let deadlines = states.values().filter_map(|state| match state {
            State::Awake { until, .. } if *until < Timestamp::MAX => Some(*until),
            State::FallingAsleep => Some(later(decided_at, ASK_FOR_CONDITION_EVERY)),
            _ => None,
        });
        memory.set_alarm(tenant, deadlines.min());
        self.alarms_changed.notify_one();
    }

    /// Waits for a tenant whose pools must be decided on again. It is safe to cancel.
    pub async fn next_due(&self) -> Arc<str> {
        loop {
            let (now, first) = (Timestamp::now(), self.memory.lock().alarms.first().cloned());
            let wait = match first {
                Some((at, tenant)) if at <= now => {
                    self.memory.lock().set_alarm(&tenant, None);
                    return tenant;
                }
                Some((at, _)) => at.duration_since(now).unsigned_abs().min(LONGEST_WAIT),
                None => LONGEST_WAIT,
            };
            tokio::select! {
                tenant = self.used.pop() => return tenant,
                _ = timeout(wait, self.alarms_changed.notified()) => {}
            }
        }
    }
}
