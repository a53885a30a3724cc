//! How many nodes may be unavailable at once, and among which.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{model::selector::Selector, util::text};

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub max: MaxUnavailable,
    pub pool: Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Nodes(usize),
    Percent(usize),
}

/// The nodes that a limit counts.
#[derive(Clone, Debug, PartialEq)]
pub enum Pool {
    Selected(Selector),
    /// The nodes that one command named, by the id on its records.
    Batch(String),
}

impl Limit {
    /// A command's limit counts the nodes that it names or, if it names only one, the whole cluster.
    pub fn of_command(max: MaxUnavailable, batch: Option<String>) -> Self {
        Self { max, pool: batch.map_or(Pool::Selected(Selector::default()), Pool::Batch) }
    }
}

impl MaxUnavailable {
    pub const ONE: Self = Self::Nodes(1);

    /// A percentage is rounded down, but never to 0.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => (nodes * percent / 100).max(1),
        }
    }
}

impl FromStr for MaxUnavailable {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let parsed = match written.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|it| (1..=100).contains(it)).map(Self::Percent),
            None => written.trim().parse().ok().filter(|count| *count > 0).map(Self::Nodes),
        };
        let how = "write a number of nodes from 1, or a whole percentage from 1% to 100%";
        parsed.ok_or_else(|| format!("`{}` is not a limit: {how}", text::line(written, 80)))
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl<'de> Deserialize<'de> for MaxUnavailable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
