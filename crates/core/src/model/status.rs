//! The status of a NodeDrain: all that a new leader needs, and all that a person is told.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{
    node::Machine,
    notice::Cause,
    pod_entry::{Outcome, PodEntry},
    reason::Code,
    turn::Turn,
    workload_entry::WorkloadEntry,
};
use crate::util::{
    is_false, text,
    time::{Shift, Timestamp, secs},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Completed, Cancelled and Reported are final; in any other phase the record is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Why the record was closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// The effective cause, derived from the notices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The earliest deadline that the cloud, a person or the policy stated. A guess is never shown here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// The boot that a record without spec.machine was bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    /// The node's pool, from its labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// A notice says that the machine is going down, whichever notice gives the cause.
    #[serde(skip_serializing_if = "is_false")]
    pub going_down: bool,
    /// The node's turn, where a limit on unavailable nodes applies to its drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    /// The drain waits for a turn, a window or the end of a pause.
    #[serde(skip_serializing_if = "is_false")]
    pub postponed: bool,
    /// When the last such wait ended. The policy's deadline counts from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<Timestamp>,
    /// When Lifeboat releases the node if it is not drained by then, under the policy's giveUpAfter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gives_up_at: Option<Timestamp>,
    /// During a pause: the pods, as namespace/name, that replace ones which left this node, and that no node can run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_pods: Option<Vec<String>>,
    /// When the node was first seen excluded from load balancers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded_at: Option<Timestamp>,
    /// When the last pod left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// When Lifeboat decided to power the machine off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired_at: Option<Timestamp>,
    /// When Lifeboat decided to start it again. From then on, this record never powers it off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub powered_on_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods_left: Option<i32>,
    /// The proof that force was used on. It is history: every use of force needs a fresh one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<ProofRecord>,
    /// An operator's word that the machine is off. It lives in the status so that it needs a permission of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    /// The time of the last fence that was refused, because a cloud or a fence device read the machine as on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_fence: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<StatusCondition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodEntry>,
    /// What the drain cost each workload. This is written for up to 10 minutes after the record is closed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<WorkloadEntry>,
    /// The user whose evictions the guard held, in a record of someone else's drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted_by: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::EnumIter,
)]
pub enum Phase {
    Pending,
    Cordoned,
    Draining,
    Drained,
    NeedsFence,
    Stuck,
    Completed,
    Cancelled,
    Reported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
pub enum Ending {
    MachineOff,
    Restarted,
    MachineReplaced,
    NodeDeleted,
    Returned,
    Outlived,
    Withdrawn,
    Deleted,
    Cancelled,
    Released,
    GivenUp,
    NoSuchNode,
    ReportOnly,
    DryRun,
    Guarded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatusCondition {
    /// Drained, Blocked or NeedsFence.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// A stable word for why.
    pub reason: String,
    #[serde(default)]
    pub message: String,
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Witness {
    Cloud,
    Bmc,
    Webhook,
    Operator,
}

// The serialised names are part of the NodeDrain status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Finding {
    Stopped,
    Destroyed,
    Replaced,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProofRecord {
    pub witness: Witness,
    pub finding: Finding,
    pub at: Timestamp,
    /// The node's last heartbeat before the proof.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fence {
    pub by: String,
    #[serde(deserialize_with = "crate::util::time::any")]
    pub at: Timestamp,
    #[serde(default, rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// The node's last heartbeat. Any later one voids the attestation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookState {
    /// The id of the notice that carries the hook.
    pub notice: String,
    /// How long the hook can hold the machine, or when it let go.
    pub held_until: Timestamp,
    /// The hook ended without Lifeboat.
    #[serde(default, skip_serializing_if = "is_false")]
    pub lapsed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed_at: Option<Timestamp>,
    /// Nothing more is owed: it was completed, it lapsed, or it is not Lifeboat's to complete.
    #[serde(default, skip_serializing_if = "is_false")]
    pub done: bool,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled | Self::Reported)
    }

    /// Nothing more will happen to the pods unless something changes.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Pending | Self::Draining)
    }
}

impl Ending {
    pub fn phase(self) -> Phase {
        match self {
            Self::MachineOff
            | Self::Restarted
            | Self::MachineReplaced
            | Self::NodeDeleted
            | Self::Returned
            | Self::Outlived => Phase::Completed,
            Self::Withdrawn | Self::Deleted | Self::Cancelled | Self::Released | Self::GivenUp | Self::NoSuchNode => {
                Phase::Cancelled
            }
            Self::ReportOnly | Self::DryRun | Self::Guarded => Phase::Reported,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MachineOff => "the machine is off",
            Self::MachineReplaced => "another machine took the name",
            Self::NodeDeleted => "the Node was deleted",
            Self::Returned => "the machine is back",
            Self::Outlived => "the machine outlived its deadline",
            Self::Withdrawn => "every notice was withdrawn",
            Self::Deleted => "the record was deleted",
            Self::Restarted => "the machine was powered off, and Lifeboat has started it again",
            Self::Cancelled => "cancelled by hand",
            Self::Released => "released by hand",
            Self::GivenUp => "Lifeboat gave up and released the node",
            Self::NoSuchNode => "there is no Node of that name",
            Self::ReportOnly => "reported only",
            Self::Guarded => "someone else evicted the pods, and the eviction guard held some of those evictions",
            Self::DryRun => "dry run: nothing was changed",
        })
    }
}

