//! A record's conditions, in Kubernetes's standard form, so that `kubectl wait` and other tools can read its state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    order::Delay,
    plan::Plan,
    status::{Phase, Status},
    text,
    time::Timestamp,
};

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

/// Brings the conditions up to date with the rest of the status.
pub(crate) fn refresh(status: &mut Status, plan: &Plan, now: Timestamp) {
    let is_empty = status.pods_left == Some(0);
    let is_drained = is_empty && matches!(plan.phase, Phase::Drained | Phase::Completed);
    let state = plan.ending.map_or(<&str>::from(plan.phase), <&str>::from);
    let (blocker, needs_fence) = (blocker(status, plan), plan.phase == Phase::NeedsFence);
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
    match plan.waiting.as_ref().map(|waiting| waiting.reason) {
        _ if plan.ending.is_some() => None,
        _ if plan.is_paused => of_the_drain("Paused"),
        _ if plan.unrecovered.is_some() => Some(("WorkloadNotReady".to_owned(), plan.unrecovered.clone()?)),
        _ if plan.absence.is_some() && plan.phase == Phase::Drained => {
            Some(("AwaitingReturn".to_owned(), plan.absence.clone()?))
        }
        None if plan.application.is_some() || plan.awaits_late_turn => of_the_drain("AwaitingTurn"),
        Some(Delay::Turn) => of_the_drain("AwaitingTurn"),
        Some(Delay::Brake) => of_the_drain("BrakeEngaged"),
        Some(Delay::Until(_)) => None,
        None => {
            let is_blocked = |pod: &&crate::status::PodEntry| pod.code().is_some_and(|code| code.blocks());
            let mut blocked = status.pods.iter().filter(|pod| pod.gone_at.is_none()).filter(is_blocked);
            let first = blocked.next()?;
            let more = match blocked.count() {
                0 => String::new(),
                others => format!(" (and {})", text::count(others, "other pod")),
            };
            Some((first.reason_code.clone(), format!("{}: {}{more}", first.full_name(), first.reason)))
        }
    }
}
