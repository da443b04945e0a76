//! Plain types that the servers share with the crates that have no Kubernetes client.
//!
//! ```text
//! Pod --workload--> FunctionPod --> scheduler, invoker
//!                   any check   --> Fault --> DesiredCondition --fission-api--> status.conditions
//! ```
//!
//! This crate holds data and small predicates. It does no I/O and reads no clock.

mod condition;
pub mod duration;
pub mod events;
mod function;
mod limit;
mod load_record;
mod pod;
pub mod quantity;
mod rate;
pub mod reasons;
mod weights;

pub use condition::{DesiredCondition, Fault};
pub use function::{ExecutorType, FunctionKey, Protocol, split_qualifier};
pub use limit::Limit;
pub use load_record::{LoadRecord, LoadState};
pub use pod::{FunctionPod, HostedFunction, PodId};
pub use rate::{Rate, TokenBucket};
pub use weights::pick_weighted;
