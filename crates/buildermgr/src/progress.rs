//! How a build is doing, by its Job and pods.

use std::sync::Arc;

use fission_api::conditions::reasons;
use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ContainerStateTerminated, Pod},
    },
    jiff::Timestamp,
};
use kube::ResourceExt;
use loading::{
    Failure,
    build::{Artifact, EXIT_FINAL},
};
use service::Fault;
use workload::{pod_problem, template::FETCHER};

use crate::job::BUILDER;

pub const TIMED_OUT: &str = loading::Reason::TimedOut.as_str();

#[derive(Debug, Default, PartialEq)]
pub struct BuildJob {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,

    pub terminating: bool,
    /// The reason with which Kubernetes has ended it.
    end: Option<String>,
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
            end: end.map(|condition| condition.reason.clone().unwrap_or_default()),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct BuildPod {
    pub name: String,
    /// Whether the command has started.
    pub has_log: bool,
    /// The last of the command's output.
    pub ending: String,
    job_uid: String,
    created: Timestamp,
    artifact: Option<Artifact>,
    /// Of a step, and whether another try would end the same.
    failure: Option<(Fault, bool)>,
    /// Why it does not start.
    obstacle: Option<Fault>,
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
            let told = serde_json::from_str::<Failure>(message_of(end).1);
            let fault = match told {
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
        let leaving = pod.metadata.deletion_timestamp.is_some();
        Self {
            name: pod.name_any(),
            has_log: containers().any(|one| one.name == BUILDER && one.container_id.is_some()),
            ending: ended()
                .filter(|(one, _)| one.name == BUILDER)
                .map(|(_, end)| message_of(end).0)
                .collect(),
            job_uid: pod.owner_references().first().map(|job| job.uid.clone()).unwrap_or_default(),
            created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            artifact: uploaded.and_then(|(_, end)| serde_json::from_str(message_of(end).1).ok()),
            // A pod that is being deleted may have had its command killed.
            failure: failure.map(|(fault, is_final)| (fault, is_final && !leaving)),
            obstacle: unscheduled
                .map(|_| Fault::new("Unschedulable", "no node has room for the build's pod"))
                .or_else(|| pod_problem(pod))
                .filter(|_| !leaving && status.phase.as_deref() != Some("Failed")),
        }
    }
}

/// The ending of the output, and the outcome.
fn message_of(end: &ContainerStateTerminated) -> (&str, &str) {
    let message = end.message.as_deref().unwrap_or_default();
    message.rsplit_once('\n').unwrap_or(("", message))
}

#[derive(Debug, PartialEq)]
pub enum Progress<'a> {
    /// Its Job has made no pod yet.
    Unstarted,
    /// With what keeps its pod from starting, if anything.
    Running(Option<&'a Fault>),
    Built(&'a Artifact, &'a BuildPod),
    Failed(Fault, Option<&'a BuildPod>),
    /// It has ended, and the pod that knew how is gone.
    Lost,
}

pub fn progress<'a>(job: &BuildJob, pods: &'a [Arc<BuildPod>]) -> Progress<'a> {
    let own = || pods.iter().map(|pod| &**pod).filter(|pod| pod.job_uid == job.uid);
    for pod in own() {
        match pod {
            BuildPod { artifact: Some(artifact), .. } => return Progress::Built(artifact, pod),
            BuildPod { failure: Some((fault, true)), .. } => {
                return Progress::Failed(fault.clone(), Some(pod));
            }
            _ => {}
        }
    }
    let last = own().max_by_key(|pod| pod.created);
    match (job.end.as_deref(), last) {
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
        (_, Some(pod)) => Progress::Running(pod.obstacle.as_ref()),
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
        let job = BuildJob { end: end.map(str::to_owned), ..BuildJob::default() };
        match progress(&job, &Vec::from_iter(builder.map(pod))) {
            Progress::Failed(fault, _) => format!("{}: {}", fault.reason, fault.message),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn only_a_fault_of_the_build_itself_is_final() {
        let ended = |code, reason, message| {
            Some(
                json!({ "terminated": { "exitCode": code, "reason": reason, "message": message } }),
            )
        };
        let told = r#"{"reason": "BuildFailed", "message": "syntax"}"#;
        for (end, builder, expected) in [
            (None, None, "Unstarted"),
            (None, ended(42, "Error", told), "BuildFailed: syntax"),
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
