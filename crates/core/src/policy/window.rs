//! The times at which planned work may begin.

use cronexpr::Crontab;
use jiff::{
    civil::DateTime,
    tz::{Offset, TimeZone, TimeZoneDatabase},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::parse::Span;
use crate::util::{
    text,
    time::{Shift, SignedDuration, Timestamp, secs},
};

/// No zone's clocks jump by more for daylight saving time.
const LONGEST_JUMP: SignedDuration = SignedDuration::from_hours(3);
const NAMED: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const FIELDS: [Field; 5] = [
    Field { first: 0, last: 59, count: 60, names: &[], varies_in_length: false },
    Field { first: 0, last: 23, count: 24, names: &[], varies_in_length: false },
    Field { first: 1, last: 31, count: 31, names: &[], varies_in_length: true },
    Field { first: 1, last: 12, count: 12, names: &MONTHS, varies_in_length: false },
    Field { first: 0, last: 7, count: 7, names: &WEEKDAYS, varies_in_length: false },
];

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    #[schemars(with = "String")]
    schedule: Schedule,
    #[serde(deserialize_with = "a_minute_or_more")]
    duration: Span,
    #[serde(default = "utc", deserialize_with = "known_zone")]
    #[schemars(with = "Option<String>", skip_serializing_if = "always")]
    time_zone: TimeZone,
}

#[derive(Clone, Debug)]
struct Schedule {
    text: String,
    /// It is read in UTC, so that it yields plain clock times. The zone is applied afterwards.
    crontab: Box<Crontab>,
}

/// One of a schedule's five fields.
struct Field {
    first: usize,
    last: usize,
    /// How many different values it has.
    count: usize,
    /// They count from `first`.
    names: &'static [&'static str],
    varies_in_length: bool,
}

/// The first moment, at or after `from`, at which one of the windows is open.
pub fn next_open(windows: &[Window], from: Timestamp) -> Option<Timestamp> {
    windows.iter().filter_map(|window| window.opening_after(from.minus(window.duration.0))).min().map(|at| at.max(from))
}

/// A time at which the windows that are open `now` may have closed.
pub(crate) fn next_closing(windows: &[Window], now: Timestamp) -> Option<Timestamp> {
    let closing = |window: &Window| Some(window.opening_after(now.minus(window.duration.0))?.plus(window.duration.0));
    windows.iter().filter_map(closing).min()
}

/// When work may begin that is wanted from `wanted` on, and has to begin by `latest`. `None` if no window allows it.
pub(crate) fn start(
    windows: &[Window],
    wanted: Timestamp,
    latest: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    if windows.is_empty() {
        return Some(wanted);
    }
    let next = next_open(windows, wanted.max(now));
    let Some(latest) = latest else { return next };
    let last = |window: &Window| {
        let opens = window.last_opening(now.minus(window.duration.0), latest)?;
        Some((opens.plus(window.duration.0), opens))
    };
    let (closes, opens) = windows.iter().filter_map(last).max()?;
    // The last window is used from its start, since several nodes may have to take their turns in it.
    let moved_ahead = (closes <= latest.max(wanted)).then_some(opens.max(now));
    next.into_iter().chain(moved_ahead).min()
}

impl Window {
    /// A time that the clocks skip comes that much later, and one that they repeat counts once.
    fn opening_after(&self, after: Timestamp) -> Option<Timestamp> {
        let clock = |at| self.time_zone.to_datetime(at);
        let mut from = clock(after).min(clock(after.minus(LONGEST_JUMP)).saturating_add(LONGEST_JUMP));
        loop {
            from = self.schedule.next(from)?;
            let opens = self.time_zone.to_timestamp(from).ok()?;
            if opens > after {
                return Some(opens);
            }
        }
    }

