//! A cluster as a prediction sees it: every node and every running pod, with what the scheduler goes by.

use std::collections::BTreeMap;

use crate::{
    model::{
        labels::Labels,
        node::{NodeView, Taint},
        pod::{Balancer, BudgetView, PodView},
        reads::{Answer, Read, Value},
        selector::Selector,
        workload::Resources,
    },
    util::time::SignedDuration,
};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub hosts: Vec<Host>,
    pub pods: Vec<PlacedPod>,
    pub budgets: Vec<BudgetView>,
    /// The workloads, Jobs, claims and quotas of the pods that may leave. A workload's pods need not be listed here again.
    pub answers: BTreeMap<Read, Answer<Value>>,
    /// The reader may see one namespace only. The nodes are known by the names that its pods give, and by nothing else.
    pub is_one_namespace: bool,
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
    /// Its annotation that names the risks which are accepted.
    pub accepts: Option<String>,
    /// The slowest of the balancers that send to it.
    pub balancer: Option<Balancer>,
    /// The containers of its Deployment's or StatefulSet's template, if it needs a `preStop` hook. The pod may have more,
    /// which a webhook has added.
    pub template_containers: Vec<String>,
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
    pub spreads: Vec<Spread>,
    /// It waits for room, and does not take that of pods with a lower priority.
    pub never_preempts: bool,
    /// Names the further needs that are not modelled, such as "a host port".
    pub unknown: Vec<&'static str>,
}

/// An empty key or effect stands for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: String,
    pub value: ToleratedValue,
    pub effect: String,
}

/// Which values of a taint a toleration covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ToleratedValue {
    Any,
    Equal(String),
    Above(i64),
    Below(i64),
}

/// A term of required anti-affinity: the pod keeps away from nodes that share a label's value with a selected pod's node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AntiAffinityTerm {
    pub topology_key: String,
    /// If it is empty, all of them.
    pub namespaces: Vec<String>,
    pub selector: Selector,
}

/// A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub topology_key: String,
    /// It has the pod's own values for `matchLabelKeys` in it.
    pub selector: Selector,
    pub max_skew: usize,
    pub min_domains: usize,
    /// Only the nodes that the pod's selectors allow count.
    pub honours_selectors: bool,
    /// Only those whose taints it tolerates count.
    pub honours_taints: bool,
}

impl Host {
    /// Whether it matches one selector of each list.
    pub(super) fn meets(&self, all: &[Vec<Selector>]) -> bool {
        all.iter().all(|any| any.iter().any(|selector| selector.matches(&self.labels)))
    }

    pub(super) fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        let is_tolerated =
            |taint: &Taint| taint.effect == "PreferNoSchedule" || tolerations.iter().any(|it| it.covers(taint));
        self.view.taints.iter().all(is_tolerated)
    }
}

impl PodNeeds {
    pub(super) fn amounts(&self) -> impl Iterator<Item = (&str, f64)> {
        self.requests.iter().filter(|(_, amount)| **amount > 0.0).map(|(name, amount)| (name.as_str(), *amount))
    }
}

impl PlacedPod {
    pub fn is_moved_by_a_drain(&self) -> bool {
        !self.view.stays() && self.view.termination.is_none() && !self.view.is_placeholder
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        let value = taint.value.as_deref().unwrap_or_default();
        let covers_value = match &self.value {
            ToleratedValue::Any => true,
            ToleratedValue::Equal(own) => own == value,
            ToleratedValue::Above(own) => value.parse().is_ok_and(|it: i64| it > *own),
            ToleratedValue::Below(own) => value.parse().is_ok_and(|it: i64| it < *own),
        };
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && covers_value
    }
}
