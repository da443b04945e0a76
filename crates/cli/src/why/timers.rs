//! The link for each of a function's timers: its last result, and its next run.

use fission_api::{
    TimeTrigger,
    conditions::{LAST_RUN_SUCCEEDED, SCHEDULED},
};
use jiff::Timestamp;
use kube::ResourceExt;
use time_trigger::TimerSpec;

use super::chain::{Verdict, broken};

/// `None` if the timer is not scheduled, which the link `trigger` reports.
pub fn link(timer: &TimeTrigger, now: Timestamp) -> Option<(&'static str, Verdict)> {
    timer.status.condition(SCHEDULED).filter(|it| it.status == "True")?;
    let spec = TimerSpec::of(timer.spec.as_ref().ok()?, &timer.metadata).ok()?;
    let next = spec.cron.next(now).map_or("never".to_owned(), |time| format!("at {time}"));
    let detail = |last: &str| format!("{}: {last}; the next run is {next}", timer.name_any());
    let verdict = match timer.status.condition(LAST_RUN_SUCCEEDED) {
        _ if spec.is_durable => {
            Verdict::Ok(detail("it is durable, so `dlq list` has its failures"))
        }
        None => Verdict::Ok(detail("no run has ended yet")),
        Some(last) if last.status == "True" => Verdict::Ok(detail(&last.message)),
        Some(last) => {
            let since = last.last_transition_time.0;
            broken("LastRunFailed", detail(&format!("{}, failing since {since}", last.message)))
        }
    };
    Some(("timer", verdict))
}
