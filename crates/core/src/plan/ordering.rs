//! Which pods of a node wait for which others to leave.

use std::collections::HashMap;

use super::{decision::ActiveDrain, inputs::Inputs};
use crate::model::pod::PodView;

/// Pods leave by their class, and within a class by their `order`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    class: u8,
    order: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Behind {
    Nothing,
    /// It is a critical pod or Lifeboat's own, and ordinary pods are still there.
    LowerClass,
    /// An annotation or the policy has asked for this wait.
    LowerOrder,
}

/// The lowest ranks among the pods that have yet to leave. Pods must be added from the lowest rank up.
#[derive(Default)]
pub(super) struct Remaining<'a> {
    class: Option<u8>,
    /// By class, among the pods whose order is the policy's. A pod's author can write any annotation, so that orders
    /// only the pods of its own namespace. Otherwise one tenant could make another's pods wait until their grace is cut.
    in_the_cluster: HashMap<u8, i32>,
    in_a_namespace: HashMap<(u8, &'a str), i32>,
}

impl Rank {
    pub(super) fn of(pod: &PodView, s: &Inputs, drain: &ActiveDrain) -> Self {
        // A critical pod may serve the others' mounts or network while they stop.
        let class = if s.is_own_pod(pod) {
            3
        } else if pod.node_critical {
            2
        } else {
            u8::from(pod.cluster_critical)
        };
        // A machine that may go at any moment leaves no time for one workload to wait for another.
        let keeps_order = !drain.machine_is_going_down || drain.override_deadline.is_some();
        Self { class, order: s.policy.pod_settings(pod).order.filter(|_| keeps_order).unwrap_or(0) }
    }
}

impl<'a> Remaining<'a> {
    pub(super) fn add(&mut self, pod: &'a PodView, rank: Rank) {
        self.class.get_or_insert(rank.class);
        self.in_a_namespace.entry((rank.class, &pod.namespace)).or_insert(rank.order);
        if pod.order.is_none() {
            self.in_the_cluster.entry(rank.class).or_insert(rank.order);
        }
    }

    pub(super) fn ahead_of(&self, pod: &PodView, rank: Rank) -> Behind {
        let in_its_namespace = self.in_a_namespace.get(&(rank.class, pod.namespace.as_str()));
        let in_the_cluster = self.in_the_cluster.get(&rank.class).filter(|_| pod.order.is_none());
        if in_its_namespace.into_iter().chain(in_the_cluster).any(|lowest| *lowest < rank.order) {
            Behind::LowerOrder
        } else if self.class.is_some_and(|lowest| lowest < rank.class) {
            Behind::LowerClass
        } else {
            Behind::Nothing
        }
    }
}
