//! The links for the RoutePolicies of a function's triggers, and for its MCP tool.

use fission_api::conditions::{READY, TOOL_EXPOSED};
use kube::ResourceExt;

use super::{
    chain::{Verdict, broken},
    facts::Facts,
};
use crate::resources::uses_policy;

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
    let tool =
        facts.function.iter().filter_map(|it| it.status.condition(TOOL_EXPOSED)).map(|exposed| {
            // An install without MCP is no fault of a function that has a trigger.
            let is_fine = exposed.status == "True"
                || (exposed.reason == "McpDisabled" && !facts.triggers.is_empty());
            (
                "tool",
                if is_fine {
                    Verdict::Ok(exposed.message.clone())
                } else {
                    broken(&exposed.reason, &exposed.message)
                },
            )
        });
    policies.chain(tool).collect()
}

pub fn is_tool(facts: &Facts) -> bool {
    facts.function.iter().flat_map(|it| &it.spec).any(|spec| spec.tool.is_some())
}
