//! The limits that an operator can set for a tenant.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    CallsInFlight,
    QueuedCalls,
    CallsPerSecond,
    Pods,
    StartsPerSecond,
    ParallelBuilds,
    Routes,
    StoredBytes,
    QueuedEvents,
    QueuedEventBytes,
}

impl Limit {
    /// As the settings spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallsInFlight => "callsInFlight",
            Self::QueuedCalls => "queuedCalls",
            Self::CallsPerSecond => "callsPerSecond",
            Self::Pods => "pods",
            Self::StartsPerSecond => "startsPerSecond",
            Self::ParallelBuilds => "parallelBuilds",
            Self::Routes => "routes",
            Self::StoredBytes => "storedBytes",
            Self::QueuedEvents => "queuedEvents",
            Self::QueuedEventBytes => "queuedEventBytes",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
