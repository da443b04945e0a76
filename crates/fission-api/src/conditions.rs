//! Condition types and reasons, and how to update a list of conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
pub use model::{DesiredCondition, reasons};

pub const READY: &str = "Ready";
/// On a Function.
pub const PACKAGE_READY: &str = "PackageReady";
/// On a Function. It records why the last pod was lost, and has no bearing on `Ready`.
pub const POD_REPLACED: &str = "PodReplaced";
/// On a Function. Its current code has loaded, and no pod serves older code.
pub const ROLLED_OUT: &str = "RolledOut";
/// On a Function with a Deployment. It has no bearing on `Ready`.
pub const SCALABLE: &str = "Scalable";
/// On a Function. It holds a [`model::LoadRecord`].
pub const LOAD_RECORDED: &str = "LoadRecorded";
/// On a Function with `provisionedConcurrency`.
pub const PROVISIONED: &str = "Provisioned";
/// On a Function, from the first version that could not be published on.
pub const PUBLISHED: &str = "Published";
/// On a FunctionAlias.
pub const RESOLVED: &str = "Resolved";
/// On a FunctionAlias. The Environment has changed since its version was published.
pub const ENV_DRIFT: &str = "EnvDrift";
/// On a CanaryConfig.
pub const PROGRESSING: &str = "Progressing";
/// On a CanaryConfig. Its message is what the router remembers of the current step.
pub const STEP_RECORDED: &str = "StepRecorded";
/// On an HTTPTrigger with weights, from the first time that a function's share went to others.
pub const DEGRADED: &str = "Degraded";
/// On an HTTPTrigger whose RoutePolicy demands a key or a token.
pub const PROTECTED: &str = "Protected";
/// On a Function with `spec.tool`.
pub const TOOL_EXPOSED: &str = "ToolExposed";
/// On a Package.
pub const BUILD_SUCCEEDED: &str = "BuildSucceeded";
/// On a Package. Its message is what the buildermgr remembers of the latest build.
pub const BUILD_RECORDED: &str = "BuildRecorded";
/// On an HTTPTrigger.
pub const ROUTE_ADMITTED: &str = "RouteAdmitted";
/// On a TimeTrigger.
pub const SCHEDULED: &str = "Scheduled";
/// On a TimeTrigger, from its first skipped tick on. It has no bearing on `Ready`.
pub const ON_TIME: &str = "OnTime";
/// On a TimeTrigger that is not durable, from its first call on. It has no bearing on `Ready`.
pub const LAST_RUN_SUCCEEDED: &str = "LastRunSucceeded";
/// On a KubernetesWatchTrigger.
pub const SUBSCRIBED: &str = "Subscribed";
/// On a MessageQueueTrigger.
pub const BINDING_READY: &str = "BindingReady";

pub const MAX_MESSAGE_BYTES: usize = 1024;

/// The list to write, or `None` if `existing` already matches `wanted`.
///
/// Conditions of other types are kept. `lastTransitionTime` moves only with the status.
pub fn merge(
    existing: &[Condition],
    wanted: &[DesiredCondition],
    generation: Option<i64>,
    now: Timestamp,
) -> Option<Vec<Condition>> {
    let mut merged = existing.to_vec();
    for wanted in wanted {
        let message = &wanted.message[..wanted.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let mut new = Condition {
            type_: wanted.type_.to_owned(),
            status: if wanted.status { "True" } else { "False" }.to_owned(),
            reason: wanted.reason.to_owned(),
            message: message.to_owned(),
            observed_generation: generation,
            last_transition_time: Time(now),
        };
        match merged.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) => {
                if old.status == new.status {
                    new.last_transition_time = old.last_transition_time.clone();
                }
                *old = new;
            }
            None => merged.push(new),
        }
    }
    (merged != existing).then_some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UP: DesiredCondition =
        DesiredCondition { type_: READY, status: true, reason: "Available", message: "" };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn unchanged_conditions_cause_no_write() {
        let long = "€".repeat(2000);
        let wanted = [DesiredCondition { message: &long, ..UP }];
        let first = merge(&[], &wanted, Some(1), at(1)).unwrap();
        assert_eq!(first[0].message, "€".repeat(341));
        assert_eq!(merge(&first, &wanted, Some(1), at(2)), None);
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let first = merge(&[], &[UP], Some(1), at(1)).unwrap();
        let edited = merge(&first, &[UP], Some(2), at(2)).unwrap();
        assert_eq!(edited[0].observed_generation, Some(2));
        assert_eq!(edited[0].last_transition_time.0, at(1));
        let down =
            merge(&edited, &[DesiredCondition { status: false, ..UP }], Some(2), at(3)).unwrap();
        assert_eq!((down[0].status.as_str(), down[0].last_transition_time.0), ("False", at(3)));
    }

    #[test]
    fn other_writers_conditions_are_kept() {
        let theirs =
            merge(&[], &[DesiredCondition { type_: "Audited", ..UP }], Some(1), at(1)).unwrap();
        let both = merge(&theirs, &[UP], Some(2), at(2)).unwrap();
        assert_eq!(both[0], theirs[0]);
        assert_eq!(both[1].type_, READY);
    }
}
