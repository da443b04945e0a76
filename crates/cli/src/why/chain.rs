//! Checks each link in the chain from a namespace's label to a function's pods. No I/O.

use fission_api::labels;
use fission_api::{
    BuildStatus, ExecutorType, FunctionSpec, Status,
    conditions::{ON_TIME, POD_REPLACED, READY, SCALABLE, reasons},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use runtime::FISSION_READY;
use serde::Serialize;

use super::{brokers, facts::Facts, fixes, mistakes, policies, releases, timers};
use crate::cluster::is_ready;

/// This link is history, and so never broken.
pub const LOST_POD: &str = "last lost pod";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Broken,
    Unknown,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Broken => "BROKEN",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Link {
    pub link: &'static str,
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

pub enum Verdict {
    Ok(String),
    Unknown(String),
    /// A reason and a message.
    Broken(String, String),
}

pub fn broken(reason: &str, detail: impl ToString) -> Verdict {
    Verdict::Broken(reason.to_owned(), detail.to_string())
}

fn unready(status: &Status) -> Option<&Condition> {
    status.condition(READY).filter(|ready| ready.status != "True")
}

pub fn follow(facts: &Facts) -> Vec<Link> {
    let mut verdicts = vec![("tenant", tenant(facts)), ("trigger", triggers(facts))];
    verdicts.extend(policies::links(facts));
    verdicts.push(("function", function(facts)));
    if let Some(Ok(spec)) = facts.function.as_ref().map(|function| &function.spec) {
        if spec.executor_type() != ExecutorType::Container {
            verdicts.push(("package", package(facts, spec)));
            verdicts.extend(build(facts).map(|verdict| ("build", verdict)));
            verdicts.push(("environment", environment(facts, spec)));
        }
        verdicts.push(("pods", pods(facts)));
        verdicts.extend(facts.missing_destinations.iter().map(|name| {
            (
                "destination",
                broken(
                    reasons::FUNCTION_NOT_FOUND,
                    format_args!("spec.invocation names Function {name}, which does not exist"),
                ),
            )
        }));
        verdicts.extend(extra_rows(facts));
        verdicts.extend(releases::links(facts));
    }
    // These come last, since a function that cannot start also holds up its connector.
    verdicts.extend(facts.topic_readers.iter().flat_map(brokers::links));
    verdicts.extend(mistakes::links(facts));
    verdicts.extend(facts.timers.iter().filter_map(|it| timers::link(it, jiff::Timestamp::now())));
    verdicts.into_iter().map(|(link, verdict)| Link::new(link, verdict, facts)).collect()
}

/// The first broken link, or else the link `function`.
pub fn headline(facts: &Facts) -> Link {
    // Other functions may call one that has no trigger.
    let is_fault = |link: &Link| link.state == State::Broken && link.reason != "NoTrigger";
    let fault = follow(facts).into_iter().find(is_fault);
    fault.unwrap_or_else(|| Link::new("function", function(facts), facts))
}

pub fn tenant_link(facts: &Facts) -> Link {
    Link::new("tenant", tenant(facts), facts)
}

impl Link {
    pub fn new(link: &'static str, verdict: Verdict, facts: &Facts) -> Self {
        let (state, reason, detail) = match verdict {
            Verdict::Ok(detail) => (State::Ok, String::new(), detail),
            Verdict::Unknown(detail) => (State::Unknown, String::new(), detail),
            Verdict::Broken(reason, detail) => (State::Broken, reason, detail),
        };
        let fix =
            if state == State::Broken { fixes::of(link, &reason, facts) } else { String::new() };
        Self { link, state, reason, detail, fix }
    }
}

/// Extra rows for the Function's conditions that do not affect `Ready`.
fn extra_rows(facts: &Facts) -> impl Iterator<Item = (&'static str, Verdict)> {
    let conditions = facts.function.iter().flat_map(|function| &function.status.conditions);
    let spec = facts.function.as_ref().and_then(|function| function.spec.as_ref().ok());
    let execution = spec.map(FunctionSpec::execution);
    let asked_to_scale =
        execution.is_some_and(|it| it.target_cpu_percent > 0 || !it.hpa_metrics.is_empty());
    conditions.filter_map(move |Condition { type_, status, reason, message, .. }| {
        Some(match (&**type_, status == "True") {
            (POD_REPLACED, true) => (LOST_POD, Verdict::Ok(format!("{reason}: {message}"))),
            ("FullySupported", false) => ("ignored fields", Verdict::Ok(message.clone())),
            (SCALABLE, false) if asked_to_scale => ("autoscaler", broken(reason, message)),
            (SCALABLE, false) => ("autoscaler", Verdict::Ok(message.clone())),
            _ => return None,
        })
    })
}

/// The Function's `Ready` condition as a verdict, if its reason points to this link.
fn function_fault(facts: &Facts, link: &str) -> Option<Verdict> {
    let ready = unready(&facts.function.as_ref()?.status)?;
    let is_building = || build(facts).is_some_and(|build| matches!(build, Verdict::Broken(..)));
    let culprit = match &*ready.reason {
        reasons::TENANT_SUSPENDED => "tenant",
        reasons::INVALID_SPEC | "SecretNotFound" | "ConfigMapNotFound" => "function",
        "PackageNotReady" if is_building() => "build",
        "PackageNotReady" | reasons::PACKAGE_NOT_FOUND | reasons::NOT_SUPPORTED => "package",
        "DownloadFailed" | "ChecksumMismatch" | "InvalidArchive" => "package",
        reasons::ENVIRONMENT_NOT_FOUND | "EnvironmentNotReady" => "environment",
        _ => "pods",
    };
    (culprit == link).then(|| broken(&ready.reason, &ready.message))
}

fn tenant(facts: &Facts) -> Verdict {
    let name = &facts.tenant;
    let namespace = match &facts.namespace {
        Some(Some(namespace)) => namespace,
        Some(None) => {
            return broken("NamespaceNotFound", format_args!("there is no namespace {name}"));
        }
        None => {
            let unknown = Verdict::Unknown("you may not read the Namespace".to_owned());
            return function_fault(facts, "tenant").unwrap_or(unknown);
        }
    };
    let mut conditions = namespace.status.iter().flat_map(|status| &status.conditions).flatten();
    let is_labelled = namespace.labels().get(fixes::TENANT_LABEL).is_some_and(|it| it == "true");
    match conditions.find(|condition| condition.type_ == FISSION_READY) {
        None if is_labelled => {
            broken("NotServed", "it has the label, but Fissile has not taken it on")
        }
        None => broken("NotATenant", format_args!("namespace {name} lacks the tenant label")),
        Some(ready) if ready.status == "True" => {
            function_fault(facts, "tenant").unwrap_or(Verdict::Ok(format!("{name} is served")))
        }
        Some(ready) => {
            match (ready.reason.as_deref(), ready.message.as_deref().unwrap_or_default()) {
                (Some("Deregistering"), message) => {
                    broken("NotATenant", format_args!("it is leaving: {message}"))
                }
                (_, message) if message.contains("forbidden") => broken("AccessDenied", message),
                (_, message) => broken("TenantNotReady", message),
            }
        }
    }
}

fn triggers(facts: &Facts) -> Verdict {
    let http =
        facts.triggers.iter().map(|one| (format!("HTTPTrigger {}", one.name_any()), &one.status));
    let timers =
        facts.timers.iter().map(|one| (format!("TimeTrigger {}", one.name_any()), &one.status));
    let readers = facts
        .topic_readers
        .iter()
        .map(|one| (format!("MessageQueueTrigger {}", one.name_any()), &one.status));
    let watches = facts
        .watches
        .iter()
        .map(|one| (format!("KubernetesWatchTrigger {}", one.name_any()), &one.status));
    let all: Vec<_> = http.chain(timers).chain(readers).chain(watches).collect();
    let belongs_to_another_link = |ready: &Condition| {
        ready.reason == reasons::TENANT_SUSPENDED
            || (ready.reason == reasons::FUNCTION_NOT_FOUND && facts.function.is_none())
    };
    let of_brokers = facts.topic_readers.iter().filter(|one| brokers::spec_of(one).is_some());
    let of_brokers: Vec<_> =
        of_brokers.map(|one| format!("MessageQueueTrigger {}", one.name_any())).collect();
    for (name, status) in &all {
        let has_broker = of_brokers.contains(name);
        if status.conditions.is_empty() {
            let server = match name.split(' ').next() {
                Some("HTTPTrigger") => "no router",
                Some("TimeTrigger") => "neither a router nor eventing",
                _ if has_broker => "no executor",
                _ => "eventing is off or down, so nothing",
            };
            return broken("NotSeen", format_args!("{server} has looked at {name}"));
        }
        let late = status.condition(ON_TIME).filter(|on_time| on_time.status != "True");
        let own = unready(status).filter(|ready| !belongs_to_another_link(ready));
        let own = own.filter(|ready| !has_broker || brokers::link_of(&ready.reason).is_none());
        if let Some(ready) = own.or(late) {
            return broken(&ready.reason, format_args!("{name}: {}", ready.message));
        }
    }
    let is_job =
        facts.function.iter().flat_map(|it| &it.spec).any(|spec| spec.invocation.is_some());
    let senders = facts.senders.iter().map(|name| format!("a destination of Function {name}"));
    match all.into_iter().map(|(name, _)| name).chain(senders).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() && facts.function.is_none() => Verdict::Ok("none names it".into()),
        none if none.is_empty() && policies::is_tool(facts) => {
            Verdict::Ok("none; it is an MCP tool".into())
        }
        none if none.is_empty() && is_job => {
            Verdict::Ok("none; it is set up for asynchronous calls".into())
        }
        none if none.is_empty() && !facts.dangling.is_empty() => {
            let dangling = facts.dangling.iter().map(|(trigger, function)| {
                format!("{trigger} names Function {function}, which does not exist")
            });
            broken(
                "NoTrigger",
                format_args!("no trigger leads to it, but {}", Vec::from_iter(dangling).join("; ")),
            )
        }
        none if none.is_empty() => {
            broken("NoTrigger", "no trigger leads to it, so only the tenant API can call it")
        }
        names => Verdict::Ok(names),
    }
}

fn function(facts: &Facts) -> Verdict {
    let Some(function) = &facts.function else {
        return broken(
            reasons::FUNCTION_NOT_FOUND,
            format_args!("there is no Function {}", facts.name),
        );
    };
    match (&function.spec, facts.missing.first()) {
        (Err(invalid), _) => broken(reasons::INVALID_SPEC, invalid),
        (_, Some((kind, name))) => broken(
            &format!("{kind}NotFound"),
            format_args!("there is no {kind} {name} in this namespace"),
        ),
        _ if function.status.conditions.is_empty() => {
            broken("NotSeen", "the executor has not looked at it")
        }
        (Ok(spec), None) => function_fault(facts, "function").unwrap_or(Verdict::Ok(format!(
            "{}, run by {}",
            facts.name,
            spec.executor_type().as_str()
        ))),
    }
}

fn package(facts: &Facts, spec: &FunctionSpec) -> Verdict {
    let name = spec.package_name();
    match &facts.package {
        None => broken(reasons::PACKAGE_NOT_FOUND, format_args!("there is no Package {name}")),
        Some(_) => function_fault(facts, "package").unwrap_or(Verdict::Ok(name.to_owned())),
    }
}

/// `None` if there is nothing to build.
fn build(facts: &Facts) -> Option<Verdict> {
    let package = facts.package.as_ref()?;
    let spec = package.spec.as_ref().ok().filter(|spec| !spec.source.is_empty())?;
    let has_code = !spec.deployment.is_empty();
    Some(match (package.status.build_status, unready(&package.status)) {
        (Some(BuildStatus::Failed), Some(ready)) => {
            let old = if has_code { "; older code still serves" } else { "" };
            broken(reasons::BUILD_FAILED, format_args!("{}{old}", ready.message))
        }
        (_, Some(ready)) if has_code => {
            Verdict::Ok(format!("older code serves; {}", ready.message))
        }
        (_, Some(ready)) => broken(&ready.reason, &ready.message),
        (_, None) if has_code => Verdict::Ok("the source is built".to_owned()),
        (_, None) => broken("NotSeen", "the buildermgr has not looked at the Package"),
    })
}

fn environment(facts: &Facts, spec: &FunctionSpec) -> Verdict {
    let name = &spec.environment.name;
    let Some(environment) = &facts.environment else {
        return broken(
            reasons::ENVIRONMENT_NOT_FOUND,
            format_args!("there is no Environment {name}"),
        );
    };
    match environment.status.condition(READY) {
        Some(ready) if ready.status != "True" && ready.reason != reasons::TENANT_SUSPENDED => {
            broken(&ready.reason, format_args!("Environment {name}: {}", ready.message))
        }
        ready => function_fault(facts, "environment").unwrap_or_else(|| {
            Verdict::Ok(ready.map_or(name.clone(), |ready| format!("{name}: {}", ready.message)))
        }),
    }
}

fn pods(facts: &Facts) -> Verdict {
    if let Some(Verdict::Broken(reason, message)) = function_fault(facts, "pods") {
        let serves = facts
            .pods
            .iter()
            .flatten()
            .any(|pod| is_ready(pod) && pod.labels().contains_key(labels::SERVED));
        return Verdict::Broken(
            reason,
            message + if serves { "; pods loaded earlier still serve" } else { "" },
        );
    }
    let Some(pods) = &facts.pods else {
        return Verdict::Unknown("you may not list pods".to_owned());
    };
    let live = || pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let mut conditions = live().flat_map(|pod| pod.status.as_ref()?.conditions.as_ref()).flatten();
    let unscheduled = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"));
    match (live().filter(|pod| is_ready(pod)).count(), live().find_map(workload::pod_problem)) {
        (0, Some(fault)) => broken(fault.reason, fault.message),
        (0, None) => match unscheduled {
            Some(condition) => {
                broken("Unschedulable", condition.message.as_deref().unwrap_or_default())
            }
            None if function_fault(facts, "tenant").is_some() => {
                Verdict::Ok("none is loaded".to_owned())
            }
            None if live().next().is_some() => Verdict::Ok("a pod is starting".to_owned()),
            None => Verdict::Ok("none is loaded here; a call starts one".to_owned()),
        },
        (ready, _) => Verdict::Ok(format!("{ready} ready")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn object(spec: Value, ready: &str, reason: &str) -> Value {
        let time = "2026-01-01T00:00:00Z";
        let condition = json!({"type": "Ready", "status": ready, "reason": reason, "message": "m", "lastTransitionTime": time});
        json!({"metadata": {"name": "f"}, "spec": spec, "status": {"conditions": [condition]}})
    }

    fn facts(ready: &str, reason: &str) -> Facts {
        let fine = |spec| object(spec, "True", "Available");
        Facts {
            function: from_value(object(json!({}), ready, reason)).ok(),
            triggers: vec![from_value(fine(json!({"method": "GET"}))).unwrap()],
            package: from_value(fine(json!({}))).ok(),
            environment: from_value(fine(json!({}))).ok(),
            ..Facts::default()
        }
    }

    fn broken_links(facts: &Facts) -> Vec<&'static str> {
        let broken = follow(facts).into_iter().filter(|link| link.state == State::Broken);
        broken.inspect(|link| assert!(!link.fix.is_empty())).map(|link| link.link).collect()
    }

    #[test]
    fn what_cannot_be_read_is_not_called_broken() {
        assert!(broken_links(&facts("True", "Available")).is_empty());
    }

    #[test]
    fn only_a_tenant_that_is_served_is_told_that_a_call_starts_a_pod() {
        let promises_a_pod = |ready, reason| {
            let links = follow(&Facts { pods: Some(Vec::new()), ..facts(ready, reason) });
            links.iter().any(|link| link.detail.contains("a call starts one"))
        };
        assert!(promises_a_pod("True", "Available") && !promises_a_pod("False", "TenantSuspended"));
    }

    #[test]
    fn any_reason_of_an_unready_function_breaks_exactly_one_link() {
        let others =
            ["TenantSuspended", "InvalidSpec", "PackageNotReady", "EnvironmentNotReady", "New"];
        for reason in fetcher_api::Reason::ALL.iter().map(|reason| reason.as_str()).chain(others) {
            assert_eq!(broken_links(&facts("False", reason)).len(), 1, "{reason}");
        }
    }
}
