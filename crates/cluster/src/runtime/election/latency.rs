//! How long the leader's Lease lasts. A slow API server must not leave the cluster without a leader, so the duration
//! grows with the time that renewals take.

use std::time::Duration;

use crate::objects::SHORTEST_LEASE;

/// A leader stops acting this long before a standby may take over.
const SAFETY_MARGIN: Duration = Duration::from_secs(2);
const SHORTEST_CALL: Duration = Duration::from_secs(3);
/// Keeps an outage, in which every call times out, from stretching the next failover without limit.
const LONGEST_LATENCY: Duration = Duration::from_secs(15);

/// The latency of recent renewals. It rises at once, and falls by a fifth with each quicker one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RenewalLatency(Duration);

impl RenewalLatency {
    /// A call that timed out counts with the time for which it was awaited.
    pub fn observe(&mut self, took: Duration) {
        self.0 = took.max(self.0 * 4 / 5).min(LONGEST_LATENCY);
    }

    /// A Lease counts whole seconds. This leaves time for one renewal to be answered, and two more to be tried.
    pub fn lease_duration(self) -> Duration {
        Duration::from_secs((self.0 * 3 + Duration::from_secs(4)).as_secs_f64().ceil() as u64).max(SHORTEST_LEASE)
    }

    /// How long a leader may act after it sent a renewal with the present duration.
    pub fn act_for(self) -> Duration {
        self.lease_duration() - SAFETY_MARGIN
    }

    pub fn call_timeout(self) -> Duration {
        (self.0 * 2).max(SHORTEST_CALL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_can_always_renew_twice_before_it_must_stop() {
        for milliseconds in [0, 10, 1000, 3200, 15_000] {
            let (mut latency, took) = (RenewalLatency::default(), Duration::from_millis(milliseconds));
            latency.observe(took);
            assert!(latency.call_timeout() > took && latency.act_for() > took * 3, "{took:?}");
            assert!(latency.act_for() < latency.lease_duration());
        }
    }

    #[test]
    fn the_lease_is_short_again_soon_after_the_server_recovers() {
        let mut latency = RenewalLatency::default();
        latency.observe(Duration::from_secs(600));
        assert_eq!(latency.lease_duration(), Duration::from_secs(49));
        (0..13).for_each(|_| latency.observe(Duration::from_millis(10)));
        assert_eq!(latency.lease_duration(), SHORTEST_LEASE);
    }
}
