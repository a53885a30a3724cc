//! What a plan says about one pod, and what comes back when a step does not go through.

use crate::{
    model::{grace::Grace, pod::PodView, reason::Reason, workload::Obstacle},
    proof::Proof,
    replace::PodChange,
    util::time::{SignedDuration, Timestamp},
};

#[derive(Clone, Debug, PartialEq)]
pub struct PodPlan {
    pub uid: String,
    pub decision: Decision,
    /// What holds it, or held it.
    pub blocked_by: Option<String>,
    pub replacement: Replacement,
}

/// Where a pod's replacement stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Replacement {
    /// It needs none, or that is not known yet.
    #[default]
    None,
    /// It waits until other pods' replacements have given their room in the quota back.
    AwaitsQuota,
    Underway,
    Ready,
    /// With the whole reason, in words.
    Impossible(Obstacle, String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Send(PodStep),
    /// Its step follows as soon as the cordon or a read is done.
    Queued,
    /// It is withdrawn, and has to be put back into its Services before anything else is done.
    Restore,
    Stopping,
    Wait(Reason),
    /// Only proof can free it.
    NeedsFence(Reason),
    Stuck(Reason),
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
    /// A step of replacing it first.
    Change(PodChange),
    /// Ask by a dry-run eviction, and then take it out of its Services. Its eviction is to follow after so long.
    Withdraw {
        lasts: SignedDuration,
    },
    /// Delete a pod whose processes ended with an earlier boot, or a detached one that its workload no longer wants.
    Delete {
        grace: Grace,
    },
    /// Delete it with no grace, after marking it as failed if `fail_first`.
    Force {
        proof: Proof,
        fail_first: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailedStep {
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

    /// A timeout, a conflict or an overloaded server.
    Failed(String),
}

impl PodPlan {
    pub fn new(pod: &PodView, decision: Decision) -> Self {
        Self { uid: pod.uid.clone(), decision, blocked_by: None, replacement: Replacement::None }
    }
}

impl Decision {
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Wait(reason) | Self::NeedsFence(reason) | Self::Stuck(reason) => Some(reason),
            Self::Send(_) | Self::Queued | Self::Restore | Self::Stopping => None,
        }
    }

    /// Whether the pod is about to be stopped, so that it can stay out of its Services if it is withdrawn.
    pub fn leads_to_a_stop(&self) -> bool {
        match self {
            Self::Send(PodStep::Change(change)) => matches!(change, PodChange::Renew(_)),
            Self::Send(_) | Self::Queued | Self::Stopping | Self::Wait(Reason::Withdrawn { .. }) => true,
            Self::Restore | Self::Wait(_) | Self::NeedsFence(_) | Self::Stuck(_) => false,
        }
    }

    pub fn is_detach(&self) -> bool {
        matches!(self, Self::Send(PodStep::Change(PodChange::Detach { .. })))
    }
}
