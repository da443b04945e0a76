//! The buildermgr builds a Package's source into a deployment archive, one Job per build.
//!
//! It owns the build Jobs, the builder's service account, the status of Packages and the
//! `BuilderReady` condition of Environments. It also removes Fission's finalizer from Functions.
//!
//! ```text
//! watches --> caches --> controllers::packages, which reconciles one tenant at a time:
//!
//! Package, Environment --> plan --+-- nothing to build --------------------+
//!                                 +-- waiting --> build_queue -------------+--> status --> Package
//!                                 +-- running --> job --> progress, logs --+
//! ```
//!
//! A Package's status holds the [`record`] of the latest build, so a new leader resumes from the
//! cluster's state alone. Every replica fills the caches, and only the leader runs [`controllers`].

mod app;
mod build_queue;
mod build_time;
mod caches;
mod controllers;
mod environment;
mod function;
mod job;
mod logs;
mod metrics;
mod package;
mod plan;
mod progress;
mod record;
mod status;

use std::process::ExitCode;

use runtime::{Component, settings};

fn main() -> ExitCode {
    let app::Arguments { common, builds } = settings::parse();
    runtime::main(Component::Buildermgr, common, async |server| app::run(server, builds).await)
}
