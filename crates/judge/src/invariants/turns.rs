//! Invariant 8: planned work keeps to the pauses, the windows and the limit that people have set.

use std::collections::BTreeSet;

use crate::{
    history::{Action, Actor, History, Pod, Roll, WorkloadKind, Write},
    time::{Span, Time},
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for write in &history.writes {
        check_pauses(history, write, verdict);
    }
    let Some(roll) = &history.roll else { return };
    if roll.reboots {
        check_availability(history, roll, verdict);
    }
    if !roll.is_alone {
        return;
    }
    for write in history.writes.iter().filter(|write| roll.span.contains(write.at)) {
        if let Action::Cordon { node } = write.action
            && roll.nodes.contains(&node)
        {
            check_beginning(history, roll, node, write.at, verdict);
        }
    }
    for (index, pod) in history.pods.iter().enumerate() {
        let Some(stop) = pod.stop.filter(|stop| stop.by == Actor::Lifeboat && roll.span.contains(stop.at)) else {
            continue;
        };
        let had_several = history.ready_count(pod.workload, roll.span.from) > 1;
        if had_several && history.ready_count(pod.workload, stop.at) == 0 {
            let text = format!("{} was stopped in a roll, and left its workload no Ready pod", pod.name);
            verdict.find(Rule::LastReadyPodTaken, Subject::Pod(index), stop.at, text);
        }
    }
}

fn check_pauses(history: &History, write: &Write, verdict: &mut Verdict) {
    let pod = write.action.moved_pod();
    let node = match write.action {
        Action::Cordon { node } | Action::TaintOutOfService { node } | Action::PowerOff { node } => Some(node),
        Action::CompleteHook { hook } => history.hooks[hook].node,
        _ => pod.and_then(|pod| history.pods[pod].node),
    };
    let is_a_move = pod.is_some() || matches!(write.action, Action::Cordon { .. });
    let is_planned = is_a_move && history.roll.as_ref().is_some_and(|roll| roll.is_alone);
    let pause = history.pauses.iter().find(|it| it.span.contains(write.at) && (it.is_of_all_work || is_planned));
    if let Some((pause, node)) = pause.zip(node) {
        let excuse = history.excuse_if_news(pause.span.from, write.at, node, pod);
        let text = format!("{:?} came during a pause", write.action);
        verdict.find_unless(excuse, Rule::ActedDuringPause, Subject::Node(node), write.at, text);
    }
}

/// The count of nodes that are out can rise only at the moment at which one goes out.
fn check_availability(history: &History, roll: &Roll, verdict: &mut Verdict) {
    let spans = |index: usize| {
        let node = &history.nodes[index];
        let off = node.off.iter().map(|off| node.silent.around(off.from).map_or(off, |it| Span::new(off.from, it.to)));
        node.drained_by_lifeboat.iter().chain(node.not_ready.iter()).chain(off)
    };
    let moments = roll.nodes.iter().flat_map(|node| spans(*node)).map(|span| span.from);
    for at in moments.filter(|at| roll.span.contains(*at)) {
        let out: Vec<_> = roll.nodes.iter().filter(|node| spans(**node).any(|span| span.contains(at))).collect();
        let nodes = || out.iter().map(|node| &history.nodes[**node]);
        let problem = if out.len() > roll.limit {
            "which is more than the limit"
        } else if nodes().filter(|node| node.is_control_plane).count() > 1 {
            "and two of them are of the control plane"
        } else if nodes().filter_map(|node| node.zone).collect::<BTreeSet<_>>().len() > 1 {
            "in two zones"
        } else {
            continue;
        };
        return verdict.find(Rule::TooManyNodesOut, Subject::Cluster, at, format!("nodes {out:?} are out, {problem}"));
    }
}

fn check_beginning(history: &History, roll: &Roll, index: usize, at: Time, verdict: &mut Verdict) {
    let (name, subject) = (&history.nodes[index].name, Subject::Node(index));
    if let Some(closed) = roll.outside_windows.around(at) {
        let was_open = closed.from > roll.span.from;
        let excuse = history.excuse_if_news(closed.from, at, index, None).filter(|_| was_open);
        verdict.find_unless(excuse, Rule::BeganOutsideWindow, subject, at, format!("{name} began outside a window"));
    }
    let is_draining = |other: &&usize| {
        **other != index
            && history.nodes[**other].drained_by_lifeboat.contains(at)
            && history.pods_on(**other).any(|pod| pod.on_node().contains(at))
    };
    if roll.nodes.iter().filter(is_draining).count() >= roll.limit {
        verdict.find(Rule::TooManyNodesOut, subject, at, format!("{name} began beyond the limit"));
    }
    // If the cordon keeps failing, evictions begin without it. The turn then began with the first of them.
    let stops = history.pods_on(index).filter_map(|pod| pod.stop).filter(|stop| stop.by == Actor::Lifeboat);
    let first_stop = stops.map(|stop| stop.at - 1).min();
    let began_at = first_stop.map_or(at, |stop| stop.min(at));
    let is_behind = |it: &usize| history.ready_count(*it, began_at) < history.ready_count(*it, roll.span.from);
    let is_rolled = |it: &usize| {
        let is_on_the_roll = |pod: &Pod| pod.node.is_some_and(|node| roll.nodes.contains(&node));
        history.workloads[*it].kind != WorkloadKind::Job && history.pods_of(*it).any(is_on_the_roll)
    };
    if let Some(behind) = (0..history.workloads.len()).filter(is_rolled).find(is_behind).filter(|_| roll.limit == 1) {
        let text = format!("{name} began before {} was back", history.workloads[behind].name);
        verdict.find(Rule::BeganBeforeRecovery, subject, at, text);
    }
}
