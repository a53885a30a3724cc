//! Reads single values of the policy file, and refuses those that are more likely a slip than a wish.

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{
    model::{
        notice::Cause,
        selector::{Operator, Selector},
    },
    util::{
        any_case::AnyCase,
        time::{SignedDuration, parse_duration},
    },
};

/// A length of time, written as `90`, `90s` or `1m30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span(pub SignedDuration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_duration(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

// A key left blank is more likely a slip than a wish for the default.
pub(super) fn stated<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

// Other tools take 0 to mean "never", and here it would give up on every node at once.
pub(super) fn more_than_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Span>, D::Error> {
    let zero = || D::Error::custom("`giveUpAfter` is 0: give a time, or leave the key out to wait without limit");
    Some(Span::deserialize(deserializer)?).filter(|span| span.0.is_positive()).ok_or_else(zero).map(Some)
}

// YAML reads a blank as an empty list, and lines that lost their indentation would then lift every window.
pub(super) fn listed<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    let blank = || D::Error::custom("`windows` is blank: list some, or write [] for any time");
    Option::deserialize(deserializer)?.ok_or_else(blank).map(Some)
}

pub(super) fn some_causes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Cause>>, D::Error> {
    let causes: Vec<_> = Vec::deserialize(deserializer)?.into_iter().map(|AnyCase(cause)| cause).collect();
    if causes.is_empty() {
        return Err(D::Error::custom("`causes` is empty: name some, or leave the key out to match all"));
    }
    Ok(Some(causes))
}

pub(super) fn node_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    valid_selector("nodeSelector", deserializer)
}

pub(super) fn valid_selector<'de, D: Deserializer<'de>>(key: &str, deserializer: D) -> Result<Selector, D::Error> {
    let selector = Selector::deserialize(deserializer)?;
    // A selector whose lines lost their indentation would otherwise match everything.
    if selector == Selector::default() {
        return Err(D::Error::custom(format!("`{key}` is empty: fill it in, or leave the key out to match all")));
    }
    for requirement in &selector.match_expressions {
        if requirement.values.is_empty() == matches!(requirement.operator, Operator::In | Operator::NotIn) {
            return Err(D::Error::custom("In and NotIn need `values`; Exists and DoesNotExist take none"));
        }
    }
    Ok(selector)
}

pub(super) fn percentage<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let text = String::deserialize(deserializer)?;
    let percent = text.trim().trim_end_matches('%').parse().ok().filter(|percent| *percent <= 100);
    percent.ok_or_else(|| D::Error::custom(format!("`{text}` is not a whole percentage from 0 to 100")))
}
