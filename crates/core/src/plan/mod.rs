//! The node planner: from what is known about one node to what should happen next.
//!
//! A plan is level-triggered. It names every step that is wanted now, sent or not, and a step that it stops naming is
//! to be dropped.

mod pods;
mod replace;
mod step;

use std::collections::{BTreeSet, HashMap};

pub use replace::obstacle;
pub use step::{Attempt, Decision, Need, PodPlan, PodStep, Refusal};

use crate::{
    fleet::Clearance,
    marks::{self, ProvenOff, Wanted},
    node::{Machine, NodeView},
    notice::{Cause, Notice},
    order::{Delay, Grace, Grounds, Order, Repair, Standing, Waiting},
    pod::{BudgetView, Facts, Key, PodView},
    policy::{Action, Policy},
    proof::{Evidence, Finding, PowerState, Proof, READING_LIFE, Reading, Witness},
    pulse::Pulse,
    selector::Labels,
    signals,
    status::{Ending, Fence, Phase, Status},
    text,
    time::{Shift, SignedDuration, Timestamp, secs, to_second},
};

const CORDON_PATIENCE: SignedDuration = secs(5);
const SWEEP_PATIENCE: SignedDuration = secs(60);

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

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub phase: Phase,
    pub ending: Option<Ending>,
    /// What the record waits for, where its pods do not say.
    pub note: Option<String>,
    pub cause: Option<Cause>,
    pub deadline: Option<Timestamp>,
    pub order: Option<Order>,
    pub waiting: Option<Waiting>,
    pub proof: Option<Proof>,
    /// Pods that vanish now did not stop by themselves.
    pub machine_gone: bool,
    /// `None` means that the Node should carry none of Lifeboat's marks.
    pub marks: Option<Wanted>,
    pub pods: Vec<PodPlan>,
    pub needs: BTreeSet<Need>,
    pub power_off: bool,
    pub complete_hooks: bool,
    pub wake_at: Option<Timestamp>,
}

pub fn plan(s: &Situation) -> Plan {
    let mut plan = Plan::idle();
    let evidence = s.evidence();
    let standing = s.grounds().standing(s.now);
    (plan.cause, plan.deadline) = match &standing {
        Standing::Active(order) => (Some(order.cause), order.deadline),
        Standing::Waiting(waiting) => (Some(waiting.cause), waiting.deadline),
        Standing::Over { cause, .. } => (s.status.cause.or(*cause), s.status.deadline),
    };
    if s.machine.replaced_at.is_none() && s.node.is_some_and(|node| !node.machine.is_same_boot(s.machine)) {
        plan.machine_gone = true;
        match evidence.replaced_at().filter(|_| s.status.started_at.is_some()) {
            Some(start) => plan.sweep(s, start),
            None => plan.end(Ending::Returned),
        }
        return plan;
    }
    match standing {
        Standing::Over { ending: Ending::Withdrawn, .. } if plan.cause == Some(Cause::Unreachable) => {
            plan.ended(Ending::Returned)
        }
        Standing::Over { ending, .. } => plan.ended(ending),
        Standing::Waiting(_) if s.node.is_none() => plan.ended(Ending::NodeDeleted),
        Standing::Waiting(waiting) => plan.wait(waiting),
        Standing::Active(order) => {
            plan.proof = evidence.proof(s.now).filter(|_| order.settings.action == Action::Drain);
            if s.is_suspect(&order) {
                plan.needs.insert(Need::Reading);
            }
            match (order.settings.action, plan.proof, evidence.replaced_at()) {
                (Action::Drain, Some(proof), _) => plan.free(s, proof),
                (Action::Drain, None, Some(start)) => plan.sweep(s, start),
                (Action::Drain, None, None) => plan.drain(s, &order),
                _ => plan.cordon(s),
            }
            plan.hooks(s, &order);
            plan.order = Some(*order);
            plan
        }
    }
}

