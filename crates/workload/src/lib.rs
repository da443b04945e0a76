//! Builds and reconciles the Kubernetes objects that Fissile creates for tenants. The executor and
//! buildermgr share it.
//!
//! ```text
//! Environment, Function --> safety --> template + overlay --> desired object
//!                                                                   |
//!                        API server <-- create, replace -- Objects::ensure
//!                            |                                      ^
//!                            +-- watch --> Cache<OwnedObject> ------+
//!                            +-- watch --> Cache<FunctionPod>
//! ```
//!
//! - [`safety`] rejects overlays that would give a tenant access to the node or the fetcher's
//!   token.
//! - [`template`] builds pod specs, and [`overlay`] merges the tenant's and the operator's into
//!   them.
//! - [`Objects`] writes an object only when it differs from the cached one.
//! - [`Accounts`] reconciles each tenant's service account and role bindings.

mod accounts;
mod annotations;
mod inherited;
mod install;
pub mod keys;
mod objects;
pub mod overlay;
mod package;
mod pod;
mod pod_status;
pub mod safety;
pub mod settings;
pub mod template;
pub mod variables;

pub use accounts::{Accounts, BUILDER_ACCOUNT, FETCHER_ACCOUNT, RoleGrant};
pub use annotations::{
    FunctionAnnotations, Verify, annotation, named_policy, positive_annotation, protocol,
};
pub use inherited::Inherited;
pub use install::{Install, digest, object_name, sha256_hex};
pub use objects::{ApplyError, Kind, Objects, OwnedObject, delete_by_uid};
pub use package::{PackageSummary, content_digest};
pub use pod::watch_function_pods;
pub use pod_status::{has_ended, pod_creation_fault, pod_problem, unschedulable};
