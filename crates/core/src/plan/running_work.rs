//! Pods whose work an early eviction would throw away for nothing.

use super::{decision::ActiveDrain, inputs::Inputs, planner::Planner, pod_plan::Decision};
use crate::{
    model::{heartbeat::SUSPECT_AFTER, notice::Cause, pod::PodView, reason::Reason},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long a pod may take to finish while a lifecycle hook holds its machine, or other nodes wait for their turns.
/// Nothing tells whether it needs a minute or a week.
const WHILE_OTHERS_WAIT: SignedDuration = secs(300);

/// The decision for a pod that stays on a machine which only hibernates, and goes on when that wakes.
///
/// The machine is frozen before a pod could stop. So an eviction would start a Job over, and would free no name for a
/// StatefulSet: its pod would have to stop on waking, and only then start elsewhere.
pub(super) fn keep_for_waking(p: &Planner, drain: &ActiveDrain, pod: &PodView) -> Option<Decision> {
    let s = p.inputs;
    let can_be_doubled = pod.workload.is_some() && !pod.runs_once && !pod.replacement_reuses_name();
    if !drain.only_hibernates || s.policy.pod_settings(pod).move_without_proof.unwrap_or(can_be_doubled) {
        return None;
    }
    Some(match s.is_lost_to_kubernetes() {
        true => Decision::NeedsFence(Reason::NoProof { and: "it goes on if the machine wakes from hibernation" }),
        false => Decision::Wait(Reason::AwaitingWaking),
    })
}

/// The time that a pod gets under `finishFirst`.
#[derive(Clone, Copy)]
pub(super) struct TimeToFinish {
    pub until: Timestamp,
    /// A deadline ends it early, so there will be no time for a replacement afterwards.
    pub is_cut: bool,
}

/// `None` once that time is over. It counts from the drain's start, so that no pod which lands later prolongs the drain.
pub(super) fn time_to_finish(p: &Planner, drain: &ActiveDrain, pod: &PodView) -> Option<TimeToFinish> {
    let s = p.inputs;
    let may_work_on = pod.is_working() && !drain.may_go_at_any_moment(s) && !s.is_lost_to_kubernetes();
    let limit = s.policy.pod_settings(pod).finish_first.filter(|_| may_work_on)?;
    let asked_for = s.status.started_at.unwrap_or(s.now).plus(limit);
    let until = drain.last_moment_with_full_grace(pod.grace).map_or(asked_for, |at| at.min(asked_for));
    (!p.reached(until)).then_some(TimeToFinish { until, is_cut: until < asked_for })
}

/// The decision for a pod that runs once, such as a Job's, for as long as it can be left to finish at nobody's cost.
pub(super) fn leave_to_finish(p: &Planner, drain: &ActiveDrain, pod: &PodView, has_turn: bool) -> Option<Decision> {
    let s = p.inputs;
    let knows_its_time = drain.deadline.is_some() || s.has_hook();
    let is_the_clouds = matches!(drain.cause, Cause::Interruption | Cause::Maintenance | Cause::ScaleIn);
    let is_at_work = pod.runs_once && pod.running_since.is_some();
    if !is_at_work || !knows_its_time || !is_the_clouds || drain.may_go_at_any_moment(s) || drain.is_asked_for {
        return None;
    }
    let limit = (has_turn || s.has_hook()).then(|| s.status.started_at.unwrap_or(s.now).plus(WHILE_OTHERS_WAIT));
    let until = drain.last_moment_with_full_grace(pod.grace).into_iter().chain(limit).min()?;
    (!p.reached(until)).then_some(Decision::Wait(Reason::MayFinish { until }))
}

/// Until when a lifecycle hook keeps a silent machine for the pods on it. Only its kubelet may have failed, so a Job may be
/// running, and a pod that was told to stop may be using its grace. They get the time that they would have had without
/// Lifeboat and no more, since the other pods cannot be freed until the machine has gone.
pub(super) fn may_go_on_unseen_until(s: &Inputs) -> Option<Timestamp> {
    let limit = s.status.started_at?.plus(WHILE_OTHERS_WAIT).min(s.hooks_first_expiry?);
    let deaf_from = s.liveness.heartbeat?.plus(SUSPECT_AFTER);
    let works_until = |pod: &PodView| match pod.termination {
        Some(termination) if termination.asked_at < deaf_from => {
            Some(termination.asked_at.plus(secs(termination.grace)))
        }
        _ => pod.runs_once.then_some(limit),
    };
    let running = s.pods?.iter().filter(|pod| !pod.stays() && pod.running_since.is_some());
    running.filter_map(works_until).max().map(|until| until.min(limit))
}
