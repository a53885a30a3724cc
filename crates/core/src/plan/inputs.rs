//! All that the planner knows of one node.

use std::collections::HashMap;

use super::pod_plan::FailedStep;
use crate::{
    detect::signals,
    model::{
        heartbeat::Liveness,
        labels::Labels,
        marks::ProvenOff,
        node::{Machine, NodeView},
        notice::{Cause, Notice},
        pause::Pause,
        pod::{BudgetView, Key, PodView},
        reads::AnswerStore,
        status::{Fence, Status},
    },
    policy::{Policy, Settings},
    proof::{Evidence, PowerState, READING_LIFE, Reading, trust::Doubt},
    replace::{QuotaLoans, Tries},
    schedule::{FleetView, Outlook},
    util::time::{Shift, Timestamp},
    withdraw::{BudgetShares, Withdrawal},
};

/// Takes a pod and its budget.
type WithdrawalOf<'a> = &'a dyn Fn(&PodView, Option<&BudgetView>) -> (Withdrawal, BudgetShares);

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    /// Lifeboat's own pod, which goes last.
    pub own_pod: Option<&'a Key>,

    /// The boot that the record is about. The Node may belong to a later one by now.
    pub machine: &'a Machine,
    pub notices: &'a [Notice],
    pub status: &'a Status,

    pub node: Option<&'a NodeView>,
    /// The node's labels, or the last that were known if it is gone.
    pub labels: &'a Labels,
    /// Why the last change to the Node failed, if it did.
    pub node_refusal: Option<&'a str>,
    /// When the out-of-service taint was first seen on the Node.
    pub tainted_at: Option<Timestamp>,

    /// When its lifecycle hooks would have lapsed with no renewal, if that has been read.
    pub hooks_first_expiry: Option<Timestamp>,
    pub liveness: Liveness,
    /// The latest reading of the machine's power, as far as it can be believed.
    pub reading: Option<&'a Reading>,
    /// Why that is less than the witness said.
    pub doubt: Option<Doubt>,
    pub fence: Option<&'a Fence>,

    /// This is `None` until the pods have been listed.
    pub pods: Option<&'a [PodView]>,
    pub pods_seen_since_cordon: bool,
    pub budgets: &'a [BudgetView],
    /// By UID, the last step of each pod that was refused or failed.
    pub failed_steps: &'a HashMap<String, FailedStep>,

    /// What has been tried to replace a pod first.
    pub tries_of: &'a dyn Fn(&PodView) -> Tries,
    /// What other pods' replacements have of the quota of this pod's namespace, beside a reading from this time.
    pub loans_beside: &'a dyn Fn(&PodView, Timestamp) -> QuotaLoans,
    pub withdrawal_of: WithdrawalOf<'a>,

    pub fleet: &'a FleetView,
    /// What is to become of another node.
    pub outlook_of: &'a dyn Fn(&str) -> Outlook,
    /// The stated deadline under which another node is being drained, if its kubelet is heard.
    pub deadline_of: &'a dyn Fn(&str) -> Option<Timestamp>,
    /// When a node's turn began, if it has one.
    pub turn_of: &'a dyn Fn(&str) -> Option<Timestamp>,
    pub answers: &'a dyn AnswerStore,
}

impl<'a> Inputs<'a> {
    pub fn evidence(&self) -> Evidence<'a> {
        let Self { machine, notices, status, liveness, reading, fence, .. } = *self;
        Evidence { machine, notices, status, liveness, reading, fence }
    }

    pub(super) fn settings(&self, cause: Cause) -> Settings {
        self.policy.settings(cause, self.labels)
    }

    pub(super) fn node_name(&self) -> &'a str {
        self.node.map_or("NODE", |node| &node.name)
    }

    pub(super) fn pause(&self) -> Option<&'a Pause> {
        self.fleet.pause_at(self.now)
    }

    pub(super) fn is_own_pod(&self, pod: &PodView) -> bool {
        self.own_pod.is_some_and(|(namespace, name)| *namespace == pod.namespace && *name == pod.name)
    }

    pub(super) fn is_excluded(&self) -> bool {
        self.node.is_some_and(|node| node.excluded_from_load_balancers)
    }

    /// Whether a pod on this other node will go on serving for now.
    pub(super) fn keeps_serving(&self, other: &str) -> bool {
        other != self.node_name() && (self.outlook_of)(other).keeps_serving()
    }

    /// The Node now belongs to a later boot than the one that is being drained.
    pub(super) fn has_rebooted(&self) -> bool {
        self.machine.replaced_at.is_none() && self.node.is_some_and(|node| !node.machine.is_same_boot(self.machine))
    }

    /// The kubelet cannot be counted on to stop a pod.
    pub(super) fn is_unresponsive(&self) -> bool {
        self.liveness.silent || self.node.is_none_or(|node| node.unreachable_since().is_some())
    }

    /// Kubernetes and Lifeboat have both stopped hearing from the kubelet.
    pub(super) fn is_lost_to_kubernetes(&self) -> bool {
        self.liveness.silent && self.node.is_some_and(|node| node.unreachable_since().is_some())
    }

    /// It has been so for as long as the policy's `unreachableDelay` asks.
    pub(super) fn is_given_up(&self) -> bool {
        self.node.is_some_and(|node| signals::is_given_up(node, self.liveness, self.policy, self.now))
    }

    /// What the Node's marks say of its machine being off, unless that has started or been heard from since.
    pub(super) fn standing_proof(&self) -> Option<ProvenOff> {
        let restarted = self.fresh_reading().is_some_and(|reading| reading.report.state == PowerState::On);
        let marked_off = self.node.filter(|node| !restarted && node.is_still_marked_off(self.liveness.heartbeat));
        marked_off?.marks.as_ref()?.proven_off
    }

    pub(super) fn has_hook(&self) -> bool {
        self.notices.iter().any(|notice| notice.hook.is_some() && !notice.withdrawn)
    }

    pub(super) fn fresh_reading(&self) -> Option<&'a Reading> {
        self.reading.filter(|reading| self.now < reading.asked_at.plus(READING_LIFE))
    }
}
