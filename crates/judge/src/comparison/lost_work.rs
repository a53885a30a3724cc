//! No pod gets less time to stop, and no Job fails or starts over more often.

use super::excuses;
use crate::{
    history::{Action, End, History, NoticeKind, Pod, WorkloadKind},
    time::{Span, TOLERANCE, Time, seconds},
    verdict::{Excuse, Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, twin: &History, verdict: &mut Verdict) {
    let from_the_start = history.pods.iter().zip(&twin.pods).take_while(|(pod, _)| pod.created_at < history.span.from);
    for (index, (pod, counterpart)) in from_the_start.enumerate() {
        check_time_to_stop(history, index, pod, counterpart, verdict);
    }
    for job in (0..history.workloads.len()).filter(|it| history.workloads[*it].kind == WorkloadKind::Job) {
        check_job(history, twin, job, verdict);
    }
}

/// When the pod was killed, and how long after SIGTERM. It is `None` if it exited by itself, or still runs.
fn killed(pod: &Pod) -> Option<(Time, Time)> {
    let run = pod.runs.first()?;
    let (at, _) = run.end.filter(|(_, end)| matches!(end, End::Killed | End::WithItsMachine))?;
    Some((at, run.told_at.map_or(0, |told_at| at - told_at)))
}

fn check_time_to_stop(history: &History, index: usize, pod: &Pod, counterpart: &Pod, verdict: &mut Verdict) {
    let (Some((at, had)), Some(node)) = (killed(pod), pod.node) else { return };
    // A pod that never ran in the twin, for lack of room, had no time to stop there either.
    if counterpart.runs.is_empty() {
        return;
    }
    // A pod that is not killed in the twin has all the grace that it needs.
    let would_have = killed(counterpart).map_or(pod.grace, |(_, had)| had.min(pod.grace));
    if had + TOLERANCE >= would_have {
        return;
    }
    let is_within_margin = |(deadline, _): (Time, Time)| at >= deadline - history.settings.margin - TOLERANCE;
    let is_shutdown = history.nodes[node].has_notice(&[NoticeKind::SystemShutdown], at - 1);
    let was_told = pod.runs.first().is_some_and(|run| run.told_at.is_some());
    let was_waiting = !was_told && !pod.detached.is_empty();
    // It asked not to be stopped, and so was still at work when its node failed.
    let failed_at = history.nodes[node].out_of_reach().around(at).map_or(at, |span| span.from);
    let was_left_to_finish = !was_told
        && history.time_to_finish_first(pod).overlaps(Span::new(failed_at, at + 1))
        && !history.is_out_of_time(pod, failed_at);
    let excuse = if history.writes.iter().any(|write| write.at == at && write.action == Action::PowerOff { node })
        || was_left_to_finish
    {
        Some(Excuse::PersonAskedForIt)
    } else if was_told && !is_shutdown && history.deadlines(node, at - 1).into_iter().any(is_within_margin) {
        Some(Excuse::MarginBeforeDeadline)
    } else if excuses::was_paused_or_cancelled(history, pod, at) {
        Some(Excuse::DrainWasPausedOrCancelled)
    } else if was_waiting && history.nodes[node].notices_of_boot(at).all(|it| it.deadline.is_none()) {
        Some(Excuse::MachineWentUnannounced)
    } else {
        let asked_at = pod.stop.map_or(at, |stop| stop.at.min(at));
        let twin_asked_at = counterpart.stop.map(|stop| stop.at).filter(|twins| *twins < asked_at);
        let is_hindered = twin_asked_at.is_some_and(|since| history.is_news(since, asked_at, Some(node), Some(index)));
        is_hindered.then_some(Excuse::Hindered)
    };
    let text = format!("{} had {} to stop, and {} without Lifeboat", pod.name, seconds(had), seconds(would_have));
    verdict.find_unless(excuse, Rule::LessTimeToStop, Subject::Pod(index), at, text);
}

fn check_job(history: &History, twin: &History, job: usize, verdict: &mut Verdict) {
    // A pod that is stopped, or collected, before it has started counts against the Job's `backoffLimit` too.
    let never_ran = |pod: &Pod| pod.runs.is_empty() && (pod.stop.is_some() || pod.gone_at.is_some());
    let is_lost = |pod: &&Pod| pod.disrupted_at().is_some() || never_ran(pod);
    let lost = |run: &History| run.pods_of(job).filter(is_lost).count();
    let (with, without) = (lost(history), lost(twin));
    let has_failed = history.workloads[job].has_failed && !twin.workloads[job].has_failed;
    if with <= without && !has_failed {
        return;
    }
    let excuse = |pod: &Pod| excuses::for_disruption(history, twin, pod);
    let excuses: Vec<_> = history.pods_of(job).filter(is_lost).filter_map(excuse).map(|(_, excuse)| excuse).collect();
    let excuse = excuses.first().copied().filter(|_| with - excuses.len() <= without);
    let at = history.pods_of(job).filter_map(Pod::disrupted_at).max().unwrap_or(history.span.to);
    let fate = if has_failed { " and failed" } else { "" };
    let text = format!("{} lost {with} pods{fate}, and {without} without Lifeboat", history.workloads[job].name);
    verdict.find_unless(excuse, Rule::MoreJobsLost, Subject::Workload(job), at, text);
}
