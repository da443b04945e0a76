//! How many pods `provisionedConcurrency` asks for at a given time.

use std::time::Duration;

use fission_api::{Invalid, ProvisionedConcurrency};
use jiff::Timestamp;
use model::duration;

use crate::Cron;

const MAX_DURATION: Duration = Duration::from_hours(366 * 24);

#[derive(Clone, Debug, PartialEq)]
struct Window {
    start: Cron,
    duration: Duration,
    target: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Provisioning {
    target: u32,
    windows: Vec<Window>,
}

impl Provisioning {
    /// `@every` counts from `created`.
    pub fn of(spec: &ProvisionedConcurrency, created: Timestamp) -> Result<Self, Invalid> {
        let window = |(index, window): (usize, &fission_api::Window)| {
            let field = |name| format!("spec.provisionedConcurrency.windows[{index}].{name}");
            let start = Cron::parse(&window.start, created);
            let duration = duration::parse(window.duration.trim())
                .filter(|it| (Duration::from_secs(1)..=MAX_DURATION).contains(it));
            let cause = "must be a duration from 1s to 366d, such as 8h";
            Ok(Window {
                start: start.map_err(|cause| Invalid::new(field("start"), cause))?,
                duration: duration.ok_or_else(|| Invalid::new(field("duration"), cause))?,
                target: window.target.unsigned_abs(),
            })
        };
        let windows = spec.windows.iter().enumerate().map(window).collect::<Result<_, _>>()?;
        Ok(Self { target: spec.target.unsigned_abs(), windows })
    }

    /// The number of pods, and the next time at which that may change.
    pub fn at(&self, now: Timestamp) -> (u32, Option<Timestamp>) {
        let (mut largest, mut changes) = (None, Vec::new());
        for Window { start, duration, target } in &self.windows {
            let Some(opens) = now.checked_sub(*duration).ok().and_then(|it| start.next(it)) else {
                continue;
            };
            if opens <= now {
                largest = largest.max(Some(*target));
                // Of overlapping openings, the last one decides when the window closes.
                let late = now.checked_sub(*duration / 2).ok().and_then(|it| start.next(it));
                let opened = late.filter(|late| *late <= now).unwrap_or(opens);
                changes.extend(opened.checked_add(*duration).ok());
            } else {
                changes.push(opens);
            }
        }
        (largest.unwrap_or(self.target), changes.into_iter().min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(windows: &[(&str, &str, i32)]) -> Result<Provisioning, Invalid> {
        let window = |(start, duration, target): &(&str, &str, i32)| fission_api::Window {
            name: String::new(),
            start: (*start).to_owned(),
            duration: (*duration).to_owned(),
            target: *target,
        };
        let spec =
            ProvisionedConcurrency { target: 2, windows: windows.iter().map(window).collect() };
        Provisioning::of(&spec, Timestamp::UNIX_EPOCH)
    }

    fn time(of_day: &str) -> Timestamp {
        format!("2027-01-04T{of_day}:00Z").parse().unwrap()
    }

    #[test]
    fn the_largest_open_window_replaces_the_target_even_with_zero() {
        let windows = [
            ("0 1 * * *", "2h", 0),
            ("CRON_TZ=Europe/Berlin 0 9 * * *", "8h", 5),
            ("0 12 * * *", "1h", 9),
        ];
        let provisioning = with(&windows).unwrap();
        for (now, target, until) in [
            ("00:59", 2, "01:00"),
            ("01:00", 0, "03:00"),
            ("03:00", 2, "08:00"),
            ("11:00", 5, "12:00"),
            ("12:30", 9, "13:00"),
            ("13:00", 5, "16:00"),
        ] {
            assert_eq!(provisioning.at(time(now)), (target, Some(time(until))), "{now}");
        }
        assert_eq!(with(&[]).unwrap().at(time("00:00")), (2, None));
    }

    #[test]
    fn a_window_that_opens_again_before_it_closes_is_not_reviewed_at_each_opening() {
        let (target, until) = with(&[("* * * * * *", "2h", 7)]).unwrap().at(time("10:00"));
        assert!(target == 7 && until > Some(time("11:00")), "{until:?}");
    }

    #[test]
    fn a_bad_window_is_named() {
        let cause = |start, duration| with(&[(start, duration, 1)]).unwrap_err().to_string();
        assert!(cause("soon", "1h").contains("windows[0].start: "));
        assert!(cause("@daily", "8").contains("windows[0].duration: "));
    }
}
