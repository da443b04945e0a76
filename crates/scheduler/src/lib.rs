//! Decides which function pods start, load, get slots and go. It has no I/O, task, lock or clock.
//!
//! ```text
//! routers' reports --+                         +--> assignments, for routers
//! cache changes -----+--> Event --> Scheduler -+--> tasks: claim, load, patch, delete, scale
//! finished tasks ----+               |         +--> outcomes, for conditions
//! the time ----------+               v
//!                              Caches (read only)
//! ```
//!
//! The executor and the simulation both call [`Scheduler::handle`], and perform the [`Effect`]s that
//! it returns.
//!
//! - `function/` holds one function in use. `function/state.rs` is its transition table.
//! - `function/snapshot.rs` chooses between a function's current code and the last code that loaded.
//! - `start/` takes one pod from the queue of cold starts to a loaded function. `start/state.rs` is
//!   its transition table.
//! - The `slots` crate decides how many pool pods a function needs, and which router may call them.
//! - [`quota`] divides a tenant's limit `pods`, and `start_rates.rs` applies `startsPerSecond`.
//! - [`sleep`] decides when a pool sleeps.

mod caches;
mod change;
mod context;
mod effect;
mod event;
mod function;
mod nodes;
pub mod quota;
mod scheduler;
pub mod sleep;
mod start;
mod start_rates;

pub use caches::{
    Caches, Code, Deployment, Function, FunctionLookup, FunctionSpec, Revision, Rollout,
    TenantState, Unresolved,
};
pub use change::Change;
pub use effect::{Effect, Grace, Outcome, PodPatch, Retry, StartError, Task, TaskId, TaskResult};
pub use event::{Event, Now, RouterEvent};
pub use scheduler::Scheduler;
