//! The next tick of every tenant's timers, in one queue. No I/O and no clock.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use time_trigger::Cron;

type Name = Arc<str>;

struct Entry<T> {
    cron: Cron,
    next: Timestamp,
    job: T,
}

pub struct TimerQueue<T> {
    tenants: HashMap<Name, HashMap<Name, Entry<T>>>,
    queue: BTreeSet<(Timestamp, Name, Name)>,
}

impl<T: Clone> TimerQueue<T> {
    pub fn new() -> Self {
        Self { tenants: HashMap::new(), queue: BTreeSet::new() }
    }

    /// Replaces a tenant's timers. A timer whose schedule is unchanged keeps its next tick.
    pub fn set_tenant(&mut self, tenant: &Name, timers: Vec<(Name, Cron, T)>, now: Timestamp) {
        let before = self.tenants.remove(tenant).unwrap_or_default();
        for (name, entry) in &before {
            self.queue.remove(&(entry.next, tenant.clone(), name.clone()));
        }
        for (name, cron, job) in timers {
            let kept = before.get(&name).filter(|old| old.cron == cron).map(|old| old.next);
            let Some(next) = kept.or_else(|| cron.next(now)) else { continue };
            self.queue.insert((next, tenant.clone(), name.clone()));
            self.tenants.entry(tenant.clone()).or_default().insert(name, Entry { cron, next, job });
        }
    }

    pub fn next_tick(&self) -> Option<Timestamp> {
        self.queue.first().map(|(next, ..)| *next)
    }

    /// Takes the timers that are due. A timer that is several ticks late fires only once.
    ///
    /// Tenants take turns in a random order, so that skipped ticks are spread evenly when permits
    /// run out.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<T> {
        let mut due = HashMap::<Name, Vec<T>>::new();
        while self.next_tick().is_some_and(|next| next <= now)
            && let Some((_, tenant, name)) = self.queue.pop_first()
            && let Some(entry) = self.tenants.get_mut(&tenant).and_then(|all| all.get_mut(&name))
        {
            entry.next = entry.cron.next(now).unwrap_or(Timestamp::MAX);
            due.entry(tenant.clone()).or_default().push(entry.job.clone());
            self.queue.insert((entry.next, tenant, name));
        }
        let rounds = due.into_values().flat_map(|mut jobs| {
            fastrand::shuffle(&mut jobs);
            jobs.into_iter().enumerate()
        });
        let mut jobs: Vec<_> = rounds.collect();
        jobs.sort_by_cached_key(|(round, _)| (*round, fastrand::u32(..)));
        jobs.into_iter().map(|(_, job)| job).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_fires_once_even_if_the_timers_are_replaced() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let timers = |job| vec![("t".into(), Cron::Every { seconds: 10, since: 0 }, job)];
        let (mut queue, tenant) = (TimerQueue::new(), Name::from("a"));
        queue.set_tenant(&tenant, timers(1), at(0));
        assert_eq!(queue.take_due(at(9)).pop(), None);
        queue.set_tenant(&tenant, timers(2), at(10));
        assert_eq!(
            [10, 10, 55, 55].map(|s| queue.take_due(at(s)).pop()),
            [Some(2), None, Some(2), None]
        );
        queue.set_tenant(&tenant, Vec::new(), at(56));
        assert!(queue.next_tick().is_none() && queue.tenants.is_empty());
    }

    #[test]
    fn tenants_take_turns_and_none_is_always_last() {
        fastrand::seed(1);
        let (mut queue, at) = (TimerQueue::new(), |second| Timestamp::from_second(second).unwrap());
        for (tenant, timers) in [("a", 50), ("b", 5), ("z", 5)] {
            let timer =
                |n: u8| (n.to_string().into(), Cron::Every { seconds: 1, since: 0 }, tenant);
            queue.set_tenant(&tenant.into(), (0..timers).map(timer).collect(), at(0));
        }
        let mut firsts = BTreeSet::new();
        for second in 1..30 {
            let due = queue.take_due(at(second));
            assert_eq!(due.len(), 60);
            assert!(due[15..].iter().all(|tenant| *tenant == "a"));
            firsts.insert(due[0]);
        }
        assert_eq!(firsts.len(), 3);
    }
}
