//! Pods that land on a node while it is drained. They are evicted too, but a workload that keeps coming back is not
//! chased in a tight loop.

use super::{decision::ActiveDrain, planner::Planner, pod_plan::Decision};
use crate::{
    model::{pod::PodView, pod_entry::PodEntry, reason::Reason},
    util::time::{Shift, SignedDuration, secs},
};

/// How many late pods of one workload are evicted at once before the pace slows.
const PROMPT_EVICTIONS: usize = 3;
/// Creation times are whole seconds, so a shorter pause could be none at all.
const SHORTEST_PAUSE: SignedDuration = secs(2);
const LONGEST_PAUSE: SignedDuration = secs(300);
/// A workload that has been coming back for this long counts as stuck, and holds no hook. It is still tried again.
const STUCK_AFTER: SignedDuration = secs(120);

/// The decision for a pod that must not be evicted yet, because its workload came back.
pub(super) fn hold_back(p: &Planner, drain: &ActiveDrain, pod: &PodView) -> Option<Decision> {
    let s = p.inputs;
    if !s.status.is_late(pod.created) || pod.detached_at.is_some() {
        return None;
    }
    let workload = Some(pod.workload_label()?);
    let others = s.status.pods.iter().filter(|entry| entry.uid != pod.uid);
    let siblings: Vec<_> =
        others.filter(|entry| entry.namespace == pod.namespace && entry.workload == workload).collect();
    let is_moved = |entry: &PodEntry| entry.asked_at.or(entry.detached_at).is_some();
    let count = |matches: &dyn Fn(&PodEntry) -> bool| siblings.iter().filter(|entry| matches(entry)).count();
    // A pod from the drain's first second may have been on its way already. It counts as having come back only if as
    // many pods were sent away as have arrived.
    let in_first_second = s.status.started_at.is_some_and(|start| start.as_second() == pod.created.as_second());
    if in_first_second && count(&|entry| entry.late) >= count(&|entry| !entry.late && is_moved(entry)) {
        return None;
    }
    if pod.tolerates_cordon && count(&is_moved) > 0 {
        return Some(Decision::Stuck(Reason::ToleratesCordon));
    }
    let asked: Vec<_> = siblings.iter().filter(|entry| entry.late).filter_map(|entry| entry.asked_at).collect();
    let first = *asked.iter().min().filter(|_| asked.len() >= PROMPT_EVICTIONS)?;
    // The pause grows with the time for which the workload has been coming back.
    let streak = pod.created.duration_since(first);
    let paced = pod.created.plus((streak / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    let latest = drain.last_safe_moment(pod.grace).map(|at| at.max(pod.created.plus(SHORTEST_PAUSE)));
    if p.reached(latest.map_or(paced, |latest| latest.min(paced))) {
        return None;
    }
    let reason = Reason::KeepsComingBack;
    // On a Node that cannot be cordoned, nothing keeps them away.
    let is_hopeless = streak >= STUCK_AFTER || s.node.is_some_and(|node| !node.unschedulable);
    Some(if is_hopeless { Decision::Stuck(reason) } else { Decision::Wait(reason) })
}
