//! No workload is down for longer.

use super::excuses;
use crate::{
    history::{Actor, History, Obstacle, Pod, WorkloadKind},
    time::{SECOND, Span, Spans, TOLERANCE, Time, seconds},
    verdict::{Excuse, Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, twin: &History, verdict: &mut Verdict) {
    for workload in (0..history.workloads.len()).filter(|it| history.workloads[*it].kind != WorkloadKind::Job) {
        check_workload(history, twin, workload, verdict);
    }
}

fn check_workload(history: &History, twin: &History, workload: usize, verdict: &mut Verdict) {
    let (mut with, mut without) = (history.downtime(workload), twin.downtime(workload));
    let (total, twins_total) = (seconds(with.total()), seconds(without.total()));
    let is_worse = |with: &Spans, without: &Spans| with.total() > without.total() + TOLERANCE;
    if !is_worse(&with, &without) {
        return;
    }
    let mut used = Vec::new();
    for margin in history.pods_of(workload).filter_map(|pod| margin(history, pod)) {
        if is_worse(&with, &without) && with.overlaps(margin) {
            with = with.without(&margin.into());
            used.push(Excuse::MarginBeforeDeadline);
        }
    }
    for (excuse, setback) in setbacks(history, twin, workload) {
        // This time counts for neither side, or the twin's downtime in it would excuse something else.
        if is_worse(&with, &without) && with.within(setback).total() > without.within(setback).total() {
            with = with.without(&setback.into());
            without = without.without(&setback.into());
            used.push(excuse);
        }
    }
    if is_worse(&with, &without) {
        let at = with.without(&without).iter().max_by_key(|span| span.length()).map_or(0, |span| span.from);
        let name = &history.workloads[workload].name;
        let text = format!("{name} was down for {total}, and for {twins_total} without Lifeboat");
        return verdict.find(Rule::MoreDowntime, Subject::Workload(workload), at, text);
    }
    used.sort();
    used.dedup();
    for excuse in used {
        verdict.excuse(excuse);
    }
}

/// From the pod's stop until its deadline, if it was kept until its last safe moment.
fn margin(history: &History, pod: &Pod) -> Option<Span> {
    let stop = pod.stop.filter(|stop| stop.by == Actor::Lifeboat && history.is_out_of_time(pod, stop.at))?;
    let deadline = history.deadlines(pod.node?, stop.at).into_iter().map(|(deadline, _)| deadline).min()?;
    Some(Span::new(stop.at, deadline))
}

/// Each runs from a loss of a pod, or of room for one, that has an excuse, until the workload is whole again.
fn setbacks(history: &History, twin: &History, workload: usize) -> Vec<(Excuse, Span)> {
    let short = history.short_of_pods(workload);
    let of_pod = |pod: &Pod| {
        let (at, excuse) = excuses::for_disruption(history, twin, pod)?;
        let until = short.iter().rfind(|span| span.to > at && span.from < pod.on_node().to)?.to;
        Some((excuse, Span::new(at, until)))
    };
    let until_whole = |at: Time, excuse| Some((excuse, Span::new(at, short.around(at)?.to)));
    let of_room = |at: Time| until_whole(at, excuses::for_lack_of_room(history, twin, workload, at)?);
    let without_room = history.workloads[workload].held_up_by(Obstacle::NoRoom).within(history.span);
    let seconds_without_room = without_room.iter().flat_map(|wait| (wait.from..wait.to).step_by(SECOND as usize));
    let of_quota = excuses::lost_race_for_quota_at(history, twin, workload)
        .and_then(|at| until_whole(at, Excuse::RoomWentToAnotherWorkload));
    history
        .pods_of(workload)
        .filter_map(of_pod)
        .chain(seconds_without_room.filter_map(of_room))
        .chain(of_quota)
        .collect()
}