impl Situation<'_> {
    pub fn evidence(&self) -> Evidence<'_> {
        let Self { machine, notices, status, pulse, reading, fence, .. } = *self;
        Evidence { machine, notices, status, pulse, node_exists: self.node.is_some(), reading, fence }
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

    fn grounds(&self) -> Grounds<'_> {
        let Self { notices, policy, labels, pulse, reading, clearance, status, .. } = *self;
        let started = status.started_at.is_some();
        Grounds { notices, hooks: &status.hooks, policy, labels, pulse, reading, clearance, started }
    }

    fn is_suspect(&self, order: &Order) -> bool {
        self.pulse.silent
            || self.node.is_none()
            || order.deadline.is_some_and(|deadline| self.now >= deadline)
            || order.only_silence
            || self.status.repaired_at.is_some()
            || self.machine.replaced_at.is_some()
            // A reading can confirm an inferred deadline, and a preempted machine often goes before its time.
            || (order.terminal && order.firm.is_none_or(|firm| self.now >= firm.deadline.minus(signals::INFERRED_NOTICE)))
    }

    /// The kubelet cannot be counted on to stop a pod.
    fn is_unresponsive(&self) -> bool {
        self.pulse.silent || self.node.is_none_or(|node| node.unreachable_since().is_some())
    }

    /// Kubernetes and Lifeboat have both stopped hearing from the kubelet.
    fn is_lost_to_kubernetes(&self) -> bool {
        self.pulse.silent && self.node.is_some_and(|node| node.unreachable_since().is_some())
    }

    fn fresh_reading(&self) -> Option<&Reading> {
        self.reading.filter(|reading| self.now < reading.asked_at.plus(READING_LIFE))
    }
}

impl Plan {
    pub fn idle() -> Self {
        Self {
            phase: Phase::Pending,
            ending: None,
            note: None,
            cause: None,
            deadline: None,
            order: None,
            waiting: None,
            proof: None,
            machine_gone: false,
            marks: None,
            pods: Vec::new(),
            needs: BTreeSet::new(),
            power_off: false,
            complete_hooks: false,
            wake_at: None,
        }
    }

    pub fn ended(mut self, ending: Ending) -> Self {
        self.end(ending);
        self
    }

    fn end(&mut self, ending: Ending) {
        (self.phase, self.ending) = (ending.phase(), Some(ending));
    }

