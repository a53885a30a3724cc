//! What a workload's pods mean for turns: whether a turn may take another, and when the workload is whole again.

use std::cmp::Reverse;

use crate::{
    model::{
        turn::TurnWorkload,
        workload::{UnreadyPod, WorkloadState},
    },
    util::time::{SignedDuration, Timestamp, secs},
};

/// A pod that has run for this long without becoming Ready may be waiting for its workload's leader to go.
const STANDBY_AFTER: SignedDuration = secs(30);
/// How long an owner whose size Lifeboat cannot read gets to make its pods again.
pub const OWNER_PATIENCE: SignedDuration = secs(60);

/// How many pods it wants or, where that cannot be read, how many are Ready or `expected` to be.
pub(super) fn size(workload: &WorkloadState, expected: Option<usize>) -> usize {
    workload.replicas().unwrap_or_else(|| workload.ready_count().max(expected.unwrap_or(0)))
}

/// Whether it has several replicas, and none of them is Ready, or stands by, on a node that `stays`.
pub(super) fn is_at_risk(workload: &WorkloadState, size: usize, stays: impl Fn(&str) -> bool) -> bool {
    size > 1 && workload.ready_count_on(&stays) == 0 && !standbys(workload).any(|pod| stays(&pod.node))
}

/// The pod that has to stay until another is Ready on a node that `stays`. Nodes that hold turns must agree on it from
/// readings of different ages, so it is on the node whose turn began last: that one has evicted the least.
///
/// `expected` stands in for a size that cannot be read. The Ready pods alone would not do, since they are down to one
/// just when that one has to be kept.
pub fn pod_to_keep(
    workload: &WorkloadState,
    expected: Option<usize>,
    stays: impl Fn(&str) -> bool,
    turn_of: impl Fn(&str) -> Option<Timestamp>,
) -> Option<&str> {
    let in_turns = workload.ready.iter().filter_map(|pod| Some((Reverse(turn_of(&pod.node)?), pod.name.as_str())));
    in_turns.min().map(|(_, pod)| pod).filter(|_| is_at_risk(workload, size(workload, expected), stays))
}

/// Says what a turn still waits for, if this workload is not back to where it was after the turn has `waited`.
pub fn shortfall(
    workload: &WorkloadState,
    before: &TurnWorkload,
    waited: SignedDuration,
    is_counted: impl Fn(&str) -> bool,
) -> Option<String> {
    let (wanted, was) = (workload.replicas(), before.ready_before.map(|ready| usize::try_from(ready).unwrap_or(0)));
    let can_have = match wanted {
        Some(wanted) if was.is_none() => Some(wanted.saturating_sub(standbys(workload).count()).max(wanted.min(1))),
        Some(wanted) => Some(wanted),
        // An owner that has been deleted or scaled down makes no more pods than it has.
        None => (waited >= OWNER_PATIENCE).then(|| workload.ready_count() + workload.unready.len()),
    };
    let was = was.or(wanted.is_none().then_some(1));
    let needed = was.into_iter().chain(can_have).min().unwrap_or(1);
    let ready = workload.ready_count_on(is_counted);
    let why = workload.waits_for.as_ref().map(|what| format!(" ({what})")).unwrap_or_default();
    (ready < needed).then(|| format!("{} has {ready} of {needed} pods Ready{why}", before.key()))
}

/// The pods that would take over from a leader. Where only the leader is ever Ready, waiting for a second Ready pod
/// would never end.
fn standbys(workload: &WorkloadState) -> impl Iterator<Item = &UnreadyPod> {
    workload.unready.iter().filter(|pod| workload.accepts_a_gap && pod.has_run_for >= Some(STANDBY_AFTER))
}
