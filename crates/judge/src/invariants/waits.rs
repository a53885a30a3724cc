//! Invariant 10: every wait ends, or someone is told.

use crate::{
    history::{History, NoticeKind},
    time::{SECOND, Span, Spans, TOLERANCE, Time, seconds},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// How long an old pod may stay in the way of its own replacement. It is the time that a new pod gets to become Ready
/// beside an old one that may be holding a lock.
const IN_THE_WAY_AT_MOST: Time = 30 * SECOND;
/// A wait with no deadline needs a person once it has lasted this long.
const NEEDS_A_PERSON_AFTER: Time = 120 * SECOND;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for workload in 0..history.workloads.len() {
        check_hopeless_wait(history, workload, verdict);
    }
    if history.observed.alerts {
        for node in 0..history.nodes.len() {
            check_alerts(history, node, verdict);
        }
    }
}

fn check_hopeless_wait(history: &History, index: usize, verdict: &mut Verdict) {
    let (workload, limit) = (&history.workloads[index], IN_THE_WAY_AT_MOST + TOLERANCE);
    for (pod, it) in history.pods.iter().enumerate().filter(|(_, pod)| pod.workload == index) {
        let blocked = workload.blocked_by_detached_pod.shared_with(&it.detached).within(it.unasked());
        let Some(wait) = blocked.within(history.span).iter().find(|span| span.length() > limit) else { continue };
        let is_hindered = Spans::from(wait).without(&history.hindered(it.node, Some(pod))).total() <= limit;
        let text = format!("{} was kept for {}, in the way of its own replacement", it.name, seconds(wait.length()));
        let excuse = is_hindered.then_some(Excuse::Hindered);
        verdict.find_unless(excuse, Rule::WaitForWhatCannotCome, Subject::Pod(pod), wait.from, text);
    }
}

fn check_alerts(history: &History, index: usize, verdict: &mut Verdict) {
    let node = &history.nodes[index];
    let has_pods: Spans = history
        .pods_on(index)
        .flat_map(|pod| {
            Spans::from(pod.unasked()).without(&history.time_to_finish_first(pod)).iter().collect::<Vec<_>>()
        })
        .collect();
    // A wait ends by itself under a deadline, and someone who pauses knows of the pause.
    let bounded = node.notices.iter().filter(|it| it.deadline.is_some() || it.kind == NoticeKind::ScaleIn);
    let known: Spans = bounded.map(|it| it.stands).chain(history.pauses.iter().map(|pause| pause.span)).collect();
    let waits = node.drained_by_lifeboat.shared_with(&has_pods).without(&known).within(history.span);
    for wait in waits.iter().filter(|wait| wait.length() > NEEDS_A_PERSON_AFTER) {
        let began = node.drained_by_lifeboat.around(wait.from).map_or(wait.from, |drain| drain.from);
        let within = |times: &[Time]| times.iter().any(|at| Span::new(began - TOLERANCE, wait.to).contains(*at));
        if within(&node.warning_events) && within(&node.notifications) {
            continue;
        }
        let is_hindered =
            Spans::from(wait).without(&history.hindered(Some(index), None)).total() <= NEEDS_A_PERSON_AFTER;
        let text =
            format!("{} waited for {} with no Warning Event or no notification", node.name, seconds(wait.length()));
        verdict.find_unless(
            is_hindered.then_some(Excuse::Hindered),
            Rule::NobodyTold,
            Subject::Node(index),
            wait.from,
            text,
        );
    }
}
