//! Which pods get a placeholder: an empty pod of the same size, which wakes the autoscaler before a replacement can.

use super::{
    decision::{ActiveDrain, Waiting},
    planner::Planner,
    pod_plan::{Decision, PodPlan, Replacement},
    turns::TurnPlan,
    work::{Placeholders, Work},
};
use crate::{
    model::{pod::PodView, reason::Reason},
    policy::Action,
    schedule::Hold,
    util::time::{Shift, SignedDuration, secs},
};

/// Time for a node to be added and become Ready. Room that is reserved sooner is paid for and not used.
const AHEAD: SignedDuration = secs(300);

pub(super) fn during_a_drain(p: &Planner, drain: &ActiveDrain, work: &Work) -> Placeholders {
    let s = p.inputs;
    // A silent node's pods can wait for proof for days, and room for them would be paid for all that time.
    if !s.settings(drain.cause).reserve_capacity || s.is_unresponsive() || work.state.ending().is_some() {
        return Placeholders::default();
    }
    // A replacement wakes the autoscaler by itself. A StatefulSet makes one only when the old pod has gone.
    let has_no_replacement = |pod: &PodView, planned: &PodPlan| match planned.decision {
        Decision::Stuck(_) | Decision::NeedsFence(_) => false,
        // It may work on for hours, and needs no room at all if it finishes. A withdrawn pod is about to go.
        Decision::Wait(Reason::MayFinish { until }) if !p.reached(until.minus(AHEAD)) => false,
        Decision::Wait(Reason::Withdrawn { .. }) => planned.blocked_by.is_some(),
        _ if pod.detached_at.is_some() || planned.replacement == Replacement::Underway => false,
        _ if pod.replacement_reuses_name() => true,
        Decision::Wait(_) => pod.termination.is_none(),
        Decision::Send(_) | Decision::Queued | Decision::Restore | Decision::Stopping => planned.blocked_by.is_some(),
    };
    for_pods(s.pods, |pod| work.pods.iter().any(|planned| planned.uid == pod.uid && has_no_replacement(pod, planned)))
}

/// For planned work that is about to begin.
pub(super) fn ahead_of_a_drain(p: &Planner, waiting: &Waiting, turn: &TurnPlan) -> Placeholders {
    let (s, settings) = (p.inputs, p.inputs.settings(waiting.cause));
    if !settings.reserve_capacity || settings.action != Action::Drain || s.pause().is_some() {
        return Placeholders::default();
    }
    let is_near = match waiting.hold {
        Hold::Lead(begins) | Hold::Window(begins) => p.reached(begins.minus(AHEAD)),
        Hold::Turn(_) if s.fleet.is_next => true,
        // The queue has not answered yet, or has just given the turn. Leave the placeholders as they are, so that they
        // are not deleted and made again.
        Hold::Turn(_) if !turn.is_queued || turn.current.is_some() => return Placeholders::Unchanged,
        Hold::Turn(_) | Hold::Pause | Hold::Brake | Hold::UnreadableLimit(_) => false,
    };
    if !is_near {
        return Placeholders::default();
    }
    let pods = p.answers.pods_on(s.node_name().to_owned()).known();
    for_pods(pods.map(Vec::as_slice), |pod| pod.termination.is_none())
}

/// `pods` is `None` until they have been listed.
fn for_pods(pods: Option<&[PodView]>, needs_one: impl Fn(&PodView) -> bool) -> Placeholders {
    let Some(pods) = pods else { return Placeholders::Unchanged };
    let is_replaced = |pod: &&PodView| pod.workload.is_some() && !pod.stays() && !pod.is_placeholder;
    Placeholders::For(pods.iter().filter(is_replaced).filter(|pod| needs_one(pod)).map(|pod| pod.uid.clone()).collect())
}
