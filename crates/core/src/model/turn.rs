//! A node's turn, as its record stores it. Planned work may take only so many nodes at once, and each of them has a turn.
//!
//! A node's turn begins before it is cordoned. It ends when the workloads that left the node are Ready again and, if a
//! person drained the node, when that is back or gone. Both can be after its record is closed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{node::NodeView, pod::PodView, workload::WorkloadRef};
use crate::util::time::Timestamp;

/// Bounds a record's size, however many workloads pass through the node.
const MOST_WORKLOADS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub taken_at: Timestamp,
    /// When all that it waited for had come, or the drain was cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Why the drain began although a limit, a window or a pause would have held it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_anyway: Option<String>,
    /// The workloads that have to be Ready again before the turn ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<TurnWorkload>,
    /// What ends it. Without this field, it ends when the workloads are whole, and so do the later turns of its roll.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
    /// How long it goes on after that, under the policy's settle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settle_seconds: Option<i64>,
    /// The taints that kept pods off the node before its turn. It counts as back although it still has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints_before: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Until {
    WorkloadsAreWhole,
    NodeIsBack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnWorkload {
    pub namespace: String,
    /// As Kind/name.
    pub workload: String,
    /// How many of its pods were Ready when the turn began, if that was read. The turn waits for no more than these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_before: Option<i32>,
}

impl Turn {
    pub fn new(taken_at: Timestamp) -> Self {
        Self { taken_at, until: Some(Until::WorkloadsAreWhole), ..Self::default() }
    }

    pub(crate) fn waits_for_nothing(&self) -> bool {
        self.workloads.is_empty() && self.until != Some(Until::NodeIsBack) && self.settle_seconds.is_none()
    }

    /// Whether its node will come back, and is the only one that could ever run its pods. Other nodes that have a
    /// lasting taint which it lacks, as the control plane does, could not.
    pub fn has_only_node<'a>(&self, own: &str, mut nodes: impl Iterator<Item = &'a NodeView>) -> bool {
        let is_passing = |key: &str| key.starts_with("node.kubernetes.io/");
        let is_no_obstacle = |key: &str| is_passing(key) || self.taints_before.iter().any(|before| before == key);
        let could_run_them =
            |node: &NodeView| node.name != own && node.repelling_taints().into_iter().all(is_no_obstacle);
        self.is_running() && self.until == Some(Until::NodeIsBack) && !nodes.any(could_run_them)
    }

    pub fn is_running(&self) -> bool {
        self.ended_at.is_none()
    }

    /// Adds the workload of a pod that came to the node after its workloads were read.
    pub(crate) fn include(&mut self, pod: &PodView) {
        let Some(key) = pod.service_workload().filter(|_| pod.ready && self.is_running()) else { return };
        if self.workloads.len() < MOST_WORKLOADS && !self.workloads.iter().any(|known| known.key() == key) {
            self.workloads.push(TurnWorkload::new(&key, None));
        }
    }
}

impl TurnWorkload {
    pub fn new(workload: &WorkloadRef, ready_before: Option<i32>) -> Self {
        Self { namespace: workload.namespace.clone(), workload: workload.label(), ready_before }
    }

    pub fn key(&self) -> WorkloadRef {
        WorkloadRef::labelled(&self.namespace, &self.workload)
    }
}
