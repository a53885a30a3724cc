//! Invariant 8: where a replacement can come first, it does.

use crate::{
    history::{Action, Actor, History, NoticeKind, Pod, Stop, WorkloadKind},
    time::{SECOND, Span, TOLERANCE, Time},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// A lifecycle hook holds a machine for a replacement for this long, unless the policy says otherwise.
const DEFAULT_REPLACE_TIMEOUT: Time = 300 * SECOND;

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
    let detached_at = pod.detached.around(before).map(|span| span.from);
    let has_waited = |since: Option<Time>, limit: Time| since.is_some_and(|since| stop.at >= since + limit - TOLERANCE);
    let is_in_the_way = match detached_at {
        Some(_) => workload.blocked_by_detached_pod.overlaps(lately),
        None => workload.quota_full.overlaps(lately) || workload.blocked_by_detached_pod.overlaps(lately),
    };
    let is_ours_to_keep = match stop.by {
        Actor::Lifeboat => {
            let hook_timeout = node.has_notice(&[NoticeKind::ScaleIn], before).then_some(DEFAULT_REPLACE_TIMEOUT);
            !history.settings.replace_timeout.or(hook_timeout).is_some_and(|limit| has_waited(detached_at, limit))
        }
        Actor::Drainer => {
            use NoticeKind::{Guess, Interruption, ScaleIn, SystemShutdown};
            let has_deadline = !history.deadlines(pod.node.unwrap_or_default(), before).is_empty();
            let is_urgent = has_deadline || node.has_notice(&[Interruption, ScaleIn, SystemShutdown, Guess], before);
            let has_timed_out = has_waited(pod.refusals.first().copied(), history.settings.guard_timeout);
            history.guarded.contains(before) && !is_urgent && !has_timed_out
        }
        Actor::Pruner => detached_at.is_some(),
        Actor::Person | Actor::Controller => false,
    };
    is_ours_to_keep
        && !is_in_the_way
        && !node.silent.overlaps(lately)
        && history.out_of_time_until(pod, stop.at).is_none()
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
    let [.., (earlier, _), (at, pod)] = overrides[..] else { return };
    let deadline = pod.node.and_then(|node| history.deadlines(node, at).into_iter().map(|(it, _)| it).min());
    let is_back_in_time = history.downtime(workload).around(at).is_some_and(|outage| Some(outage.to) < deadline);
    if at - earlier <= SECOND && is_back_in_time {
        let text = format!("the last replicas of {} were overridden together", history.workloads[workload].name);
        verdict.find(Rule::ReplicasOverriddenTogether, Subject::Workload(workload), at, text);
    }
}
