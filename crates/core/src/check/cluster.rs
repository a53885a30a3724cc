//! A cluster as `check` sees it: every node and every running pod, with what the scheduler goes by.

use std::collections::BTreeMap;

use crate::{
    node::{NodeView, Taint},
    pod::{BudgetView, Facts, PodView},
    policy::Truth,
    selector::{Labels, Selector},
    time::SignedDuration,
};

/// Amounts in their base units, by names such as `cpu`. Every pod takes one of `pods`.
pub type Resources = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub hosts: Vec<Host>,
    pub pods: Vec<Resident>,
    pub budgets: Vec<BudgetView>,
    /// An owner or a claim that could not be read is `Failed`.
    pub facts: Facts,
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
pub struct Resident {
    pub view: PodView,
    /// The index of its node.
    pub host: usize,
    pub needs: Needs,
    pub priority: i32,
    /// From getting its node to being Ready.
    pub started_in: Option<SignedDuration>,
    /// Describes each volume whose data stays behind on the node.
    pub local_data: Vec<String>,
}

/// What a node must offer to take a pod.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub requests: Resources,
    /// The node must match one selector of each list.
    pub nodes: Vec<Vec<Selector>>,
    /// The same, for its volumes to reach the node.
    pub volumes: Vec<Vec<Selector>>,
    pub tolerations: Vec<Toleration>,
    pub repulsions: Vec<Repulsion>,
    /// It waits for room, and does not take that of pods with a lower priority.
    pub never_preempts: bool,
    /// Names the further needs that are not modelled, such as "a host port".
    pub unknown: Vec<&'static str>,
}

/// An empty key or effect stands for any.
#[derive(Clone, Debug)]
pub struct Toleration {
    key: String,
    /// `None` stands for any.
    value: Option<String>,
    effect: String,
}

/// A term of required anti-affinity: the pod keeps away from nodes that share a label's value with a selected pod's node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repulsion {
    pub(super) topology_key: String,
    /// If it is empty, all of them.
    pub(super) namespaces: Vec<String>,
    pub(super) selector: Selector,
}

impl Host {
    /// Its pods can be counted on to go on serving.
    pub(super) fn is_staying(&self) -> bool {
        self.view.ready.status == Truth::True && !self.view.is_victim()
    }
}

impl Resident {
    pub(super) fn is_moved_by_a_drain(&self) -> bool {
        !self.view.stays() && self.view.termination.is_none() && !self.view.is_placeholder
    }
}

impl Toleration {
    pub fn new(key: String, value: Option<String>, effect: String) -> Self {
        Self { key, value, effect }
    }

    pub(super) fn covers(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && self.value.as_ref().is_none_or(|value| value == taint.value.as_deref().unwrap_or_default())
    }
}

impl Repulsion {
    pub fn new(topology_key: String, namespaces: Vec<String>, selector: Selector) -> Self {
        Self { topology_key, namespaces, selector }
    }
}
