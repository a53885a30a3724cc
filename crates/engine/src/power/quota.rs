//! Keeps the calls to a witness within a number for each minute.

use std::{num::NonZeroU32, time::Duration};

use lifeboat_provider::rate::{Rate, TokenBucket};

/// A fifth of a minute's calls may go at once, and the rest are spread over the minute.
#[derive(Default)]
pub struct Quota(TokenBucket);

impl Quota {
    /// Takes one call, or says when there will be one to take.
    pub fn take(&mut self, per_minute: NonZeroU32, now: Duration) -> Result<(), Duration> {
        let burst = per_minute.get() / 5;
        self.0.take(Rate { burst, spacing: Duration::from_secs(60) / (per_minute.get() - burst) }, now)
    }
}
