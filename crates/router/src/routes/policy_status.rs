//! The conditions of a tenant's RoutePolicies, and of its Functions that are tools.

use fission_api::{
    FunctionSpec, RoutePolicySpec,
    conditions::{DesiredCondition, READY, TOOL_EXPOSED, reasons},
};
use kube::Client;
use runtime::Fault;

use super::{
    TenantRoutes,
    policies::{ActivePolicy, StoredPolicy},
    tools::{self, ToolFunction},
};

/// Returns false if it stopped early, because `is_late` said so.
pub async fn write(
    client: &Client,
    applied: &TenantRoutes,
    serves_tools: bool,
    is_late: impl Fn() -> bool,
) -> anyhow::Result<bool> {
    for (stored, policy) in applied.policies.by_name.values().take_while(|_| !is_late()) {
        write_policy(client, stored, policy).await?;
    }
    for function in applied.tools.functions.iter().take_while(|_| !is_late()) {
        write_tool(client, applied, function, serves_tools).await?;
    }
    Ok(!is_late())
}

fn condition<'a>(
    type_: &'a str,
    reason: &'a str,
    state: &'a Result<String, Fault>,
) -> DesiredCondition<'a> {
    match state {
        Ok(message) => DesiredCondition { type_, status: true, reason, message },
        Err(fault) => fault.condition(type_),
    }
}

async fn write_policy(
    client: &Client,
    stored: &StoredPolicy,
    policy: &ActivePolicy,
) -> anyhow::Result<()> {
    let state = match policy.as_ref().map_err(Fault::clone).and_then(|it| Ok((it, it.has_keys()?)))
    {
        Ok((policy, true)) => Ok(policy.rules.describe()),
        // The end of the first fetch requeues it.
        Ok((_, false)) => return Ok(()),
        Err(fault) => Err(fault),
    };
    stored
        .set_conditions::<RoutePolicySpec>(client, &[condition(READY, reasons::AVAILABLE, &state)])
        .await
}

async fn write_tool(
    client: &Client,
    applied: &TenantRoutes,
    function: &ToolFunction,
    serves_tools: bool,
) -> anyhow::Result<()> {
    let state =
        function.spec.as_ref().map_err(Fault::clone).map(Option::as_ref).transpose().map(|spec| {
            let spec = spec?;
            if !serves_tools {
                return Err(Fault::new("McpDisabled", "the operator has not set mcp.enabled"));
            }
            applied
                .functions
                .find(&spec.function)
                .ok_or_else(|| Fault::missing_function(&spec.function))?;
            applied.tools.conflict(function, spec).map_or_else(|| Ok(tools::exposure(spec)), Err)
        });
    let wanted =
        Vec::from_iter(state.iter().map(|state| condition(TOOL_EXPOSED, TOOL_EXPOSED, state)));
    let is_outdated = state
        .as_ref()
        .is_none_or(|state| state.is_ok() && tools::exposed_since(function).is_none());
    function
        .replace_conditions::<FunctionSpec>(client, is_outdated.then_some(TOOL_EXPOSED), &wanted)
        .await
}
