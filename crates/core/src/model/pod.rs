//! What Lifeboat knows of a pod, and of the budgets and Services that select it.

use serde::{Deserialize, Serialize};

use super::{
    containers::FinalState,
    labels::Labels,
    pod_entry::PodAction,
    pod_notice::PodNotice,
    selector::Selector,
    workload::{Owner, WorkloadRef},
};
use crate::util::{
    is_false,
    time::{Shift, SignedDuration, Timestamp},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodView {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub version: String,
    /// It is empty until the pod has been scheduled.
    pub node: String,
    pub labels: Labels,
    pub created: Timestamp,
    pub workload: Option<Owner>,
    /// The object that owns it, or did until it was detached.
    pub controller: Option<Owner>,
    /// Its controller would make another pod if this one were detached, and two of its pods may run at once.
    pub can_be_detached: bool,
    pub detached_at: Option<Timestamp>,
    /// For a detached pod, how many Ready pods it was to wait for when it was detached.
    pub awaits_ready: Option<usize>,
    /// For a detached pod, when its marks were last written, if that was later.
    pub renewed_at: Option<Timestamp>,
    /// The time from which Karpenter counts a duration in `karpenter.sh/do-not-disrupt`. It is `None` if a user has set
    /// that annotation, since Lifeboat then leaves it alone.
    pub protectable_from: Option<Timestamp>,
    /// A user has set Cluster Autoscaler's `pod-scale-up-delay`, which Lifeboat likewise leaves alone.
    pub has_own_scale_up_delay: bool,
    pub guarded: Option<GuardMark>,
    pub grace: i64,
    /// A pod that would be Ready had Lifeboat not withdrawn it counts as Ready.
    pub ready: bool,
    /// When Lifeboat set its condition `Ready` to false, until that is undone.
    pub withdrawn_at: Option<Timestamp>,
    pub has_pre_stop: bool,
    /// It has a readiness gate.
    pub has_gate: bool,
    /// What its annotations say of its node's departure.
    pub told: Option<Box<PodNotice>>,
    /// When its condition `Ready` became false, if it is.
    pub unready_since: Option<Timestamp>,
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
    pub final_state: Option<FinalState>,
    /// When the newest of its running containers started.
    pub running_since: Option<Timestamp>,
    /// One of its init containers is running.
    pub is_initializing: bool,
    pub finalizers: Vec<String>,
    pub claims: Vec<String>,
    /// It mounts a block device directly, without a claim.
    pub inline_disk: bool,
    pub local_data: bool,
    pub tolerates_cordon: bool,
    /// It asks to stay on an unreachable node for longer than the default 300 s.
    pub outwaits_unreachable: bool,
    /// The annotation by which a user asks autoscalers to leave it alone.
    pub do_not_disrupt: Option<&'static str>,
    /// When that request ends, if it was made for a limited time.
    pub do_not_disrupt_until: Option<Timestamp>,
    pub replace_first: Option<bool>,
    pub move_without_proof: Option<bool>,
    pub max_grace: Option<SignedDuration>,
    pub finish_first: Option<SignedDuration>,
    /// Pods with a lower number leave first.
    pub order: Option<i32>,
    /// Says which of the annotations above is misspelt, or has a value that cannot be read.
    pub annotation_problem: Option<Box<str>>,
    /// It is not restarted when it ends, as with a Job's pod.
    pub runs_once: bool,
    /// Lifeboat made it, to keep room for another pod.
    pub is_placeholder: bool,
}

/// The mark on a pod whose eviction the guard holds, has given up holding, or has just let through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GuardMark {
    pub since: Timestamp,
    /// The user who asked for the eviction.
    pub by: String,
    /// The grace that they asked for, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up_at: Option<Timestamp>,
    /// The caller was told that the eviction succeeded, and will not ask again.
    #[serde(skip_serializing_if = "is_false")]
    pub promised: bool,
    /// The eviction is not held. The mark only tells other reviews that they cannot count on this pod.
    #[serde(skip_serializing_if = "is_false")]
    pub passing: bool,
    /// The pod needed no replacement, and is held only to be withdrawn.
    #[serde(skip_serializing_if = "is_false")]
    pub only_withdraws: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Termination {
    pub asked_at: Timestamp,
    pub grace: i64,
    /// How it was asked, where its `DisruptionTarget` condition tells.
    pub action: Option<PodAction>,
}

/// A namespace and a name.
pub type Key = (String, String);

impl GuardMark {
    /// The guard neither lets the eviction pass nor has given up on it.
    pub fn is_held(&self) -> bool {
        !self.passing && self.gave_up_at.is_none()
    }

    /// A mark that is stamped far ahead, by a wrong clock or by hand, must not hold an eviction for longer.
    pub(crate) fn times_out_at(&self, timeout: SignedDuration, now: Timestamp) -> Timestamp {
        if self.since > now.plus(timeout) { now } else { self.since.plus(timeout) }
    }
}

impl PodView {
    pub fn key(&self) -> Key {
        (self.namespace.clone(), self.name.clone())
    }

    /// When its last container ended, on its node's clock.
    pub fn ended_at(&self) -> Option<Timestamp> {
        self.final_state.as_ref()?.at
    }

    /// It has begun work that an eviction would end.
    pub fn is_working(&self) -> bool {
        !self.finished && (self.running_since.is_some() || self.is_initializing)
    }

    /// Whether this Service sends to the pod, and ceases to when that is not Ready.
    pub fn follows_readiness_in(&self, service: &ServiceView) -> bool {
        service.selects(self) && !service.ignores_readiness
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.workload.as_ref().is_some_and(|workload| workload.kind == kind)
    }

    /// Whether its controller may give its replacement the same name.
    pub fn replacement_reuses_name(&self) -> bool {
        self.workload.is_some() && !["Deployment", "ReplicaSet", "Job"].iter().any(|kind| self.is_owned_by(kind))
    }

    /// DaemonSet, static and finished pods are no business of a drain.
    pub fn stays(&self) -> bool {
        self.mirror || self.is_owned_by("DaemonSet") || (self.finished && self.termination.is_none())
    }

    /// The workload that would start a replacement for this pod if it were detached, if there is such a one.
    pub fn replicator(&self) -> Option<WorkloadRef> {
        self.workload.as_ref().filter(|_| self.can_be_detached).map(|owner| owner.in_namespace(&self.namespace))
    }

    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims.iter().map(|claim| (self.namespace.clone(), claim.clone()))
    }

    /// Its workload, if that is expected to keep such a pod running. A Job is not.
    pub fn service_workload(&self) -> Option<WorkloadRef> {
        let owner = self.workload.as_ref().filter(|_| !self.runs_once)?;
        Some(WorkloadRef::new(&self.namespace, &owner.kind, &owner.name))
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
    pub current_healthy: i32,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceView {
    pub namespace: String,
    pub selector: Labels,
    /// It has `publishNotReadyAddresses`.
    pub ignores_readiness: bool,
    /// The load balancer or the Ingress that is in front of it.
    pub balancer: Option<Balancer>,
}

/// All but the first send to pods directly, and go on sending to one that is not Ready. They are ordered by how long they
/// take to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Balancer {
    ThroughEndpoints,
    AwsApplication,
    GoogleEndpointGroup,
    AwsNetwork,
}

impl ServiceView {
    /// A Service without a selector selects no pod.
    pub fn selects(&self, pod: &PodView) -> bool {
        self.namespace == pod.namespace && !self.selector.is_empty() && pod.labels.has_all(&self.selector)
    }
}
