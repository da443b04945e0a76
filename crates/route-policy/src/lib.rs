//! Decides whether a RoutePolicy admits a request. It has no Kubernetes client.
//!
//! ```text
//! RoutePolicySpec --> Rules --> Policy::admit: address, key or token, claims, body size, rate
//!                                  |                      |                         |
//!                       Admitted, or Denial     Issuer --OIDC--> keys          BoundedMap
//! ```
//!
//! [`Rules`] are the checked spec, and cost only memory. A [`Policy`] adds what lasts between
//! requests: token buckets, verified tokens and an issuer's keys. Callers choose how many buckets
//! and tokens there are, so both live in maps that share a bounded [`Budget`].

mod addresses;
mod bounded_map;
mod denial;
mod issuer;
mod key_set;
mod policy;
mod rules;
#[cfg(test)]
mod tests;
mod tokens;

pub use addresses::AddressRanges;
pub use bounded_map::Budget;
pub use denial::Denial;
pub use issuer::Issuers;
pub use policy::{API_KEY, Admitted, Policy, Shared};
pub use rules::Rules;
