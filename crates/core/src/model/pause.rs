//! A person's order to hold work.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::util::{
    text,
    time::{Timestamp, to_second},
};

/// Stored as JSON on a Lease. One that cannot be read counts as the default, which holds planned work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pause {
    #[serde(flatten)]
    pub author: Author,
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// It holds urgent work too.
    pub all: bool,
}

/// Who asked for something, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Author {
    pub by: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Pause {
    pub fn holds(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Author {
    pub const LONGEST_REASON: usize = 160;

    pub fn new(by: &str, reason: &str) -> Self {
        Self { by: text::line(by, 256), reason: text::line(reason, Self::LONGEST_REASON) }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = if self.by.is_empty() { "an unknown user".to_owned() } else { text::line(&self.by, 80) };
        match text::line(&self.reason, Self::LONGEST_REASON) {
            reason if reason.is_empty() => write!(f, "by {by}"),
            reason => write!(f, "by {by} ({reason})"),
        }
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is paused {}", if self.all { "all work" } else { "planned work" }, self.author)?;
        match self.until {
            Some(until) => write!(f, " until {}", to_second(until)),
            None => f.write_str(" until someone runs `lifeboat resume`"),
        }
    }
}
