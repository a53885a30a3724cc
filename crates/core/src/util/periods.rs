//! Stretches of time, and sets of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
}

/// They are in order, and no two of them touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Periods(Vec<Period>);

impl Period {
    pub fn new(from: Timestamp, to: Timestamp) -> Self {
        Self { from, to }
    }

    pub fn is_empty(self) -> bool {
        self.from >= self.to
    }

    pub fn within(self, limits: Self) -> Self {
        Self::new(self.from.max(limits.from), self.to.min(limits.to))
    }

    pub fn touches(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

impl Periods {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Period> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn last(&self) -> Option<Period> {
        self.0.last().copied()
    }

    pub fn total(&self) -> SignedDuration {
        self.iter().fold(SignedDuration::ZERO, |sum, it| sum.saturating_add(it.to.duration_since(it.from)))
    }

    /// To the nearest second. Any time at all counts as one, so that a short outage does not read as none.
    pub fn seconds(&self) -> i64 {
        (self.total().as_secs_f64().round() as i64).max((!self.is_empty()).into())
    }

    pub fn add(&mut self, period: Period) {
        if !period.is_empty() {
            *self = self.iter().chain([period]).collect();
        }
    }

    pub fn with(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn within(&self, limits: Period) -> Self {
        self.iter().map(|period| period.within(limits)).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for period in self.iter() {
            let mut from = period.from;
            for gap in other.iter().filter(|gap| gap.touches(period)) {
                left.push(Period::new(from, gap.from));
                from = gap.to;
            }
            left.push(Period::new(from, period.to));
        }
        left.into_iter().collect()
    }
}

impl From<Period> for Periods {
    fn from(period: Period) -> Self {
        [period].into_iter().collect()
    }
}

/// The union.
impl FromIterator<Period> for Periods {
    fn from_iter<I: IntoIterator<Item = Period>>(periods: I) -> Self {
        let mut periods: Vec<_> = periods.into_iter().filter(|period| !period.is_empty()).collect();
        periods.sort();
        periods.dedup_by(|next, joined| {
            let is_joined = next.from <= joined.to;
            if is_joined {
                joined.to = joined.to.max(next.to);
            }
            is_joined
        });
        Self(periods)
    }
}
