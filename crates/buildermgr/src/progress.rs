//! Derives a build's progress from its Job and pods.

use std::sync::Arc;

use fetcher_api::{
    Failure,
    build::{Artifact, EXIT_FINAL},
};
use fission_api::conditions::reasons;
use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ContainerStateTerminated, Pod},
    },
    jiff::Timestamp,
};
use kube::ResourceExt;
use model::Fault;
use workload::{pod_problem, template::FETCHER};

use crate::job::BUILDER;

pub const TIMED_OUT: &str = fetcher_api::Reason::TimedOut.as_str();

#[derive(Debug, Default, PartialEq)]
pub struct BuildJob {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub terminating: bool,
    /// The reason of the Job's terminal condition.
    end_reason: Option<String>,
}

impl BuildJob {
    pub fn of(job: &Job) -> Self {
        let mut conditions = job.status.iter().flat_map(|status| &status.conditions).flatten();
        let end = conditions.find(|condition| {
            condition.status == "True"
                && ["Complete", "Failed", "FailureTarget"].contains(&&*condition.type_)
        });
        Self {
            name: job.name_any(),
            uid: job.uid().unwrap_or_default(),
            created: job.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            terminating: job.metadata.deletion_timestamp.is_some(),
            end_reason: end.map(|condition| condition.reason.clone().unwrap_or_default()),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct BuildPod {
    pub name: String,
    /// Whether the command has started.
    pub has_log: bool,
    /// The end of the command's output, from the termination message.
    pub last_output: String,
    pub package: std::sync::Arc<str>,
    /// A container of it has been started, and it has not ended.
    pub is_running: bool,
    job_uid: String,
    pub created: Timestamp,
    artifact: Option<Artifact>,
    /// A step's failure, and whether the failure is permanent.
    failure: Option<(Fault, bool)>,
    /// Why the pod does not start.
    start_error: Option<Fault>,
}

impl BuildPod {
    pub fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let containers =
            || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let ended =
            || containers().filter_map(|one| Some((one, one.state.as_ref()?.terminated.as_ref()?)));
        let uploaded = ended().find(|(one, end)| one.name == FETCHER && end.exit_code == 0);
        // Sidecars come first, and end with an error when the pod does.
        let failure = ended().rfind(|(_, end)| end.exit_code != 0).map(|(container, end)| {
            let reported = serde_json::from_str::<Failure>(message_of(end).1);
            let fault = match reported {
                Ok(failure) => Fault::new(failure.reason.as_str(), failure.message),
                Err(_) => Fault::new(
                    reasons::BUILD_FAILED,
                    format_args!(
                        "container {} ended with code {} ({}) {}",
                        container.name,
                        end.exit_code,
                        end.reason.as_deref().unwrap_or("no reason"),
                        message_of(end).1,
                    ),
                ),
            };
            let out_of_memory = end.reason.as_deref() == Some("OOMKilled");
            let note = if out_of_memory { "; it ran out of memory" } else { "" };
            let fault = Fault::new(fault.reason, format_args!("{}{note}", fault.message.trim()));
            (fault, out_of_memory || end.exit_code == i32::from(EXIT_FINAL))
        });
        let unscheduled = status.conditions.iter().flatten().find(|condition| {
            condition.type_ == "PodScheduled"
                && condition.reason.as_deref() == Some("Unschedulable")
        });
        let terminating = pod.metadata.deletion_timestamp.is_some();
        Self {
            name: pod.name_any(),
            has_log: containers().any(|one| one.name == BUILDER && one.container_id.is_some()),
            last_output: ended()
                .filter(|(one, _)| one.name == BUILDER)
                .map(|(_, end)| message_of(end).0)
                .collect(),
            package: workload::annotation(&pod.metadata, workload::keys::PACKAGE)
                .unwrap_or_default()
                .into(),
            is_running: containers().any(|one| one.container_id.is_some())
                && !terminating
                && !workload::has_ended(pod),
            job_uid: pod.owner_references().first().map(|job| job.uid.clone()).unwrap_or_default(),
            created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            artifact: uploaded.and_then(|(_, end)| serde_json::from_str(message_of(end).1).ok()),
            // A pod that is being deleted may have had its command killed.
            failure: failure.map(|(fault, is_final)| (fault, is_final && !terminating)),
            start_error: unscheduled
                .map(|_| Fault::new("Unschedulable", "no node has room for the build's pod"))
                .or_else(|| pod_problem(pod))
                .filter(|_| !terminating && status.phase.as_deref() != Some("Failed")),
        }
    }
}

/// Splits a termination message into the command's last output and the step's outcome.
fn message_of(end: &ContainerStateTerminated) -> (&str, &str) {
    let message = end.message.as_deref().unwrap_or_default();
    message.rsplit_once('\n').unwrap_or(("", message))
}

#[derive(Debug, PartialEq)]
pub enum Progress<'a> {
    /// The Job has no pod yet.
    Unstarted,
    /// Holds the reason why the pod cannot start, if any.
    Running(Option<&'a Fault>),
    Built(&'a Artifact, &'a BuildPod),
    Failed(Fault, Option<&'a BuildPod>),
    /// The Job has finished, but the pod that held the outcome is gone.
    Lost,
}

pub fn progress<'a>(job: &BuildJob, pods: &'a [Arc<BuildPod>]) -> Progress<'a> {
    let owned = || pods.iter().map(|pod| &**pod).filter(|pod| pod.job_uid == job.uid);
    for pod in owned() {
        match pod {
            BuildPod { artifact: Some(artifact), .. } => return Progress::Built(artifact, pod),
            BuildPod { failure: Some((fault, true)), .. } => {
                return Progress::Failed(fault.clone(), Some(pod));
            }
            _ => {}
        }
    }
    let last = owned().max_by_key(|pod| pod.created);
    match (job.end_reason.as_deref(), last) {
        (Some("DeadlineExceeded"), _) => {
            Progress::Failed(Fault::new(TIMED_OUT, "the build ran past its deadline"), last)
        }
        (Some("BackoffLimitExceeded"), _) => {
            let failure = last.and_then(|pod| pod.failure.as_ref());
            let cause = failure.map_or("its pod was lost", |(fault, _)| &fault.message);
            let message = format_args!("every try failed; the last because {cause}");
            Progress::Failed(Fault::new(reasons::BUILD_FAILED, message), last)
        }
        (Some(_), None) => Progress::Lost,
        (None, None) => Progress::Unstarted,
        (_, Some(pod)) => Progress::Running(pod.start_error.as_ref()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn outcome(end: Option<&str>, builder: Option<Value>) -> String {
        let pod = |state| {
            let status = json!({ "name": BUILDER, "state": state });
            let pod = json!({ "metadata": {}, "status": { "initContainerStatuses": [status] } });
            Arc::new(BuildPod::of(&serde_json::from_value(pod).unwrap()))
        };
        let job = BuildJob { end_reason: end.map(str::to_owned), ..BuildJob::default() };
        match progress(&job, &Vec::from_iter(builder.map(pod))) {
            Progress::Failed(fault, _) => format!("{}: {}", fault.reason, fault.message),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn only_a_failure_of_the_build_itself_is_permanent() {
        let ended = |code, reason, message| {
            Some(
                json!({ "terminated": { "exitCode": code, "reason": reason, "message": message } }),
            )
        };
        let reported = r#"{"reason": "BuildFailed", "message": "syntax"}"#;
        for (end, builder, expected) in [
            (None, None, "Unstarted"),
            (None, ended(42, "Error", reported), "BuildFailed: syntax"),
            (None, ended(137, "OOMKilled", ""), "out of memory"),
            (None, ended(143, "Error", ""), "Running(None)"),
            (None, Some(json!({ "waiting": { "reason": "ErrImagePull" } })), "ImagePullFailed"),
            (Some("BackoffLimitExceeded"), ended(143, "Error", ""), "ended with code 143"),
            (Some("DeadlineExceeded"), None, "TimedOut"),
            (Some("CompletionsReached"), None, "Lost"),
        ] {
            let outcome = outcome(end, builder);
            assert!(outcome.contains(expected), "{outcome} lacks {expected}");
        }
    }
}
