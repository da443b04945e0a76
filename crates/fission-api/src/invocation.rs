use std::time::Duration;

use model::duration;
use serde::Deserialize;

use crate::rules::{Checked, not_negative, positive_or, require};
use crate::{FunctionRef, FunctionRefType, Invalid, STATESTORE, validate_topic};

const MAX_AGE: Duration = Duration::from_hours(7 * 24);

/// What happens to the function's asynchronous calls. It is fixed for a call when that is stored.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct InvocationConfig {
    pub retry: Retry,
    /// How long a call may wait and be retried, such as `30m`. Default `6h`, at most `168h`.
    pub max_age: String,
    /// Gets a record of each call that succeeds.
    pub on_success: Option<Destination>,
    /// Gets a record of each call that fails for good.
    pub on_failure: Option<Destination>,
}

/// When a failed call is tried again.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    /// How often the function may run, the first time included. Default 3.
    pub max_attempts: i32,
    /// The pause after the first attempt. It doubles after each further one. Default `1s`.
    pub backoff_base: String,
    /// The longest pause. Default `5m`.
    pub backoff_cap: String,
    /// Shortens each pause by up to a half, at random. Default true.
    pub jitter: Option<bool>,
}

/// Either a function or a topic of this namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Destination {
    pub function: Option<FunctionRef>,
    pub topic: Option<TopicRef>,
}

/// A topic of this namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct TopicRef {
    /// Only `statestore`, which is the default.
    pub message_queue_type: String,
    /// The topic's name.
    pub topic: String,
}

impl InvocationConfig {
    pub fn max_attempts(&self) -> u32 {
        positive_or(self.retry.max_attempts, 3)
    }

    pub fn backoff_base(&self) -> Duration {
        duration::parse(&self.retry.backoff_base).unwrap_or(Duration::from_secs(1))
    }

    pub fn backoff_cap(&self) -> Duration {
        let default = Duration::from_mins(5).max(self.backoff_base());
        duration::parse(&self.retry.backoff_cap).unwrap_or(default)
    }

    pub fn max_age(&self) -> Duration {
        duration::parse(&self.max_age).unwrap_or(Duration::from_hours(6))
    }

    /// The functions that `onSuccess` and `onFailure` name.
    pub fn destination_functions(&self) -> impl Iterator<Item = &FunctionRef> {
        self.on_success.iter().chain(&self.on_failure).flat_map(|it| &it.function)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        not_negative("spec.invocation.retry.maxAttempts", self.retry.max_attempts)?;
        validate_duration("retry.backoffBase", &self.retry.backoff_base)?;
        validate_duration("retry.backoffCap", &self.retry.backoff_cap)?;
        validate_duration("maxAge", &self.max_age)?;
        let destinations = [("onSuccess", &self.on_success), ("onFailure", &self.on_failure)];
        destinations.into_iter().try_for_each(|(field, destination)| {
            destination.iter().try_for_each(|it| it.validate(&format!("spec.invocation.{field}")))
        })
    }
}

fn validate_duration(field: &str, text: &str) -> Checked {
    let is_in_range = |time| (Duration::from_millis(1)..=MAX_AGE).contains(&time);
    require(
        text.is_empty() || duration::parse(text).is_some_and(is_in_range),
        format_args!("spec.invocation.{field}"),
        format_args!("{text:?} is not a duration from 1ms to 168h, such as 30s or 1h30m"),
    )
}

impl Destination {
    fn validate(&self, field: &str) -> Checked {
        match (&self.function, &self.topic) {
            (Some(function), None) => {
                let is_by_name = function.type_ == FunctionRefType::Name;
                require(is_by_name, format_args!("{field}.function.type"), "must be name")?;
                function.validate_name(&format!("{field}.function"))
            }
            (None, Some(TopicRef { message_queue_type: type_, topic })) => {
                require(
                    type_.is_empty() || type_.eq_ignore_ascii_case(STATESTORE),
                    format_args!("{field}.topic.messageQueueType"),
                    format_args!("must be {STATESTORE}, not {type_:?}"),
                )?;
                validate_topic(format_args!("{field}.topic.topic"), topic)
            }
            _ => Err(Invalid::new(field, "needs either function or topic")),
        }
    }
}
