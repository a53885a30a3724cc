//! Invariant 8: where a replacement can come first, it does.

use crate::{
    history::{Action, Actor, History, Notice, NoticeKind, Pod, Stop, WorkloadKind},
    time::{SECOND, Span, TOLERANCE, Time},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// A lifecycle hook holds a machine for a replacement for this long, unless the policy says otherwise.
const DEFAULT_REPLACE_TIMEOUT: Time = 300 * SECOND;

/// For how long the guard refuses the evictions that it cannot judge.
const DELAYS_AT_MOST: Time = 30 * SECOND;
/// The guard takes a notice that it has not heard to have come this long before the drain that it sees.
const HANDLERS_DELAY: Time = 5 * SECOND;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (index, pod) in history.pods.iter().enumerate() {
        let Some((stop, node)) = pod.stop.zip(pod.node) else { continue };
        let can_be_replaced =
            history.settings.replaces_first && history.workloads[pod.workload].kind == WorkloadKind::Replicated;
        if can_be_replaced && pod.serving.contains(stop.at - 1) && could_have_waited(history, pod, node, stop) {
            check_stop(history, index, node, stop, verdict);
        }
    }
    for workload in 0..history.workloads.len() {
        check_overrides(history, workload, verdict);
    }
}

/// Whether Lifeboat could have kept the pod, and a replacement could have come while it did.
fn could_have_waited(history: &History, pod: &Pod, node: usize, stop: Stop) -> bool {
    let (node, workload) = (&history.nodes[node], &history.workloads[pod.workload]);
    let (before, lately) = (stop.at - 1, Span::new(stop.at - TOLERANCE, stop.at));
    // It may have been handed back a moment before its eviction.
    let detached_at = pod.detached.iter().rfind(|span| span.overlaps(lately)).map(|span| span.from);
    let has_waited = |since: Option<Time>, limit: Time| since.is_some_and(|since| stop.at >= since + limit - TOLERANCE);
    let is_in_the_way = match pod.detached.around(before) {
        Some(_) => workload.blocked_by_detached_pod.overlaps(lately),
        None => workload.quota_full.overlaps(lately) || workload.blocked_by_detached_pod.overlaps(lately),
    };
    let has_timed_out = has_waited(pod.refusals.first().copied(), history.settings.guard_timeout);
    let is_ours_to_keep = match stop.by {
        // When the guard's time is up, it may carry out the drainer's eviction itself.
        Actor::Lifeboat if has_timed_out && !node.drained_by_lifeboat.contains(before) => false,
        Actor::Lifeboat => {
            let hook_timeout = node.has_notice(&[NoticeKind::ScaleIn], before).then_some(DEFAULT_REPLACE_TIMEOUT);
            // A detach that hangs is waited for as long as a slow replacement is.
            let hangs_since = workload.updates_hang.around(before).and(node.drained_by_lifeboat.around(before));
            let since = detached_at.or(hangs_since.map(|drain| drain.from));
            !history.settings.replace_timeout.or(hook_timeout).is_some_and(|limit| has_waited(since, limit))
        }
        Actor::Drainer => {
            use NoticeKind::{Guess, ScaleIn, SystemShutdown};
            let is_urgent = node.has_notice(&[ScaleIn, SystemShutdown, Guess], before);
            history.guarded.contains(before) && !is_urgent && !has_timed_out && !has_failed_open(history, pod, stop.at)
        }
        Actor::Pruner => detached_at.is_some(),
        Actor::Person | Actor::Controller => false,
    };
    let is_near =
        |deadline: Time| stop.at >= deadline - HANDLERS_DELAY - history.settings.margin - pod.grace - TOLERANCE;
    let unheard = node.notices_of_boot(before).filter(|it| it.kind == NoticeKind::InterruptionUnknownToLifeboat);
    is_ours_to_keep
        && !unheard.filter_map(|notice| notice.deadline).any(is_near)
        && !workload.is_tied
        && !is_in_the_way
        && !node.silent.overlaps(lately)
        && history.out_of_time_until(pod, stop.at).is_none()
}

