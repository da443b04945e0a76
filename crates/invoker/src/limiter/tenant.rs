//! One tenant's calls in one router, counted against the tenant's limits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Instant,
};

use model::{Limit, Rate, TokenBucket};
use parking_lot::Mutex;

use crate::Failure;

/// `None` means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TenantLimits {
    pub calls_in_flight: Option<u32>,
    pub queued_calls: Option<u32>,
    pub calls_per_second: Option<Rate>,
    pub suspended: bool,
}

#[derive(Default)]
pub struct TenantLimiter {
    in_flight: Arc<AtomicU32>,
    queued: Arc<AtomicU32>,
    rate: Mutex<Option<TokenBucket>>,
}

/// Counts as one call until it is dropped.
pub struct Permit(Arc<AtomicU32>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl TenantLimiter {
    /// Admits a call, unless the tenant is suspended, or at `callsInFlight` or `callsPerSecond`.
    pub fn admit(&self, limits: TenantLimits, now: Instant) -> Result<Permit, Failure> {
        if limits.suspended {
            return Err(Failure::Suspended);
        }
        let permit = acquire(&self.in_flight, limits.calls_in_flight)
            .ok_or(Failure::OverLimit(Limit::CallsInFlight))?;
        if let Some(rate) = limits.calls_per_second {
            let taken = self.rate.lock().get_or_insert(TokenBucket::full(now)).take(rate, now);
            taken.or(Err(Failure::OverLimit(Limit::CallsPerSecond)))?;
        }
        Ok(permit)
    }

    /// Lets a call wait for a pod, unless the tenant is at its `queuedCalls` limit.
    pub fn enqueue(&self, limits: TenantLimits) -> Result<Permit, Failure> {
        acquire(&self.queued, limits.queued_calls).ok_or(Failure::OverLimit(Limit::QueuedCalls))
    }

    pub fn calls_in_flight(&self) -> u32 {
        self.in_flight.load(SeqCst)
    }

    pub fn queued_calls(&self) -> u32 {
        self.queued.load(SeqCst)
    }
}

fn acquire(count: &Arc<AtomicU32>, limit: Option<u32>) -> Option<Permit> {
    let one_more = |count| (count < limit.unwrap_or(u32::MAX)).then(|| count + 1);
    count.fetch_update(SeqCst, SeqCst, one_more).ok().map(|_| Permit(count.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_gets_a_second_of_calls_at_once_and_then_its_rate() {
        let calls_per_second = Rate::per_second(4.0).map(|rate| rate.with_burst(None));
        let limits = TenantLimits { calls_per_second, ..TenantLimits::default() };
        let (limiter, start) = (TenantLimiter::default(), Instant::now());
        let admitted = |millis| {
            let now = start + std::time::Duration::from_millis(millis);
            (0..9).filter(|_| limiter.admit(limits, now).is_ok()).count()
        };
        assert_eq!([0, 249, 500, 9000].map(admitted), [4, 0, 2, 4]);
        assert_eq!(limiter.calls_in_flight(), 0);
    }

    #[test]
    fn racing_threads_never_get_more_permits_than_the_limit() {
        let count = Arc::<AtomicU32>::default();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10_000 {
                        let _held = [acquire(&count, Some(3)), acquire(&count, Some(3))];
                        assert!(count.load(SeqCst) <= 3);
                    }
                });
            }
        });
        assert!(acquire(&count, Some(0)).is_none());
        let held = [Some(1), Some(1), None].map(|limit| acquire(&count, limit));
        assert_eq!(held.each_ref().map(Option::is_some), [true, false, true]);
    }
}
