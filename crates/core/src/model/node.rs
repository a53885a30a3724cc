//! What Lifeboat knows of a Node, and of the machine behind it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    labels::Labels,
    marks::{AWAITING_TURN, Marks},
    news::NodeNews,
    provider_id,
};
use crate::util::{any_case::deserialize_in_any_case, time::Timestamp};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The labels that name a node's pool. The first that a node has counts.
const POOL_LABELS: [&str; 7] = [
    "lifeboat.sh/pool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
];

/// The labels with which kubeadm, k3s, RKE and others mark a node that runs the API server or etcd.
const CONTROL_PLANE_LABELS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];
/// The labels, with their values in lower case, by which Karpenter and the clouds mark a spot machine.
const SPOT_LABELS: [(&str, &str); 7] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
];
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

pub fn is_control_plane(labels: &Labels) -> bool {
    CONTROL_PLANE_LABELS.into_iter().any(|key| labels.get(key).is_some_and(|value| value != "false"))
}

pub fn is_spot(labels: &Labels) -> bool {
    SPOT_LABELS.into_iter().any(|(key, spot)| labels.get(key).is_some_and(|value| value.eq_ignore_ascii_case(spot)))
}

pub fn pool_of(labels: &Labels) -> Option<String> {
    POOL_LABELS.into_iter().find_map(|key| labels.get(key).filter(|pool| !pool.is_empty())).map(str::to_owned)
}

/// One boot of one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The cloud's id for the machine, where its name can be reused.
    #[serde(rename = "instanceID", skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// Set when the notice came late: a later machine or boot took the name at this time.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "crate::util::time::any_or_none")]
    pub replaced_at: Option<Timestamp>,
}

impl Machine {
    /// A Node can be registered again by the same boot, so its UID only decides where a boot id is missing.
    pub fn is_same_boot(&self, other: &Self) -> bool {
        self.is_same_machine(other)
            && agree(&self.boot_id, &other.boot_id).or(agree(&self.node_uid, &other.node_uid)).unwrap_or(true)
    }

    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.replaced_at == other.replaced_at
            && agree(&self.provider_id, &other.provider_id).unwrap_or(true)
            && agree(&self.instance_id, &other.instance_id).unwrap_or(true)
    }

    /// It has no `providerID`, or one from a distribution such as k3s, which says nothing of the cloud beneath.
    pub fn is_unclaimed(&self) -> bool {
        !self.provider_id.as_deref().is_some_and(provider_id::is_from_a_cloud)
    }
}

fn agree(one: &Option<String>, other: &Option<String>) -> Option<bool> {
    one.as_ref().zip(other.as_ref()).map(|(one, other)| one == other)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: String,
    pub version: String,
    pub created: Timestamp,
    pub machine: Machine,
    /// The hardware's own id, by which a fence device can check that it is wired to this machine.
    pub system_uuid: Option<String>,
    /// Only the labels that Lifeboat reads.
    pub labels: Labels,
    pub pool: Option<String>,
    pub zone: Option<String>,
    pub is_control_plane: bool,
    pub is_spot: bool,
    /// In an installation with agents, one should run here.
    pub wants_agent: bool,
    pub ready: Condition,
    /// The kubelet reports that the node is shutting down.
    pub shutting_down: bool,
    /// Only the conditions that the policy calls unhealthy.
    pub unhealthy_conditions: Vec<Condition>,

    /// The conditions that are true, of those in which a cloud announces events.
    pub advisories: Vec<Advisory>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub excluded_from_load_balancers: bool,
    pub marks: Option<Box<Marks>>,
    pub news: NodeNews,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub kind: String,
    pub status: Truth,
    /// It is kept only for the conditions that the policy calls unhealthy.
    pub reason: String,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advisory {
    pub message: String,
    /// When the condition was last written.
    pub reported_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Timestamp>,
}

impl Advisory {
    pub fn new(message: &str, reported_at: Option<Timestamp>) -> Self {
        Self { message: crate::util::text::line(message, 256), reported_at }
    }
}

impl NodeView {
    /// The keys of the taints that keep new pods away, with a cordon's.
    pub fn repelling_taints(&self) -> BTreeSet<&str> {
        let taints = self.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        taints.map(|taint| taint.key.as_str()).chain(self.unschedulable.then_some(CORDON_TAINT)).collect()
    }

    /// An agent renews a condition's `lastTransitionTime` whenever its reason changes. With two faults that alternate,
    /// the wait for an unhealthy node would never end, so it counts from when the status was first seen.
    pub fn keep_condition_times(&mut self, before: &Self) {
        for condition in &mut self.unhealthy_conditions {
            let earlier = before
                .unhealthy_conditions
                .iter()
                .find(|it| it.kind == condition.kind && it.status == condition.status);
            condition.since = earlier.and_then(|it| it.since).or(condition.since);
        }
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// When Kubernetes itself gave up hearing from the kubelet.
    pub fn unreachable_since(&self) -> Option<Timestamp> {
        self.ready.since.filter(|_| self.ready.status == Truth::Unknown)
    }

    /// Cordoned for a drain of Lifeboat's, whoever set the flag.
    pub fn is_victim(&self) -> bool {
        self.unschedulable && self.marks.is_some()
    }

    /// Whether it has anything of Lifeboat's on it.
    pub fn has_any_marks(&self) -> bool {
        self.marks.is_some()
            || self.has_taint(AWAITING_TURN)
            || self.news.has_own_conditions()
            || self.news.pods_told.is_some()
    }

    /// Its machine was proven off, and there has been no `heartbeat` since.
    pub fn is_still_marked_off(&self, heartbeat: Option<Timestamp>) -> bool {
        let proven_off = self.marks.as_ref().and_then(|marks| marks.proven_off);
        proven_off.is_some_and(|proven| heartbeat.is_none() || proven.heartbeat == heartbeat)
    }
}

/// The status of a Kubernetes condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::VariantNames, strum::VariantArray)]
pub enum Truth {
    True,
    False,
    #[default]
    Unknown,
}

deserialize_in_any_case!(Truth);
