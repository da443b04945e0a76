//! Reads from a pod's status why it does not start, or why it has ended.

use fission_api::conditions::reasons;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;
use model::Fault;

pub(crate) fn condition<'a>(pod: &'a Pod, type_: &str, status: &str) -> Option<&'a PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == type_ && condition.status == status)
}

/// Whether the pod's containers will never run again, even if the pod has not been deleted.
pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}

pub fn unschedulable(pod: &Pod) -> Option<Fault> {
    let unscheduled = condition(pod, "PodScheduled", "False")
        .filter(|condition| condition.reason.as_deref() == Some(reasons::UNSCHEDULABLE))?;
    Some(Fault::new(reasons::UNSCHEDULABLE, unscheduled.message.as_deref().unwrap_or_default()))
}

/// Why the function's process is gone, unless that is because the pod was deleted.
pub(crate) fn loss(pod: &Pod, main: Option<&ContainerStatus>) -> Option<Fault> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let disruption = condition(pod, "DisruptionTarget", "True").map(|it| &it.message);
    let eviction = (status.reason.as_deref() == Some(reasons::EVICTED)).then_some(&status.message);
    if let Some(cause) = eviction.or(disruption) {
        let cause = cause.as_deref().unwrap_or_default().trim();
        return Some(Fault::new(reasons::EVICTED, format_args!("pod {name} was evicted: {cause}")));
    }
    let deleted_at = pod.metadata.deletion_timestamp.as_ref().map(|time| {
        time.0.as_second() - pod.metadata.deletion_grace_period_seconds.unwrap_or_default()
    });
    // The drain hook takes a second, so an exit that the deletion caused has a later timestamp.
    // Once the grace period is 0, the time of the deletion is no longer known.
    let is_known = pod.metadata.deletion_grace_period_seconds != Some(0);
    let ends = [&main?.state, &main?.last_state].map(|state| state.as_ref()?.terminated.as_ref());
    let (end, at) = ends.into_iter().flatten().find_map(|end| {
        let at = end.finished_at.as_ref()?.0;
        (is_known && deleted_at.is_none_or(|deleted| at.as_second() <= deleted))
            .then_some((end, at))
    })?;
    let cause = if end.reason.as_deref() == Some("OOMKilled") { " (out of memory)" } else { "" };
    let message =
        format_args!("the process in pod {name} exited with code {}{cause} at {at}", end.exit_code);
    Some(Fault::new(reasons::EXITED, message))
}

/// What a busy kubelet or container runtime reports before its next attempt succeeds.
const PASSING_CAUSES: [&str; 3] =
    ["cache: timed out waiting", "context deadline exceeded", "failed to reserve container name"];

/// Why a pod will not start, if waiting is unlikely to help.
pub fn pod_problem(pod: &Pod) -> Option<Fault> {
    let status = pod.status.as_ref()?;
    if status.phase.as_deref() == Some("Failed") {
        return Some(Fault::new(
            "PodFailed",
            status.message.as_deref().unwrap_or("the pod has failed"),
        ));
    }
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let (name, image) = (&container.name, &container.image);
        // The kubelet's message changes with each attempt, and would cause a status write each
        // time.
        match waiting.reason.as_deref()? {
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
                Some(Fault::new(
                    reasons::IMAGE_PULL_FAILED,
                    format_args!("cannot pull image {image} for container {name}"),
                ))
            }
            "CrashLoopBackOff" => {
                Some(Fault::new("ContainerFailed", format_args!("container {name} keeps exiting")))
            }
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
                let cause = waiting.message.as_deref().unwrap_or_default();
                let message = format_args!("cannot start container {name}: {cause}");
                let is_passing = PASSING_CAUSES.iter().any(|passing| cause.contains(passing));
                (!is_passing).then(|| Fault::new("ContainerFailed", message))
            }
            _ => None,
        }
    })
}

/// Why the API server rejected a pod. The pod's name is removed, since it differs with each
/// attempt.
pub fn pod_creation_fault(message: &str) -> Fault {
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    Fault::new(if cause.contains("quota") { "QuotaExceeded" } else { "PodRefused" }, cause)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn loss_of(metadata: Value, status: Value, finished: &str) -> Option<String> {
        let end = json!({ "exitCode": 3, "finishedAt": format!("2026-01-01T00:00:{finished}Z") });
        let main =
            from_value(json!({ "name": "main", "lastState": { "terminated": end } })).unwrap();
        let pod = from_value(json!({ "metadata": metadata, "status": status })).unwrap();
        loss(&pod, Some(&main)).map(|fault| format!("{}: {}", fault.reason, fault.message))
    }

    #[test]
    fn only_an_exit_that_no_deletion_or_eviction_caused_is_the_functions() {
        let deleted =
            json!({ "deletionTimestamp": "2026-01-01T00:00:13Z", "deletionGracePeriodSeconds": 3 });
        assert!(loss_of(json!({}), json!({}), "10").unwrap().contains("exited with code 3"));
        assert!(loss_of(deleted.clone(), json!({}), "10").unwrap().starts_with("Exited"));
        assert_eq!(loss_of(deleted, json!({}), "11"), None);
        let evicted = json!({ "reason": "Evicted", "message": "full" });
        assert!(loss_of(json!({}), evicted, "10").unwrap().ends_with("was evicted: full"));
    }

    #[test]
    fn a_kubelets_own_delay_is_no_problem_of_the_pod() {
        for (message, is_problem) in [
            ("failed to sync configmap cache: timed out waiting for the condition", false),
            ("secret \"a\" not found", true),
        ] {
            let waiting =
                serde_json::json!({"reason": "CreateContainerConfigError", "message": message});
            let status =
                serde_json::json!({"containerStatuses": [{"state": {"waiting": waiting}}]});
            let pod = serde_json::from_value(serde_json::json!({"status": status})).unwrap();
            assert_eq!(pod_problem(&pod).is_some(), is_problem);
        }
    }
}
