//! Plans for a machine that may still be running.

use super::{
    balancers,
    decision::ActiveDrain,
    inputs::Inputs,
    planner::{Need, Planner},
    pod_plan::Decision,
    pods::{self, Mobility, PodRules},
    repair,
    turns::TurnPlan,
    work::{Message, State, Work},
};
use crate::{
    model::{
        marking::WantedMarks,
        node::NodeView,
        reason::Reason,
        status::{Ending, Phase},
    },
    util::time::{Shift, SignedDuration, secs},
};

/// How long evictions wait for the cordon, and for a hook's limit to be read.
pub(super) const START_PATIENCE: SignedDuration = secs(5);

/// For a policy whose action is `cordon`.
pub(super) fn cordon(p: &Planner) -> Work {
    let Some(node) = p.inputs.node else { return Work::ended(Ending::NodeDeleted) };
    Work {
        state: State::Open(if node.is_victim() { Phase::Cordoned } else { Phase::Pending }),
        message: Message(refused_cordon(p.inputs)),
        marks: Some(WantedMarks { exclusion: false, out_of_service: None }),
        ..Work::default()
    }
}

/// Cordons the node, and asks its pods to leave.
pub(super) fn drain(p: &Planner, drain: &ActiveDrain, turn: &TurnPlan) -> Work {
    let s = p.inputs;
    // Nothing says that a silent machine is going, so it may be running its pods behind a broken network.
    let may_be_cut_off = drain.only_silence || (drain.override_deadline.is_none() && s.is_unresponsive());
    let is_given_up = s.is_given_up() && !s.fleet.brakes.silence;
    let mobility = match may_be_cut_off {
        false => Mobility::KubeletAnswers,
        // A person wants these pods moved whether or not the kubelet comes back.
        true if is_given_up || drain.is_asked_for => Mobility::MoveOnlySafePods,
        true => Mobility::MoveNothing,
    };
    if mobility == Mobility::MoveNothing && drain.only_silence && s.node.is_some_and(|node| node.marks.is_none()) {
        let message = Message::new(
            "the node sends no heartbeats; waiting for proof that its machine is off, or for Kubernetes to mark it unreachable",
        );
        return Work { message, ..Work::default() };
    }
    p.need(Need::Pods);
    let is_cordoned = s.node.is_none_or(NodeView::is_victim);
    // Neither a Node that cannot be patched nor a slow cloud may cost the pods their notice.
    let may_send =
        (is_cordoned && !drain.awaits_hook) || p.reached(s.status.started_at.unwrap_or(s.now).plus(START_PATIENCE));
    let mut pods = pods::decide(p, drain, PodRules { mobility, may_send, has_turn: turn.is_running() });
    // It is too early to ask anyone for a fence.
    for pod in pods.iter_mut().filter(|_| may_be_cut_off && !is_given_up) {
        if let Decision::NeedsFence(Reason::NoProof { .. }) = pod.decision {
            pod.decision = Decision::Wait(Reason::NodeSilent);
        }
    }
    let exclusion = balancers::exclusion(p, &pods);
    let mut work = Work {
        state: State::Open(Phase::Draining),
        marks: Some(WantedMarks { exclusion: exclusion.is_wanted, out_of_service: s.standing_proof() }),
        is_never_excluded: exclusion.is_ruled_out,
        pods,
        ..Work::default()
    };
    if may_be_cut_off && s.fleet.brakes.silence {
        work.message.add("held by the brake: so many nodes are silent that the network may be at fault");
    }
    if s.pods.is_some() && (is_cordoned || (may_send && s.node_refusal.is_some())) {
        work.set_phase_from_pods(p);
    }
    work.message.extend(refused_cordon(s));
    work.message.extend(s.doubt);
    if s.node.is_none() && s.pods.is_some() && work.pods.is_empty() {
        work.state = State::Ended(Ending::NodeDeleted);
    }
    repair::consider_power_off(p, drain, work)
}

fn refused_cordon(s: &Inputs) -> Option<String> {
    let refusal = s.node_refusal.filter(|_| s.node.is_some_and(|node| !node.is_victim()))?;
    Some(format!("the Node cannot be cordoned, so new pods can still land on it ({refusal})"))
}
