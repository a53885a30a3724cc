//! Plans for a machine that is proven off, or whose name another boot has taken.

use super::{
    planner::{Need, Planner},
    pod_plan::{Decision, PodPlan, PodStep},
    pods,
    work::{Message, PowerPlan, State, Work},
};
use crate::{
    detect::platform::azure::resists_the_taint,
    model::{
        grace::Grace,
        marking::{self, WantedMarks},
        marks::ProvenOff,
        node::{NodeView, Truth},
        pod::PodView,
        pod_entry::PodEntry,
        reason::Reason,
        status::{Ending, Finding, Phase, Witness},
    },
    proof::Proof,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long the pods of an earlier boot get to be deleted.
const CLEARING_PATIENCE: SignedDuration = secs(60);
/// How long after a new boot's Node became Ready its kubelet may take to report the pods that were stopping.
const REPORT_PATIENCE: SignedDuration = secs(2);
/// How long after the taint a pod whose name comes back is forced, once Kubernetes has evicted it, and if it has not.
const TAINT_EVICTION_SEEN: SignedDuration = secs(1);
const TAINT_EVICTION_PATIENCE: SignedDuration = secs(10);
/// The pod collector passes every 20 s, once the node has been silent for 50 s.
const COLLECTOR_PATIENCE: SignedDuration = secs(90);

/// The machine is proven off: taint its Node, and delete its pods with no grace.
pub(super) fn force_pods_off(p: &Planner, proof: Proof) -> Work {
    let s = p.inputs;
    p.need(Need::Pods);
    // After a replacement the Node is about to belong to the newcomer, so it gets no mark.
    let node = s.node.filter(|_| proof.finding != Finding::Replaced);
    let defers_taint = node.is_some_and(resists_the_taint);
    let out_of_service = (!defers_taint).then_some(ProvenOff { heartbeat: proof.heartbeat });
    let mut work = Work {
        state: State::Open(Phase::Draining),
        marks: node.map(|_| WantedMarks { exclusion: true, out_of_service }),
        power: PowerPlan { proof: Some(proof), machine_gone: true, ..PowerPlan::default() },
        ..Work::default()
    };
    let first_proven_at =
        s.status.proof.as_ref().filter(|first| first.heartbeat == proof.heartbeat).map(|first| first.at);
    let is_tainted = node.is_some_and(|node| node.is_still_marked_off(s.liveness.heartbeat));
    let refusal = s.node_refusal.filter(|_| node.is_some() && !is_tainted);
    let can_taint = node.is_some() && refusal.is_none() && !defers_taint;
    if let Some(refusal) = refusal {
        work.message.add(format_args!("the Node cannot be tainted, so its volumes may lag in detaching ({refusal})"));
    }
    if defers_taint {
        work.message.add("the out-of-service taint waits until the Node is no longer Ready, or Azure would remove it");
    }
    // A machine that is only stopped can start again. So its pods are forced only if it still reads as off after the
    // taint is set, from when on its kubelet would not start them.
    let marked_at = if can_taint { s.tainted_at } else { first_proven_at };
    let is_confirmed = match (proof.finding, proof.witness) {
        (Finding::Stopped, Witness::Operator) => !can_taint || marked_at.is_some(),
        (Finding::Stopped, _) => marked_at.is_some_and(|marked| proof.at > marked),
        (Finding::Destroyed | Finding::Replaced, _) => true,
    };
    if !is_confirmed && marked_at.is_some() {
        p.need(Need::PowerNow);
    }
    if proof.witness != Witness::Operator {
        p.need(Need::Power);
    }
    let Some(pods) = s.pods else { return work };
    let forcing = Forcing { p, proof, proven_at: first_proven_at.unwrap_or(proof.at), marks: work.marks, is_confirmed };
    // A pod that tolerates the cordon and has been placed on the dead node again would only come back once more.
    let leaving = pods.iter().filter(|pod| !(pod.stays() || pod.tolerates_cordon && pod.created > forcing.proven_at));
    work.pods = leaving.map(|pod| PodPlan::new(pod, forcing.decide(pod))).collect();
    if is_confirmed && (is_tainted || !can_taint) {
        work.set_phase_from_pods(p);
    }
    // A dead node that cannot be cordoned is given new pods until Kubernetes notices, and they need freeing too.
    // Without the taint, Lifeboat's own cordon goes with the record.
    let stays_shut = |node: &NodeView| is_tainted || marking::with_marks(node, None).unschedulable;
    let takes_pods = node.is_some_and(|node| !stays_shut(node) && node.ready.status == Truth::True);
    if work.state.phase() == Phase::Drained && !takes_pods && !defers_taint {
        let is_replaced = proof.finding == Finding::Replaced;
        work.state = State::Ended(if is_replaced { Ending::MachineReplaced } else { Ending::MachineOff });
    }
    work
}

/// Another boot took the name at `start`. Once its kubelet is up, that kubelet clears what the old one left, so a plain
/// delete will do.
pub(super) fn clear_earlier_boot(p: &Planner, start: Timestamp) -> Work {
    let s = p.inputs;
    p.need(Need::Pods);
    p.need(Need::Power);
    let power = PowerPlan { machine_gone: true, ..PowerPlan::default() };
    let work = Work { state: State::Open(Phase::Draining), power, ..Work::default() };
    let Some(pods) = s.pods else { return work };
    if s.liveness.heartbeat < Some(start) && pods.iter().any(|pod| !pod.stays()) {
        let message = Message::new("a new machine has this node's name; waiting for its kubelet's first heartbeat");
        return Work { message, ..work };
    }
    let is_leftover = |pod: &&PodView| {
        let before = |at: Timestamp| at.as_second() < start.as_second();
        !pod.stays() && pod.termination.is_none() && before(pod.created) && pod.running_since.is_some_and(before)
    };
    let delete = |pod| PodPlan::new(pod, p.send(pod, PodStep::Delete { grace: Grace::own(pod.grace) }));
    let pods: Vec<_> = pods.iter().filter(is_leftover).map(delete).collect();
    // The node's next drain waits behind this one, so a delete that keeps failing must not hold it open.
    let is_over = pods.is_empty() || p.reached(s.status.started_at.map(|began| began.plus(CLEARING_PATIENCE)));
    Work { state: if is_over { State::Ended(Ending::MachineReplaced) } else { work.state }, pods, ..work }
}

/// The machine is back, so the Node loses its marks. The record stays open for a moment if a pod was still stopping,
/// since the new kubelet may know how that ended, and its report comes through another watch than the new boot.
pub(super) fn hear_the_new_kubelet(p: &Planner) -> Work {
    let s = p.inputs;
    let is_unreported = |it: &PodEntry| it.asked_at.is_some() && it.gone_at.is_none() && it.final_state.is_none();
    let back_at = s.node.and_then(|node| node.ready.since).filter(|at| *at <= s.now);
    if !s.status.pods.iter().any(is_unreported) || back_at.is_none_or(|at| p.reached(at.plus(REPORT_PATIENCE))) {
        return Work::ended(Ending::Returned);
    }
    p.need(Need::Pods);
    Work { state: State::Open(Phase::Draining), ..Work::default() }
}

struct Forcing<'a> {
    p: &'a Planner<'a>,
    proof: Proof,
    /// When the machine was first proven off.
    proven_at: Timestamp,
    marks: Option<WantedMarks>,
    is_confirmed: bool,
}

