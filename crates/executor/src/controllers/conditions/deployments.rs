//! The condition `Scalable`, which only a Function with a Deployment has.

use fission_api::{ExecutorType, conditions::SCALABLE};
use serde_json::json;

use super::condition::Condition;
use crate::{caches::Caches, definition::Function, manifests, revision::Revision};

/// `revision` is `None` while a reference of the Function does not resolve.
pub fn scalable(
    caches: &Caches,
    function: &Function,
    revision: Option<&Revision>,
) -> Option<Condition> {
    let definition = function.spec.as_ref().ok()?;
    if definition.spec.executor_type() == ExecutorType::Poolmgr {
        let stored = function.status.condition(SCALABLE);
        return stored
            .map(|_| Condition::new(SCALABLE, true, "NoDeployment", "it runs in pool pods"));
    }
    let execution = definition.spec.execution();
    let may_grow = execution.max_scale > execution.min_scale.max(1);
    if lacks_cpu_request(caches, revision?) == Some(true) && may_grow {
        let message = "it cannot scale up to MaxScale, because its target is a share of a CPU request \
                       and it has none; set spec.resources.requests.cpu";
        return Some(Condition::new(SCALABLE, false, "MissingCpuRequest", message));
    }
    let message = match definition.target_concurrency() {
        Some(target) => &format!("it gets a replica for every {target} calls in flight"),
        None => "it has the requests that its autoscaler needs",
    };
    Some(Condition::new(SCALABLE, true, "Scalable", message))
}

fn lacks_cpu_request(caches: &Caches, revision: &Revision) -> Option<bool> {
    let definition = revision.function.spec.as_ref().ok()?;
    let (deployment, _, autoscaler) = manifests::function(caches, revision, definition, None)?;
    let needs_request = json!(autoscaler?.spec)["metrics"].as_array()?.iter().any(|metric| {
        let source = &metric["containerResource"];
        source["name"] == "cpu" && source["target"]["type"] == "Utilization"
    });
    // A CPU limit implies a request. A LimitRange's default request shows only in the pods.
    let amounts = &json!(deployment.spec)["template"]["spec"]["containers"][0]["resources"];
    let pods = caches.pods_of(&revision.key);
    let has_request = ["requests", "limits"].iter().any(|kind| !amounts[kind]["cpu"].is_null())
        || pods.iter().any(|pod| pod.requests_cpu);
    Some(needs_request && !has_request)
}
