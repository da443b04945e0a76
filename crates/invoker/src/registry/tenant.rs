//! One tenant's limiter and call metrics. Also reports which limits the tenant has reached.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use model::Limit;
use tokio::time::sleep;

use super::{Invoker, call_metrics::CallMetrics};
use crate::{
    Failure,
    limiter::{Permit, TenantLimiter, TenantLimits},
};

/// A limit counts as reached until it has rejected no call for at least this long.
const COOL_DOWN: Duration = Duration::from_secs(5);

const NOT_REACHED: u8 = 0;
const COOLING_DOWN: u8 = 1;
const REJECTING: u8 = 2;

/// A tenant's state, which lives as long as the tenant has a registered function.
pub struct Tenant {
    pub name: Arc<str>,
    pub calls: CallMetrics,
    limiter: TenantLimiter,
    /// `NOT_REACHED`, `COOLING_DOWN` or `REJECTING`, for each of the three limits on calls.
    reached: [AtomicU8; 3],
    invoker: Arc<Invoker>,
}

impl Tenant {
    pub(super) fn new(name: Arc<str>, invoker: Arc<Invoker>) -> Self {
        let (calls, limiter, reached) = Default::default();
        Self { name, calls, limiter, reached, invoker }
    }

    pub fn admit(self: &Arc<Self>, now: Instant) -> Result<Permit, Failure> {
        self.limiter.admit(self.limits(), now).inspect_err(|failure| self.report(*failure))
    }

    pub(super) fn enqueue(self: &Arc<Self>) -> Result<Permit, Failure> {
        self.limiter.enqueue(self.limits()).inspect_err(|failure| self.report(*failure))
    }

    pub(super) fn usage(&self, limit: Limit) -> usize {
        match limit {
            Limit::QueuedCalls => self.limiter.queued_calls() as usize,
            _ => self.limiter.calls_in_flight() as usize,
        }
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.limits().suspended
    }

    fn limits(&self) -> TenantLimits {
        self.invoker.control_plane.tenant_limits(&self.name)
    }

    fn state_of(&self, limit: Limit) -> &AtomicU8 {
        &self.reached[match limit {
            Limit::QueuedCalls => 1,
            Limit::CallsPerSecond => 2,
            _ => 0,
        }]
    }

    /// Reports a reached limit. Only the first rejection in a series touches state that tenants
    /// share.
    fn report(self: &Arc<Self>, failure: Failure) {
        if let Failure::OverLimit(limit) = failure
            && self.state_of(limit).swap(REJECTING, SeqCst) == NOT_REACHED
        {
            tokio::spawn(self.clone().report_until_cooled_down(limit));
        }
    }

    async fn report_until_cooled_down(self: Arc<Self>, limit: Limit) {
        let change =
            |from, to| self.state_of(limit).compare_exchange(from, to, SeqCst, SeqCst).is_ok();
        let report =
            |reached| self.invoker.control_plane.set_limit_reached(&self.name, limit, reached);
        loop {
            report(true);
            while change(REJECTING, COOLING_DOWN) {
                sleep(COOL_DOWN).await;
            }
            report(false);
            if change(COOLING_DOWN, NOT_REACHED) {
                return;
            }
        }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.invoker.tenants.remove_if(&self.name, |_, tenant| tenant.strong_count() == 0);
    }
}
