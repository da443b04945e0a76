//! The HTTP client for function pods: the connection pool, one exchange, and the relay of its
//! response. Nothing here chooses a pod.

mod client;
mod connection;
mod exchange;
mod http1;
mod http2;
mod pool;
mod relay;
#[cfg(test)]
mod tests;
mod time_limit;
pub mod tunnel;
mod upload;

pub use client::{CONNECT_TIMEOUT, ConnectError, ProbeResult, SendError, Upstream};
pub use exchange::Guard;
pub use http2::Deadlines;
pub use time_limit::TimeLimit;
