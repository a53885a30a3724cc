//! What a Node says of its own departure: Kubernetes's lifecycle conditions, and a note that its pods have been told.

use serde::{Deserialize, Serialize};

use crate::util::time::Timestamp;

/// Stored as JSON in a Node annotation before any of its pods is told, and removed after the last has lost its annotations.
/// So any leader finds those without a label on the pods, which would change their identity for a network plugin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodsTold {
    /// Advice to rebalance that is only reported has no open record, so this says for how long it stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice_until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
pub enum LifecycleKind {
    MaintenancePlanned,
    DrainInProgress,
    Drained,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LifecycleCondition {
    pub kind: LifecycleKind,
    pub is_true: bool,
    /// It is `None` if someone else has set the condition.
    pub own_message: Option<String>,
}

/// What a Node says of its own departure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeNews {
    /// In the order of their kinds.
    pub conditions: Vec<LifecycleCondition>,
    pub pods_told: Option<PodsTold>,
}

impl NodeNews {
    pub fn condition(&self, kind: LifecycleKind) -> Option<&LifecycleCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn has_own_conditions(&self) -> bool {
        self.conditions.iter().any(|condition| condition.own_message.is_some())
    }

    /// Someone else says that they are draining the node.
    pub fn is_drained_by_another(&self) -> bool {
        self.condition(LifecycleKind::DrainInProgress).is_some_and(|it| it.is_true && it.own_message.is_none())
    }

    /// With `wanted` in place of Lifeboat's own conditions. One that someone else holds true is left alone. One that they
    /// have left false says no more than a missing one, and must not keep Lifeboat from ever setting it.
    pub fn with(&self, wanted: &[LifecycleCondition], pods_told: Option<PodsTold>) -> Self {
        let stays = |it: &&LifecycleCondition| {
            it.own_message.is_none() && (it.is_true || wanted.iter().all(|own| own.kind != it.kind || !own.is_true))
        };
        let mut conditions: Vec<_> = self.conditions.iter().filter(stays).chain(wanted).cloned().collect();
        conditions.sort_by_key(|condition| condition.kind);
        conditions.dedup_by_key(|condition| condition.kind);
        Self { conditions, pods_told }
    }
}
