//! Invariant 8: the guard holds no eviction past its timeout, or once the pod needs the time that its machine has left.

use crate::{
    history::{History, Notice, NoticeKind, Pod},
    time::{TOLERANCE, Time},
    verdict::{Excuse, Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (index, pod) in history.pods.iter().enumerate() {
        let (Some(node), Some(&last)) = (pod.node, pod.refusals.last()) else { continue };
        let limit = history.settings.guard_timeout + history.workloads[pod.workload].finish_first.unwrap_or(0);
        if last > attempt_began(history, pod, node, last) + limit + TOLERANCE {
            let text = format!("the eviction of {} was held past the guard's timeout", pod.name);
            verdict.find(Rule::EvictionHeldTooLong, Subject::Pod(index), last, text);
        }
        let is_warning = |it: &&Notice| it.kind == NoticeKind::Interruption;
        for warning in history.nodes[node].notices.iter().filter(is_warning) {
            let needs_the_time =
                |at: Time| warning.deadline < Some(at + pod.grace + history.settings.margin - TOLERANCE);
            let is_too_late =
                |at: &&Time| warning.stands.contains(**at) && Some(**at) < warning.deadline && needs_the_time(**at);
            let Some(&at) = pod.refusals.iter().rfind(is_too_late) else { continue };
            let excuse = history.excuse_if_news(warning.stands.from, at, node, None);
            let excuse = excuse.or(history.nodes[node].misread.contains(at).then_some(Excuse::CloudContradictedItself));
            let text = format!("the eviction of {} was held though the pod needed the rest of its warning", pod.name);
            verdict.find_unless(excuse, Rule::EvictionHeldTooLong, Subject::Pod(index), at, text);
        }
    }
}

/// The guard lets go of a pod whose node falls silent or gets an urgent drain. A later refusal begins anew.
fn attempt_began(history: &History, pod: &Pod, node: usize, at: Time) -> Time {
    let urgent = history.nodes[node].silent.iter().chain(history.nodes[node].drained_by_lifeboat.iter());
    let recovered_at = urgent.map(|span| span.to).filter(|to| *to <= at).max();
    pod.refusals.iter().copied().find(|refusal| Some(*refusal) >= recovered_at).unwrap_or(at)
}
