use std::time::Duration;

use model::duration;
use serde::{Deserialize, Serialize};

use crate::rules::{dns_subdomain, not_negative, positive_or, require};
use crate::{Invalid, Spec};

/// Moves calls from an old function or version to a new one in steps, and back if too many fail.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct CanarySpec {
    /// An HTTPTrigger with weights, an HTTPTrigger that calls an alias, or a FunctionAlias.
    pub trigger: String,
    /// The Function that gains weight. For an alias, it is a FunctionVersion.
    #[serde(rename = "newfunction")]
    pub new_function: String,
    /// The Function that loses weight. For an alias, it is a FunctionVersion.
    #[serde(rename = "oldfunction")]
    pub old_function: String,
    /// The weight that each step moves. Default 20.
    #[serde(rename = "weightincrement")]
    pub weight_increment: i32,
    /// The least time that a step lasts, such as `30s`. Default `2m`.
    pub duration: String,
    /// The percentage of a step's calls that may fail. Default 0.
    #[serde(rename = "failurethreshold")]
    pub failure_threshold: i32,
    /// Only `status-code`.
    #[serde(rename = "failureType")]
    pub failure_type: String,
}

/// Every state but `pending` is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CanaryState {
    Pending,
    Succeeded,
    Failed,
    Aborted,
}

impl Spec for CanarySpec {
    const KIND: &'static str = "CanaryConfig";
    const PLURAL: &'static str = "canaryconfigs";
}

impl CanarySpec {
    pub fn increment(&self) -> u32 {
        positive_or(self.weight_increment, 20)
    }

    pub fn step_duration(&self) -> Duration {
        duration::parse(self.duration.trim()).unwrap_or(Duration::from_mins(2))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        dns_subdomain("spec.trigger", &self.trigger)?;
        dns_subdomain("spec.newfunction", &self.new_function)?;
        dns_subdomain("spec.oldfunction", &self.old_function)?;
        let differs = self.new_function != self.old_function;
        require(differs, "spec.newfunction", "must differ from spec.oldfunction")?;
        not_negative("spec.weightincrement", self.weight_increment)?;
        let (text, range) = (&self.duration, Duration::from_secs(1)..=Duration::from_hours(168));
        require(
            text.is_empty() || duration::parse(text.trim()).is_some_and(|it| range.contains(&it)),
            "spec.duration",
            format_args!("{text:?} is not a duration from 1s to 168h, such as 30s or 1h30m"),
        )?;
        let is_percentage = (0..=100).contains(&self.failure_threshold);
        require(is_percentage, "spec.failurethreshold", "must be from 0 to 100")?;
        let type_ = &self.failure_type;
        let is_known = type_.is_empty() || type_.eq_ignore_ascii_case("status-code");
        require(is_known, "spec.failureType", "must be status-code")
    }
}
