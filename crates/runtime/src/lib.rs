//! The process runtime that every server shares: settings, the Kubernetes client, probes, metrics,
//! gRPC status, leader election and shutdown.
//!
//! ```text
//! flags, env --> Settings --> main --> Server --> the component's `run`
//!                                        |
//!   Namespaces ------------------> NamespaceManager --+
//!   ConfigMap fissile-tenants ---> TenantConfigs -----+--> gRPC Status (:9090)
//!   Leases ----------------------> Election ----------+    probes, metrics (:8080)
//!   control plane Pods ----------> Peers -------------+
//! ```
//!
//! A component passes its `run` function to [`main`], creates its caches and subscribers from the
//! [`Server`], and calls [`Server::serve`]. A server without a tenant lifecycle, such as
//! storagesvc, uses [`Standalone`].

mod admin;
mod admission_lag;
mod auth;
mod client;
mod election;
mod grpc;
pub mod hmac;
pub mod metering;
pub mod metrics;
mod peer_pool;
mod peers;
mod readiness;
mod server;
pub mod settings;
mod standalone;
pub mod status;
mod stored;
mod tenant_condition;
pub mod tenant_config;
mod token_cache;
mod usage;

pub use auth::{is_port_forward, review_token, service_account};
pub use client::client_of;
pub use election::{Election, LeaderGuard, OnLapse, Term};
pub use metrics::Metrics;
pub use model::Fault;
pub use peer_pool::PeerPool;
pub use peers::{Component, Connection, Peer, Peers, until_unresponsive};
pub use readiness::Blocker;
pub use server::{Server, main, run_process};
pub use standalone::Standalone;
pub use stored::{Stored, ignore_conflict_or_gone, is_conflict_or_gone};
pub use tenant_condition::{FISSION_READY, message_with_instance};
pub use token_cache::{ReviewError, TokenCache, TokenCacheLimits};
pub use usage::Usage;
