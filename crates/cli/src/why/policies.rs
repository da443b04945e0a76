//! The links for the RoutePolicies of a function's triggers, and for its MCP tool.

use fission_api::conditions::{READY, TOOL_EXPOSED};
use kube::ResourceExt;
use workload::{keys::POLICY, named_policy};

use super::{
    chain::{Verdict, broken},
    facts::Facts,
};
use crate::resources::uses_policy;

const CLOSED_ENDPOINT: &str = "your own endpoint is closed until there is a RoutePolicy named mcp";

pub fn links(facts: &Facts) -> Vec<(&'static str, Verdict)> {
    let is_used = |name: &str| {
        facts.triggers.iter().any(|it| uses_policy(it, name)) || (name == "mcp" && is_tool(facts))
    };
    let policies =
        facts.policies.iter().filter(|policy| is_used(&policy.name_any())).map(|policy| {
            let name = policy.name_any();
            let verdict = match policy.status.condition(READY) {
                None => {
                    broken("NotSeen", format_args!("no router has looked at RoutePolicy {name}"))
                }
                Some(ready) if ready.status == "True" => {
                    Verdict::Ok(format!("{name}: {}", ready.message))
                }
                Some(ready) => broken(&ready.reason, format_args!("{name}: {}", ready.message)),
            };
            ("policy", verdict)
        });
    let has_mcp_policy = facts.policies.iter().any(|it| it.name_any() == "mcp");
    let tool =
        facts.function.iter().filter_map(|it| it.status.condition(TOOL_EXPOSED)).map(|exposed| {
            // An install without MCP is no fault of a function that has a trigger.
            let is_fine = exposed.status == "True"
                || (exposed.reason == "McpDisabled" && !facts.triggers.is_empty());
            (
                "tool",
                if exposed.status == "True" && !has_mcp_policy {
                    Verdict::Ok(format!("{}; {CLOSED_ENDPOINT}", exposed.message))
                } else if is_fine {
                    Verdict::Ok(exposed.message.clone())
                } else {
                    broken(&exposed.reason, &exposed.message)
                },
            )
        });
    policies.chain(unguarded(facts)).chain(tool).collect()
}

/// A route may be public on purpose, but beside a RoutePolicy it may also be a misspelt annotation.
fn unguarded(facts: &Facts) -> Option<(&'static str, Verdict)> {
    let has_policy = |it| facts.policies.iter().any(|policy| uses_policy(it, &policy.name_any()));
    let triggers =
        facts.triggers.iter().filter(|it| named_policy(&it.metadata).is_none() && !has_policy(it));
    let names = Vec::from_iter(triggers.map(ResourceExt::name_any)).join(", ");
    let detail = format!("none guards HTTPTrigger {names}, for lack of the annotation {POLICY}");
    (!names.is_empty() && !facts.policies.is_empty()).then_some(("policy", Verdict::Ok(detail)))
}

pub fn is_tool(facts: &Facts) -> bool {
    facts.function.iter().flat_map(|it| &it.spec).any(|spec| spec.tool.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_route_without_a_policy_and_a_closed_mcp_endpoint_are_named() {
        let details = |annotation: &str, policy: &str| {
            let metadata = json!({"name": "t", "annotations": {annotation: "staff"}});
            let exposed = json!({"type": TOOL_EXPOSED, "status": "True", "reason": "r", "message": "m", "lastTransitionTime": "2027-01-01T00:00:00Z"});
            let function = json!({"metadata": {}, "spec": {}, "status": {"conditions": [exposed]}});
            let facts = Facts {
                function: from_value(function).ok(),
                triggers: vec![from_value(json!({"metadata": metadata, "spec": {}})).unwrap()],
                policies: vec![
                    from_value(json!({"metadata": {"name": policy}, "spec": {}})).unwrap(),
                ],
                ..Facts::default()
            };
            String::from_iter(links(&facts).into_iter().filter_map(|(_, verdict)| match verdict {
                Verdict::Ok(detail) => Some(detail),
                _ => None,
            }))
        };
        assert!(details("fissile.io/polcy", "staff").contains("none guards HTTPTrigger t"));
        assert_eq!(details(POLICY, "staff"), format!("m; {CLOSED_ENDPOINT}"));
        assert_eq!(details(POLICY, "mcp"), "m");
        assert!(!details("other", "default").contains("none guards"));
    }
}
