//! Invariant 8: a pod that has asked to finish first is not stopped by Lifeboat while it could still work on.

use crate::{
    history::{Actor, History, Notice, NoticeKind},
    time::{Span, TOLERANCE},
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (index, pod) in history.pods.iter().enumerate() {
        let stop = pod
            .stop
            .filter(|stop| stop.by == Actor::Lifeboat && history.workloads[pod.workload].finish_first.is_some());
        let (Some(at), Some(node)) = (stop.map(|stop| stop.at), pod.node) else { continue };
        let (host, lately) = (&history.nodes[node], Span::new(at - TOLERANCE, at + 1));
        // Lifeboat may not have heard yet of a pod that has only just started.
        let is_working =
            pod.run_at(at).is_some_and(|run| !history.is_news(run.started_at, at, Some(node), Some(index)));
        let needs_the_time = |it: &Notice| match it.kind {
            NoticeKind::SystemShutdown | NoticeKind::Guess => true,
            _ => it.deadline.is_some_and(|deadline| at + pod.grace + history.settings.margin + TOLERANCE >= deadline),
        };
        let may_work_on = !host.out_of_reach().overlaps(lately) && !host.notices_of_boot(at).any(needs_the_time);
        // Its time counts from the start of the drain, which is no sooner than the first notice.
        let first_notice = host.notices.iter().map(|it| it.stands.from).min().unwrap_or(at);
        let is_early =
            history.workloads[pod.workload].finish_first.is_some_and(|limit| at + TOLERANCE < first_notice + limit);
        if is_working && may_work_on && is_early {
            let text = format!("{} was stopped before it had had its time to finish", pod.name);
            verdict.find(Rule::WorkCutShort, Subject::Pod(index), at, text);
        }
    }
}
