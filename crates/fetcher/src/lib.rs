//! The sidecar that puts a function's code, Secrets and ConfigMaps into its pod, and then has the
//! environment's server load it. It also carries out the steps of a [`build`]. The `loading`
//! crate defines both requests.
//!
//! One runs in every warm pod, so it holds nothing while idle: clients, TLS roots and threads are
//! made for each load.

mod admission;
mod api;
mod archive;
pub mod build;
mod client;
mod disk;
mod download;
mod drain;
mod loader;
mod mounts;
mod package;
mod runtime;
mod server;
mod settings;
mod storage;
#[cfg(test)]
mod testing;
mod unzip;
mod url;

pub use server::{listen, serve};
pub use settings::{BadSetting, Settings};
