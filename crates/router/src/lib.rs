//! Matches HTTP calls to triggers, fires timers, and hands each call to the invoker.
//!
//! ```text
//! HTTPTriggers, Functions, RoutePolicies --routes--> route table
//!                                                    |
//! client --server, tls--> handler --auth, match------+--enforcer--> invoker --> function pod
//!                            +--mcp------------------+              ^  ^  ^
//! TimeTriggers --timers---------------------------------------------+  |  |
//! pods, limits --control_plane-----------------------------------------+  |
//! the leading executor <--executor_client---------------------------------+
//! ```
//!
//! `tenant_api` serves tenants on a port of its own. `events` passes asynchronous calls to
//! `eventing`, and makes its deliveries.
//!
//! Every replica serves all tenants. The leader also fires timers, runs `canaries`, writes the
//! conditions of triggers, and reconciles their Ingresses and HTTPRoutes (`ingress`). `app` wires
//! it all.

// To prove that the route table is `Send`, the compiler visits every type down to a pod's
// connection.
#![recursion_limit = "256"]

mod access_log;
pub mod app;
mod auth;
mod body;
mod caller;
mod canaries;
mod control_plane;
mod cors;
mod enforcer;
mod events;
mod executor_client;
mod handler;
mod ingress;
mod mcp;
mod routes;
mod server;
mod tenant_api;
mod timers;
mod tls;
