//! The harness for `tests/cluster`, which test the installed chart from inside `dev/cluster exec`.
//!
//! ```text
//! test --> Cluster (lock, helm) --> Namespace --> Function --> API server
//!   |                                                              |
//!   +-- Call --> router --> test-runtime pod <-- control plane <---+
//!   +<------------ Echo ----------+
//! ```
//!
//! A test locks the install with [`Cluster::shared`] or [`Cluster::exclusive`], creates its own
//! [`Namespace`]s, and deploys [`Function`]s there. They run on `test-runtime`, which answers each
//! call with an [`Echo`].

mod admission;
pub mod api;
mod archive;
mod audit;
pub mod build;
mod call;
mod collector;
pub mod command;
mod control_plane;
mod echo;
mod events;
mod executor;
mod function;
pub mod golden;
pub mod grpc;
mod held;
mod image;
mod inbox;
mod install;
mod issuer;
mod metrics;
mod namespace;
mod nginx;
mod node;
mod plugin;
mod pod;
mod policy;
mod prometheus;
mod registry;
mod release;
mod route_policy;
mod s3;
mod sleep;
pub mod storage;
mod storage_copy;
mod tls;
mod traffic;
mod wait;
mod witness;

pub use archive::{FileServer, literal, zip};
pub use audit::{Audit, AuditEntry};
pub use call::{Answer, Call};
pub use collector::Collector;
pub use control_plane::Component;
pub use echo::{CODE_VARIABLE, DELAY_LOAD, Echo, FAIL_TO_LOAD, RELAY, hex, sha256};
pub use events::{TENANT_API_AUDIENCE, TenantApi};
pub use executor::Executor;
pub use function::Function;
pub use held::HeldCall;
pub use image::RUNTIME_IMAGE;
pub use inbox::{Inbox, Received};
pub use install::{Cluster, Exclusive, is_inside_cluster, render};
pub use issuer::Issuer;
pub use metrics::{Levels, Metrics};
pub use namespace::{ENVIRONMENT, Namespace, unique};
pub use nginx::Nginx;
pub use node::{LostNode, Placement, node_count};
pub use plugin::plugin;
pub use pod::{Frozen, Pod};
pub use prometheus::Prometheus;
pub use registry::Registry;
pub use route_policy::api_keys;
pub use s3::S3Server;
pub use storage_copy::StorageCopy;
pub use tls::{Authority, Certificate};
pub use traffic::{Outcome, Report, Traffic};
pub use wait::{eventually, throughout, within};
pub use witness::Witness;

/// The gRPC service of `test-runtime`.
pub mod greeter {
    tonic::include_proto!("test");
}

/// The Helm release.
pub const RELEASE: &str = "fissile";
/// The namespace of the release.
pub const HOME: &str = "fission";
/// The address at which pods reach a test's own servers.
pub const NODE_IP: &str = "10.244.0.1";

/// Picks `full` under `FULL_SIZE=1`.
pub fn scaled<T>(quick: T, full: T) -> T {
    if std::env::var("FULL_SIZE").is_ok_and(|value| value == "1") { full } else { quick }
}

/// A variable that the test's `#[ignore]` names, so that `dev/cluster-test` runs it only if it is set.
pub fn required(variable: &str) -> anyhow::Result<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| anyhow::anyhow!("{variable} is not set"))
}

/// Whether Fission's own CRDs are installed, which refuse some things before Fissile can.
pub fn on_fissions_crds() -> bool {
    std::env::var_os("FISSION_CRDS").is_some_and(|folder| !folder.is_empty())
}

/// Like `assert_eq!`, but returns the error, so that it works inside [`eventually`].
#[macro_export]
macro_rules! ensure_eq {
    ($actual:expr, $expected:expr) => {
        match (&$actual, &$expected) {
            (actual, expected) => anyhow::ensure!(
                *actual == *expected,
                "{}:{}: {} is {actual:?}, not {expected:?}",
                file!(),
                line!(),
                stringify!($actual),
            ),
        }
    };
}
