//! Fission's `fission.io/v1` resources, and RoutePolicy: types, defaults, validation and label names. No I/O.
//!
//! ```text
//! API server JSON --> drop blanks --> Object<Spec> --> validate --> Ok, or Invalid
//!                                            |
//!                                  schema (in tests) --> the chart's CRDs
//! ```
//!
//! Tenants write these objects, so reading one never fails on its `spec` or `status`: see
//! [`Object`]. An absent field, `null`, `""` and `{}` all read alike. A spec's fields hold what was
//! written, and its methods apply the defaults.
//!
//! The doc comments on the specs' fields are also the descriptions in the chart's CRDs. After
//! changing a type, regenerate those with `UPDATE_CRDS=1 cargo test -p fission-api`.

mod alias;
mod canary;
pub mod conditions;
mod configs;
#[cfg(test)]
mod crds;
mod environment;
mod function;
mod http_trigger;
mod ignored;
mod ingress;
mod invalid;
mod invocation;
pub mod labels;
mod lenient;
mod message_queue_trigger;
mod object;
mod oci;
mod package;
mod provisioned;
mod route_policy;
mod rules;
mod time_trigger;
mod tool;
mod version;
mod watch_trigger;

pub use alias::{AliasSpec, HistoryEntry};
pub use canary::{CanarySpec, CanaryState};
pub use configs::{ConfigKind, ConfigReference, VariableSource};
pub use environment::{Builder, EnvironmentSpec, FunctionsPerContainer, Runtime};
pub use function::{
    ExecutionStrategy, FunctionPackage, FunctionSpec, InvokeStrategy, PackageRef, StrategyType,
    Streaming, StreamingProtocol,
};
pub use http_trigger::{
    FunctionRef, FunctionRefType, HttpTriggerSpec, InvocationMode, Method, TriggerPath,
};
pub use ignored::describe_ignored;
pub use ingress::{CorsConfig, Gateway, IngressConfig, ParentRef, RouteConfig, RouteProvider};
pub use invalid::Invalid;
pub use invocation::{Destination, InvocationConfig, Retry, TopicRef};
pub use message_queue_trigger::{
    INSTALL_KAFKA_SECRET, MessageQueueTriggerSpec, STATESTORE, scheduling_of, validate_topic,
};
pub use model::ExecutorType;
pub use object::{BuildStatus, Object, Reference, Spec, Status};
pub use oci::{ImageReference, OciArchive, PullSecret, canonical_registry, is_digest};
pub use package::{Archive, ArchiveType, Checksum, Content, MAX_LITERAL_BYTES, PackageSpec};
pub use provisioned::{ProvisionedConcurrency, Window};
pub use route_policy::{ApiKey, DEFAULT_POLICY, Jwt, RateLimit, RateLimitKey, RoutePolicySpec};
pub use time_trigger::TimeTriggerSpec;
pub use tool::Tool;
pub use version::{
    UNVERSIONED_FIELDS, VersionSpec, Versioning, VersioningMode, sequence_in, version_name,
};
pub use watch_trigger::WatchTriggerSpec;

pub const GROUP: &str = "fission.io";
pub const VERSION: &str = "v1";
/// Fission puts it on every Function, and removes it only in namespaces that it still serves.
pub const FISSION_FINALIZER: &str = "fission.io/function-cleanup";

pub type Environment = Object<EnvironmentSpec>;
pub type Package = Object<PackageSpec>;
pub type Function = Object<FunctionSpec>;
pub type FunctionVersion = Object<VersionSpec>;
pub type FunctionAlias = Object<AliasSpec>;
pub type CanaryConfig = Object<CanarySpec>;
pub type HttpTrigger = Object<HttpTriggerSpec>;
pub type RoutePolicy = Object<RoutePolicySpec>;
pub type TimeTrigger = Object<TimeTriggerSpec>;
pub type MessageQueueTrigger = Object<MessageQueueTriggerSpec>;
pub type WatchTrigger = Object<WatchTriggerSpec>;
