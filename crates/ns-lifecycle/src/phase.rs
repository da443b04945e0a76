//! A tenant's phases, and the one table of moves between them.

use std::fmt;

/// Where a tenant is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// It is a tenant, and no part has been called yet.
    Discovered,
    /// Some part is still adding it, or trying again.
    Registering,
    /// Every part has it.
    Active,
    /// Some part has failed, and waits for its retry.
    Failed,
    /// It has left. A failed removal stays here, and is retried.
    Deregistering,
    /// Every part has let it go. The record is dropped after a while.
    Removed,
}

impl Phase {
    /// Every phase.
    pub const ALL: [Self; 6] = [
        Self::Discovered,
        Self::Registering,
        Self::Active,
        Self::Failed,
        Self::Deregistering,
        Self::Removed,
    ];

    /// The transition table.
    pub fn may_become(self, next: Self) -> bool {
        use Phase::*;
        match self {
            Discovered => matches!(next, Registering | Deregistering),
            Registering => matches!(next, Active | Failed | Deregistering),
            Active => matches!(next, Registering | Failed | Deregistering),
            Failed => matches!(next, Registering | Active | Deregistering),
            Deregistering => matches!(next, Removed | Discovered),
            Removed => matches!(next, Discovered),
        }
    }

    /// Whether the namespace is a tenant now, rather than leaving or gone.
    pub fn is_tenant(self) -> bool {
        !matches!(self, Self::Deregistering | Self::Removed)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
