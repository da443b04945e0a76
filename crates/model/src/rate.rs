//! A limit on how often something may happen.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    interval: Duration,
    /// The time that an empty bucket takes to fill.
    depth: Duration,
}

impl Rate {
    /// `None` unless `count` is from 0.001 to a million. A full bucket holds the tokens of 5 s.
    pub fn per_second(count: f64) -> Option<Self> {
        let interval =
            (0.001..=1e6).contains(&count).then(|| Duration::from_secs(1).div_f64(count))?;
        Some(Self { interval, depth: Duration::from_secs(5).max(interval) })
    }

    /// To three decimal places, as it is set.
    pub fn count_per_second(self) -> f64 {
        (1000.0 / self.interval.as_secs_f64()).round() / 1000.0
    }

    /// A full bucket holds this many tokens, or else those of one second, and at least one.
    pub fn with_burst(self, tokens: Option<u32>) -> Self {
        let depth = tokens.map_or(Duration::from_secs(1), |tokens| self.interval * tokens);
        Self { depth: depth.max(self.interval), ..self }
    }
}

/// A token bucket, kept as the time at which it will be full.
#[derive(Debug)]
pub struct TokenBucket {
    full_at: Instant,
}

impl TokenBucket {
    pub fn full(at: Instant) -> Self {
        Self { full_at: at }
    }

    pub fn full_at(&self) -> Instant {
        self.full_at
    }

    /// Forgives the debt that a bucket of this rate could not have, as after the rate was raised.
    pub fn adjust(&mut self, rate: Rate, now: Instant) {
        self.full_at = self.full_at.clamp(now, now + rate.depth);
    }

    /// Takes a token, or gives the time at which there will be one. The rate may differ each time.
    pub fn take(&mut self, rate: Rate, now: Instant) -> Result<(), Instant> {
        self.adjust(rate, now);
        let (debt, depth) = ((self.full_at - now) + rate.interval, rate.depth);
        if debt > depth {
            return Err(now + (debt - depth));
        }
        self.full_at += rate.interval;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_a_burst_and_then_one_token_for_each_interval() {
        for (per_second, burst, millis) in [(2.0, 10, 500), (0.1, 1, 10_000)] {
            let (rate, now) = (Rate::per_second(per_second).unwrap(), Instant::now());
            let (mut bucket, next) = (TokenBucket::full(now), now + Duration::from_millis(millis));
            assert_eq!((0..99).filter(|_| bucket.take(rate, now).is_ok()).count(), burst);
            assert_eq!(bucket.take(rate, now), Err(next));
            assert_eq!([(); 2].map(|()| bucket.take(rate, next).is_ok()), [true, false]);
        }
    }

    #[test]
    fn a_raised_rate_applies_at_once() {
        let (now, [slow, fast]) =
            (Instant::now(), [0.001, 10.0].map(|it| Rate::per_second(it).unwrap()));
        let mut bucket = TokenBucket::full(now);
        assert_eq!(bucket.take(slow, now), Ok(()));
        assert_eq!(bucket.take(fast, now), Err(now + Duration::from_millis(100)));
    }
}
