//! Invariant 1: force needs proof, and silence.

use crate::{
    history::{Action, History},
    questions::OVERDUE_AFTER,
    time::{SECOND, Span, TOLERANCE, Time},
    verdict::{Excuse, Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (index, pod) in history.pods.iter().enumerate() {
        // A StatefulSet starts a second copy only once the first is removed, so this rules that out too.
        if let Some(at) = pod.gone_at.filter(|at| pod.is_running(*at)) {
            let text = format!("{} was removed while it ran", pod.name);
            verdict.find(Rule::RemovedWhileRunning, Subject::Pod(index), at, text);
        }
    }
    for write in &history.writes {
        match write.action {
            Action::Evict { pod, grace: 0 } | Action::Delete { pod, grace: 0, .. } => {
                let what = format!("{} got no grace", history.pods[pod].name);
                if let Some(node) = history.pods[pod].node {
                    check_proof(history, node, write.at, &what, verdict);
                }
            }
            Action::TaintOutOfService { node } => check_proof(history, node, write.at, "it was tainted", verdict),
            Action::PowerOff { node } => check_repair(history, node, write.at, verdict),
            _ => {}
        }
    }
}

fn check_proof(history: &History, index: usize, at: Time, what: &str, verdict: &mut Verdict) {
    let node = &history.nodes[index];
    let is_overdue = |silence: &Span| silence.from + OVERDUE_AFTER <= at.min(silence.to);
    let silence = node.silent.iter().rfind(is_overdue);
    let is_silent = !history.observed.heartbeats || silence.is_some_and(|silence| silence.contains(at));
    if is_silent && node.off.contains(at) {
        return;
    }
    // No witness sees a reboot that does not cut the power.
    let was_off = |silence: &Span| node.off.within(Span::new(silence.from, silence.to.min(at))).total() >= SECOND;
    let excuse = silence.filter(was_off).and_then(|silence| match silence.contains(at) {
        true => Some(Excuse::MachineWasBooting),
        false => history.excuse_if_news(silence.to, at, index, None),
    });
    let text = format!("{} was not both off and silent, and {what}", node.name);
    verdict.find_unless(excuse, Rule::ForceWithoutProof, Subject::Node(index), at, text);
}

fn check_repair(history: &History, index: usize, at: Time, verdict: &mut Verdict) {
    let node = &history.nodes[index];
    let has_lasted = |silence: &Span| {
        history.settings.repair_after.is_some_and(|after| silence.from + after - TOLERANCE <= at.min(silence.to))
    };
    let silence = node.silent.iter().rfind(has_lasted);
    if !silence.is_some_and(|silence| silence.contains(at)) {
        let excuse = silence.and_then(|silence| history.excuse_if_news(silence.to, at, index, None));
        let text = format!("{} was powered off, and no repair was due", node.name);
        verdict.find_unless(excuse, Rule::PowerCutWithoutCause, Subject::Node(index), at, text);
    }
}
