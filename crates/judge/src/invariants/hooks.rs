//! Invariant 8: a lifecycle hook is held while that can help, and no longer.

use crate::{
    history::{Action, History, Hook},
    time::{SECOND, Span, Spans, TOLERANCE, Time, seconds},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// How long a hook may hold a machine that has nothing left to stop. Kubernetes takes 50 s to give a silent node up,
/// and its kubelet then gets 15 s more.
const PATIENCE: Time = 65 * SECOND;
/// The brake needs this many silent nodes.
const BRAKE_NODES: usize = 3;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for write in &history.writes {
        let (Action::RenewHook { hook } | Action::CompleteHook { hook }) = write.action else { continue };
        let Some(node) = history.hooks[hook].node else {
            let text = "another cluster's hook was touched".to_owned();
            verdict.find(Rule::ForeignHookTouched, Subject::Cluster, write.at, text);
            continue;
        };
        if matches!(write.action, Action::CompleteHook { .. }) {
            check_completion(history, node, write.at, verdict);
        }
    }
    for hook in &history.hooks {
        check_length(history, hook, verdict);
    }
}

fn check_completion(history: &History, index: usize, at: Time, verdict: &mut Verdict) {
    let (node, before) = (&history.nodes[index], at - 1);
    let cut_short = history.pods_on(index).find(|pod| pod.is_running(before) && !history.is_out_of_time(pod, at));
    let Some(pod) = cut_short.filter(|_| !node.silent.contains(before)) else { return };
    let last_silence = node.silent.iter().rfind(|silence| silence.to <= at);
    let excuse = last_silence.and_then(|silence| history.excuse_if_news(silence.to, at, index, None));
    let text = format!("the hook of {} was completed while {} ran", node.name, pod.name);
    verdict.find_unless(excuse, Rule::HookCompletedEarly, Subject::Node(index), at, text);
}

fn check_length(history: &History, hook: &Hook, verdict: &mut Verdict) {
    let Some(index) = hook.node else { return };
    let (node, ended_at) = (&history.nodes[index], hook.ended_at.unwrap_or(history.span.to));
    let has_pods: Spans = history.pods_on(index).map(|pod| pod.on_node()).collect();
    let useful = has_pods.without(&node.silent).within(Span::new(history.span.from, ended_at));
    let notices = node.notices.iter().map(|notice| notice.stands.from).filter(|at| *at < hook.timeout_at);
    let idle_since = useful.iter().map(|span| span.to).chain(notices).max().unwrap_or(history.span.from);
    let idle = Spans::from(Span::new(idle_since, ended_at)).without(&history.all_work_paused());
    if ended_at <= hook.timeout_at + TOLERANCE || idle.total() <= PATIENCE + TOLERANCE {
        return;
    }
    let silent_at = |at: Time| history.nodes.iter().filter(|node| node.silent.contains(at)).count();
    let excuse = if idle.without(&history.hindered(Some(index), None)).total() <= PATIENCE + TOLERANCE {
        Some(Excuse::Hindered)
    } else if history.records.iter().any(|record| record.node == index && record.deleted_at.is_some()) {
        Some(Excuse::DrainWasPausedOrCancelled)
    } else {
        (node.silent.contains(idle_since) && silent_at(idle_since + PATIENCE) >= BRAKE_NODES)
            .then_some(Excuse::BrakeHeldTheHook)
    };
    let text = format!("{} was held for {} with nothing to stop", node.name, seconds(idle.total()));
    verdict.find_unless(excuse, Rule::HookHeldForNothing, Subject::Node(index), ended_at, text);
}
