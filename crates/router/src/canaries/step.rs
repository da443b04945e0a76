//! Where a canary stands, and what it does next. There is no I/O here.

use std::time::Duration;

use fission_api::{CanaryState, conditions::reasons};
use jiff::Timestamp;

use crate::routes::CanaryRules;

/// It is stored before the weights are changed, so that a new leader finishes the change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The new function is to get this weight.
    Moving(u32),
    Observing {
        weight: u32,
        since: Timestamp,
    },
    Promoting,
    RollingBack,
}

impl Step {
    /// The reason and the message of the condition `StepRecorded`.
    pub fn record(self) -> (&'static str, String) {
        match self {
            Self::Moving(weight) => ("Moving", format!("weight={weight}")),
            Self::Observing { weight, since } => {
                ("Observing", format!("weight={weight} since={since:.3}"))
            }
            Self::Promoting => ("Promoting", "weight=100".to_owned()),
            Self::RollingBack => ("RollingBack", "weight=0".to_owned()),
        }
    }

    pub fn parse(reason: &str, message: &str) -> Option<Self> {
        let field = |name| message.split(' ').find_map(|field| field.strip_prefix(name));
        let weight = field("weight=")?.parse().ok().filter(|weight| *weight <= 100)?;
        Some(match reason {
            "Moving" => Self::Moving(weight),
            "Observing" => Self::Observing { weight, since: field("since=")?.parse().ok()? },
            "Promoting" => Self::Promoting,
            "RollingBack" => Self::RollingBack,
            _ => return None,
        })
    }
}

