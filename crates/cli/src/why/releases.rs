//! The links for a function's rollout, versions, provisioned pods, aliases and canaries.

use fission_api::{
    CanaryConfig, CanaryState, FunctionAlias,
    conditions::{DEGRADED, PROGRESSING, PROVISIONED, PUBLISHED, READY, ROLLED_OUT, reasons},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::{
    chain::{Verdict, broken},
    facts::Facts,
};

pub fn links(facts: &Facts) -> Vec<(&'static str, Verdict)> {
    let conditions = facts.function.iter().flat_map(|function| &function.status.conditions);
    let asks_for_pods = facts
        .function
        .iter()
        .flat_map(|it| &it.spec)
        .any(|it| it.provisioned_concurrency.is_some());
    let ready = facts.function.as_ref().and_then(|it| it.status.condition(READY));
    // An invalid Function keeps the condition of its last valid spec.
    let is_invalid = ready.is_some_and(|it| it.reason == reasons::INVALID_SPEC);
    let own = conditions.filter_map(|Condition { type_, status, reason, message, .. }| {
        Some(match (&**type_, status == "True") {
            (ROLLED_OUT, false) if reason == reasons::BLOCKED => {
                ("rollout", broken(reason, message))
            }
            (ROLLED_OUT, _) => ("rollout", Verdict::Ok(message.clone())),
            (PUBLISHED, false) => ("versions", broken(reason, message)),
            (PROVISIONED, _) if !asks_for_pods || is_invalid => return None,
            (PROVISIONED, false) if reason != "ProvisionedWarming" => {
                ("provisioned", broken(reason, message))
            }
            (PROVISIONED, _) => ("provisioned", Verdict::Ok(message.clone())),
            _ => return None,
        })
    });
    let degraded = facts.triggers.iter().filter_map(|trigger| {
        let degraded = trigger.status.condition(DEGRADED).filter(|it| it.status == "True")?;
        Some((
            "weights",
            broken(
                &degraded.reason,
                format_args!("HTTPTrigger {}: {}", trigger.name_any(), degraded.message),
            ),
        ))
    });
    let aliases = facts.aliases.iter().map(|it| ("alias", alias(it)));
    own.chain(degraded)
        .chain(aliases)
        .chain(facts.canaries.iter().map(|it| ("canary", canary(it))))
        .collect()
}

fn alias(alias: &FunctionAlias) -> Verdict {
    let name = alias.name_any();
    match alias.status.condition(READY) {
        None => {
            broken("NotSeen", format_args!("the executor has not looked at FunctionAlias {name}"))
        }
        Some(ready) if ready.status != "True" => {
            broken(&ready.reason, format_args!("{name}: {}", ready.message))
        }
        Some(_) => {
            let targets = alias.spec.iter().flat_map(|spec| spec.targets(&alias.status));
            let shares =
                Vec::from_iter(targets.map(|(version, weight)| format!("{version} {weight} %")));
            Verdict::Ok(format!("{name}: {}", shares.join(", ")))
        }
    }
}

/// One that has ended is history, whatever its outcome.
fn canary(canary: &CanaryConfig) -> Verdict {
    let name = canary.name_any();
    match canary.status.condition(PROGRESSING) {
        None if canary.status.canary_has_ended() => Verdict::Ok(format!("{name} has ended")),
        None => broken("NotSeen", format_args!("no router has looked at CanaryConfig {name}")),
        Some(it)
            if it.status != "True" && canary.status.canary_state == Some(CanaryState::Pending) =>
        {
            broken(&it.reason, format_args!("{name}: {}", it.message))
        }
        Some(it) => Verdict::Ok(format!("{name} ({}): {}", it.reason, it.message)),
    }
}