impl Forcing<'_> {
    fn decide(&self, pod: &PodView) -> Decision {
        let fail_first = pod.is_owned_by("Job") && !pod.finished;
        match pods::finalizer_hold(self.p, pod) {
            Some(decision) if !fail_first => decision,
            _ if self.is_left_to_collector(pod) => Decision::Wait(Reason::LeftToCollector),
            _ if self.is_confirmed && self.is_clear_of_taint_eviction(pod) && self.takes_no_replacement() => {
                self.p.send(pod, PodStep::Force { proof: self.proof, fail_first })
            }
            _ => Decision::Queued,
        }
    }

    /// A dead node looks Ready for most of a minute, and is the emptiest one once its pods are forced off. So they wait
    /// for the cordon, or their replacements would be placed on it.
    fn takes_no_replacement(&self) -> bool {
        let s = self.p.inputs;
        s.node.is_none_or(|node| node.is_victim() || node.ready.status != Truth::True)
            || s.node_refusal.is_some()
            || self.p.reached(s.status.started_at.unwrap_or(s.now).plus(super::graceful::START_PATIENCE))
    }

    /// The taint has Kubernetes delete each pod by its name alone. If the pod were forced first and its controller made
    /// another of that name, that delete would hit the replacement.
    fn is_clear_of_taint_eviction(&self, pod: &PodView) -> bool {
        let wait = if pod.evicted_by_taint { TAINT_EVICTION_SEEN } else { TAINT_EVICTION_PATIENCE };
        !pod.replacement_reuses_name()
            || self.marks.is_none_or(|marks| marks.out_of_service.is_none())
            || self.has_waited(wait)
    }

    /// The collector marks a pod failed, under its UID, and then force-deletes it by name alone. So once a pod has ended,
    /// that delete may be on its way, and would remove a running replacement.
    fn is_left_to_collector(&self, pod: &PodView) -> bool {
        let collects = self.p.inputs.node.is_none() || self.marks.is_some();
        collects && pod.replacement_reuses_name() && pod.finished && !self.has_waited(COLLECTOR_PATIENCE)
    }

    fn has_waited(&self, wait: SignedDuration) -> bool {
        self.p.reached(self.p.inputs.tainted_at.unwrap_or(self.proven_at).plus(wait))
    }
}
