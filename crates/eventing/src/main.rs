//! `eventing` stores asynchronous calls, and delivers each at least once through a router.
//!
//! It owns the event store, and the conditions of MessageQueueTriggers, KubernetesWatchTriggers
//! and durable TimeTriggers.
//!
//! ```text
//! routers --gRPC Events--> service ---+                       +--> attempt --gRPC--> a router
//! watches, timers --> triggers -------+--> store --wakeup--> delivery
//!                                          ^   |              +--> outcome (retry, result,
//!                                          |   +--> census --> metrics |     dead letter, destination)
//!                                          +---------------------------+
//! ```
//!
//! Every replica accepts and delivers calls. Only the leader runs [`triggers`]. The store also
//! keeps the [`usage`] records that the other servers send.

mod app;
mod census;
mod cloud_event;
mod delivery;
mod metrics;
mod policy;
mod service;
mod storage;
mod tenants;
mod triggers;
mod usage;

use std::process::ExitCode;

use runtime::{Component, settings};

/// glibc never returns the memory of a burst of large bodies.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let app::Arguments { common, storage, usage, command } = settings::parse();
    match command {
        Some(command) => storage.perform(command),
        None => runtime::main(Component::Eventing, common, async |server| {
            app::run(server, storage, usage).await
        }),
    }
}
