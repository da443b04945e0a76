//! Shares the install's places for builds among tenants.

use std::{collections::HashMap, sync::Arc};

/// Places go to the waiting tenant that has the fewest, and then to the one that has waited longest.
/// The last quarter is for tenants that have none, so that a few cannot fill all with long builds.
pub struct Turns {
    places: usize,
    /// Only tenants that hold a place or want one.
    tenants: HashMap<Arc<str>, Share>,
    tickets: u64,
}

#[derive(Clone, Copy, Default)]
struct Share {
    held: usize,
    /// Its place in the line, while it wants more.
    ticket: Option<u64>,
}

impl Turns {
    pub fn new(places: usize) -> Self {
        Self { places, tenants: HashMap::new(), tickets: 0 }
    }

    /// Notes how many builds the tenant runs, and gives how many of `wanted` more it may start.
    pub fn claim(&mut self, tenant: &Arc<str>, running: usize, wanted: usize) -> usize {
        let mut ticket = self.tenants.remove(tenant).and_then(|share| share.ticket);
        if running + wanted == 0 {
            return 0;
        }
        let mut granted = 0;
        loop {
            let waits = granted < wanted;
            self.tickets += 1;
            let share = Share {
                held: running + granted,
                ticket: waits.then(|| ticket.take().unwrap_or(self.tickets)),
            };
            self.tenants.insert(tenant.clone(), share);
            if !waits || !self.due().contains(tenant) {
                return granted;
            }
            granted += 1;
        }
    }

    /// The waiting tenants that would get a place if they claimed now.
    pub fn due(&self) -> Vec<Arc<str>> {
        let held: usize = self.tenants.values().map(|share| share.held).sum();
        let free = self.places.saturating_sub(held);
        let mut line: Vec<_> = (self.tenants.iter().filter(|_| free > 0))
            .filter_map(|(tenant, share)| Some((share.held, share.ticket?, tenant)))
            .collect();
        line.sort_unstable();
        let fits = |ahead: usize, held: usize| free > ahead + held.min(1) * (self.places / 4);
        let due =
            line.into_iter().enumerate().take_while(|(ahead, (held, ..))| fits(*ahead, *held));
        due.map(|(_, (.., tenant))| tenant.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_flood_leaves_room_and_freed_places_go_round() {
        let mut turns = Turns::new(4);
        let [a, b, c, d] = ["a", "b", "c", "d"].map(Arc::from);
        assert_eq!(turns.claim(&a, 0, 50), 3);
        assert_eq!(turns.claim(&b, 0, 2), 1);
        assert_eq!([turns.claim(&c, 0, 1), turns.claim(&d, 0, 1)], [0, 0]);
        assert_eq!(turns.claim(&a, 2, 47), 0);
        assert_eq!(turns.due(), std::slice::from_ref(&c));
        assert_eq!([turns.claim(&d, 0, 1), turns.claim(&c, 0, 1)], [0, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_build_runs_within_the_bound_and_nothing_is_kept(
            places in 1..9usize,
            mut wanted in prop::collection::vec(0..9usize, 1..6),
            picks in prop::collection::vec(any::<prop::sample::Index>(), 50),
        ) {
            let mut turns = Turns::new(places);
            let (mut running, mut picks) = (vec![0; wanted.len()], picks.into_iter());
            let mut asking: Vec<_> = (0..wanted.len()).collect();
            loop {
                while let Some(tenant) = asking.pop() {
                    let got = turns.claim(&tenant.to_string().into(), running[tenant], wanted[tenant]);
                    (running[tenant], wanted[tenant]) = (running[tenant] + got, wanted[tenant] - got);
                    prop_assert!(running.iter().sum::<usize>() <= places);
                    asking.extend(turns.due().iter().map(|name| name.parse::<usize>().unwrap()));
                }
                let busy: Vec<_> = (0..running.len()).filter(|tenant| running[*tenant] > 0).collect();
                if busy.is_empty() {
                    break;
                }
                let done = *picks.next().unwrap().get(&busy);
                running[done] -= 1;
                asking.push(done);
            }
            prop_assert!(wanted.iter().all(|left| *left == 0) && turns.tenants.is_empty());
        }
    }
}
