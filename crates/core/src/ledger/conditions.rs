//! A record's conditions, in Kubernetes's standard form, so that `kubectl wait` and other tools can read its state.

use crate::{
    model::{
        reason::Code,
        status::{Phase, Status, StatusCondition},
    },
    plan::Plan,
    schedule::Hold,
    util::{text, time::Timestamp},
};

/// Brings the conditions up to date with the rest of the status.
pub(crate) fn refresh(status: &mut Status, plan: &Plan, now: Timestamp) {
    let is_empty = status.pods_left == Some(0);
    let phase = plan.state.phase();
    let is_drained = is_empty && matches!(phase, Phase::Drained | Phase::Completed);
    let state = plan.state.ending().map_or(<&str>::from(phase), <&str>::from);
    let (blocker, needs_fence) = (blocker(status, plan), phase == Phase::NeedsFence);
    let wanted = [
        ("Drained", is_drained, if is_drained { "NoPodsLeft" } else { state }.to_owned(), String::new()),
        match blocker {
            Some((reason, message)) => ("Blocked", true, reason, message),
            None => ("Blocked", false, "NotBlocked".to_owned(), String::new()),
        },
        match needs_fence {
            true => ("NeedsFence", true, "NoProof".to_owned(), status.message.clone()),
            false => ("NeedsFence", false, "NotNeeded".to_owned(), String::new()),
        },
    ];
    let conditions = wanted.map(|(kind, holds, reason, message)| {
        let truth = if holds { "True" } else { "False" };
        let unchanged = status.conditions.iter().find(|known| known.kind == kind && known.status == truth);
        // Kubernetes's own conditions have whole seconds.
        let changed_at = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let last_transition_time = unchanged.map_or(changed_at, |known| known.last_transition_time);
        StatusCondition { kind: kind.to_owned(), status: truth.to_owned(), reason, message, last_transition_time }
    });
    status.conditions = conditions.into();
}

/// What keeps the drain from going on, as a reason and a message.
fn blocker(status: &Status, plan: &Plan) -> Option<(String, String)> {
    let of_the_drain = |reason: &str| Some((reason.to_owned(), status.message.clone()));
    if plan.state.ending().is_some() {
        return None;
    }
    if plan.pause.is_some() {
        return of_the_drain("Paused");
    }
    if let Some(workload) = &plan.turn.unrecovered {
        return Some(("WorkloadNotReady".to_owned(), workload.clone()));
    }
    if let Some(absence) = plan.turn.absence.as_ref().filter(|_| plan.state.phase() == Phase::Drained) {
        return Some(("AwaitingReturn".to_owned(), absence.clone()));
    }
    if plan.turn.limit_problem.is_some() {
        return of_the_drain("UnreadableLimit");
    }
    match plan.hold {
        Some(Hold::Turn(_) | Hold::Pause) => of_the_drain("AwaitingTurn"),
        Some(Hold::Brake) => of_the_drain("BrakeEngaged"),
        Some(Hold::Lead(_) | Hold::Window(_) | Hold::UnreadableLimit(_)) => None,
        None if plan.turn.request.is_some() || plan.turn.awaits_late_turn => of_the_drain("AwaitingTurn"),
        None => first_blocked_pod(status),
    }
}

fn first_blocked_pod(status: &Status) -> Option<(String, String)> {
    let mut blocked = status.pods.iter().filter(|pod| pod.gone_at.is_none() && pod.code().is_some_and(Code::blocks));
    let first = blocked.next()?;
    let more = match blocked.count() {
        0 => String::new(),
        others => format!(" (and {})", text::count(others, "other pod")),
    };
    Some((first.reason_code.clone(), format!("{}: {}{more}", first.full_name(), first.reason)))
}
