//! Azure allows 36 reads of a machine at once and 12 more each minute, to all readers together.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use lifeboat_provider::rate::{Rate, TokenBucket};

/// Lifeboat takes at most 20 at once and 8 a minute, and leaves the rest to the cloud controller and the disk driver.
const RATE: Rate = Rate { burst: 20, spacing: Duration::from_millis(7500) };

pub struct Allowance {
    /// The buckets count time from here.
    start: Instant,
    /// A machine that is not listed has a full bucket.
    by_machine: HashMap<String, TokenBucket>,
}

impl Allowance {
    pub fn new(start: Instant) -> Self {
        Self { start, by_machine: HashMap::new() }
    }

    /// Takes one read, if there is one to take.
    pub fn take(&mut self, machine: &str, now: Instant) -> bool {
        let now = now - self.start;
        self.by_machine.retain(|_, bucket| !bucket.is_full(now));
        self.by_machine.entry(machine.to_owned()).or_default().take(RATE, now).is_ok()
    }

    /// Allows no read of this machine during the `pause` that Azure has asked for.
    pub fn hold_off(&mut self, machine: &str, pause: Duration, now: Instant) {
        self.by_machine.insert(machine.to_owned(), TokenBucket::empty_until(RATE, now - self.start + pause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_never_rests_gets_a_burst_and_then_eight_a_minute() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        let reads = (0..=600).filter(|second| allowance.take("vm", start + Duration::from_secs(*second))).count();
        assert_eq!(reads, 20 + 80);
    }

    #[test]
    fn retry_after_is_kept_to() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        allowance.hold_off("vm", Duration::from_secs(30), start);
        assert_eq!([29, 30].map(|second| allowance.take("vm", start + Duration::from_secs(second))), [false, true]);
    }
}
