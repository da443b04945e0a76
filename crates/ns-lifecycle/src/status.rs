//! Snapshots of how tenants are doing.

use std::{sync::Arc, time::Duration};

use crate::{Phase, Tenant};

/// One tenant at one moment, detached from the manager.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantStatus {
    /// Whom this is about.
    pub tenant: Tenant,
    /// Where it is in its life.
    pub phase: Phase,
    /// Its parts, sorted by name.
    pub parts: Vec<PartStatus>,
}

/// How one part is doing for one tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartStatus {
    /// The name under which the part subscribed.
    pub name: Arc<str>,
    /// Its state.
    pub state: PartState,
    /// Failed calls in a row.
    pub failures: u32,
    /// Why the last call failed. It stays while the retry runs, and goes with a success.
    pub last_error: Option<Arc<str>>,
    /// The time left until the next retry.
    pub retry_in: Option<Duration>,
}

/// The state of one part for one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartState {
    /// It waits for its turn to add the tenant.
    Pending,
    /// It is adding the tenant, or trying again.
    Registering,
    /// It has the tenant. A resync for drift does not change this.
    Active,
    /// Its last call failed, and will be retried.
    Failed,
    /// It is removing the tenant, or waits for its turn to.
    Removing,
    /// It has let the tenant go.
    Removed,
}

/// The work of one part, over all tenants.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartLoad {
    /// The name under which the part subscribed.
    pub name: Arc<str>,
    /// Tenants that wait for their turn.
    pub waiting: usize,
    /// Calls that have failed since it subscribed. Each leads to a retry.
    pub failures: u64,
}
