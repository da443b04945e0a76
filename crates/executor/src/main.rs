//! Runs function pods: warm pools, Deployments, cold starts, slots and reaping.
//!
//! ```text
//!                  +--> scheduling --> the `scheduler` crate --> effects --> pods, fetchers
//!                  |        ^  |                                    |
//! watches --> caches     routers' streams                        outcomes
//!                  |                                                v
//!                  +--> controllers --> Deployments, Services, HPAs, connectors, versions, conditions
//! ```
//!
//! - `app.rs` builds everything, and is the only file that sees the whole server.
//! - `scheduling/` feeds events to the scheduler, which decides about each function's pods.
//!   `effects/` does the I/O that the scheduler asks for.
//! - `controllers/` reconcile the objects and conditions of one tenant at a time.
//!
//! A standby keeps its caches warm and does nothing else.

mod app;
mod broker_triggers;
mod caches;
mod configs;
mod context;
mod controllers;
mod definition;
mod delay_queue;
mod effects;
mod kept_logs;
mod loads;
mod manifests;
mod metrics;
mod outcomes;
mod packages;
mod pod_time;
mod pools;
mod publishing;
mod quota;
mod relay;
mod revision;
mod scheduling;
mod settings;
mod sleep;
mod versions;
mod writes;

use std::process::ExitCode;

use runtime::Component;

fn main() -> ExitCode {
    let settings::Arguments { common, executor } = runtime::settings::parse();
    runtime::main(Component::Executor, common, async |server| app::run(server, executor).await)
}
