//! Matches HTTP calls to triggers, and proxies them to function pods.
//!
//! ```text
//! HTTPTriggers, Functions --routes--> table --proxy--> gate --wire--> function pod
//!                                                       |
//!                              pods --supply--> slots <-+--link--> the leading executor
//! ```

pub mod app;
mod gate;
mod link;
mod proxy;
mod routes;
mod supply;
pub mod table;
pub mod wire;
