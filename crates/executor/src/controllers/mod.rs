//! Each controller reconciles one kind of thing, for one tenant at a time, while this replica leads.

pub mod conditions;
pub mod connectors;
pub mod network_policy;
pub mod tenant_ready;
pub mod usage;
pub mod versions;
pub mod workloads;
