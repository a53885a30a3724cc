//! Invariant 5: a budget is overridden only when the machine will take the pod anyway.

use crate::{
    history::{Action, History},
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for write in &history.writes {
        let Action::Delete { pod: index, is_past_budget: true, .. } = write.action else { continue };
        let (pod, at) = (&history.pods[index], write.at);
        let Some(node) = pod.node.filter(|_| pod.is_running(at) && !history.is_out_of_time(pod, at)) else { continue };
        let withdrawn_at = history.out_of_time_until(pod, at);
        let excuse = withdrawn_at.and_then(|since| history.excuse_if_news(since, at, node, Some(index)));
        let text = format!("the budget of {} was overridden, though its machine was not about to go", pod.name);
        verdict.find_unless(excuse, Rule::BudgetOverridden, Subject::Pod(index), at, text);
    }
}
