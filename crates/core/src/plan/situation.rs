//! What the planner knows of one node.

use std::{collections::HashMap, ops::Deref};

use super::{Attempt, Need, Plan};
use crate::{
    fleet::Clearance,
    marks::{self, ProvenOff},
    node::{Machine, NodeView},
    notice::{Cause, Notice},
    order::{DecisionInputs, Order},
    pause::Pause,
    planned::{Admission, Gate},
    pod::{BudgetView, Facts, Key, Lookup, PodView, ServiceView},
    policy::Policy,
    proof::{Evidence, FENCE_LIFE, PowerState, READING_LIFE, Reading},
    pulse::Pulse,
    replacement::ReadyPods,
    selector::Labels,
    signals,
    status::{Fence, Status},
    time::{Shift, Timestamp},
    witness::Doubt,
    workload_rules::PodSettings,
};

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    pub machine: &'a Machine,
    pub notices: &'a [Notice],
    pub status: &'a Status,
    pub node: Option<&'a NodeView>,
    /// The node's labels, or the last known if it is gone.
    pub labels: &'a Labels,
    pub pulse: Pulse,
    /// As [`Testimony::weigh`](crate::witness::Testimony::weigh) gives it.
    pub reading: Option<&'a Reading>,
    pub fence: Option<&'a Fence>,
    /// When the out-of-service taint was first seen on the Node.
    pub tainted_at: Option<Timestamp>,
    pub clearance: Clearance,
    /// `None` until the pods have been listed.
    pub pods: Option<&'a [PodView]>,
    pub pods_seen_since_cordon: bool,
    pub volumes_detached: bool,
    pub budgets: &'a [BudgetView],
    pub facts: &'a Facts,
    /// The last refused or failed request for each pod UID.
    pub attempts: &'a HashMap<String, Attempt>,
    /// Lifeboat's own pod, which goes last.
    pub own_pod: Option<&'a Key>,
}

/// Further facts about a node and its cluster. The default of each means "not known yet".
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Why the witness is not believed.
    pub doubt: Option<Doubt>,
    /// Why the last change to the Node failed, if it did.
    pub node_refusal: Option<String>,
    /// Whether the cluster has a Service of type LoadBalancer or NodePort.
    pub has_balancers: Option<bool>,
    /// What keeps each Deployment's new pods from being Ready.
    pub replacement_waits: HashMap<Key, String>,
    /// By replicator.
    pub ready_pods: HashMap<Key, ReadyPods>,
    /// By namespace, the Services that a load balancer or an Ingress is in front of.
    pub balanced_services: HashMap<String, Vec<ServiceView>>,
    /// The Services with `externalTrafficPolicy: Local`. Without `awaits_local_services`, the cluster has just these.
    pub local_services: Vec<ServiceView>,
    pub awaits_local_services: bool,
    /// Whether each of them has a Ready pod on a node that is not going away.
    pub reachable_elsewhere: HashMap<ServiceView, bool>,
    /// The pods of a node whose drain has not begun.
    pub pods_ahead: Option<Vec<PodView>>,
    /// The cluster's pods that have no node.
    pub unscheduled: Option<Vec<PodView>>,
    /// Whether each budget has a Ready pod on a node that is not going away.
    pub served_elsewhere: HashMap<Key, bool>,
    /// Without it, nothing is known of turns, windows and pauses.
    pub gate: Option<Gate>,
    /// By workload, the name of the pod that has to stay for now, if one has to.
    pub keepers: HashMap<Key, Lookup<String>>,
}

/// A situation with its surroundings, as the planner passes them around.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub situation: &'a Situation<'a>,
    pub around: &'a Surroundings,
}

impl<'a> Deref for Scene<'a> {
    type Target = Situation<'a>;

    fn deref(&self) -> &Self::Target {
        self.situation
    }
}

impl<'a> Scene<'a> {
    pub(super) fn admission(&self) -> Option<Admission<'a>> {
        let Situation { status, policy, labels, now, .. } = *self.situation;
        self.around.gate.as_ref().map(|gate| Admission { gate, status, policy, labels, now })
    }

    pub(super) fn returns_to_only_node(&self) -> bool {
        self.around.gate.as_ref().is_some_and(|gate| gate.returns_to_only_node)
    }

    pub(super) fn is_own_pod(&self, pod: &PodView) -> bool {
        self.own_pod.is_some_and(|(namespace, name)| *namespace == pod.namespace && *name == pod.name)
    }

    pub(super) fn pause(&self) -> Option<&'a Pause> {
        self.around.gate.as_ref()?.pause_at(self.now)
    }
}

