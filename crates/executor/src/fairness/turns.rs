//! Who gets the next of a limited number of places.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub places: usize,
    /// The most that one tenant may hold.
    pub share: usize,
    /// The last so many places go only to tenants that hold none.
    pub kept_for_newcomers: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    tenant: Arc<str>,
    number: u64,
}

struct Line<T> {
    waiting: BTreeMap<u64, T>,
    held: usize,
    /// When it formed, or was last served.
    turn: u64,
}

impl<T> Line<T> {
    fn rank(&self) -> (usize, u64) {
        (self.held, self.turn)
    }
}

/// A line per tenant. The tenant that holds the fewest places is served first, and equals in turn.
pub struct Turns<T> {
    bounds: Bounds,
    lines: HashMap<Arc<str>, Line<T>>,
    /// The lines in which somebody waits, by rank.
    order: BTreeMap<(usize, u64), Arc<str>>,
    held: usize,
    /// Tickets that are out, whether they wait or hold a place.
    tickets: usize,
    clock: u64,
}

impl<T> Turns<T> {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            lines: HashMap::new(),
            order: BTreeMap::new(),
            held: 0,
            tickets: 0,
            clock: 0,
        }
    }

    pub fn join(&mut self, tenant: &Arc<str>, waiter: T) -> Ticket {
        (self.tickets, self.clock) = (self.tickets + 1, self.clock + 1);
        let number = self.clock;
        self.change(tenant, |line| line.waiting.insert(number, waiter));
        Ticket { tenant: tenant.clone(), number }
    }

    /// Ends a wait, or frees the place that it led to. Call it once for each ticket.
    pub fn leave(&mut self, ticket: &Ticket) {
        let freed = self.change(&ticket.tenant, |line| {
            let freed = usize::from(line.waiting.remove(&ticket.number).is_none());
            line.held -= freed;
            freed
        });
        (self.held, self.tickets) = (self.held - freed, self.tickets - 1);
    }

    pub fn waiting(&self) -> usize {
        self.tickets - self.held
    }

    /// Gives a place to the next waiter, if one may have it.
    pub fn admit(&mut self) -> Option<T> {
        let (&(held, _), tenant) = self.order.first_key_value()?;
        let kept = if held == 0 { 0 } else { self.bounds.kept_for_newcomers };
        if held >= self.bounds.share || self.held + kept >= self.bounds.places {
            return None;
        }
        (self.held, self.clock) = (self.held + 1, self.clock + 1);
        let turn = self.clock;
        self.change(&tenant.clone(), |line| {
            (line.held, line.turn) = (held + 1, turn);
            line.waiting.pop_first().map(|(_, waiter)| waiter)
        })
    }

    fn change<R>(&mut self, tenant: &Arc<str>, change: impl FnOnce(&mut Line<T>) -> R) -> R {
        let new = Line { waiting: BTreeMap::new(), held: 0, turn: self.clock };
        let line = self.lines.entry(tenant.clone()).or_insert(new);
        self.order.remove(&line.rank());
        let result = change(line);
        if !line.waiting.is_empty() {
            self.order.insert(line.rank(), tenant.clone());
        } else if line.held == 0 {
            self.lines.remove(tenant);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_flood_waits_behind_a_later_tenant() {
        let mut turns = Turns::new(Bounds { places: 1, share: 1, kept_for_newcomers: 0 });
        let names = ["a1", "a2", "a3", "b1", "b2", "c1"];
        let tickets = HashMap::from(names.map(|name| (name, turns.join(&name[..1].into(), name))));
        let order =
            std::iter::from_fn(|| turns.admit().inspect(|name| turns.leave(&tickets[name])));
        assert_eq!(order.collect::<Vec<_>>(), ["a1", "b1", "c1", "a2", "b2", "a3"]);
    }

    #[test]
    fn tenants_that_never_finish_leave_room_for_another() {
        let mut turns = Turns::new(Bounds { places: 6, share: 3, kept_for_newcomers: 2 });
        let mut flood = |tenant: &str| {
            (0..9).for_each(|_| drop(turns.join(&tenant.into(), ())));
            std::iter::from_fn(|| turns.admit()).count()
        };
        assert_eq!(["a", "b", "c", "d", "e"].map(&mut flood), [3, 1, 1, 1, 0]);
    }

    struct Visit {
        tenant: usize,
        id: usize,
        ticket: Ticket,
        holds: bool,
        /// The tenants served since it became the first in its line, while its own held no place.
        passed_by: Vec<usize>,
    }

    fn held(visits: &[Visit], tenant: usize) -> usize {
        visits.iter().filter(|visit| visit.holds && visit.tenant == tenant).count()
    }

    fn check_admission(visits: &mut [Visit], id: usize) {
        let position = visits.iter().position(|visit| visit.id == id).unwrap();
        let tenant = visits[position].tenant;
        let first_of = |visits: &[Visit], tenant| {
            visits.iter().position(|visit| visit.tenant == tenant && !visit.holds)
        };
        assert_eq!(first_of(visits, tenant), Some(position), "a tenant's own order is kept");
        for other in (0..TENANTS).filter(|other| *other != tenant) {
            let Some(first) = first_of(visits, other) else { continue };
            assert!(held(visits, tenant) <= held(visits, other), "the fewest places go first");
            if held(visits, other) == 0 {
                assert!(!visits[first].passed_by.contains(&tenant), "nobody passes twice");
                visits[first].passed_by.push(tenant);
            }
        }
        visits[position].holds = true;
    }

    const TENANTS: usize = 5;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_history_is_bounded_fair_and_wastes_no_place(
            (places, share, kept_for_newcomers) in (1..8usize, 1..4usize, 0..3usize),
            steps in prop::collection::vec((prop::bool::weighted(0.6), 0..1000usize), 0..120),
        ) {
            let mut turns = Turns::new(Bounds { places, share, kept_for_newcomers });
            let mut visits = Vec::<Visit>::new();
            for (id, (joins, pick)) in steps.into_iter().enumerate() {
                if joins || visits.is_empty() {
                    let tenant = pick % TENANTS;
                    let ticket = turns.join(&tenant.to_string().into(), id);
                    visits.push(Visit { tenant, id, ticket, holds: false, passed_by: Vec::new() });
                } else {
                    turns.leave(&visits.remove(pick % visits.len()).ticket);
                }
                while let Some(id) = turns.admit() {
                    check_admission(&mut visits, id);
                }
                let all = visits.iter().filter(|visit| visit.holds).count();
                prop_assert!(all <= places);
                for visit in &visits {
                    let own = held(&visits, visit.tenant);
                    let kept = if own == 0 { 0 } else { kept_for_newcomers };
                    prop_assert!(own <= share);
                    prop_assert!(visit.holds || own == share || all + kept >= places);
                }
            }
            visits.iter().for_each(|visit| turns.leave(&visit.ticket));
            prop_assert!(turns.held == 0 && turns.lines.is_empty() && turns.order.is_empty());
        }
    }
}
