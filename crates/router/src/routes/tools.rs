//! The Functions that are MCP tools, and the name of each.

use std::{collections::BTreeMap, sync::Arc};

use fission_api::{Function, Tool, conditions::TOOL_EXPOSED};
use jiff::Timestamp;
use runtime::{Fault, Stored};

use super::seniority;

/// On the public ports, a tenant's endpoint is this and its name.
pub const PUBLIC_PREFIX: &str = "/_mcp/";

#[derive(PartialEq)]
pub struct ToolSpec {
    pub name: Arc<str>,
    /// The qualified name of the function to call.
    pub function: String,
    pub tool: Box<Tool>,
}

/// Its spec is `None` if the Function is no longer a tool, and still has the condition.
pub type ToolFunction = Stored<Option<ToolSpec>>;

pub fn tool_function(function: &Function) -> Option<ToolFunction> {
    let is_tool = function.spec.as_ref().is_ok_and(|spec| spec.tool.is_some());
    (is_tool || function.status.condition(TOOL_EXPOSED).is_some()).then(|| {
        Stored::of(function.clone(), |spec, namespace, metadata| {
            let (Some(tool), Some(function)) = (spec.tool, &metadata.name) else { return Ok(None) };
            tool.validate()?;
            let name = Some(tool.tool_name.clone()).filter(|name| !name.is_empty());
            let name = name.unwrap_or_else(|| format!("{namespace}-{function}")).into();
            let qualifier = if tool.alias.is_empty() { "" } else { ":" };
            Ok(Some(ToolSpec {
                name,
                function: format!("{function}{qualifier}{}", tool.alias),
                tool,
            }))
        })
    })
}

pub fn spec_of(function: &ToolFunction) -> Option<&ToolSpec> {
    function.spec.as_ref().ok()?.as_ref()
}

/// The message of the condition `ToolExposed`.
pub fn exposure(spec: &ToolSpec) -> String {
    format!("it is the tool {}", spec.name)
}

pub fn exposed_since(function: &ToolFunction) -> Option<Timestamp> {
    let message = exposure(spec_of(function)?);
    seniority::since(&function.status, TOOL_EXPOSED, |it| it == message)
}

/// Of several Functions with one tool name, the lowest has it: a default name belongs to the
/// Function that it names, and any other to the one that has had it the longest.
pub fn precedence(function: &ToolFunction) -> impl Ord + '_ {
    let is_chosen = spec_of(function)
        .is_some_and(|it| *it.name != format!("{}-{}", function.namespace, function.name));
    let since = exposed_since(function).unwrap_or(Timestamp::MAX);
    (is_chosen, since, function.created, &function.namespace, &function.name)
}

/// Adds a tool, unless one with precedence has its name.
pub fn add_by_name(
    tools: &mut BTreeMap<Arc<str>, Arc<ToolFunction>>,
    function: &Arc<ToolFunction>,
) {
    let Some(spec) = spec_of(function) else { return };
    let holder = tools.entry(spec.name.clone()).or_insert_with(|| function.clone());
    if precedence(function) < precedence(holder) {
        *holder = function.clone();
    }
}

/// One tenant's tools.
#[derive(Default)]
pub struct Tools {
    pub functions: Vec<Arc<ToolFunction>>,
    pub by_name: BTreeMap<Arc<str>, Arc<ToolFunction>>,
}

impl Tools {
    pub fn of(functions: Vec<Arc<ToolFunction>>) -> Self {
        let mut by_name = BTreeMap::new();
        functions.iter().for_each(|function| add_by_name(&mut by_name, function));
        Self { functions, by_name }
    }

    pub fn conflict(&self, function: &ToolFunction, spec: &ToolSpec) -> Option<Fault> {
        let holder = self.by_name.get(&spec.name).filter(|holder| holder.uid != function.uid)?;
        Some(Fault::new(
            "ToolNameConflict",
            format_args!("Function {} is already the tool {}", holder.name, spec.name),
        ))
    }
}
