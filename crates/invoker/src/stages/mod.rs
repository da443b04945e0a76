//! One file for each stage of a call. `pipeline.rs` has their order.

// An `Outcome` is returned once per call, and boxing it would cost an allocation.
#![allow(clippy::result_large_err)]

pub mod acquire;
pub mod admit;
pub mod failover;
pub mod observe;
pub mod rewrite;
pub mod send;