    /// The last opening that is later than `after`, and no later than `by`.
    fn last_opening(&self, after: Timestamp, by: Timestamp) -> Option<Timestamp> {
        // A schedule only runs forwards, and may open every minute. So this looks back further and further.
        let mut span = secs(60);
        loop {
            let from = by.minus(span).max(after);
            let openings = std::iter::successors(self.opening_after(from), |at| self.opening_after(*at));
            match openings.take_while(|at| *at <= by).last() {
                None if from > after => span *= 2,
                last => return last,
            }
        }
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let zone = self.time_zone.iana_name().unwrap_or("UTC");
        write!(f, "\"{}\" for {:#}, in {zone}", self.schedule.text, self.duration.0)
    }
}

impl Schedule {
    fn next(&self, after: DateTime) -> Option<DateTime> {
        Some(self.crontab.find_next(Offset::UTC.to_timestamp(after).ok()?).ok()?.datetime())
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = cronexpr::normalize_crontab(text);
        let named = NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        let fields: Vec<_> = named.map_or(text.as_str(), |(_, fields)| fields).split(' ').collect();
        if text.starts_with('@') && named.is_none() {
            return Err(format!("the names are {}", NAMED.map(|(name, _)| name).join(", ")));
        }
        if fields.len() != FIELDS.len() {
            return Err("write five fields: minute, hour, day of the month, month and day of the week".to_owned());
        }
        let fields = FIELDS.iter().zip(fields).map(|(field, list)| field.ascending(list));
        let fields = fields.collect::<Result<Vec<_>, _>>()?.join(" ");
        let last_line = |error: cronexpr::Error| {
            error.to_string().lines().last().unwrap_or_default().trim_start_matches([' ', '^']).to_owned()
        };
        let schedule =
            Self { crontab: Box::new(cronexpr::parse_crontab(&format!("{fields} UTC")).map_err(last_line)?), text };
        // A leap year, which has every date.
        schedule.next(DateTime::constant(2028, 1, 1, 0, 0, 0, 0)).ok_or("that date never comes")?;
        Ok(schedule)
    }
}

impl Field {
    /// The same list, with each range that wraps around written out, since the parser takes only ascending ones.
    fn ascending(&self, list: &str) -> Result<String, String> {
        let items = list.split(',').map(|item| {
            let (range, step) = item.split_once('/').unwrap_or((item, "1"));
            let ends = range.split_once('-').and_then(|(from, to)| self.value(from).zip(self.value(to)));
            let Some((from, to)) = ends.filter(|(from, to)| from > to) else { return Ok(item.to_owned()) };
            let step = step.parse().ok().filter(|step| *step > 0).ok_or("a step is a whole number from 1 on")?;
            if step > 1 && self.varies_in_length {
                return Err("a step cannot count past the end of a month, since months differ in length".to_owned());
            }
            // Sunday is both 7 and 0, so a range from 7 has wrapped around already.
            let values = (from..self.first + self.count).chain(self.first..=to).step_by(step);
            Ok(values.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
        });
        Ok(items.collect::<Result<Vec<_>, String>>()?.join(","))
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.names.iter().position(|name| name.eq_ignore_ascii_case(text));
        let number = || text.parse().ok().filter(|number| (self.first..=self.last).contains(number));
        named.map(|index| self.first + index).or_else(number)
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = String::deserialize(deserializer)?;
        let refuse = |why| D::Error::custom(format!("`{}` is not a cron schedule: {why}", text::line(&written, 80)));
        Self::parse(&written).map_err(refuse)
    }
}

fn utc() -> TimeZone {
    TimeZone::UTC
}

fn always(_: &TimeZone) -> bool {
    true
}

fn known_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeZone, D::Error> {
    let name = String::deserialize(deserializer)?;
    let zone = TimeZoneDatabase::bundled().get(name.trim()).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| {
        D::Error::custom(format!("`{}` is not a time zone: write a name such as Europe/Berlin", text::line(&name, 80)))
    })
}

fn a_minute_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let span = Span::deserialize(deserializer)?;
    if span.0 < secs(60) {
        return Err(D::Error::custom("a window must last a minute or more; a number without a unit is in seconds"));
    }
    Ok(span)
}
