//! Reads a TimeTrigger. The router fires ordinary timers, and `eventing` fires durable ones.
//!
//! ```text
//! TimeTriggerSpec, metadata --> TimerSpec --> Cron::next --> the time of each tick
//! ProvisionedConcurrency --> Provisioning --> the pods to keep now, and until when
//! ```
//!
//! The windows of `provisionedConcurrency` are here too, because they open on a cron schedule.

mod cron;
mod provisioning;

use fission_api::{Invalid, TimeTriggerSpec, conditions::reasons};
use http::{Method, uri::PathAndQuery};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::Fault;

pub use cron::Cron;
pub use provisioning::Provisioning;

const DELIVERY: &str = "fissile.io/delivery";

#[derive(Clone, Debug, PartialEq)]
pub struct TimerSpec {
    pub cron: Cron,
    /// The name and weight of each target Function.
    pub functions: Vec<(String, u32)>,
    pub method: Method,
    pub target: PathAndQuery,
    /// Each tick is stored as an asynchronous call.
    pub is_durable: bool,
}

/// The value of the annotation `fissile.io/delivery`, unless it is absent or blank.
pub fn delivery(metadata: &ObjectMeta) -> Option<&str> {
    Some(metadata.annotations.as_ref()?.get(DELIVERY)?.trim()).filter(|text| !text.is_empty())
}

pub fn is_durable(metadata: &ObjectMeta) -> Result<bool, Invalid> {
    match delivery(metadata) {
        Some(other) if !other.eq_ignore_ascii_case("durable") => {
            Err(Invalid::new(DELIVERY, format_args!("must be durable, not {other:?}")))
        }
        delivery => Ok(delivery.is_some()),
    }
}

impl TimerSpec {
    pub fn of(spec: &TimeTriggerSpec, metadata: &ObjectMeta) -> Result<Self, Fault> {
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let cron = Cron::parse(&spec.cron, created)
            .map_err(|cause| Fault::new(reasons::INVALID_CRON, Invalid::new("spec.cron", cause)))?;
        spec.validate()?;
        let is_durable = is_durable(metadata)?;
        let method = spec.method().to_ascii_uppercase();
        Ok(Self {
            cron,
            functions: spec.function_ref.owned_targets(),
            method: method.parse().map_err(|error| Invalid::new("spec.method", error))?,
            target: spec.path().parse().map_err(|error| Invalid::new("spec.subpath", error))?,
            is_durable,
        })
    }
}
