//! A cluster as a prediction sees it: every node and every running pod, with what the scheduler goes by.

use std::collections::BTreeMap;

use crate::{
    model::{
        node::{NodeView, Taint},
        pod::{BudgetView, PodView},
        reads::{Answer, Read, Value},
        selector::{Labels, Selector},
        workload::Resources,
    },
    util::time::SignedDuration,
};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub hosts: Vec<Host>,
    pub pods: Vec<PlacedPod>,
    pub budgets: Vec<BudgetView>,
    /// The workloads, claims and quotas of the pods that may leave. A workload's pods need not be listed here again.
    pub answers: BTreeMap<Read, Answer<Value>>,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub view: NodeView,
    /// All of them, and the node's name as `metadata.name`.
    pub labels: Labels,
    pub allocatable: Resources,
}

/// A pod that has a node, and has not finished.
#[derive(Clone, Debug, Default)]
pub struct PlacedPod {
    pub view: PodView,
    /// The index of its node.
    pub host: usize,
    pub needs: PodNeeds,
    pub priority: i32,
    /// From getting its node to being Ready.
    pub started_in: Option<SignedDuration>,
    /// Describes each volume whose data stays behind on the node.
    pub local_data: Vec<String>,
}

/// What a node must offer to take a pod.
#[derive(Clone, Debug, Default)]
pub struct PodNeeds {
    /// Every pod takes one of `pods`.
    pub requests: Resources,
    /// The node must match one selector of each list.
    pub nodes: Vec<Vec<Selector>>,
    /// The same, for its volumes to reach the node.
    pub volumes: Vec<Vec<Selector>>,
    pub tolerations: Vec<Toleration>,
    pub anti_affinity: Vec<AntiAffinityTerm>,
    /// It waits for room, and does not take that of pods with a lower priority.
    pub never_preempts: bool,
    /// Names the further needs that are not modelled, such as "a host port".
    pub unknown: Vec<&'static str>,
}

/// An empty key or effect stands for any.
#[derive(Clone, Debug)]
pub struct Toleration {
    pub key: String,
    /// `None` stands for any.
    pub value: Option<String>,
    pub effect: String,
}

/// A term of required anti-affinity: the pod keeps away from nodes that share a label's value with a selected pod's node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AntiAffinityTerm {
    pub topology_key: String,
    /// If it is empty, all of them.
    pub namespaces: Vec<String>,
    pub selector: Selector,
}

impl PlacedPod {
    pub(super) fn is_moved_by_a_drain(&self) -> bool {
        !self.view.stays() && self.view.termination.is_none() && !self.view.is_placeholder
    }
}

impl Toleration {
    pub(super) fn covers(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && self.value.as_ref().is_none_or(|value| value == taint.value.as_deref().unwrap_or_default())
    }
}
