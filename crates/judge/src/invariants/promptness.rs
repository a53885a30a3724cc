//! Invariant 6: nothing waits on anything else.

use crate::{
    history::{History, Node, Notice, NoticeKind, Pod, WorkloadKind},
    time::{FOREVER, SECOND, Span, Spans, TOLERANCE, Time, seconds},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// A quota's status may take this long to show that a pod has gone.
const QUOTA_LAG: Time = 5 * SECOND;

/// A pod that admission control keeps from being detached or replaced is tried again this often.
const RETRY_REFUSED: Time = 15 * SECOND;

/// A lifecycle hook holds its machine for this long so that a Job may finish.
const HOOK_HELD_FOR_A_JOB: Time = 300 * SECOND;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (index, pod) in history.pods.iter().enumerate() {
        let Some(node) = pod.node else { continue };
        let wait = needless_wait(history, node, index);
        let Some(first) = wait.iter().next().filter(|_| longest(&wait) > TOLERANCE) else { continue };
        let left = wait.without(&history.hindered_from_moving(Some(node), Some(index)));
        let excuse = if longest(&left) <= TOLERANCE {
            Some(Excuse::Hindered)
        } else {
            let misread = &history.nodes[node].misread;
            (longest(&left.without(misread)) <= TOLERANCE).then_some(Excuse::CloudContradictedItself)
        };
        let text = format!("{} waited for {} for nothing of its own", pod.name, seconds(left.total()));
        verdict.find_unless(excuse, Rule::PodKeptWaiting, Subject::Pod(index), first.from, text);
    }
}

fn longest(spans: &Spans) -> i64 {
    spans.iter().map(Span::length).max().unwrap_or(0)
}

/// A Job's own work is a reason to wait, for as long as the cloud leaves it all its grace. A person's drain does not wait.
fn time_to_finish(history: &History, node: &Node, pod: &Pod) -> Spans {
    let until = |notice: &Notice| match notice.kind {
        NoticeKind::Interruption => Some(notice.deadline? - history.settings.margin - pod.grace),
        NoticeKind::ScaleIn => {
            let began = node.drained_by_lifeboat.iter().find(|drain| drain.to > notice.stands.from)?.from;
            Some(began + HOOK_HELD_FOR_A_JOB)
        }
        _ => None,
    };
    let allowed: Spans = node.notices.iter().filter_map(|it| Some(Span::new(it.stands.from, until(it)?))).collect();
    allowed.without(&node.notices.iter().filter(|it| it.kind == NoticeKind::Manual).map(|it| it.stands).collect())
}

/// When the pod was due to move and free to, and had been neither detached nor asked to stop.
fn needless_wait(history: &History, node: usize, index: usize) -> Spans {
    let (node, pod) = (&history.nodes[node], &history.pods[index]);
    let workload = &history.workloads[pod.workload];
    let due = |notice: &Notice| {
        let next_boot = node.boots.iter().copied().find(|boot| *boot > notice.stands.from);
        let until = [notice.deadline, next_boot].into_iter().flatten().fold(notice.stands.to, i64::min);
        Span::new(notice.stands.from, until)
    };
    let is_urgent =
        |it: &&Notice| matches!(it.kind, NoticeKind::Interruption | NoticeKind::ScaleIn | NoticeKind::Manual);
    let due: Spans = node.notices.iter().filter(is_urgent).map(due).collect();
    let due = due.within(pod.unasked()).within(history.span);
    let Some(first) = due.iter().next() else { return due };
    // A detach that hangs holds the pod as a slow replacement would, and so for no longer than `replaceTimeout`.
    // A new leader counts that from its own first try, and so does one that could not try sooner.
    let hindered = history.hindered_from_moving(pod.node, Some(index));
    let tries = hindered.iter().map(|span| span.to).chain([first.from]);
    let timeout = |from: Time| Span::new(from, history.settings.replace_timeout.map_or(FOREVER, |it| from + it));
    let detach_hangs = match workload.kind {
        WorkloadKind::Replicated => workload.updates_hang.shared_with(&tries.map(timeout).collect()),
        WorkloadKind::Job | WorkloadKind::Other => Spans::default(),
    };
    let may_finish = match workload.kind {
        WorkloadKind::Job => time_to_finish(history, node, pod),
        WorkloadKind::Replicated | WorkloadKind::Other => Spans::default(),
    };
    // A pod that can run nowhere else serves for as long as it can still have its grace.
    let warnings = node.notices.iter().filter(|it| workload.is_tied && it.kind == NoticeKind::Interruption);
    let last_moment = |it: &Notice| Some(Span::new(it.stands.from, it.deadline? - history.settings.margin - pod.grace));
    let has_nowhere_to_go = warnings.filter_map(last_moment).collect();
    // It waits for room in the quota only while another pod's replacement has that room, and is to give it back.
    let lent = history.pods.iter().flat_map(|it| it.detached.iter()).map(|it| Span::new(it.from, it.to + QUOTA_LAG));
    let seems_full = workload.quota_full.iter().map(|it| Span::new(it.from, it.to.saturating_add(QUOTA_LAG))).collect();
    let refused = workload.updates_refused.iter().map(|it| Span::new(it.from, it.to.saturating_add(RETRY_REFUSED)));
    let (awaits_quota, is_irreplaceable) = match workload.kind {
        WorkloadKind::Replicated => (lent.collect::<Spans>().shared_with(&seems_full), refused.collect()),
        WorkloadKind::Job | WorkloadKind::Other => (Spans::default(), Spans::default()),
    };
    let reasons = [
        &awaits_quota,
        &is_irreplaceable,
        &has_nowhere_to_go,
        &may_finish,
        &history.time_to_finish_first(pod),
        &pod.withdrawn,
        &pod.detached,
        &workload.budget_shut,
        &workload.evictions_hang,
        &detach_hangs,
        &node.out_of_reach(),
        &history.all_work_paused(),
    ];
    let paused_manual: Spans = match node.notices.iter().all(|notice| notice.kind != NoticeKind::Interruption) {
        true => history.pauses.iter().map(|pause| pause.span).collect(),
        false => Spans::default(),
    };
    reasons.into_iter().fold(due, |wait, reason| wait.without(reason)).without(&paused_manual)
}
