//! What one function's calls have used since they were last reported.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallUsage {
    /// Those that no limit rejected.
    pub calls: u64,
    pub errors: u64,
    /// The time for which calls held a pod, summed over the calls.
    pub run_time: Duration,
}

/// Run time adds up while a call runs, so that a long stream is counted in the hours that it lasts.
#[derive(Default)]
pub(super) struct Meter {
    usage: CallUsage,
    running: u32,
    /// Up to when the run time has been counted. `None` while there is nothing to report.
    counted_until: Option<Instant>,
}

/// Each method that returns true has woken the meter. Then [`Meter::take`] from it until it rests.
impl Meter {
    fn advance(&mut self, now: Instant) -> bool {
        let Some(counted) = self.counted_until else {
            self.counted_until = Some(now);
            return true;
        };
        self.usage.run_time += now.saturating_duration_since(counted) * self.running;
        self.counted_until = Some(now.max(counted));
        false
    }

    pub fn start_run(&mut self, now: Instant) -> bool {
        let woke = self.advance(now);
        self.running += 1;
        woke
    }

    pub fn end_run(&mut self, now: Instant) {
        self.advance(now);
        self.running -= 1;
    }

    pub fn count_call(&mut self, is_error: bool, now: Instant) -> bool {
        self.usage.calls += 1;
        self.usage.errors += u64::from(is_error);
        self.counted_until.is_none() && self.advance(now)
    }

    /// Also returns whether the meter stays awake.
    pub fn take(&mut self, now: Instant) -> (CallUsage, bool) {
        self.advance(now);
        self.counted_until.take_if(|_| self.running == 0);
        (std::mem::take(&mut self.usage), self.running > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_time_is_counted_once_and_while_the_calls_last() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let usage = |calls, errors, seconds| CallUsage {
            calls,
            errors,
            run_time: Duration::from_secs(seconds),
        };
        assert_eq!([meter.start_run(at(0)), meter.start_run(at(1))], [true, false]);
        assert_eq!(meter.take(at(2)), (usage(0, 0, 3), true));
        meter.end_run(at(3));
        meter.end_run(at(7));
        assert!(!meter.count_call(false, at(7)));
        assert_eq!(meter.take(at(9)), (usage(1, 0, 6), false));
        assert!(meter.count_call(true, at(20)));
        assert_eq!(meter.take(at(21)), (usage(1, 1, 0), false));
    }
}
