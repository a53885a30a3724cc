//! The policy's `giveUpAfter`: a node that will not drain is released, so that the nodes behind it get their turns.

use super::{
    decision::{DrainDecision, Judgement},
    inputs::Inputs,
    planner::Planner,
    pod_plan::{Decision, PodPlan},
    turns::TurnPlan,
    work::{Message, Work},
};
use crate::{
    model::{notice::Notice, status::Phase},
    util::time::{Shift, SignedDuration, Timestamp},
};

pub(super) enum GivingUp {
    At(Timestamp),
    /// With the reason, for the record.
    Now(Message),
}

/// `message` says what the node waits for, if it has not begun.
pub(super) fn consider(
    p: &Planner,
    judgement: &Judgement,
    turn: &TurnPlan,
    work: &Work,
    message: &Message,
) -> Option<GivingUp> {
    let s = p.inputs;
    // Releasing the node closes its record. That would lose the notice of a machine that goes whatever Lifeboat does.
    let must_go = |notice: &Notice| !notice.withdrawn && (notice.deadline.is_some() || notice.hook.is_some());
    if work.state.ending().is_some() || work.power.machine_gone || s.notices.iter().any(must_go) {
        return None;
    }
    // Someone may be at work on a node that was drained, whatever has landed on it since.
    if s.status.has_been_drained() {
        return None;
    }
    let (rulings, since, obstacle) = match judgement.decision {
        DrainDecision::Waiting(_) if turn.request.is_some() => {
            (&judgement.held, s.fleet.obstructed_since?, message.0.clone())
        }
        // The time counts from the end of the last wait for a turn, a window or a pause.
        DrainDecision::Active(_) if matches!(work.state.phase(), Phase::Draining | Phase::Stuck) => {
            let began = s.status.started_at.max(s.status.resumed_at).filter(|_| !s.status.postponed);
            (&judgement.acted_on, began.unwrap_or(s.now), first_held_pod(s, &work.pods))
        }
        _ => return None,
    };
    let patience: Option<Vec<SignedDuration>> = rulings.iter().map(|ruling| ruling.give_up_after).collect();
    let patience = patience?.into_iter().max()?;
    // With no obstacle, every pod is stopping, and the node is about to be drained after all.
    Some(match (p.reached(since.plus(patience)), obstacle) {
        (true, Some(obstacle)) => {
            GivingUp::Now(Message::new(format_args!("it was not drained within {patience:#} ({obstacle})")))
        }
        _ => GivingUp::At(since.plus(patience)),
    })
}

fn first_held_pod(s: &Inputs, planned: &[PodPlan]) -> Option<String> {
    let is_held =
        |pod: &&PodPlan| matches!(pod.decision, Decision::Wait(_) | Decision::Stuck(_)) || pod.blocked_by.is_some();
    let held = planned.iter().find(is_held)?;
    let pod = s.pods?.iter().find(|pod| pod.uid == held.uid)?;
    let why = held.decision.reason().map(ToString::to_string);
    let why = why.or_else(|| held.blocked_by.as_ref().map(|by| format!("held by {by}")))?;
    Some(format!("pod {}/{}: {why}", pod.namespace, pod.name))
}
