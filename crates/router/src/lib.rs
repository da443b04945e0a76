//! Matches HTTP calls to triggers and proxies them to function pods.

pub mod table;
pub mod wire;
