//! All that is known of one tenant.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::part::{Operation, Part, PartId};
use crate::{PartState, Phase, Scope, Tenant};

pub(super) struct Record {
    pub scope: Scope,
    pub phase: Phase,
    /// Changes with each arrival and departure, so that results from before it can be told apart.
    pub round: u64,
    pub parts: Vec<Part>,
    /// A re-created namespace, which starts once this one has been removed.
    pub successor: Option<Tenant>,
    pub expires_at: Option<Instant>,
    /// This record's entry among the machine's timers.
    pub timer: Option<Instant>,
}

impl Record {
    pub fn new(tenant: Tenant, phase: Phase, parts: impl Iterator<Item = PartId>) -> Self {
        let scope = Scope {
            tenant,
            deleted: false,
            ends_on_leaving: CancellationToken::new(),
            ends_on_removal: CancellationToken::new(),
        };
        if !phase.is_tenant() {
            scope.ends_on_leaving.cancel();
        }
        let parts = parts.map(Part::new).collect();
        Self { scope, phase, round: 0, parts, successor: None, expires_at: None, timer: None }
    }

    pub fn part(&mut self, id: PartId) -> Option<&mut Part> {
        self.parts.iter_mut().find(|part| part.id == id)
    }

    pub fn begin_round(&mut self, operation: Operation) {
        self.round += 1;
        self.parts.iter_mut().for_each(|part| part.begin(operation));
    }

    pub fn renew_scope(&mut self, tenant: Tenant) {
        self.scope.tenant = tenant;
        self.scope.deleted = false;
        self.scope.ends_on_leaving = CancellationToken::new();
        if self.scope.ends_on_removal.is_cancelled() {
            self.scope.ends_on_removal = CancellationToken::new();
        }
        self.expires_at = None;
    }

    /// The next phase that the parts' states call for.
    pub fn next_phase(&self) -> Option<Phase> {
        let all = |state| self.parts.iter().all(|part| part.state == state);
        let any = |state| self.parts.iter().any(|part| part.state == state);
        let next = match self.phase {
            Phase::Discovered if any(PartState::Pending) && all(PartState::Pending) => return None,
            Phase::Discovered => Phase::Registering,
            Phase::Deregistering if all(PartState::Removed) => Phase::Removed,
            Phase::Deregistering | Phase::Removed => return None,
            _ if any(PartState::Failed) => Phase::Failed,
            _ if all(PartState::Active) => Phase::Active,
            _ => Phase::Registering,
        };
        (next != self.phase).then_some(next)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.parts.iter().filter_map(|part| part.retry_at).chain(self.expires_at).min()
    }
}
