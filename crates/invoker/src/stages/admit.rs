//! Applies the tenant's suspension, and its limits `callsInFlight` and `callsPerSecond`.

use std::sync::Arc;

use super::observe::CallRecord;
use crate::{Invocation, Outcome, limiter::Permit};

/// The call counts as in flight until the last clone of its permit is dropped.
pub fn within_tenant_limits(
    call: &Invocation<'_>,
    record: &CallRecord<'_>,
) -> Result<Arc<Permit>, Outcome> {
    call.function
        .queue
        .tenant
        .admit(record.began.into_std())
        .map(Arc::new)
        .map_err(Outcome::Rejected)
}
