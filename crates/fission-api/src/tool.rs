use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Invalid;
use crate::rules::{Checked, dns_subdomain, require};

/// Every client reads both for every tool that it lists.
const MAX_DESCRIPTION_BYTES: usize = 16 << 10;
const MAX_SCHEMA_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Tool {
    /// The name that clients see: up to 64 letters, digits, `_` and `-`. Default `NAMESPACE-FUNCTION`.
    pub tool_name: String,
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of the tool's input. Its type must be `object`.
    pub input_schema: Value,
    /// A FunctionAlias of the function, to call in place of its current spec.
    pub alias: String,
}

impl Tool {
    pub(crate) fn validate_name(&self) -> Checked {
        let name = &self.tool_name;
        require(
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
            "spec.tool.toolName",
            "must be up to 64 letters, digits, '_' and '-'",
        )
    }

    /// A fault here hides the tool, and leaves its Function valid.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_name()?;
        let (field, description) = ("spec.tool.description", self.description.trim());
        require(!description.is_empty(), field, "is required")?;
        require(description.len() <= MAX_DESCRIPTION_BYTES, field, "may have 16 KiB")?;
        if !self.alias.is_empty() {
            dns_subdomain("spec.tool.alias", &self.alias)?;
        }
        // One tool with another type would make a client reject the whole list.
        let (field, schema) = ("spec.tool.inputSchema", &self.input_schema);
        require(
            schema.is_null() || schema["type"] == "object",
            field,
            "must have the type object",
        )?;
        require(schema.to_string().len() <= MAX_SCHEMA_BYTES, field, "may have 64 KiB")
    }

    pub fn schema(&self) -> Map<String, Value> {
        let any_object = || Map::from_iter([("type".to_owned(), "object".into())]);
        self.input_schema.as_object().cloned().unwrap_or_else(any_object)
    }
}
