//! The sidecar that puts a function's code, Secrets and ConfigMaps into its pod, and then tells the
//! runtime to load it. It also runs the steps of a [`build`]. The `fetcher-api` crate defines both
//! protocols.
//!
//! ```text
//! executor --signed Load--> server --> loader --> admission (may this pod take the load?)
//!                                        |
//!      API server, storagesvc, URL ----> +--> package, archive --> /userfunc
//!      a registry ---------------------> +--> oci ---------------> /userfunc
//!      API server ---------------------> +--> mounts ------------> /secrets, /configs
//!                                        |
//!                                        +--> runtime (specialize)
//! ```
//!
//! It also forwards the function's requests to the tenant API.
//!
//! A fetcher runs in every warm pod, so it holds nothing while idle: clients, TLS roots and threads
//! are created for each load.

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
mod oci;
mod package;
mod runtime;
mod server;
mod settings;
mod storage;
mod tenant_api;
#[cfg(test)]
mod testing;
mod unpack;
mod unzip;
mod url;

pub use server::{listen, serve};
pub use settings::{BadSetting, Settings};
