//! Keeps calls within a rate. It reads no clock: each time is a duration since some start that the caller chooses.

use std::time::Duration;

/// `burst` calls may go at once, and one more is earned every `spacing`.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub burst: u32,
    pub spacing: Duration,
}

/// The calls that are left under a [`Rate`]. It starts full.
#[derive(Debug, Default)]
pub struct TokenBucket {
    /// When it will be full again, if no more calls are taken.
    full_at: Duration,
}

impl TokenBucket {
    /// Takes one call, or says when there will be one to take.
    pub fn take(&mut self, rate: Rate, now: Duration) -> Result<(), Duration> {
        let next = self.full_at.saturating_sub(rate.time_to_earn_all_but_one());
        if now < next {
            return Err(next);
        }
        self.full_at = self.full_at.max(now) + rate.spacing;
        Ok(())
    }

    /// A bucket that has its first call at `time`, for a server that has asked for a pause.
    pub fn empty_until(rate: Rate, time: Duration) -> Self {
        Self { full_at: time + rate.time_to_earn_all_but_one() }
    }

    pub fn is_full(&self, now: Duration) -> bool {
        self.full_at <= now
    }
}

impl Rate {
    fn time_to_earn_all_but_one(self) -> Duration {
        self.spacing * self.burst.saturating_sub(1)
    }
}
