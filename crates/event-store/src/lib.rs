//! The durable queue of asynchronous calls, and the usage records, on SQLite or PostgreSQL. It has
//! no Kubernetes client, and does not look into payloads.
//!
//! ```text
//! Store::enqueue, claim, ... --job--> writer --one transaction for many jobs--> Connection
//!                                       |                                      SQLite, PostgreSQL
//!                                       +-- after the commit: each job's result, and Wakeups
//! ```
//!
//! Every operation is written once, in SQL that both databases run. A transaction first locks the
//! rows of its tenants, so one tenant's operations never interleave, on any number of replicas.

mod backend;
mod calls;
mod dead_letters;
mod delivery;
mod schema;
mod sql;
mod sweep;
#[cfg(test)]
mod tests;
mod transaction;
mod transfer;
mod triggers;
mod usage;
mod writer;

use std::{sync::Arc, time::Duration};

use model::Limit;

pub use backend::{Backend, Postgres, Sqlite};
pub use calls::{Call, NewCall, Publication, State};
pub use dead_letters::{NewDeadLetter, Page, Selection};
pub use delivery::{Claim, Ending, FollowUp, LEASE, Lease};
pub use sweep::{Backlog, EVENT_AGE_EXCEEDED, MAX_AGE};
pub use transfer::move_to_postgres;
pub use triggers::{Object, Progress, Trigger};
pub use usage::{UsageKey, UsageRecord};
pub use writer::Store;

/// Milliseconds since 1970.
pub type Millis = i64;

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Rows are keyed by the UID, so a re-created namespace inherits nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant {
    pub uid: Arc<str>,
    pub name: Arc<str>,
}

/// What a tenant may keep in pending calls and dead letters. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    pub events: Option<u64>,
    /// Results have a second budget of this size.
    pub bytes: Option<u64>,
}

/// Says that a queue has a call that is due at this time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wakeup {
    pub tenant: Tenant,
    pub queue: String,
    pub due: Millis,
}

/// Hears of the commits of this replica and of the others. It must be quick.
pub trait Observer: Send + Sync + 'static {
    fn wake(&self, wakeup: Wakeup);
    /// Wakeups may have been lost, so the queues must be listed again.
    fn missed_wakeups(&self);
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the tenant is at its limit {0}")]
    OverQuota(Limit),
    #[error("the event store's disk is full")]
    DiskFull,
    /// A write that ends with this may still have been committed.
    #[error("the event store is unavailable: {0}")]
    Unavailable(String),
}

impl Error {
    fn unavailable(cause: impl Into<anyhow::Error>) -> Self {
        Self::Unavailable(format!("{:#}", cause.into()))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
