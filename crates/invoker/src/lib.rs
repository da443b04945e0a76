//! Calls a function: limits, slots, the choice of a pod, and the proxy. It has no Kubernetes client.
//!
//! ```text
//! HTTP route  --+                 rewrite, observe, admit,
//! direct route -+--> Invocation --> acquire a slot, send  --> Outcome
//! timer, tool --+                        |          |
//! stored call --+            FunctionLimiter     Upstream --> function pod
//!                               ^       |
//!               pods, assignments       reports
//!                               |       v
//!                   the server that embeds it (ControlPlane)
//! ```
//!
//! - `pipeline.rs` lists the stages of a call, in order. Each stage is a file in `stages/`.
//! - [`limiter`] decides which call gets which pod. It has no I/O and no clock, so the simulation
//!   runs it too.
//! - `registry/` puts each limiter behind a lock, and wakes the calls that wait.
//! - `upstream/` speaks HTTP/1 and HTTP/2 to pods, over pooled connections.

mod failure;
mod function;
pub mod grpc;
mod headers;
mod identity;
mod invocation;
pub mod limiter;
mod pipeline;
mod registry;
mod request_id;
mod split;
mod stages;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod upstream;

pub use failure::Failure;
pub use function::{CallTimeout, Function, FunctionConfig, VersionOf};
pub use headers::vary_by_origin;
pub use identity::Identity;
pub use invocation::{Invocation, Outcome, Principal, Source};
pub use pipeline::{MAX_ATTEMPTS, invoke};
pub use registry::{CallStats, CallUsage, ControlPlane, Invoker, PROBE_TIMEOUT};
pub use request_id::RequestId;
pub use split::{CallCounts, Callee, Split};
pub use stages::rewrite::{
    UpstreamPath, request_host, request_to_store, response as finish_response,
};
pub use upstream::{CONNECT_TIMEOUT, tunnel::Tunnel};

/// The maximum size of a request's or a response's first line and headers.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The maximum number of headers in a message. A request gains about ten on its way to the pod.
pub const MAX_HEADERS: usize = 500;
/// The maximum size of a connection's read buffer, and of its write buffer.
pub const MAX_BUFFER_BYTES: usize = 128 * 1024;
