//! How far someone else's clock is from ours, going by the `Date` header of their replies.

use jiff::fmt::rfc2822::DateTimeParser;

use super::time::{SignedDuration, Timestamp, secs};

/// Clocks that are this close count as one. It is more than a `Date` header, which has whole seconds, can be out by.
pub const NOISE: SignedDuration = secs(2);

/// One request and its reply. `date` is on the other clock, and the rest is on ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exchange {
    pub sent: Timestamp,
    pub date: Timestamp,
    pub received: Timestamp,
}

/// An estimate that changes only when replies contradict it, so that it does not jitter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Offset {
    ahead_by: Option<SignedDuration>,
    patience: SignedDuration,
    /// When a reply last agreed with the estimate.
    agreed_at: Timestamp,
}

impl Offset {
    /// For several servers behind one address, whose clocks may differ. The estimate stays with the first of them until
    /// no reply has agreed with it for this long. The default follows a single reply.
    pub const fn with_patience(patience: SignedDuration) -> Self {
        Self { ahead_by: None, patience, agreed_at: Timestamp::MIN }
    }

    /// What one reply alone says.
    pub fn of(exchange: Exchange) -> SignedDuration {
        exchange.estimate()
    }

    /// How far the other clock is ahead, in whole seconds. It is 0 until the first reply.
    pub fn ahead_by(&self) -> SignedDuration {
        self.ahead_by.unwrap_or_default()
    }

    pub fn observe(&mut self, exchange: Exchange) {
        if self.ahead_by.is_some_and(|ahead_by| exchange.allows(ahead_by)) {
            self.agreed_at = exchange.received;
        } else if self.ahead_by.is_none() || exchange.received.duration_since(self.agreed_at).abs() >= self.patience {
            self.ahead_by = Some(exchange.estimate());
            self.agreed_at = exchange.received;
        }
    }
}

impl Exchange {
    /// The date was written at some moment between sending and receiving, and then cut to the second. So a reply that
    /// was slow, or that we were slow to read, allows a wide range and misleads nobody.
    fn allows(self, ahead_by: SignedDuration) -> bool {
        let least = self.date.duration_since(self.received);
        let most = self.date.duration_since(self.sent) + secs(1);
        (least - NOISE..=most + NOISE).contains(&ahead_by)
    }

    /// A server dates its reply as it sends it, even after a long poll. Half a second is lost in the cut, on average.
    fn estimate(self) -> SignedDuration {
        if self.allows(SignedDuration::ZERO) {
            return SignedDuration::ZERO;
        }
        let likely = self.date.duration_since(self.received).as_secs_f64() + 0.5;
        secs(likely.round() as i64)
    }
}

/// Reads a `Date` header, such as `Mon, 02 Mar 2026 12:00:00 GMT`.
pub fn parse_date(header: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(header).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::time::Shift;

    const START: i64 = 1_772_452_800_000;

    /// A request at `at`, which is answered after `served` and read after a further `read`. All are milliseconds.
    fn exchange(ahead_by: i64, at: i64, served: i64, read: i64) -> Exchange {
        let time = |milliseconds| Timestamp::from_millisecond(START + milliseconds).unwrap();
        let date = time((at + served + ahead_by).div_euclid(1000) * 1000);
        Exchange { sent: time(at), date, received: time(at + served + read) }
    }

    /// The estimate after each of these, in seconds.
    fn estimates(mut offset: Offset, exchanges: impl IntoIterator<Item = Exchange>) -> Vec<i64> {
        let observe = |exchange| {
            offset.observe(exchange);
            offset.ahead_by().as_secs()
        };
        exchanges.into_iter().map(observe).collect()
    }

    /// Quick replies that fall on every part of a second.
    fn replies(ahead_by: i64) -> impl Iterator<Item = Exchange> {
        (0..200).map(move |count| exchange(ahead_by, count * 1037, 5, count % 40))
    }

    #[test]
    fn a_clock_within_the_noise_counts_as_ours() {
        for ahead_by in [-1900, -700, 0, 999, 1900] {
            assert!(estimates(Offset::default(), replies(ahead_by)).iter().all(|it| *it == 0), "{ahead_by}");
        }
    }

    #[test]
    fn the_first_reply_gives_the_offset_to_a_second_and_later_ones_leave_it() {
        for ahead_by in [-900_000, -150_000, -4_500, 3_500, 150_400, 900_000, 86_400_000] {
            for skipped in 0..30 {
                let found = estimates(Offset::default(), replies(ahead_by).skip(skipped));
                assert!((found[0] * 1000 - ahead_by).abs() <= 1050, "{ahead_by}: {}", found[0]);
                assert!(found.iter().all(|it| *it == found[0]), "{ahead_by}: {found:?}");
            }
        }
    }

    #[test]
    fn a_clock_at_the_edge_of_the_noise_changes_the_estimate_once_at_most() {
        for ahead_by in (-3200..3200).step_by(50) {
            let mut found = estimates(Offset::default(), replies(ahead_by));
            found.dedup();
            assert!(found.len() <= 2, "{ahead_by}: {found:?}");
        }
    }

    #[test]
    fn the_wait_of_a_long_poll_is_not_taken_for_an_offset() {
        for (ahead_by, expected) in [(0, 0), (150_000, 150), (-150_000, -150)] {
            assert_eq!(estimates(Offset::default(), [exchange(ahead_by, 400, 20_000, 5)]), [expected]);
        }
    }

    #[test]
    fn a_reply_that_we_were_slow_to_read_changes_nothing() {
        let exchanges = [exchange(150_000, 400, 5, 5), exchange(150_000, 1400, 5, 60_000)];
        assert_eq!(estimates(Offset::default(), exchanges), [150, 150]);
        assert_eq!(estimates(Offset::default(), [exchange(0, 400, 5, 60_000)]), [0]);
    }

    #[test]
    fn a_clock_that_is_set_is_followed_at_once() {
        let exchanges = [0, -900_000, 150_000, 0].map(|ahead_by| exchange(ahead_by, 400, 5, 5));
        assert_eq!(estimates(Offset::default(), exchanges), [0, -900, 150, 0]);
    }

    #[test]
    fn of_two_servers_that_disagree_the_first_counts_while_it_answers() {
        let at = |second: i64, ahead_by| exchange(ahead_by, second * 1000 + 400, 5, 5);
        let in_turn = (0..20).map(|second| at(second, if second % 2 == 0 { 30_000 } else { 0 }));
        let found = estimates(Offset::with_patience(secs(5)), in_turn.chain((20..26).map(|second| at(second, 0))));
        assert_eq!(found, [[30].repeat(23), vec![0, 0, 0]].concat());
    }

    #[test]
    fn the_first_reply_after_a_long_quiet_is_followed_at_once() {
        let exchanges = [exchange(0, 400, 5, 5), exchange(3_600_000, 60_400, 5, 5)];
        assert_eq!(estimates(Offset::with_patience(secs(5)), exchanges), [0, 3600]);
    }

    #[test]
    fn only_a_whole_date_is_read() {
        let noon = Timestamp::from_millisecond(START).unwrap();
        assert_eq!(parse_date("Mon, 02 Mar 2026 12:00:07 GMT"), Some(noon.plus(secs(7))));
        for header in ["", "0", "-1", "Mon, 02 Mar 2026", "2026-03-02T12:00:00Z"] {
            assert_eq!(parse_date(header), None, "{header}");
        }
    }
}