    fn wake(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Whether `moment` has come. If not, the plan asks to be redone then.
    fn reached(&mut self, moment: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(at) = moment else { return false };
        if at > now {
            self.wake(at);
        }
        at <= now
    }

    fn wait(mut self, waiting: Waiting) -> Self {
        self.note = Some(match waiting.reason {
            Delay::Until(begins) => {
                self.wake(begins);
                format!("begins at {}", to_second(begins))
            }
            Delay::Turn => "waits for another node's maintenance drain".to_owned(),
            Delay::Brake => "held by the brake: too many nodes are unhealthy at once".to_owned(),
        });
        self.waiting = Some(waiting);
        self
    }

    fn cordon(&mut self, s: &Situation) {
        match s.node {
            None => self.end(Ending::NodeDeleted),
            Some(node) => {
                self.marks = Some(Wanted { exclusion: false, out_of_service: None });
                self.phase = if node.is_victim() { Phase::Cordoned } else { Phase::Pending };
            }
        }
    }

    /// The machine may be running: cordon it and ask its pods to leave.
    fn drain(&mut self, s: &Situation, order: &Order) {
        let restarted = s.fresh_reading().is_some_and(|reading| reading.report.state == PowerState::On);
        let at_rest = s.node.filter(|node| !restarted && marks::is_laid_to_rest(node, s.pulse.heartbeat));
        let out_of_service = at_rest.and_then(|node| node.marks.as_ref()?.proven_off);
        let given_up = s.node.is_some_and(|node| signals::is_given_up(node, s.pulse, s.policy, s.now));
        let unproven = order.only_silence || (order.firm.is_none() && s.is_unresponsive());
        let held = unproven && (s.clearance.braked || !given_up);
        let marked = s.node.is_some_and(|node| node.marks.is_some());
        if held && order.only_silence && !marked && s.node.is_some() {
            self.note = Some("the node is silent; waiting for proof, or for Kubernetes to give it up".to_owned());
            return;
        }
        self.phase = Phase::Draining;
        self.needs.insert(Need::Pods);
        let cordoned = s.node.is_none_or(NodeView::is_victim);
        let serves_alone = s.pods.is_none_or(|pods| {
            // A Node that cannot be patched must not cost the pods their notice.
            let patience = s.status.started_at.unwrap_or(s.now).plus(CORDON_PATIENCE);
            let ready_to_send = (cordoned || self.reached(Some(patience), s.now)) && !order.awaits_hook;
            let mode = pods::Mode { unproven, held, ready_to_send };
            pods::decide(self, s, order, pods, mode)
        });
        let excluded = s.node.is_some_and(|node| node.marks.as_ref().is_some_and(|marks| marks.exclusion));
        self.marks = Some(Wanted { exclusion: excluded || !serves_alone, out_of_service });
        if unproven && s.clearance.braked {
            self.note = Some("held by the brake: too many nodes are silent at once".to_owned());
        }
        if s.pods.is_some() && cordoned {
            self.settle(s);
        }
        if s.node.is_none() && s.pods.is_some() && self.pods.is_empty() {
            self.end(Ending::NodeDeleted);
        }
        self.repair(s, order, given_up);
    }

    fn settle(&mut self, s: &Situation) {
        let at_a_standstill = self.pods.iter().all(|pod| matches!(pod.decision, Decision::Stuck(_)));
        // On a node that is given up, a budget may never open, and only proof gets past it.
        let needs_fence = |pod: &&PodPlan| {
            matches!(pod.decision, Decision::NeedsFence(_)) || (pod.blocked_by.is_some() && s.is_lost_to_kubernetes())
        };
        let held = self.pods.iter().filter(needs_fence).count();
        let is_moving =
            |pod: &PodPlan| matches!(pod.decision, Decision::Send(_) | Decision::Queued) && pod.blocked_by.is_none();
        if held > 0 {
            if !self.pods.iter().any(is_moving) {
                self.phase = Phase::NeedsFence;
                let (held, node) = (text::count(held, "pod"), s.node.map_or("NODE", |node| &node.name));
                let how = format!("Make sure that the machine is off, then run: lifeboat fence {node}");
                self.note.get_or_insert(format!("{held} cannot be freed without proof. {how}"));
            }
        } else if at_a_standstill && !s.pods_seen_since_cordon {
            self.needs.insert(Need::FreshPods);
        } else if at_a_standstill {
            self.phase = if self.pods.is_empty() { Phase::Drained } else { Phase::Stuck };
        }
    }

    fn repair(&mut self, s: &Situation, order: &Order, given_up: bool) {
        let Some((repair, node)) = order.repair.zip(s.node) else { return };
        let due = match repair {
            Repair::Silent { after } => {
                given_up && self.reached(node.unreachable_since().map(|since| since.plus(after)), s.now)
            }
            Repair::Unhealthy => {
                let ailing = signals::announced(node, s.policy, s.now).iter().any(|n| n.cause == Cause::Unhealthy);
                let emptied = self.phase.is_settled() || self.reached(order.deadline, s.now);
                ailing && emptied && !s.clearance.unhealthy_braked
            }
        };
        if !due || s.clearance.braked {
            return;
        }
        if s.status.repaired_at.is_none() && !s.clearance.repair_allowed {
            let rest = self.note.take().map(|note| format!(". {note}")).unwrap_or_default();
            self.note = Some(format!("repair waits, since the hourly cap is used up{rest}"));
            return;
        }
        self.needs.insert(Need::Reading);
        // A machine that started after its last heartbeat is another boot, which may be about to join.
        let this_boot = |reading: &Reading| reading.report.started_at.is_none_or(|at| Some(at) <= s.pulse.heartbeat);
        self.power_off = s.fresh_reading().is_some_and(|r| r.report.state == PowerState::On && this_boot(r));
    }

    /// The machine is proven off: take its pods away by force.
    fn free(&mut self, s: &Situation, proof: Proof) {
        self.phase = Phase::Draining;
        self.machine_gone = true;
        self.needs.insert(Need::Pods);
        // After a replacement the Node is about to belong to the newcomer, so it gets no mark.
        let node = s.node.filter(|_| proof.finding != Finding::Replaced);
        let out_of_service = Some(ProvenOff { heartbeat: proof.heartbeat });
        self.marks = node.map(|_| Wanted { exclusion: true, out_of_service });
        let first = s.status.proof.as_ref().filter(|first| first.heartbeat == proof.heartbeat).map(|first| first.at);
        let marked_at = if node.is_some() { s.tainted_at } else { first };
        let confirmed = match (proof.finding, proof.witness) {
            (Finding::Stopped, Witness::Operator) => node.is_none() || marked_at.is_some(),
            (Finding::Stopped, _) => marked_at.is_some_and(|marked| proof.at > marked),
            _ => true,
        };
        if !confirmed && marked_at.is_some() {
            self.needs.insert(Need::ReadingNow);
        }
        if proof.witness != Witness::Operator {
            self.needs.insert(Need::Reading);
        }
        let Some(pods) = s.pods else { return };
        pods::force(self, s, pods, proof, first.unwrap_or(proof.at), confirmed);
        if confirmed && node.is_none_or(|node| marks::is_laid_to_rest(node, s.pulse.heartbeat)) {
            self.settle(s);
        }
        if self.phase == Phase::Drained {
            self.end(if proof.finding == Finding::Replaced { Ending::MachineReplaced } else { Ending::MachineOff });
        }
    }

    /// Another boot has the name. Once its kubelet is up, that kubelet clears what the old one left, without force.
    fn sweep(&mut self, s: &Situation, start: Timestamp) {
        self.phase = Phase::Draining;
        self.machine_gone = true;
        self.needs.extend([Need::Pods, Need::Reading]);
        let Some(pods) = s.pods else { return };
        if s.pulse.heartbeat < Some(start) && pods.iter().any(|pod| !pod.stays()) {
            self.note = Some("another machine took the name; waiting to see whether its kubelet is up".to_owned());
            return;
        }
        let is_leftover = |pod: &&PodView| {
            let before = |at: Timestamp| at.as_second() < start.as_second();
            !pod.stays() && pod.termination.is_none() && before(pod.created) && pod.running_since.is_some_and(before)
        };
        for pod in pods.iter().filter(is_leftover) {
            let decision = self.send(s, pod, PodStep::Delete { grace: Grace::own(pod.grace) });
            self.pods.push(PodPlan::new(pod, decision));
        }
        // The node's next drain waits behind this one, so a delete that keeps failing must not hold it open.
        if self.pods.is_empty() || s.status.started_at.is_some_and(|began| s.now >= began.plus(SWEEP_PATIENCE)) {
            self.end(Ending::MachineReplaced);
        }
    }

    /// Sends a step, unless the last one failed a moment ago.
    fn send(&mut self, s: &Situation, pod: &PodView, step: PodStep) -> Decision {
        match s.attempts.get(&pod.uid) {
            Some(Attempt { at, refusal: Refusal::Failed(error) }) if !self.reached(Some(at.plus(secs(1))), s.now) => {
                Decision::Wait(format!("retrying: {error}"))
            }
            _ => Decision::Send(step),
        }
    }

    fn hooks(&mut self, s: &Situation, order: &Order) {
        let is_done = |notice: &Notice| s.status.hooks.iter().any(|hook| hook.notice == notice.id && hook.done);
        if s.notices.iter().all(|notice| notice.hook.is_none() || notice.withdrawn || is_done(notice)) {
            return;
        }
        let emptied = matches!(self.phase, Phase::Drained | Phase::Stuck);
        if emptied && !s.volumes_detached {
            self.needs.insert(Need::Volumes);
            self.note = Some("waiting for volumes to detach".to_owned());
        }
        let out_of_time = self.reached(order.firm.map(|firm| firm.deadline.minus(secs(2))), s.now);
        self.complete_hooks =
            out_of_time || self.ending.is_some() || self.phase == Phase::Cordoned || (emptied && s.volumes_detached);
        if self.ending.take().is_some() {
            self.phase = Phase::Drained;
        }
    }
}
