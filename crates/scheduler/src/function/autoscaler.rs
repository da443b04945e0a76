//! Chooses a Deployment's replicas from the calls in flight, for a function with no HPA.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// Routers sample their calls once a second, so one low sample says little.
const SCALE_DOWN_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Autoscaler {
    /// The replicas that the last sample asked for. `None` before the first.
    needed: Option<i32>,
    /// Earlier and higher needs, the highest first, each with the time at which it stops counting.
    peaks: VecDeque<(i32, Instant)>,
}

impl Autoscaler {
    /// Gives the most that was needed lately. An earlier leader's samples are lost, so the
    /// `current` replicas stand in for them.
    pub fn replicas(&mut self, needed: i32, current: i32, now: Instant) -> i32 {
        let before = self.needed.replace(needed).unwrap_or(current);
        self.peaks.retain(|(replicas, until)| *replicas > needed && *until > now);
        if before > needed {
            self.peaks.push_back((before, now + SCALE_DOWN_DELAY));
        }
        self.peaks.front().map_or(needed, |(replicas, _)| *replicas)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.peaks.front().map(|(_, until)| *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_rise_at_once_and_fall_after_the_delay() {
        let (mut autoscaler, began) = (Autoscaler::default(), Instant::now());
        let samples =
            [(0, 1), (1, 5), (2, 3), (20, 1), (31, 2), (32, 2), (50, 1), (79, 1), (80, 1)];
        let at = |second| began + Duration::from_secs(second);
        let replicas = samples.map(|(second, needed)| autoscaler.replicas(needed, 2, at(second)));
        assert_eq!(replicas, [2, 5, 5, 5, 5, 3, 2, 2, 1]);
        assert_eq!(autoscaler.deadline(), None);
    }
}
