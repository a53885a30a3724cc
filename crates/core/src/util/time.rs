//! Time arithmetic that cannot overflow, since timestamps come from messages.

pub use jiff::{SignedDuration, Timestamp};
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de::Error as _};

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

/// Reads `90`, `90s`, `1m30s` or `7d`, which is 7 times 24 hours.
pub fn parse_any_duration(text: &str) -> Option<SignedDuration> {
    let text = text.trim();
    let with_units = |_| text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
    text.parse().map(secs).or_else(with_units).ok()
}

/// The same for a duration that Lifeboat is to wait, which is from 0 to a year.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    parse_any_duration(text).filter(|duration| !duration.is_negative() && *duration <= LONGEST).ok_or_else(|| {
        let how = "write seconds (90) or d, h, m and s (90s, 1m30s, 2d), from 0 to a year";
        format!("`{}` is not a duration: {how}", text.trim())
    })
}

/// Keeps a stored time short.
pub fn to_millisecond(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// RFC 3339 without fractions, for people to read.
pub fn to_second(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// Reads any time that Kubernetes accepts in a record, which is more than a `Timestamp` holds: any number of digits
/// after the second, and the last day of the year 9999. A record that could not be read would be passed over.
pub fn any<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    parse_any(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

pub fn any_or_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|text| parse_any(&text)).transpose().map_err(D::Error::custom)
}

fn parse_any(text: &str) -> Result<Timestamp, jiff::Error> {
    let cut = match text.split_once(['.', ',']) {
        Some((seconds, rest)) => {
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            format!("{seconds}.{}{}", &rest[..digits.min(9)], &rest[digits..])
        }
        None => text.to_owned(),
    };
    cut.parse().or_else(|error| if text.starts_with("9999-12-3") { Ok(Timestamp::MAX) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_24_hours() {
        assert_eq!(parse_duration("2d 1h"), Ok(secs(49 * 3600)));
    }

    #[test]
    fn durations_read_in_all_three_forms() {
        for text in ["90", "90s", "1m30s", "1m 30s", " 90 "] {
            assert_eq!(parse_duration(text), Ok(secs(90)), "{text}");
        }
        for text in ["", "-5", "5s ago", "soon", "2mo", "367d", "1,5", "9999999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_time_that_kubernetes_accepts_is_read() {
        for (written, meant) in [
            ("2027-01-05T12:00:00.1234567891Z", "2027-01-05T12:00:00.123456789Z"),
            ("2027-01-05t13:00:00.50000000000000+01:00", "2027-01-05T12:00:00.5Z"),
            ("2027-01-05T12:00:00,5z", "2027-01-05T12:00:00.5Z"),
            ("9999-12-31T23:59:59Z", "9999-12-30T22:00:00.999999999Z"),
        ] {
            assert_eq!(parse_any(written).ok(), meant.parse().ok(), "{written}");
        }
    }

    #[test]
    fn shifting_saturates() {
        assert_eq!(Timestamp::MAX.plus(secs(1)), Timestamp::MAX);
        assert_eq!(Timestamp::MIN.minus(secs(1)), Timestamp::MIN);
    }
}
