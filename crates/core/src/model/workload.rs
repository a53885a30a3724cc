//! A workload: the Deployment, StatefulSet or other object that keeps some pods running.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::util::time::{SignedDuration, Timestamp};

/// Up to this many replicas, a workload's pods are all listed. Beyond it, one page of them is, and its status gives the
/// number that are Ready.
pub const MOST_LISTED_REPLICAS: usize = 200;

/// Amounts in their base units, by names such as `cpu`.
pub type Resources = BTreeMap<String, f64>;

/// An owner, as a pod names it. A detached pod stores this in its annotation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// It is not known for a Deployment, which does not own its pods directly.
    pub uid: Option<String>,
}

/// Names a workload, in order to read it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadRef {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// It is given by a reader that may ask the workload for a replacement, and needs to know its
    /// [`obstacle`](WorkloadState::obstacle). A turn only counts pods, and its record does not store the version.
    pub api_version: Option<String>,
}

/// A workload and its pods, as one reading found them. A detached pod is neither among the `ready` nor the `unready`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadState {
    /// When the reading began.
    pub read_at: Timestamp,
    pub size: Size,
    pub ready: Vec<ReadyPod>,
    /// How many further pods are Ready, in a workload that is too large to list.
    pub unlisted: usize,
    pub unready: Vec<UnreadyPod>,
    /// Those that have not been asked to stop.
    pub detached: Vec<DetachedPod>,
    /// How many of its pods have been asked to stop or are withdrawn, and are still there.
    pub stopping: usize,
    /// When the last of its pods was asked to stop, to the second, whether or not that one is still there.
    pub last_stopped_at: Option<Timestamp>,
    /// When the last of those went, if a watch has seen that.
    pub last_pod_went_at: Option<Timestamp>,
    /// What keeps another pod from being Ready.
    pub waits_for: Option<String>,
    /// Why it could not make its last pod, while it lacks one.
    pub refused_by: Option<Refuser>,
    /// It is a Deployment that is paused or in the middle of an update. Its status then says nothing of whether a
    /// particular ReplicaSet is refused pods.
    pub is_unsettled: bool,
    /// The scheduler has found no node for one of its pods.
    pub is_unschedulable: bool,
    /// The scheduler says that a new pod is kept out by a rule that the workload's own pods can break.
    pub repelled_within: Option<Reach>,
    /// Its pods must keep apart from each other over more than a node, as with a strict spread over zones.
    pub keeps_apart: bool,
    /// Its pods can run on one node only.
    pub is_tied_to_a_node: bool,
    /// For how long a pod must be Ready until it counts as available.
    pub min_ready: SignedDuration,
    /// What the smallest of its pods takes of a quota, by the names `pods`, `requests.NAME` and `limits.NAME`.
    pub pod_size: Resources,
    /// The keys of the labels in which its pods differ, as when one of them is labelled as the leader.
    pub varying_labels: BTreeSet<String>,
    /// Its own rollout may take all its pods at once, as with `Recreate`. So its authors accept a moment with none.
    pub accepts_a_gap: bool,
    /// Why it cannot run one pod more than it has now.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Size {
    Replicas(usize),
    Deleted,
    /// Lifeboat may not read the workload, or does not know its kind.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadyPod {
    pub name: String,
    pub node: String,
    /// When it became Ready.
    pub since: Option<Timestamp>,
    /// It has a readiness gate, by which its load balancer has said that it uses the pod.
    pub has_gate: bool,
    /// Someone has asked to evict it, as the guard's mark shows.
    pub is_leaving: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DetachedPod {
    pub name: String,
    pub at: Timestamp,
    pub ready: Option<ReadyPod>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refuser {
    Quota,
    Admission,
}

/// How far from itself a pod keeps the others of its workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Node,
    /// Or any other group of nodes.
    Zone,
}

/// A pod that is not Ready, and is not on its way out.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadyPod {
    /// It is empty for a pod that has no node yet.
    pub node: String,
    /// For how long all its containers had been running when the workload was read, if they were.
    pub has_run_for: Option<SignedDuration>,
}

/// Why a pod cannot be replaced before it leaves. Where several apply, people are told the first.
/// Records store the names, so those never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
pub enum Obstacle {
    PodOptsOut,
    PolicyOptsOut,
    StatefulSet,
    OtherOwner,
    OnlyNode,
    UnknownOwner,
    RolloutIsUpdating,
    Recreate,
    NoSurge,
    SingleWriterVolume,
    TiedToNode,
    QuotaIsFull,
    InTheWay,
    LandedHere,
    MayHoldALock,
    DetachRefused,
    DetachUnanswered,
    TimedOut,
    OutOfTime,
}

impl Owner {
    /// Names it for a reader that may ask it for a replacement.
    pub fn in_namespace(&self, namespace: &str) -> WorkloadRef {
        WorkloadRef {
            api_version: Some(self.api_version.clone()),
            ..WorkloadRef::new(namespace, &self.kind, &self.name)
        }
    }
}

