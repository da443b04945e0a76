//! The condition `Provisioned`, and the counts that go with it.

use fission_api::{ExecutorType, conditions::PROVISIONED};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::condition::Condition;
use crate::{
    caches::Caches,
    definition::{Function, key_of},
    revision::Revision,
};

/// `is_full` says that the tenant's limit leaves no room for another pod.
pub fn status(
    caches: &Caches,
    function: &Function,
    revision: Option<&Revision>,
    is_full: bool,
) -> Option<(Condition, Value)> {
    let definition = function.spec.as_ref().ok()?;
    let is_shared = revision.and_then(|it| it.code.as_ref()).is_some_and(|code| code.load.shared);
    let is_pooled = definition.spec.executor_type() == ExecutorType::Poolmgr && !is_shared;
    let Some(provisioning) = definition.provisioning.as_ref().filter(|_| is_pooled) else {
        let message = match definition.provisioning {
            Some(_) => "only a poolmgr function that shares no pod can be provisioned",
            None => function
                .status
                .condition(PROVISIONED)
                .map(|_| "it has no provisionedConcurrency")?,
        };
        return Some((
            Condition::new(PROVISIONED, false, "ProvisionedDisabled", message),
            fields([0; 3]),
        ));
    };
    let (asked, _) = provisioning.at(Timestamp::now());
    let target = asked.min(definition.spec.concurrency());
    let pods = caches.pods_of(&key_of(function));
    let ready =
        pods.iter().filter(|pod| pod.provisioned && pod.healthy).take(target as usize).count()
            as u32;
    let (reason, limit) = match (ready < target, target < asked) {
        (true, _) if is_full => {
            ("ProvisionedClamped", ", and the tenant's limit `pods` has no room for more")
        }
        (true, _) => ("ProvisionedWarming", ""),
        (false, true) => ("ProvisionedClamped", ", and `concurrency` allows no more"),
        (false, false) => ("ProvisionedSatisfied", ""),
    };
    let message = format!("{ready} of {asked} pods are loaded{limit}");
    Some((
        Condition::new(PROVISIONED, ready == target, reason, &message),
        fields([ready, target, asked]),
    ))
}

fn fields([ready, target, asked]: [u32; 3]) -> Value {
    json!({"provisionedReady": ready, "provisionedTarget": target, "provisionedSpecTarget": asked})
}