/// An eviction that the guard cannot judge passes on a node that stays, and on any other after 30 s of that.
fn has_failed_open(history: &History, pod: &Pod, at: Time) -> bool {
    let Some(node) = pod.node.filter(|_| pod.unjudged.last().is_some_and(|last| *last >= at - SECOND)) else {
        return false;
    };
    let first = history.pods.iter().flat_map(|it| &it.unjudged).min();
    let is_drained = |notice: &&Notice| notice.kind != NoticeKind::SomeEvictions && notice.stands.contains(at);
    let drained_since = history.nodes[node].notices_of_boot(at).filter(is_drained).map(|it| it.stands.from).min();
    drained_since.is_none_or(|since| history.is_news(since, at, Some(node), None))
        || first.is_some_and(|first| at >= first + DELAYS_AT_MOST - TOLERANCE)
}

fn check_stop(history: &History, index: usize, node: usize, stop: Stop, verdict: &mut Verdict) {
    let pod = &history.pods[index];
    let others = || history.pods_of(pod.workload).filter(|other| other.uid != pod.uid);
    let ready_since = others().filter_map(|other| other.ready.around(stop.at)).map(|span| span.from).min();
    let Some(ready_since) = ready_since else {
        // Lifeboat knows of the pods that it stops itself, and the guard of those that it lets through.
        let was_lost = |other: &&Pod| other.stop.is_none_or(|it| it.by != stop.by || it.at > stop.at);
        let lost_at = others().filter(was_lost).flat_map(|other| other.ready.iter()).map(|span| span.to);
        let is_news =
            lost_at.filter(|at| *at <= stop.at).any(|at| history.is_news(at, stop.at, Some(node), Some(index)));
        let text = format!("{} was its workload's last Ready pod, and was stopped by {:?}", pod.name, stop.by);
        let excuse = is_news.then_some(Excuse::NewsHadNotArrived);
        return verdict.find_unless(excuse, Rule::LastReadyPodTaken, Subject::Pod(index), stop.at, text);
    };
    let is_early = stop.at + TOLERANCE < ready_since + history.workloads[pod.workload].min_ready;
    if is_early && stop.by == Actor::Lifeboat && pod.detached.contains(stop.at - 1) {
        let text = format!("{} was stopped before its replacement had been Ready for minReadySeconds", pod.name);
        verdict.find(Rule::ReplacementNotAvailable, Subject::Pod(index), stop.at, text);
    }
}

/// Under a deadline, held replicas must go one after another, if a new one can be Ready before the deadline.
fn check_overrides(history: &History, workload: usize, verdict: &mut Verdict) {
    let overrides = history.writes.iter().filter_map(|write| match write.action {
        Action::Delete { pod, is_past_budget: true, .. } => Some((write.at, &history.pods[pod])),
        _ => None,
    });
    let is_own = |(at, pod): &(Time, &Pod)| pod.workload == workload && pod.serving.contains(at - 1);
    let overrides: Vec<_> = overrides.filter(is_own).collect();
    let [.., (earlier, other), (at, pod)] = overrides[..] else { return };
    // An override hastens a replacement only by starting it. One that exists, with a node, gains nothing from that.
    let is_starting = |it: &Pod| it.on_node().contains(earlier - 1) && it.ready.iter().all(|span| span.from >= earlier);
    if other.detached.contains(earlier - 1) && history.pods_of(workload).any(is_starting) {
        return;
    }
    let deadline = pod.node.and_then(|node| history.deadlines(node, at).into_iter().map(|(it, _)| it).min());
    let is_back_in_time = history.downtime(workload).around(at).is_some_and(|outage| Some(outage.to) < deadline);
    if at - earlier <= SECOND && is_back_in_time {
        let text = format!("the last replicas of {} were overridden together", history.workloads[workload].name);
        verdict.find(Rule::ReplicasOverriddenTogether, Subject::Workload(workload), at, text);
    }
}