impl fmt::Display for ProofRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let witness = match self.witness {
            Witness::Cloud => "the cloud",
            Witness::Bmc => "its BMC",
            Witness::Webhook => "its fence device",
            Witness::Operator => "an operator",
        };
        let finding = match self.finding {
            Finding::Stopped => "the machine is off",
            Finding::Destroyed => "the machine no longer exists",
            Finding::Replaced => "another machine has taken the node's name",
        };
        write!(f, "{witness} reports that {finding}")
    }
}

impl Status {
    pub fn is_final(&self) -> bool {
        self.phase.is_some_and(Phase::is_final)
    }

    /// The fields that a drain writes. An operator writes the fence, and another part of Lifeboat the workloads.
    pub fn of_the_drain(&self) -> Self {
        Self { fence: None, workloads: Vec::new(), ..self.clone() }
    }

    /// Whether any workload waits for proof that the machine is off. A ReplicaSet does not wait for a pod that has been
    /// asked to stop, and only a volume could keep the new one from starting.
    pub fn needs_a_fence(&self) -> bool {
        let is_replaced = |pod: &PodEntry| {
            let kind = pod.workload_ref().map(|workload| workload.kind);
            matches!(kind.as_deref(), Some("Deployment" | "ReplicaSet"))
                && pod.asked_at.is_some()
                && pod.claims.is_empty()
        };
        self.phase == Some(Phase::NeedsFence) && !self.pods.iter().filter(|pod| pod.gone_at.is_none()).all(is_replaced)
    }

    /// The condition of this type, if it is true.
    pub fn condition(&self, kind: &str) -> Option<&StatusCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
    }

    pub fn awaits_turn(&self) -> bool {
        self.condition("Blocked").is_some_and(|blocked| blocked.reason == "AwaitingTurn")
    }

    pub fn is_paused(&self) -> bool {
        self.condition("Blocked").is_some_and(|blocked| blocked.reason == "Paused")
    }

    /// Whether the node is drained, or was until a pod landed on it. The condition is `False` from before the start.
    pub(crate) fn has_been_drained(&self) -> bool {
        let has_changed = |it: &StatusCondition| self.started_at.is_some_and(|start| it.last_transition_time > start);
        self.drained_at.is_some() || self.conditions.iter().any(|it| it.kind == "Drained" && has_changed(it))
    }

    /// It is closed, and its node is still there with pods that were never moved.
    pub fn ended_undrained(&self) -> bool {
        let is_called_off = matches!(self.phase, Some(Phase::Cancelled | Phase::Reported));
        self.drained_at.is_none() && (is_called_off || matches!(self.ending, Some(Ending::Returned | Ending::Outlived)))
    }

    /// The `Blocked` condition, if a pod is the reason for it.
    pub fn held_pod(&self) -> Option<&StatusCondition> {
        self.condition("Blocked").filter(|it| it.reason.parse().is_ok_and(|code: Code| code != Code::Paused))
    }

    /// From when a person should hear of that pod. A budget or a replacement often holds one for a moment.
    pub fn held_too_long_at(&self) -> Option<Timestamp> {
        let held = self.held_pod().filter(|_| self.phase == Some(Phase::Draining))?;
        Some(held.last_transition_time.plus(secs(60)))
    }

    /// Whether a pod was created after the drain began. Kubernetes stamps whole seconds.
    pub fn is_late(&self, created: Timestamp) -> bool {
        self.started_at.is_some_and(|start| created.as_second() >= start.as_second())
    }

    pub fn pods_with(&self, outcome: Outcome) -> impl Iterator<Item = &PodEntry> {
        self.pods.iter().filter(move |pod| pod.outcome == Some(outcome))
    }

    /// The pods that have left and had volumes.
    pub fn departed_with_claims(&self) -> impl Iterator<Item = &PodEntry> {
        self.pods.iter().filter(|pod| pod.gone_at.is_some() && !pod.claims.is_empty())
    }

    /// Counts the outcomes, and names the pods that did not stop in time.
    pub fn summary(&self) -> String {
        const NAMED: usize = 5;
        let mut parts = Vec::new();
        for outcome in Outcome::iter().rev() {
            let total = self.pods_with(outcome).count();
            let mut part = format!("{total} {}", <&str>::from(outcome).to_lowercase());
            if outcome != Outcome::Stopped {
                let names: Vec<_> = self.pods_with(outcome).map(PodEntry::full_name).collect();
                part = format!("{part} ({})", text::some_of(&names, NAMED));
            }
            if total > 0 {
                parts.push(part);
            }
        }
        match self.pods.iter().filter(|pod| pod.outcome.is_none()).count() {
            0 => {}
            staying => parts.push(format!("{staying} still on the node")),
        }
        let pods = text::count(self.pods.len(), "pod");
        if parts.is_empty() { pods } else { format!("{pods}: {}", parts.join(", ")) }
    }
}
