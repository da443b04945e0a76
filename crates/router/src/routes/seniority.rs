//! Since when an object has had a path or a name, where tenants compete for those.
//!
//! An object's creation says nothing, since a tenant can edit an old one. So the leader writes a
//! condition whose message ends in what the object claims, and replaces it when that changes.
//! Tenants cannot write conditions, and every router reads the same time from them.

use fission_api::Status;
use jiff::Timestamp;

/// When the condition of this type began to record a claim that `is_claim` accepts.
pub fn since(status: &Status, type_: &str, is_claim: impl Fn(&str) -> bool) -> Option<Timestamp> {
    let condition = status.condition(type_)?;
    (condition.status == "True" && is_claim(&condition.message))
        .then_some(condition.last_transition_time.0)
}