impl WorkloadRef {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), kind: kind.to_owned(), name: name.to_owned(), api_version: None }
    }

    /// The reverse of [`label`](Self::label).
    pub fn labelled(namespace: &str, label: &str) -> Self {
        let (kind, name) = label.split_once('/').unwrap_or_default();
        Self::new(namespace, kind, name)
    }

    /// `Kind/name`, as records show it.
    pub fn label(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    pub fn is_job(&self) -> bool {
        self.kind == "Job"
    }

    pub fn is_deployment(&self) -> bool {
        self.kind == "Deployment" && self.api_version.as_deref().is_none_or(|version| version == "apps/v1")
    }
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

impl WorkloadState {
    /// How many pods it wants, if that is known.
    pub fn replicas(&self) -> Option<usize> {
        match self.size {
            Size::Replicas(replicas) => Some(replicas),
            // An operator's own kind may share its name with a built-in one, so pods that are still there count for more.
            Size::Deleted => (self.ready.is_empty() && self.unready.is_empty()).then_some(0),
            Size::Unknown => None,
        }
    }

    /// It has been deleted, or scaled to 0.
    pub fn wants_no_pods(&self) -> bool {
        matches!(self.size, Size::Deleted | Size::Replicas(0))
    }

    /// It has fewer pods than it wants, whether Ready or not.
    pub fn lacks_a_pod(&self) -> bool {
        self.replicas().is_some_and(|replicas| self.ready_count() + self.unready.len() < replicas)
    }

    pub fn ready_count(&self) -> usize {
        self.ready_count_on(|_| true)
    }

    /// How many pods are Ready on the nodes that `is_counted` picks. Pods that were not listed always count.
    pub fn ready_count_on(&self, is_counted: impl Fn(&str) -> bool) -> usize {
        self.unlisted + self.ready.iter().filter(|pod| is_counted(&pod.node)).count()
    }

    /// Whether a Ready pod was seen on a node that `is_counted` picks.
    pub fn is_ready_on(&self, is_counted: impl Fn(&str) -> bool) -> bool {
        self.ready.iter().any(|pod| is_counted(&pod.node))
    }
}

impl Obstacle {
    pub fn describe(self) -> &'static str {
        match self {
            Self::PodOptsOut => "its annotation lifeboat.sh/replace-first is false",
            Self::PolicyOptsOut => "the policy turns replaceFirst off for it",
            Self::StatefulSet => "a StatefulSet starts a pod only once the old one has gone",
            Self::OtherOwner => "Lifeboat cannot have its owner start a further pod",
            Self::OnlyNode => "the cluster has no other node",
            Self::UnknownOwner => "Lifeboat may not read its owner, or does not know its kind",
            Self::RolloutIsUpdating => "its Rollout is in the middle of an update",
            Self::Recreate => "its strategy is Recreate",
            Self::NoSurge => "its maxSurge is 0",
            Self::SingleWriterVolume => "it has a single-writer volume",
            Self::TiedToNode => "its pods can run only on this node",
            Self::QuotaIsFull => "the namespace's quota is full",
            Self::InTheWay => "a new pod cannot be scheduled while the old one is there",
            Self::LandedHere => "its replacement tolerates the cordon, and landed on the same node",
            Self::MayHoldALock => {
                "its replacement ran for 30 s without becoming Ready, and the old pod may hold a lock that it needs"
            }
            Self::DetachRefused => "the cluster refused to let it be taken from its ReplicaSet",
            Self::DetachUnanswered => "the request to take it from its ReplicaSet kept failing",
            Self::TimedOut => "its replacement was not Ready in time",
            Self::OutOfTime => "its replacement was not Ready when the pod had to begin stopping",
        }
    }

    /// What would spare its workload the outage. Some applications must never run twice, and nothing here tells which, so
    /// no advice takes for granted that a second pod is safe.
    pub fn fix(self) -> &'static str {
        match self {
            Self::PodOptsOut | Self::PolicyOptsOut => "if two of its pods may run at once, let it be replaced first",
            Self::StatefulSet | Self::OtherOwner | Self::UnknownOwner | Self::OnlyNode | Self::RolloutIsUpdating => {
                "if it can run as several pods, spread them and add a disruption budget"
            }
            Self::Recreate | Self::NoSurge | Self::SingleWriterVolume | Self::TiedToNode | Self::MayHoldALock => {
                "make it start and stop faster, or keep it off nodes that can be taken"
            }
            Self::QuotaIsFull => "raise the namespace's quota by the size of one pod",
            Self::InTheWay => "add a node where its own placement rules allow one more pod",
            Self::LandedHere => "remove its toleration of node.kubernetes.io/unschedulable",
            Self::DetachRefused | Self::DetachUnanswered => {
                "have admission control allow Lifeboat's changes to its pods"
            }
            Self::TimedOut | Self::OutOfTime => "keep spare room for it, or make it start faster",
        }
    }

    /// It holds for every pod of its kind, or was asked for, so it is no news to the pod's owners.
    pub fn is_expected(self) -> bool {
        self <= Self::OnlyNode
    }
}
