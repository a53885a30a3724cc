//! What Lifeboat knows of a pod, its budgets and its Deployment.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{
    containers::FinalState,
    guard::Guarded,
    selector::{Labels, Selector},
    status::PodAction,
    time::{SignedDuration, Timestamp},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodView {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub created: Timestamp,
    pub workload: Option<Workload>,
    /// The ReplicaSet and template hash that tie it, or tied it, to a Deployment.
    pub lineage: Option<Lineage>,
    /// The object that owns it, or did until a holder took it.
    pub controller: Option<Workload>,
    /// Its workload is not a Deployment, and may be made to start a replacement by giving the pod to a holder.
    pub uses_holder: bool,
    pub holder_uid: Option<String>,
    pub detached_at: Option<Timestamp>,
    /// For a detached pod, how many Ready pods it was to wait for when it was detached.
    pub awaits_ready: Option<usize>,
    pub guarded: Option<Guarded>,
    pub grace: i64,
    pub ready: bool,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    pub finished: bool,
    pub mirror: bool,
    pub node_critical: bool,
    pub cluster_critical: bool,
    pub termination: Option<Termination>,
    /// Kubernetes has evicted it for a taint of its node.
    pub evicted_by_taint: bool,
    /// Set once every container has ended.
    pub exit: Option<Exit>,
    /// The same, container by container.
    pub final_state: Option<FinalState>,
    /// When the newest of its running containers started.
    pub running_since: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub claims: Vec<String>,
    /// It mounts a block device directly, without a claim.
    pub inline_disk: bool,
    pub local_data: bool,
    pub tolerates_cordon: bool,
    /// It asks to stay on an unreachable node for longer than the default 300 s.
    pub outwaits_unreachable: bool,
    /// The annotation that asks autoscalers to leave it alone.
    pub do_not_disrupt: Option<&'static str>,
    /// When that request ends, if it was made for a limited time.
    pub do_not_disrupt_until: Option<Timestamp>,
    pub replace_first: Option<bool>,
    pub move_without_proof: Option<bool>,
    pub max_grace: Option<SignedDuration>,
    /// Pods with a lower number leave first.
    pub order: Option<i32>,
    /// It is not restarted when it ends, as with a Job's pod.
    pub runs_once: bool,
    /// Lifeboat made it, to keep room for another pod.
    pub is_placeholder: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Unknown for a Deployment, which does not own its pods directly.
    pub uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    pub replica_set: String,
    pub template_hash: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Termination {
    pub asked_at: Timestamp,
    pub grace: i64,
    /// How it was asked, where its `DisruptionTarget` condition tells.
    pub action: Option<PodAction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub at: Option<Timestamp>,
    /// A container ended on SIGKILL, and not for lack of memory.
    pub killed: bool,
}

/// A namespace and a name.
pub type Key = (String, String);

impl Workload {
    /// The owner that a key from [`PodView::replicator`] names, unless that is a Deployment.
    pub fn of_replicator((_, name): &Key) -> Option<Self> {
        let mut parts = name.rsplitn(3, '/').map(str::to_owned);
        Some(Self { name: parts.next()?, kind: parts.next()?, api_version: parts.next()?, uid: None })
    }
}

impl PodView {
    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.workload.as_ref().is_some_and(|workload| workload.kind == kind)
    }

    /// Whether its controller may give its replacement the same name.
    pub fn replacement_reuses_name(&self) -> bool {
        self.workload.is_some() && !["Deployment", "ReplicaSet", "Job"].iter().any(|kind| self.is_owned_by(kind))
    }

    /// The name under which version 0.1.0 published [`Self::replacement_reuses_name`].
    pub fn name_comes_back(&self) -> bool {
        self.replacement_reuses_name()
    }

    /// DaemonSet, static and finished pods are no business of a drain.
    pub fn stays(&self) -> bool {
        self.mirror || self.is_owned_by("DaemonSet") || (self.finished && self.termination.is_none())
    }

    pub fn deployment(&self) -> Option<Key> {
        self.lineage.as_ref().and(self.workload.as_ref()).map(|owner| (self.namespace.clone(), owner.name.clone()))
    }

    /// The namespace and name of the object that would make a replacement for this pod, if it were detached. For all
    /// but a Deployment, the name is `apiVersion/Kind/name`.
    pub fn replicator(&self) -> Option<Key> {
        let owner = self.workload.as_ref().filter(|_| self.uses_holder);
        let owner = owner.map(|it| (self.namespace.clone(), format!("{}/{}/{}", it.api_version, it.kind, it.name)));
        owner.or_else(|| self.deployment())
    }

    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims.iter().map(|claim| (self.namespace.clone(), claim.clone()))
    }

    /// The namespace and `Kind/name` of the workload, if that is expected to keep such a pod running.
    pub fn service_workload(&self) -> Option<Key> {
        self.workload_label().filter(|_| !self.runs_once).map(|label| (self.namespace.clone(), label))
    }

    /// `Kind/name`, as records show it.
    pub fn workload_label(&self) -> Option<String> {
        self.workload.as_ref().map(|workload| format!("{}/{}", workload.kind, workload.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BudgetView {
    pub namespace: String,
    pub name: String,
    pub version: String,
    /// A budget without a selector covers no pod.
    pub selector: Option<Selector>,
    pub allowed: i32,
    pub expected: i32,
    pub desired_healthy: i32,
}

impl BudgetView {
    pub fn covers(&self, pod: &PodView) -> bool {
        self.namespace == pod.namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// It would stay shut even with every pod healthy.
    pub fn never_opens(&self) -> bool {
        self.allowed == 0 && self.expected > 0 && self.desired_healthy >= self.expected
    }
}

/// A Deployment, or another [replicator](PodView::replicator).
#[derive(Clone, Debug, PartialEq)]
pub struct DeploymentView {
    pub uid: String,
    /// When the reading began.
    pub read_at: Timestamp,
    /// False for a Deployment whose strategy is Recreate, and for a Rollout that is in the middle of an update.
    pub rolling: bool,
    pub can_surge: bool,
    pub quota_full: bool,
    pub replicas: usize,
    /// Ready pods that its ReplicaSets still own.
    pub ready: usize,
    /// One of those is on a node that is not going away.
    pub ready_elsewhere: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceView {
    pub namespace: String,
    pub selector: Labels,
}

impl ServiceView {
    pub fn new(namespace: String, selector: Labels) -> Self {
        Self { namespace, selector }
    }

    /// A Service without a selector selects no pod.
    pub fn selects(&self, pod: &PodView) -> bool {
        self.namespace == pod.namespace
            && !self.selector.is_empty()
            && self.selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lookup<T> {
    Found(T),
    Missing,
    Failed,
}

/// What has been looked up for a node's pods. An absent key has not been answered yet.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub deployments: HashMap<Key, Lookup<DeploymentView>>,
    /// Whether only one node can write to the claim.
    pub single_writer: HashMap<Key, Lookup<bool>>,
}

impl<T> Lookup<T> {
    pub fn map<U>(&self, convert: impl FnOnce(&T) -> U) -> Lookup<U> {
        match self {
            Self::Found(found) => Lookup::Found(convert(found)),
            Self::Missing => Lookup::Missing,
            Self::Failed => Lookup::Failed,
        }
    }
}
