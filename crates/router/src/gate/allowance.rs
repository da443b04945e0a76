//! One tenant's calls in this router, counted against its limits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use service::policy::{Limit, Policies};
use tokio::time::sleep;

use super::{Gates, calls::Calls};
use crate::wire::Failure;

/// Status names a limit until it has refused no call for at least this long.
const CALM: Duration = Duration::from_secs(5);

/// It lives for as long as the tenant has a gate.
pub struct Allowance {
    pub(super) tenant: Arc<str>,
    pub calls: Calls,
    gates: Arc<Gates>,
    in_flight: Arc<Meter>,
    queued: Arc<Meter>,
}

/// Counts as one call until it is dropped.
pub struct Counted(Arc<Meter>);

#[derive(Default)]
struct Meter {
    count: AtomicU32,
    /// One of the three values below.
    alarm: AtomicU8,
}

const UNREPORTED: u8 = 0;
const CALMING: u8 = 1;
const REFUSING: u8 = 2;

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, SeqCst);
    }
}

impl Meter {
    fn take(self: &Arc<Self>, most: Option<u32>) -> Option<Counted> {
        let one_more = |count| (count < most.unwrap_or(u32::MAX)).then(|| count + 1);
        self.count.fetch_update(SeqCst, SeqCst, one_more).ok().map(|_| Counted(self.clone()))
    }

    fn lower_alarm(&self, from: u8, to: u8) -> bool {
        self.alarm.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    /// Reports the limit as reached, and returns once it has reported the opposite.
    async fn report_until_calm(&self, report: impl Fn(bool)) {
        loop {
            report(true);
            while self.lower_alarm(REFUSING, CALMING) {
                sleep(CALM).await;
            }
            report(false);
            if self.lower_alarm(CALMING, UNREPORTED) {
                return;
            }
        }
    }
}

impl Allowance {
    pub(super) fn new(tenant: Arc<str>, gates: Arc<Gates>) -> Self {
        let (calls, in_flight, queued) = Default::default();
        Self { tenant, calls, gates, in_flight, queued }
    }

    /// Lets a call begin.
    pub fn admit(self: &Arc<Self>) -> Result<Counted, Failure> {
        let policy = self.policies().of(&self.tenant);
        if policy.suspended {
            return Err(Failure::Suspended);
        }
        let counted = self.in_flight.take(policy.calls_in_flight);
        counted.ok_or_else(|| self.refuse(Limit::CallsInFlight, &self.in_flight))
    }

    /// Lets a call wait for a pod.
    pub(super) fn enqueue(self: &Arc<Self>) -> Result<Counted, Failure> {
        let counted = self.queued.take(self.policies().of(&self.tenant).queued_calls);
        counted.ok_or_else(|| self.refuse(Limit::QueuedCalls, &self.queued))
    }

    pub(super) fn used(&self, limit: Limit) -> usize {
        let meter = if limit == Limit::QueuedCalls { &self.queued } else { &self.in_flight };
        meter.count.load(SeqCst) as usize
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.policies().of(&self.tenant).suspended
    }

    fn policies(&self) -> &Policies {
        &self.gates.policies
    }

    /// Only the first of a run of refusals touches what tenants share.
    fn refuse(self: &Arc<Self>, limit: Limit, meter: &Arc<Meter>) -> Failure {
        if meter.alarm.swap(REFUSING, SeqCst) == UNREPORTED {
            let (this, meter) = (self.clone(), meter.clone());
            let report = move |reached| this.policies().reached(&this.tenant, limit, reached);
            tokio::spawn(async move { meter.report_until_calm(report).await });
        }
        Failure::OverLimit(limit)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.gates.unregister_tenant(&self.tenant);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_never_admits_more_than_its_limit() {
        let meter = Arc::<Meter>::default();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10_000 {
                        let _held = [meter.take(Some(3)), meter.take(Some(3))];
                        assert!(meter.count.load(SeqCst) <= 3);
                    }
                });
            }
        });
        assert!(meter.take(Some(0)).is_none());
        let held = [meter.take(Some(1)), meter.take(Some(1)), meter.take(None)];
        assert_eq!(held.each_ref().map(Option::is_some), [true, false, true]);
    }
}
