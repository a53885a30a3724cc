//! Why a pod can fare worse than in the twin through no fault of Lifeboat's.

use crate::{
    history::{Action, Actor, History, Node, NoticeKind, Obstacle, Pod, WorkloadKind},
    time::{Span, TOLERANCE, Time},
    verdict::Excuse,
};

/// When the pod was stopped, lost or cut off with its node, if there is an excuse for that.
pub(super) fn for_disruption(history: &History, twin: &History, pod: &Pod) -> Option<(Time, Excuse)> {
    let index = pod.node?;
    let cut_off = history.nodes[index].out_of_reach().within(pod.unasked()).iter().next().map(|span| span.from);
    let by_luck = |at: Time| had_bad_luck(history, twin, pod, at).then_some((at, Excuse::LandedOnNodeThatWentLater));
    let at = pod.disrupted_at().or(pod.stop.map(|stop| stop.at));
    let by_cause = at.and_then(|at| Some((at, by_cause(history, twin, pod, index, at)?)));
    cut_off.and_then(by_luck).or(by_cause).or(at.and_then(by_luck))
}

/// The scheduler put the pod on a node that Lifeboat had no reason to shut yet, and put no such pod there in the twin.
fn had_bad_luck(history: &History, twin: &History, pod: &Pod, at: Time) -> bool {
    let Some((index, placed_at)) = pod.node.zip(pod.placed_at).filter(|(_, placed)| *placed >= history.span.from)
    else {
        return false;
    };
    let count = |run: &History| {
        let is_there =
            |it: &&Pod| it.workload == pod.workload && it.unasked().overlaps(Span::new(at - TOLERANCE, at + 1));
        run.pods_on(index).filter(is_there).filter(|it| it.placed_at >= Some(run.span.from)).count()
    };
    let node = &history.nodes[index];
    let has_trouble = node.out_of_reach().contains(at) || node.notices_of_boot(at).next().is_some();
    let was_swept = pod.stop.is_some_and(|stop| stop.by == Actor::Person);
    (has_trouble || was_swept) && !node.drained_by_lifeboat.contains(placed_at) && count(history) > count(twin)
}

fn by_cause(history: &History, twin: &History, pod: &Pod, index: usize, at: Time) -> Option<Excuse> {
    use NoticeKind::{Guess, Interruption, Maintenance, Manual, OtherDrainer, Roll, ScaleIn};
    let node = &history.nodes[index];
    let has_notice = |kinds: &[NoticeKind]| node.notices_of_boot(at).any(|notice| kinds.contains(&notice.kind));
    let is_repair = |write: &&crate::history::Write| write.action == Action::PowerOff { node: index };
    if history.writes.iter().filter(is_repair).any(|write| pod.on_node().contains(write.at)) {
        return Some(Excuse::PersonAskedForIt);
    }
    let can_run_twice = history.workloads[pod.workload].kind == WorkloadKind::Replicated;
    let has_stayed = |it: &Pod| it.workload == pod.workload && it.stop.is_none_or(|stop| stop.by != Actor::Drainer);
    match pod.stop.filter(|stop| stop.at == at).map(|stop| stop.by) {
        Some(Actor::Lifeboat) if node.silent.contains(at) && node.not_ready.contains(at) => {
            Some(Excuse::NodeWasUnreachable)
        }
        Some(Actor::Lifeboat)
            if can_run_twice && node.hibernating.overlaps(Span::new(pod.on_node().from, at + TOLERANCE)) =>
        {
            Some(Excuse::NodeWasUnreachable)
        }
        Some(Actor::Lifeboat)
            if has_notice(&[Interruption, Maintenance, Guess, ScaleIn]) && !is_taken(&twin.nodes[index], at) =>
        {
            Some(Excuse::NoticeDidNotComeTrue)
        }
        Some(Actor::Lifeboat | Actor::Drainer) => (has_notice(&[Manual, Roll, OtherDrainer])
            && twin.pods_on(index).any(has_stayed))
        .then_some(Excuse::PersonAskedForIt),
        Some(Actor::Controller) => {
            let was_handed_back = |old: &Pod| {
                let ends_now = |span: Span| (at - TOLERANCE..=at).contains(&span.to);
                old.detached.iter().any(ends_now) && !old.node.is_some_and(|it| history.nodes[it].silent.contains(at))
            };
            history.pods_of(pod.workload).any(was_handed_back).then_some(Excuse::ReplacementWasCalledOff)
        }
        Some(Actor::Pruner | Actor::Person) => None,
        None => was_paused_or_cancelled(history, pod, at).then_some(Excuse::DrainWasPausedOrCancelled),
    }
}

/// Whether the machine goes down from this time on, which is before any deadline that its notices state has passed.
fn is_taken(node: &Node, at: Time) -> bool {
    let deadline = node.notices_of_boot(at).filter(|it| it.stands.contains(at)).filter_map(|it| it.deadline).min();
    let until = deadline.map_or(Span::since(at), |deadline| Span::new(at, deadline.max(at) + TOLERANCE));
    node.off.overlaps(until) || node.hibernating.overlaps(until)
}

/// Whether a person paused all work, or deleted the record of the pod's drain, before the machine took the pod.
pub(super) fn was_paused_or_cancelled(history: &History, pod: &Pod, at: Time) -> bool {
    let mut deletions = history.records.iter().filter(|it| Some(it.node) == pod.node).filter_map(|it| it.deleted_at);
    let was_cancelled = deletions.any(|deleted_at| deleted_at <= at && pod.unasked().contains(deleted_at));
    was_cancelled || (history.all_work_paused().contains(at) && pod.unasked().contains(at))
}

/// Why it is no fault that the workload lacked room at this time, though it had a pod on some node in the twin.
pub(super) fn for_lack_of_room(history: &History, twin: &History, workload: usize, at: Time) -> Option<Excuse> {
    let placed = |run: &History, workload: usize, node: usize| {
        run.pods_on(node).filter(|pod| pod.workload == workload && pod.on_node().contains(at)).count()
    };
    // A pod that the twin has merely left on a warned node shows no room. One that has started there since does.
    let has_started =
        |pod: &Pod| pod.run_at(at).map_or(pod.placed_at, |run| Some(run.started_at)) >= Some(twin.span.from);
    let is_new = |pod: &Pod| pod.workload == workload && pod.on_node().contains(at) && has_started(pod);
    let mut nodes = (0..history.nodes.len()).filter(|node| twin.pods_on(*node).any(is_new));
    nodes.find_map(|node| {
        let has_gained = |other: usize| placed(history, other, node) > placed(twin, other, node);
        if placed(twin, workload, node) <= placed(history, workload, node) {
            None
        } else if history.nodes[node].drained_by_lifeboat.contains(at) {
            Some(Excuse::OnlyRoomWasOnDrainedNode)
        } else {
            (0..history.workloads.len()).any(has_gained).then_some(Excuse::RoomWentToAnotherWorkload)
        }
    })
}

/// When the workload first lacked quota that it had in the twin, unless a pod that Lifeboat had detached used it.
pub(super) fn lost_race_for_quota_at(history: &History, twin: &History, workload: usize) -> Option<Time> {
    let [with, without] = [history, twin].map(|run| run.workloads[workload].held_up_by(Obstacle::Quota));
    let is_scarce = twin.workloads.iter().any(|it| !it.held_up_by(Obstacle::Quota).is_empty());
    let has_raced = is_scarce && history.pods.iter().all(|pod| pod.detached.is_empty());
    with.without(&without).iter().next().filter(|_| has_raced).map(|span| span.from)
}
