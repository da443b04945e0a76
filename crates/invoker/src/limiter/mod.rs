//! Decides which call may run, and on which pod. No I/O and no clock.

pub mod endpoints;
mod function;
mod tenant;

pub use function::{
    Endpoint, FALL_BACK_AFTER, FunctionLimiter, FunctionLimits, REPORT_INTERVAL, Wakeups,
};
pub use tenant::{Permit, TenantLimiter, TenantLimits};
