//! What a server's replies say of its clock.

use std::time::Instant;

use lifeboat_core::util::{
    clock::{Exchange, parse_date},
    time::{Shift, SignedDuration, Timestamp},
};
use parking_lot::Mutex;

/// A reply's `Date` header, and when the call began and ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DatedReply {
    date: Timestamp,
    sent: Instant,
    received: Instant,
}

/// Keeps the latest dated reply of one cloud.
///
/// A cloud's source and its witness share one. The time of a notice is compared with the time at which its machine
/// started, and that only comes out right if both are corrected by the same amount.
#[derive(Debug, Default)]
pub struct CloudClock(Mutex<Option<DatedReply>>);

impl DatedReply {
    /// For a reply that has just come. `None` if it has no date that can be read.
    pub fn new(date_header: Option<&str>, sent: Instant) -> Option<Self> {
        Some(Self { date: parse_date(date_header?)?, sent, received: Instant::now() })
    }

    /// The same on the caller's clock, which reads `now`.
    pub fn exchange(&self, now: Timestamp) -> Exchange {
        Exchange { sent: now.minus(since(self.sent)), date: self.date, received: now.minus(since(self.received)) }
    }

    pub fn age(&self) -> SignedDuration {
        since(self.received)
    }
}

impl CloudClock {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Takes note of a reply that has just come. Call it before anything from that reply is passed on.
    pub fn note(&self, date_header: Option<&str>, sent: Instant) {
        if let Some(reply) = DatedReply::new(date_header, sent) {
            *self.0.lock() = Some(reply);
        }
    }

    pub fn latest(&self) -> Option<DatedReply> {
        *self.0.lock()
    }

    /// The cloud's time to within a second, for a message that states none. Before any reply, it is the system's.
    pub fn now(&self) -> Timestamp {
        self.latest().map_or_else(Timestamp::now, |reply| reply.date.plus(reply.age()))
    }
}

fn since(instant: Instant) -> SignedDuration {
    instant.elapsed().try_into().unwrap_or(SignedDuration::MAX)
}
