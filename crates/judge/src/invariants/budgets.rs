//! Invariant 5: a budget is overridden only when the machine will take the pod anyway.

use crate::{
    history::{Action, History, Pod},
    time::{Span, TOLERANCE, Time},
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    check_withdrawals(history, verdict);
    for write in &history.writes {
        let Action::Delete { pod: index, is_past_budget: true, .. } = write.action else { continue };
        let (pod, at) = (&history.pods[index], write.at);
        let Some(node) = pod.node.filter(|_| pod.is_running(at) && !history.is_out_of_time(pod, at)) else { continue };
        let ahead_until = goes_ahead_until(history, pod, at);
        if ahead_until.is_some_and(|until| at < until) {
            continue;
        }
        let withdrawn_at = history.out_of_time_until(pod, at).max(ahead_until);
        let excuse = withdrawn_at.and_then(|since| history.excuse_if_news(since, at, node, Some(index)));
        let text = format!("the budget of {} was overridden, though its machine was not about to go", pod.name);
        verdict.find_unless(excuse, Rule::BudgetOverridden, Subject::Pod(index), at, text);
    }
}

/// Nothing excuses this: a withdrawal is never needed.
fn check_withdrawals(history: &History, verdict: &mut Verdict) {
    for (index, pod) in history.pods.iter().enumerate() {
        let below_floor = &history.workloads[pod.workload].below_floor;
        if let Some(span) =
            pod.withdrawn.iter().find(|it| below_floor.contains(it.from) && pod.ready.contains(it.from - 1))
        {
            let text = format!("{} was withdrawn, which left its budget below its floor", pod.name);
            verdict.find(Rule::WithdrawnPastBudget, Subject::Pod(index), span.from, text);
        }
    }
}

/// Several held replicas are overridden one after another, so all but the last go before their last safe moment. This is
/// until when that held for the pod: its workload was whole, and it and another of its pods both had a deadline.
fn goes_ahead_until(history: &History, pod: &Pod, at: Time) -> Option<Time> {
    let stood_until = |pod: &Pod| history.deadlines(pod.node?, at).into_iter().map(|(_, until)| until).max();
    let lately = Span::new(at - TOLERANCE, at);
    let others = history.pods_of(pod.workload).filter(|other| other.uid != pod.uid && other.ready.overlaps(lately));
    let ready_at = |at: Time| history.pods_of(pod.workload).filter(|it| it.ready.contains(at)).count();
    let was_whole = ready_at(at - 1) >= ready_at(history.span.from);
    stood_until(pod).min(others.filter_map(stood_until).max()).filter(|_| was_whole)
}
