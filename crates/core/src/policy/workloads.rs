//! The policy's rules for pods, by which a platform team sets what a pod's annotations could.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::parse::{Span, valid_selector};
use crate::{
    model::{pod::PodView, selector::Selector},
    util::time::SignedDuration,
};

/// The most that an annotation may ask for where no rule says. It is as long as a CI job may usually run.
const USUAL_MAX_FINISH_FIRST: SignedDuration = SignedDuration::from_hours(6);

/// Every matching rule applies, in order, so a later one overrides the keys that it sets.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkloadRule {
    #[serde(deserialize_with = "some_namespaces")]
    #[schemars(length(min = 1))]
    namespaces: Option<Vec<String>>,
    #[serde(deserialize_with = "pod_selector")]
    pod_selector: Selector,
    #[serde(deserialize_with = "super::parse::stated")]
    replace_first: Option<bool>,
    #[serde(deserialize_with = "super::parse::stated")]
    move_without_proof: Option<bool>,
    #[serde(deserialize_with = "super::parse::stated")]
    max_grace: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    order: Option<i32>,
    #[serde(deserialize_with = "super::parse::stated")]
    finish_first: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    max_finish_first: Option<Span>,
}

/// What a pod's annotations and the rules come to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodSettings {
    pub replace_first: Option<bool>,
    pub move_without_proof: Option<bool>,
    pub max_grace: Option<SignedDuration>,
    pub order: Option<i32>,
    pub finish_first: Option<SignedDuration>,
}

impl PodSettings {
    pub(super) fn of(pod: &PodView, rules: &[WorkloadRule]) -> Self {
        let PodView { replace_first, move_without_proof, max_grace, order, .. } = *pod;
        let latest_first = || rules.iter().rev().filter(|rule| rule.selects(pod));
        let by_rule = |key: fn(&WorkloadRule) -> Option<Span>| latest_first().find_map(key).map(|span| span.0);
        let finish_first = by_rule(|rule| rule.finish_first);
        // Whoever may write a pod must not hold a node for longer than its operators allow.
        let most = by_rule(|rule| rule.max_finish_first).or(finish_first).unwrap_or(USUAL_MAX_FINISH_FIRST);
        let finish_first = pod.finish_first.map(|asked| asked.min(most)).or(finish_first);
        let own = Self { replace_first, move_without_proof, max_grace, order, finish_first };
        latest_first().fold(own, |so_far, rule| Self {
            finish_first,
            replace_first: so_far.replace_first.or(rule.replace_first),
            move_without_proof: so_far.move_without_proof.or(rule.move_without_proof),
            max_grace: so_far.max_grace.or(rule.max_grace.map(|span| span.0)),
            order: so_far.order.or(rule.order),
        })
    }
}

impl WorkloadRule {
    fn selects(&self, pod: &PodView) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(&pod.namespace))
            && self.pod_selector.matches(&pod.labels)
    }
}

fn pod_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    valid_selector("podSelector", deserializer)
}

fn some_namespaces<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let names = Vec::<String>::deserialize(deserializer)?;
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    // A pattern such as `team-*` would silently match nothing.
    match names.iter().find(|name| name.is_empty() || !name.chars().all(is_plain)) {
        Some(name) => Err(D::Error::custom(format!("`{name}` is not a namespace: list each by its whole name"))),
        None if names.is_empty() => {
            Err(D::Error::custom("`namespaces` is empty: name some, or leave the key out to match all"))
        }
        None => Ok(Some(names)),
    }
}
