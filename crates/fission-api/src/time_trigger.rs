use serde::Deserialize;

use crate::{FunctionRef, Invalid, Spec};

/// Calls a function on a schedule.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct TimeTriggerSpec {
    /// Five cron fields, six with seconds first, or a form such as `@hourly` or `@every 90s`.
    pub cron: String,
    #[serde(rename = "functionref")]
    pub function_ref: FunctionRef,
    /// The HTTP method of the call. Default POST.
    pub method: String,
    /// The path that the function sees. Default `/`.
    pub subpath: String,
}

impl Spec for TimeTriggerSpec {
    const KIND: &'static str = "TimeTrigger";
    const PLURAL: &'static str = "timetriggers";
}

impl TimeTriggerSpec {
    pub fn method(&self) -> &str {
        if self.method.is_empty() { "POST" } else { &self.method }
    }

    /// `subpath`, with a leading slash.
    pub fn path(&self) -> String {
        format!("/{}", self.subpath.strip_prefix('/').unwrap_or(&self.subpath))
    }

    /// Checks all but the syntax of the schedule, the method and the path.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.function_ref.validate()
    }
}
