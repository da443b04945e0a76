//! What a route calls, and how.

use std::sync::Arc;

use invoker::Callee;
use jiff::Timestamp;
use route_table::Rule;
use runtime::Fault;

use super::policies::Guard;
use crate::cors::Cors;

pub struct Target {
    pub tenant: Arc<str>,
    /// When its trigger was created.
    pub created: Timestamp,
    /// Only a protected route stays in the table with a fault, so that no other route gets its calls.
    pub callee: Result<Callee, Box<Fault>>,
    pub guard: Option<Box<Guard>>,
    pub rule: Arc<Rule>,
    pub keep_prefix: bool,
    pub is_async: bool,
    pub cors: Option<Arc<Cors>>,
}

impl Target {
    pub fn is_protected(&self) -> bool {
        self.guard.as_deref().is_some_and(Guard::is_protected)
    }

    /// Why it serves no call.
    pub fn fault(&self) -> Option<&Fault> {
        let closed = self.guard.as_ref().and_then(|guard| guard.policy.as_ref().err());
        closed.or(self.callee.as_ref().err().map(Box::as_ref))
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let has_same_callee = match (&self.callee, &other.callee) {
            (Ok(own), Ok(other)) => own.is_same(other),
            (own, other) => own.as_ref().err() == other.as_ref().err(),
        };
        let has_same_guard = match (&self.guard, &other.guard) {
            (Some(own), Some(other)) => own.is_same(other),
            (own, other) => own.is_none() && other.is_none(),
        };
        (&self.rule, self.keep_prefix, &self.cors) == (&other.rule, other.keep_prefix, &other.cors)
            && (self.is_async, self.created) == (other.is_async, other.created)
            && has_same_callee
            && has_same_guard
    }
}
