//! One entry of the policy's `rules`, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{limit::MaxUnavailable, parse::Span, window::Window};
use crate::{
    model::{notice::Cause, selector::Selector},
    util::any_case::deserialize_in_any_case,
};

/// Every matching rule applies, in order, so a later one overrides the keys that it sets.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "super::parse::some_causes")]
    #[schemars(length(min = 1))]
    pub causes: Option<Vec<Cause>>,
    #[serde(deserialize_with = "super::parse::node_selector")]
    pub node_selector: Selector,
    #[serde(deserialize_with = "super::parse::stated")]
    pub action: Option<Action>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub lead: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub deadline: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub margin: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub min_grace: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub max_grace: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub replace_first: Option<bool>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub replace_timeout: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub balancer_delay: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub withdraw_for: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub guard_timeout: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub reserve_capacity: Option<bool>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub release_after: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub repair: Option<bool>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub repair_after: Option<Span>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub power_on: Option<bool>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub max_unavailable: Option<MaxUnavailable>,
    #[serde(deserialize_with = "super::parse::stated")]
    pub settle: Option<Span>,
    #[serde(deserialize_with = "super::parse::more_than_zero")]
    pub give_up_after: Option<Span>,
    #[serde(deserialize_with = "super::parse::listed")]
    pub windows: Option<Vec<Window>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, strum::VariantNames, strum::VariantArray)]
#[schemars(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Ignore,
    Report,
    Cordon,
    Drain,
}

deserialize_in_any_case!(Action);