/// How the trigger or the alias shares its calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    /// The new function's percentage.
    pub new: u32,
    /// False while the new version of an alias is not its primary.
    pub is_promoted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NewFunction<'a> {
    Missing,
    Building,
    CannotLoad(&'a str),
    Available,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Calls {
    pub total: u64,
    pub failed: u64,
}

pub struct Observed<'a> {
    pub step: Option<Step>,
    /// An error says why the weights are not those of the canary's two functions.
    pub weights: Result<Weights, String>,
    pub new_function: NewFunction<'a>,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// The first step cannot begin, for this reason.
    Blocked(&'static str, String),
    Wait(Duration),
    /// The step's time is over. Count its calls, and [`judge`] them.
    Count,
    /// `None` keeps what the status says has been seen.
    Record(Step, Option<String>),
    /// The step goes on, for lack of calls.
    Extend(String),
    SetWeight(u32),
    Promote,
    Finish(CanaryState, Option<String>),
}

pub fn next(rules: &CanaryRules, observed: &Observed<'_>) -> Action {
    let Observed { step, weights, new_function, now } = observed;
    let (name, increment) = (&rules.spec.new_function, rules.spec.increment());
    let abort = |cause: &str| Action::Finish(CanaryState::Aborted, Some(cause.to_owned()));
    let roll_back = |cause| Action::Record(Step::RollingBack, Some(cause));
    let weights = match (weights, step) {
        (Ok(weights), _) => *weights,
        (Err(cause), None) => return Action::Blocked("TriggerNotWeighted", cause.clone()),
        (Err(cause), Some(_)) => return abort(cause),
    };
    match (*step, new_function) {
        (None, NewFunction::Missing) => {
            Action::Blocked(reasons::FUNCTION_NOT_FOUND, format!("{name} does not exist"))
        }
        (None, NewFunction::Building) => {
            Action::Blocked(reasons::BUILD_RUNNING, format!("{name} is being built"))
        }
        (None, _) => {
            let weight = if weights.new > 0 { weights.new } else { increment.min(100) };
            Action::Record(
                Step::Moving(weight),
                Some(format!("{name} gets {weight} % of the calls")),
            )
        }
        (Some(Step::RollingBack), _) if weights.new > 0 => Action::SetWeight(0),
        (Some(Step::RollingBack), _) => Action::Finish(CanaryState::Failed, None),
        (Some(_), NewFunction::Missing) => roll_back(format!("{name} was deleted")),
        (Some(Step::Moving(weight)), _) if weights.new != weight => Action::SetWeight(weight),
        (Some(Step::Moving(weight)), _) => {
            Action::Record(Step::Observing { weight, since: *now }, None)
        }
        (Some(Step::Promoting), _) if weights.is_promoted => {
            Action::Finish(CanaryState::Succeeded, None)
        }
        (Some(Step::Promoting), _) => Action::Promote,
        (Some(Step::Observing { weight, .. }), _) if weights.new != weight => abort(&format!(
            "something else changed the weight of {name} from {weight} to {}",
            weights.new
        )),
        (Some(Step::Observing { since, .. }), _) => {
            let elapsed = Duration::try_from(now.duration_since(since)).unwrap_or_default();
            match (rules.spec.step_duration().saturating_sub(elapsed), new_function) {
                (Duration::ZERO, NewFunction::CannotLoad(cause)) => {
                    roll_back(format!("{name} cannot load: {cause}"))
                }
                (Duration::ZERO, _) => Action::Count,
                (left, _) => Action::Wait(left),
            }
        }
    }
}

pub fn judge(rules: &CanaryRules, weight: u32, Calls { total, failed }: Calls) -> Action {
    let (name, threshold) = (&rules.spec.new_function, rules.spec.failure_threshold.unsigned_abs());
    let seen = format!("at {weight} %, {failed} of {total} calls of {name} failed");
    let least = u64::from(rules.min_calls);
    // With too few calls, it fails only if the missing ones could not save it.
    if failed.saturating_mul(100) / total.max(least) > threshold.into() {
        return Action::Record(
            Step::RollingBack,
            Some(format!("{seen}, which is more than {threshold} %")),
        );
    }
    if total < least {
        return Action::Extend(format!("{seen}; a step is judged on at least {least} calls"));
    }
    match weight.saturating_add(rules.spec.increment()).min(100) {
        _ if weight == 100 => Action::Record(Step::Promoting, Some(seen)),
        next => Action::Record(Step::Moving(next), Some(format!("{seen}; it now gets {next} %"))),
    }
}

#[cfg(test)]
mod tests {
    use fission_api::CanarySpec;

    use super::*;

    fn rules() -> CanaryRules {
        let spec = CanarySpec {
            new_function: "new".into(),
            weight_increment: 40,
            duration: "30s".into(),
            failure_threshold: 10,
            ..CanarySpec::default()
        };
        CanaryRules { spec, min_calls: 20 }
    }

    /// Runs a canary to its end. Each round starts from the stored record, as a new leader would.
    fn run(
        calls_at: impl Fn(u32) -> Calls,
        function_at: impl Fn(u32) -> NewFunction<'static>,
    ) -> (CanaryState, Vec<u32>, String) {
        let (mut record, mut seen, mut history) = (("", String::new()), String::new(), Vec::new());
        let (mut weights, mut now) =
            (Weights { new: 0, is_promoted: false }, Timestamp::UNIX_EPOCH);
        for _ in 0..50 {
            let (step, new_function) = (Step::parse(record.0, &record.1), function_at(weights.new));
            let action =
                match next(&rules(), &Observed { step, weights: Ok(weights), new_function, now }) {
                    Action::Count => judge(&rules(), weights.new, calls_at(weights.new)),
                    other => other,
                };
            match action {
                Action::Wait(time) => now += time,
                Action::Record(step, message) => {
                    (record, seen) = (step.record(), message.unwrap_or(seen))
                }
                Action::SetWeight(weight) => {
                    weights.new = weight;
                    history.push(weight);
                }
                Action::Promote => weights.is_promoted = true,
                Action::Finish(state, message) => return (state, history, message.unwrap_or(seen)),
                Action::Extend(message) | Action::Blocked(_, message) => {
                    return (CanaryState::Pending, history, message);
                }
                Action::Count => unreachable!(),
            }
        }
        panic!("it does not end");
    }

    fn with_calls(calls_at: impl Fn(u32) -> (u64, u64)) -> (CanaryState, Vec<u32>, String) {
        let calls = |weight| Calls { total: calls_at(weight).0, failed: calls_at(weight).1 };
        run(calls, |_| NewFunction::Available)
    }

    #[test]
    fn every_step_is_judged_and_the_last_one_too() {
        let seen = "at 100 %, 10 of 100 calls of new failed";
        assert_eq!(
            with_calls(|_| (100, 10)),
            (CanaryState::Succeeded, vec![40, 80, 100], seen.into())
        );
        let (state, weights, seen) = with_calls(|weight| (100, if weight == 100 { 11 } else { 0 }));
        assert_eq!((state, weights), (CanaryState::Failed, vec![40, 80, 100, 0]));
        assert_eq!(seen, "at 100 %, 11 of 100 calls of new failed, which is more than 10 %");
    }

    #[test]
    fn too_few_calls_extend_a_step_unless_it_cannot_pass() {
        let seen = "at 40 %, 2 of 3 calls of new failed; a step is judged on at least 20 calls";
        assert_eq!(with_calls(|_| (3, 2)), (CanaryState::Pending, vec![40], seen.into()));
        assert_eq!(with_calls(|_| (3, 3)).0, CanaryState::Failed);
    }

    #[test]
    fn a_function_that_is_deleted_or_cannot_load_fails_with_no_call() {
        let once_weighted = |state| {
            run(
                |_| Calls::default(),
                move |weight| if weight > 0 { state } else { NewFunction::Available },
            )
        };
        let failed = |seen: &str| (CanaryState::Failed, vec![40, 0], seen.to_owned());
        assert_eq!(once_weighted(NewFunction::Missing), failed("new was deleted"));
        assert_eq!(once_weighted(NewFunction::CannotLoad("X")), failed("new cannot load: X"));
        assert_eq!(run(|_| Calls::default(), |_| NewFunction::Missing).0, CanaryState::Pending);
    }

    #[test]
    fn a_change_of_the_weights_by_hand_aborts_it() {
        let now = Timestamp::UNIX_EPOCH;
        let (step, new_function) =
            (Some(Step::Observing { weight: 40, since: now }), NewFunction::Available);
        for weights in [Ok(Weights { new: 0, is_promoted: true }), Err("gone".to_owned())] {
            let action = next(&rules(), &Observed { step, weights, new_function, now });
            assert!(matches!(action, Action::Finish(CanaryState::Aborted, _)), "{action:?}");
        }
    }
}