impl Situation<'_> {
    pub fn evidence(&self) -> Evidence<'_> {
        let Self { machine, notices, status, pulse, reading, fence, .. } = *self;
        Evidence { machine, notices, status, pulse, reading, fence }
    }

    /// Whether the plan was made with the pods and lookups that it asks for.
    pub fn is_informed(&self, plan: &Plan) -> bool {
        plan.needs.iter().all(|need| match need {
            Need::Pods => self.pods.is_some(),
            Need::Deployment(key) => self.facts.deployments.contains_key(key),
            Need::Claim(key) => self.facts.single_writer.contains_key(key),
            _ => true,
        })
    }

    pub(super) fn decision_inputs(&self) -> DecisionInputs<'_> {
        let Self { notices, policy, labels, pulse, reading, clearance, status, .. } = *self;
        let started = status.started_at.is_some();
        DecisionInputs { notices, hooks: &status.hooks, policy, labels, pulse, reading, clearance, started }
    }

    /// The Node now belongs to a later boot than the one that is being drained.
    pub(super) fn has_rebooted(&self) -> bool {
        self.machine.replaced_at.is_none() && self.node.is_some_and(|node| !node.machine.is_same_boot(self.machine))
    }

    pub(super) fn is_suspect(&self, order: &Order) -> bool {
        self.pulse.overdue
            || self.node.is_none()
            || order.deadline.is_some_and(|deadline| self.now >= deadline)
            || order.only_silence
            || self.status.repaired_at.is_some()
            || self.machine.replaced_at.is_some()
            || self.status.hooks.iter().any(|hook| hook.done && self.now >= hook.held_until)
            // A stop that is under way can end early, or be called off.
            || self.notices.iter().any(|notice| notice.cause == Cause::Shutdown && !notice.withdrawn)
            // A reading can confirm an inferred deadline, and a preempted machine often goes before its time.
            || (order.terminal && order.firm.is_none_or(|firm| self.now >= firm.deadline.minus(signals::INFERRED_NOTICE)))
    }

    /// The times at which proof expires or the machine becomes suspect, though nothing else changes.
    pub(super) fn moments(&self, order: &Order) -> impl Iterator<Item = Timestamp> {
        let expiries =
            [self.reading.map(|it| it.asked_at.plus(READING_LIFE)), self.fence.map(|it| it.at.plus(FENCE_LIFE))];
        let near_the_end =
            order.firm.filter(|_| order.terminal).map(|firm| firm.deadline.minus(signals::INFERRED_NOTICE));
        let hooks = self.status.hooks.iter().map(|hook| hook.held_until);
        expiries.into_iter().chain([order.deadline, near_the_end]).flatten().chain(hooks)
    }

    /// The kubelet cannot be counted on to stop a pod.
    pub(super) fn is_unresponsive(&self) -> bool {
        self.pulse.silent || self.node.is_none_or(|node| node.unreachable_since().is_some())
    }

    /// Kubernetes and Lifeboat have both stopped hearing from the kubelet.
    pub(super) fn is_lost_to_kubernetes(&self) -> bool {
        self.pulse.silent && self.node.is_some_and(|node| node.unreachable_since().is_some())
    }

    /// What the Node's marks say of its machine being off, unless that has started or been heard from since.
    pub(super) fn standing_proof(&self) -> Option<ProvenOff> {
        let restarted = self.fresh_reading().is_some_and(|reading| reading.report.state == PowerState::On);
        let marked_off = self.node.filter(|node| !restarted && marks::is_still_marked_off(node, self.pulse.heartbeat));
        marked_off?.marks.as_ref()?.proven_off
    }

    pub(crate) fn pod_settings(&self, pod: &PodView) -> PodSettings {
        PodSettings::of(pod, &self.policy.workloads)
    }

    pub(super) fn has_hook(&self) -> bool {
        self.notices.iter().any(|notice| notice.hook.is_some() && !notice.withdrawn)
    }

    pub(super) fn fresh_reading(&self) -> Option<&Reading> {
        self.reading.filter(|reading| self.now < reading.asked_at.plus(READING_LIFE))
    }
}
