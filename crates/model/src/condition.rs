//! What a status condition should say.

use std::fmt;

use crate::{reasons, split_qualifier};

/// What a controller has to say about one condition type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DesiredCondition<'a> {
    pub type_: &'a str,
    pub status: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

/// Why a resource does not work, in the words of its condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &'static str, message: impl fmt::Display) -> Self {
        Self { reason, message: message.to_string() }
    }

    pub fn suspension() -> Self {
        Self::new(reasons::TENANT_SUSPENDED, "the operator has suspended this tenant")
    }

    pub fn missing_function(qualified_name: &str) -> Self {
        let message = match split_qualifier(qualified_name) {
            (name, None) => format!("there is no Function {name} in this namespace"),
            (name, Some(qualifier)) => format!(
                "there is no Function {name} with an alias or version {qualifier} in this namespace"
            ),
        };
        Self::new(reasons::FUNCTION_NOT_FOUND, message)
    }

    pub fn condition<'a>(&'a self, type_: &'a str) -> DesiredCondition<'a> {
        DesiredCondition { type_, status: false, reason: self.reason, message: &self.message }
    }
}
