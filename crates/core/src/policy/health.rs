//! Which Node conditions mean that a machine is failing: those that the policy names, and those of its presets.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::parse::Span;
use crate::{
    model::node::{Condition, Truth},
    util::{
        any_case::deserialize_in_any_case,
        time::{SignedDuration, secs},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, strum::VariantNames, strum::VariantArray)]
#[schemars(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Preset {
    NodeProblemDetector,
    EksNodeAgent,
    AksGpu,
    Ec2Status,
}

deserialize_in_any_case!(Preset);

/// An entry of `unhealthyConditions`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConditionRule {
    #[serde(rename = "type")]
    kind: String,
    status: Truth,
    #[serde(rename = "for")]
    lasting: Span,
    #[serde(default, deserialize_with = "some_reasons")]
    #[schemars(length(min = 1))]
    reasons: Option<Vec<String>>,
}

/// What a condition comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConditionEffect {
    /// The node is `Unhealthy` once the condition has lasted this long.
    After(SignedDuration),
    /// It is worth an Event, and no drain.
    Reported,
}

impl Preset {
    pub(super) fn effect_of(self, condition: &Condition) -> Option<ConditionEffect> {
        let reason = condition.reason.as_str();
        let minutes = |minutes: i64| Some(ConditionEffect::After(secs(60 * minutes)));
        match (self, condition.status, condition.kind.as_str()) {
            (Self::NodeProblemDetector, Truth::True, kind) => match kind {
                "KernelDeadlock" | "ReadonlyFilesystem" | "XfsShutdown" | "CperHardwareErrorFatal" => minutes(1),
                "ContainerRuntimeUnhealthy" | "KubeletUnhealthy" => minutes(10),
                // These are AKS's names for the same checks.
                "FilesystemCorruptionProblem" => minutes(1),
                "ContainerRuntimeProblem" | "KubeletProblem" => minutes(10),
                "FrequentKubeletRestart" | "FrequentContainerdRestart" | "FrequentUnregisterNetDevice" => {
                    Some(ConditionEffect::Reported)
                }
                _ => None,
            },
            (Self::EksNodeAgent, Truth::False, kind) => match kind {
                // One pod can cause it, and would take it along to the next node.
                "ContainerRuntimeReady" if reason == "PodStuckTerminating" => Some(ConditionEffect::Reported),
                "KernelReady" | "ContainerRuntimeReady" | "NetworkingReady" | "StorageReady" => minutes(30),
                // The agent never takes a condition back, so one failed look would drain a node whose GPUs work.
                "AcceleratedHardwareReady" if only_failed_to_look(reason) => Some(ConditionEffect::Reported),
                "AcceleratedHardwareReady" => minutes(10),
                _ => None,
            },
            (Self::AksGpu, Truth::True, "GPUMissing" | "XIDErrors" | "NVLinkStatusInactive") => minutes(10),
            _ => None,
        }
    }
}

/// Whether a reason of EKS's agent says only that DCGM, or one of its values, could not be read.
fn only_failed_to_look(reason: &str) -> bool {
    // In dcgm_errors.h, these are POWER_UNREADABLE, FIELD_QUERY, CANNOT_GET_FIELD_TAG, INTERNAL, CANNOT_GET_STAT and
    // DCGM_API.
    const UNREAD: [&str; 6] = ["11", "27", "32", "44", "49", "67"];
    reason == "DCGMError"
        || reason.starts_with("DCGMFieldError")
        || reason.strip_prefix("DCGMHealthCode").is_some_and(|code| UNREAD.contains(&code))
}

impl ConditionRule {
    pub(super) fn effect_of(&self, condition: &Condition) -> Option<ConditionEffect> {
        let has_reason = self.reasons.as_ref().is_none_or(|reasons| reasons.contains(&condition.reason));
        (self.kind == condition.kind && self.status == condition.status && has_reason)
            .then_some(ConditionEffect::After(self.lasting.0))
    }
}

fn some_reasons<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let empty = || D::Error::custom("`reasons` is empty: name some, or leave the key out to match all");
    Some(Vec::deserialize(deserializer)?).filter(|reasons| !reasons.is_empty()).ok_or_else(empty).map(Some)
}
