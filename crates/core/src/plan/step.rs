//! What a plan says about one pod, and what comes back when a step is sent.

use crate::{
    order::Grace,
    pod::{Key, PodView, ServiceView},
    proof::Proof,
    reason::Reason,
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub struct PodPlan {
    pub uid: String,
    pub decision: Decision,
    /// What holds it, or held it.
    pub blocked_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Send(PodStep),
    /// Its step follows as soon as the cordon or a lookup is done.
    Queued,
    Stopping,
    Wait(String),
    /// Only proof can free it.
    NeedsFence(String),
    Stuck(String),
}

/// A [`Decision`] while it is being made, with its reason as a value.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Choice {
    Send(PodStep),
    Queued,
    Stopping,
    Wait(Reason),
    NeedsFence(Reason),
    Stuck(Reason),
}

impl Choice {
    pub(super) fn into_decision(self) -> (Decision, Option<Reason>) {
        match self {
            Self::Send(step) => (Decision::Send(step), None),
            Self::Queued => (Decision::Queued, None),
            Self::Stopping => (Decision::Stopping, None),
            Self::Wait(reason) => (Decision::Wait(reason.to_string()), Some(reason)),
            Self::NeedsFence(reason) => (Decision::NeedsFence(reason.to_string()), Some(reason)),
            Self::Stuck(reason) => (Decision::Stuck(reason.to_string()), Some(reason)),
        }
    }
}

/// Every step is sent with the pod's UID as a precondition.
#[derive(Clone, Debug, PartialEq)]
pub enum PodStep {
    Evict {
        grace: Grace,
        budget: Option<String>,
    },
    /// Mark it `DisruptionTarget` and delete it, after one quick eviction if `ask_first`.
    Override {
        grace: Grace,
        ask_first: bool,
    },
    Detach,
    /// Delete a pod whose processes ended with an earlier boot, or a detached one that its Deployment no longer wants.
    Delete {
        grace: Grace,
    },
    Force {
        proof: Proof,
        fail_first: bool,
    },
}

/// A request that did not go through.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub at: Timestamp,
    pub refusal: Refusal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// `version` is the budget's when the eviction was planned.
    Budget {
        version: Option<String>,
    },
    SeveralBudgets,
    Admission(String),
    /// Admission refused the detaching patch, so the pod is drained without it.
    CannotDetach(String),
    /// A timeout, a conflict or an overloaded server.
    Failed(String),
}

/// Something that the planner wants looked up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    Pods,
    /// A list of the pods that is known to be later than the cordon.
    FreshPods,
    Reading,
    ReadingNow,
    Volumes,
    BudgetChanges,
    Deployment(Key),
    Claim(Key),
}

/// Something that the planner wants looked up for its [`Surroundings`](super::Surroundings).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Inquiry {
    Balancers,
    /// The nodes on which a budget has Ready pods.
    BudgetPods(Key),
    /// Where a workload's Ready pods are. The key is its namespace and `Kind/name`.
    Workload(Key),
    /// The Services of a namespace that a load balancer or an Ingress is in front of.
    BalancedServices(String),
    /// The Services with `externalTrafficPolicy: Local`.
    LocalServices,
    /// The nodes on which a Service has Ready pods.
    ServicePods(ServiceView),
    /// The pods of a node whose drain has not begun.
    PodsAhead,
    /// The cluster's pods that have no node.
    Unscheduled,
}

impl PodPlan {
    pub fn new(pod: &PodView, decision: Decision) -> Self {
        Self { uid: pod.uid.clone(), decision, blocked_by: None }
    }
}
