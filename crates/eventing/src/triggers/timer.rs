//! A durable timer. Its checkpoint is the time of the last tick that was stored, in seconds.

use std::time::Duration;

use event_store::{NewCall, Progress};
use fission_api::conditions::{SCHEDULED, reasons};
use jiff::Timestamp;
use model::{Fault, pick_weighted};
use rpc::v1::HttpRequest;
use time_trigger::{Cron, TimerSpec};
use tokio::time::sleep;

use super::{resources::Resource, task::Task};
use crate::policy::Payload;

/// Ticks that were missed for longer than this are not made up.
const MAKE_UP_DEADLINE: Duration = Duration::from_hours(24);
const MAX_TICKS_PER_STEP: usize = 100;
/// The task wakes at least this often, in case the wall clock has been changed.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// From when a timer with no checkpoint is owed its ticks.
pub fn start(timer: &Resource) -> Timestamp {
    match timer.status.condition(SCHEDULED) {
        None => timer.created,
        Some(waiting) if waiting.reason == reasons::STORE_UNAVAILABLE => {
            waiting.last_transition_time.0
        }
        // It has been fired until now, or was not meant to be.
        Some(_) => Timestamp::now(),
    }
}

fn ticks_after(cron: &Cron, checkpoint: i64, now: Timestamp) -> impl Iterator<Item = Timestamp> {
    let last = Timestamp::from_second(checkpoint).unwrap_or(now).max(now - MAKE_UP_DEADLINE);
    std::iter::successors(cron.next(last), |tick| cron.next(*tick))
}

impl Task {
    pub async fn tick(
        &self,
        name: &str,
        spec: &TimerSpec,
        mut checkpoint: i64,
    ) -> Result<(), Fault> {
        loop {
            let now = Timestamp::now();
            let mut ticks = ticks_after(&spec.cron, checkpoint, now).peekable();
            let due = std::iter::from_fn(|| ticks.next_if(|tick| *tick <= now));
            let due: Vec<_> = due.take(MAX_TICKS_PER_STEP).collect();
            let Some(last) = due.last().map(|tick| tick.as_second()) else {
                self.report(Ok(()));
                let pause = ticks.peek().map(|next| next.duration_since(now).unsigned_abs());
                sleep(pause.unwrap_or(MAX_SLEEP).min(MAX_SLEEP)).await;
                continue;
            };
            let calls = due.into_iter().map(|tick| self.tick_call(name, spec, tick)).collect();
            self.advance(
                "timer",
                Progress { from: checkpoint, to: last, calls, objects: Vec::new() },
            )
            .await?;
            checkpoint = last;
        }
    }

    fn tick_call(&self, name: &str, spec: &TimerSpec, tick: Timestamp) -> NewCall {
        let (method, target) = (spec.method.to_string(), spec.target.to_string());
        let mut request = HttpRequest { method, target, ..HttpRequest::default() };
        request.set_header("x-fission-timer-name", name);
        self.definition.source.describe(&mut request, "timer.tick", tick.as_millisecond());
        let function = pick_weighted(&spec.functions).cloned().unwrap_or_default();
        let payload = Payload::pack(request, Some(self.tenants.policy(&self.tenant, &function)));
        NewCall { function, payload, ..NewCall::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missed_ticks_are_made_up_for_a_day() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let (cron, now) =
            (Cron::parse("@hourly", Timestamp::UNIX_EPOCH).unwrap(), time("2026-03-10T12:30Z"));
        let due = |last| {
            Vec::from_iter(
                ticks_after(&cron, time(last).as_second(), now).take_while(|it| *it <= now),
            )
        };
        assert_eq!(due("2026-03-10T12:00Z"), []);
        assert_eq!(
            due("2026-03-10T10:00Z"),
            [time("2026-03-10T11:00Z"), time("2026-03-10T12:00Z")]
        );
        assert_eq!(due("2026-01-01T00:00Z").len(), 24);
    }
}
