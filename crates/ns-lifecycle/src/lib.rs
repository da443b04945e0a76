//! Turns Kubernetes namespaces into tenants, and tells subscribers when they come and go.
//!
//! ```text
//! Namespaces --watch--> Discovery --> state machine --> add / resync / remove --> subscribers
//!                                          |                                         |
//!                                      snapshots          your Caches --drift--> Subscription
//! ```
//!
//! - A [`Discovery`] says which namespaces are tenants: those with a label, and a static list.
//! - A [`NamespaceSubscriber`] is one named controller in your operator, called a "part" in status
//!   types. The [`NamespaceManager`] runs subscribers in parallel, never overlaps two calls to one
//!   subscriber for one tenant, and retries only the subscriber that failed, with backoff.
//! - A tenant's [`Phase`] is derived from its subscribers' states. [`TenantStatus`] is a detached
//!   snapshot.
//! - [`Watches`] makes [`Cache`]s: one watch per kind, indexed by namespace.
//!
//! An idle tenant costs memory only: it has no task, timer or connection of its own.
//!
//! ```no_run
//! use std::sync::Arc;
//! use ns_lifecycle::{Discovery, NamespaceManager, NamespaceSubscriber, Scope, Settings};
//! use ns_lifecycle::{WatchScope, Watches, async_trait};
//!
//! struct Greeter;
//!
//! #[async_trait]
//! impl NamespaceSubscriber for Greeter {
//!     async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
//!         println!("hello, {}", scope.namespace());
//!         Ok(())
//!     }
//!     async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
//!         self.add(scope).await
//!     }
//!     async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
//!         println!("goodbye, {}", scope.namespace());
//!         Ok(())
//!     }
//! }
//!
//! # async fn run() -> anyhow::Result<()> {
//! let watches = Watches::new(kube::Client::try_default().await?, WatchScope::Cluster);
//! let discovery = Discovery::default().with_selector("example.com/tenant=true".parse()?);
//! let manager = NamespaceManager::new(&watches, discovery, Settings::default());
//! let _subscription = manager.subscribe("greeter", Arc::new(Greeter));
//! manager.run().await;
//! # Ok(()) }
//! ```
//!
//! `examples/welcome.rs` is a whole operator, with drift repair and clean-up after an outage.
#![warn(missing_docs)]

mod backoff;
mod discovery;
mod dispatch;
mod machine;
mod manager;
mod name;
mod phase;
mod placement;
mod queue;
mod selector;
mod settings;
mod status;
mod subscriber;
mod watch;

pub use async_trait::async_trait;

pub use backoff::Backoff;
pub use discovery::{Discovery, NamespaceView};
pub use dispatch::Changes;
pub use manager::{NamespaceManager, Subscription};
pub use name::{InvalidName, NamespaceList, NamespaceName};
pub use phase::Phase;
pub use placement::Placement;
pub use queue::KeyQueue;
pub use selector::{InvalidSelector, LabelSelector};
pub use settings::{RemovalStrategy, Settings, UnknownChoice, WatchScope};
pub use status::{PartLoad, PartState, PartStatus, TenantStatus};
pub use subscriber::{NamespaceSubscriber, Scope, Tenant};
pub use watch::{Cache, Change, Listener, WatchFailed, Watches, describe_error, needs_relist};
