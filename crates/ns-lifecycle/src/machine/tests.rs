use std::num::NonZeroUsize;

use super::*;
use crate::discovery::tests::{discovery, namespace};

struct Bench {
    machine: Machine,
    now: Instant,
}

fn view(name: &str, uid: &str, labelled: bool) -> NamespaceView {
    discovery().view(namespace(name, uid, labelled))
}

impl Bench {
    fn new(parts: &[&str]) -> Self {
        let calls_per_part = NonZeroUsize::new(2).unwrap();
        let settings = Settings { calls_per_part, ..Settings::default() };
        let (mut machine, now) =
            (Machine::new(settings, fastrand::Rng::with_seed(1)), Instant::now());
        for part in parts {
            machine.subscribe(part, now);
        }
        Self { machine, now }
    }

    fn see(&mut self, name: &str, uid: &str, labelled: bool) {
        self.machine.observe(name, Some(&view(name, uid, labelled)), self.now);
    }

    fn calls<const N: usize>(&mut self, expected: [Operation; N]) -> [Call; N] {
        let calls = self.machine.poll(self.now);
        assert_eq!(calls.iter().map(|call| call.operation).collect::<Vec<_>>(), expected);
        calls.try_into().unwrap()
    }

    fn pass<const N: usize>(&mut self, expected: [Operation; N]) {
        for call in self.calls(expected) {
            self.machine.finish(&call, Ok(()), self.now);
        }
    }

    fn fail(&mut self, call: &Call) {
        self.machine.finish(call, Err("denied".into()), self.now);
    }

    fn wait_for_timer(&mut self) -> Duration {
        let before = self.now;
        self.now = self.machine.next_deadline().unwrap();
        self.now - before
    }

    fn phase(&self, name: &str) -> Phase {
        self.machine.phase(name).unwrap()
    }
}

use Operation::{Add, Remove, Resync};

#[test]
fn only_the_failed_part_is_retried_and_the_pause_is_capped() {
    let mut bench = Bench::new(&["good", "bad"]);
    bench.see("a", "1", true);
    let [good, mut bad] = bench.calls([Add, Add]);
    bench.machine.finish(&good, Ok(()), bench.now);
    let mut pauses = Vec::new();
    for _ in 0..10 {
        bench.fail(&bad);
        assert_eq!(bench.phase("a"), Phase::Failed);
        bench.calls([]);
        pauses.push(bench.wait_for_timer());
        [bad] = bench.calls([Resync]);
        assert_eq!(bench.phase("a"), Phase::Registering);
    }
    assert!(pauses[0] <= Duration::from_millis(500));
    assert!((Duration::from_secs(15)..=Duration::from_secs(30)).contains(&pauses[9]));
    let status = bench.machine.status("a", bench.now).unwrap();
    assert_eq!(
        (&*status.parts[0].name, status.parts[0].last_error.as_deref()),
        ("bad", Some("denied"))
    );
    bench.machine.finish(&bad, Ok(()), bench.now);
    assert_eq!((bench.phase("a"), bench.machine.next_deadline()), (Phase::Active, None));
}

#[test]
fn tenants_take_turns_and_a_stuck_part_holds_up_no_other() {
    let mut bench = Bench::new(&["stuck", "quick"]);
    ["a", "b", "c"].into_iter().for_each(|name| bench.see(name, "1", true));
    let [_, _, quick_a, _] = bench.calls([Add; 4]);
    bench.machine.resync(quick_a.part, "a", bench.now);
    bench.machine.finish(&quick_a, Ok(()), bench.now);
    let [next] = bench.calls([Add]);
    assert_eq!((next.part, &**next.scope.namespace()), (quick_a.part, "c"));
}

#[test]
fn drift_is_repaired_without_leaving_active() {
    let mut bench = Bench::new(&["part"]);
    bench.see("a", "1", true);
    bench.pass([Add]);
    bench.machine.take_events();
    (0..3).for_each(|_| bench.machine.resync(PartId(1), "a", bench.now));
    bench.pass([Resync]);
    bench.calls([]);
    assert_eq!(bench.machine.take_events(), []);
}

#[test]
fn a_returning_label_waits_for_a_running_remove_but_not_for_its_retry() {
    let mut bench = Bench::new(&["part"]);
    bench.see("a", "1", true);
    bench.pass([Add]);
    bench.see("a", "1", false);
    let [remove] = bench.calls([Remove]);
    bench.see("a", "1", true);
    bench.calls([]);
    bench.fail(&remove);
    bench.pass([Add]);
    assert_eq!(bench.phase("a"), Phase::Active);
}

#[test]
fn a_re_created_namespace_starts_after_the_old_one_is_removed() {
    let mut bench = Bench::new(&["part"]);
    bench.see("a", "old", true);
    let [add] = bench.calls([Add]);
    bench.see("a", "new", true);
    assert!(add.scope.cancellation().is_cancelled());
    bench.machine.finish(&add, Ok(()), bench.now);
    let [remove] = bench.calls([Remove]);
    assert!(&*remove.scope.tenant.uid == "old" && remove.scope.namespace_is_deleted());
    bench.machine.finish(&remove, Ok(()), bench.now);
    let [add] = bench.calls([Add]);
    assert!(&*add.scope.tenant.uid == "new" && !add.scope.cancellation().is_cancelled());
}

#[test]
fn a_failed_removal_stays_visible_until_it_succeeds_and_is_then_forgotten() {
    let mut bench = Bench::new(&["part"]);
    bench.machine.clean_up(&view("a", "1", false), None, bench.now);
    let [remove] = bench.calls([Remove]);
    bench.fail(&remove);
    let status = bench.machine.status("a", bench.now).unwrap();
    assert_eq!((status.phase, status.parts[0].state), (Phase::Deregistering, PartState::Failed));
    bench.wait_for_timer();
    bench.pass([Remove]);
    assert_eq!(bench.phase("a"), Phase::Removed);
    bench.wait_for_timer();
    bench.calls([]);
    assert_eq!(bench.machine.phase("a"), None);
}

#[test]
fn bootstrap_waits_for_the_first_list_only() {
    let mut bench = Bench::new(&["part"]);
    assert!(!bench.machine.is_bootstrapped());
    bench.see("a", "1", true);
    bench.see("b", "1", true);
    bench.machine.listed();
    bench.see("late", "1", true);
    let [a, b] = bench.calls([Add, Add]);
    bench.machine.finish(&a, Ok(()), bench.now);
    assert!(!bench.machine.is_bootstrapped());
    bench.fail(&b);
    assert!(bench.machine.is_bootstrapped());
}
