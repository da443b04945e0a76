//! What every server shares: settings, logs, metrics, gRPC status, the Lease and shutdown.

mod admin;
mod auth;
mod client;
mod election;
mod grpc;
mod metrics;
mod peers;
pub mod policy;
mod readiness;
mod server;
pub mod settings;
pub mod status;
mod stored;
mod tenant_condition;

pub use election::{Election, Leading, Term};
pub use metrics::Metrics;
pub use peers::{Component, Connection, Peer, Peers};
pub use readiness::Blocker;
pub use server::{Server, main};
pub use stored::{Fault, Stored};
pub use tenant_condition::{FISSION_READY, signed_message};
