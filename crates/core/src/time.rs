//! Time arithmetic that cannot overflow, since timestamps come from messages.

pub use jiff::{SignedDuration, Timestamp};

pub const fn secs(seconds: i64) -> SignedDuration {
    SignedDuration::from_secs(seconds)
}

/// Saturating addition and subtraction.
pub trait Shift {
    fn plus(self, duration: SignedDuration) -> Timestamp;
    fn minus(self, duration: SignedDuration) -> Timestamp;
}

impl Shift for Timestamp {
    fn plus(self, duration: SignedDuration) -> Timestamp {
        self.checked_add(duration).unwrap_or(if duration.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
    }

    fn minus(self, duration: SignedDuration) -> Timestamp {
        self.plus(-duration)
    }
}

const LONGEST: SignedDuration = SignedDuration::from_hours(366 * 24);

/// Reads `90`, `90s` or `1m30s`.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let text = text.trim();
    let parsed = text.parse().map(secs).or_else(|_| text.parse::<SignedDuration>());
    parsed.ok().filter(|duration| !duration.is_negative() && *duration <= LONGEST).ok_or_else(|| {
        format!("`{text}` is not a duration: write seconds (90) or h, m and s (90s, 1m30s, 48h), from 0 to a year")
    })
}

/// RFC 3339 without fractions, for people to read.
pub fn to_second(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_in_all_three_forms() {
        for text in ["90", "90s", "1m30s", "1m 30s", " 90 "] {
            assert_eq!(parse_duration(text), Ok(secs(90)), "{text}");
        }
        for text in ["", "-5", "5s ago", "soon", "2d", "1,5", "9999999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shifting_saturates() {
        assert_eq!(Timestamp::MAX.plus(secs(1)), Timestamp::MAX);
        assert_eq!(Timestamp::MIN.minus(secs(1)), Timestamp::MIN);
    }
}
