//! The policy file, and the settings that follow from it for a cause on a node, or for a pod.
//!
//! It imports only `util` and `model`.

mod health;
mod limit;
mod parse;
mod rule;
mod schema;
mod settings;
pub mod window;
mod workloads;

use std::io::Read;

use schemars::JsonSchema;
use serde::Deserialize;

use self::window::Window;
use crate::{
    model::{
        labels::Labels,
        node::{Condition, NodeView},
        notice::Cause,
        pod::PodView,
        selector::Selector,
    },
    util::yaml,
};

pub use self::{
    health::{ConditionEffect, ConditionRule, Preset},
    limit::{Limit, MaxUnavailable, Pool},
    parse::Span,
    rule::{Action, Rule},
    schema::schema,
    settings::Settings,
    workloads::{PodSettings, WorkloadRule},
};

/// The leader publishes the file on a Lease, whose annotations may have 256 KiB together, keys included.
pub const MAX_POLICY_BYTES: usize = 255 * 1024;

const DEFAULT_MANAGED_TAG: &str = "aws-node-termination-handler/managed";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    pub rules: Vec<Rule>,
    pub workloads: Vec<WorkloadRule>,
    pub unreachable_delay: Span,
    #[serde(deserialize_with = "parse::stated")]
    pub balancer_delay: Option<Span>,
    #[serde(deserialize_with = "parse::stated")]
    pub guard_timeout: Option<Span>,
    pub brake: Brake,
    pub max_repairs_per_hour: RepairCap,
    pub unhealthy_conditions: Vec<ConditionRule>,
    pub health_presets: Vec<Preset>,
    pub hooks: HookRules,
}

/// The brake engages when both limits are exceeded.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Brake {
    #[serde(deserialize_with = "parse::percentage")]
    #[schemars(range(max = 100))]
    pub percent: usize,
    pub nodes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RepairCap(pub usize);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HookRules {
    /// If this is empty, a hook's name and its instance's tags say whose it is.
    pub names: Vec<String>,
    /// Setting this says that only this cluster's instances carry the tag. Every cluster may use the default.
    #[serde(deserialize_with = "parse::stated")]
    pub managed_tag: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPolicy(String);

impl Policy {
    pub fn read(reader: impl Read) -> Result<Self, InvalidPolicy> {
        yaml::read(reader, MAX_POLICY_BYTES).map(Option::unwrap_or_default).map_err(InvalidPolicy)
    }

    pub fn settings(&self, cause: Cause, labels: &Labels) -> Settings {
        let everywhere =
            Rule { balancer_delay: self.balancer_delay, guard_timeout: self.guard_timeout, ..Rule::default() };
        self.rules_for(cause, labels).fold(Settings::default_for(cause).amended(&everywhere), Settings::amended)
    }

    pub fn pod_settings(&self, pod: &PodView) -> PodSettings {
        PodSettings::of(pod, &self.workloads)
    }

    /// The limit on planned work of this cause. Only manual drains have none by default.
    pub fn limit(&self, cause: Cause, labels: &Labels) -> Option<Limit> {
        let limit = |max, nodes: &Selector| Limit { max, pool: Pool::Selected(nodes.clone()) };
        let by_rule =
            self.rules_for(cause, labels).filter_map(|it| Some(limit(it.max_unavailable?, &it.node_selector)));
        by_rule.last().or_else(|| (cause != Cause::Manual).then(|| limit(MaxUnavailable::ONE, &Selector::default())))
    }

    /// If there are none, planned work may begin at any time.
    pub fn windows(&self, cause: Cause, labels: &Labels) -> &[Window] {
        self.rules_for(cause, labels).filter_map(|rule| rule.windows.as_deref()).last().unwrap_or_default()
    }

    /// What a Node's condition comes to. An entry of `unhealthyConditions` that matches it takes a preset's place.
    pub fn effect_of(&self, condition: &Condition) -> Option<ConditionEffect> {
        let named = self.unhealthy_conditions.iter().filter_map(|rule| rule.effect_of(condition)).min();
        named.or_else(|| self.health_presets.iter().filter_map(|preset| preset.effect_of(condition)).min())
    }

    /// Each of the Node's conditions that the policy has a word for.
    pub fn effects_on<'a>(&'a self, node: &'a NodeView) -> impl Iterator<Item = (&'a Condition, ConditionEffect)> {
        node.unhealthy_conditions.iter().filter_map(|condition| Some((condition, self.effect_of(condition)?)))
    }

    /// Whether any rule depends on this node label. The cache drops the others.
    pub fn reads_label(&self, key: &str) -> bool {
        self.rules.iter().any(|rule| rule.node_selector.reads(key))
    }

    fn rules_for(&self, cause: Cause, labels: &Labels) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| {
            rule.causes.as_ref().is_none_or(|causes| causes.contains(&cause)) && rule.node_selector.matches(labels)
        })
    }
}

impl HookRules {
    /// Whether `names` leaves room for this hook to be Lifeboat's.
    pub fn owns(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|listed| listed == name)
    }

    /// The tag that marks an instance as one whose hooks Lifeboat may complete.
    pub fn tag(&self) -> &str {
        self.managed_tag.as_deref().unwrap_or(DEFAULT_MANAGED_TAG)
    }
}

impl Default for Brake {
    fn default() -> Self {
        Self { percent: 20, nodes: 2 }
    }
}

impl Default for RepairCap {
    fn default() -> Self {
        Self(3)
    }
}
