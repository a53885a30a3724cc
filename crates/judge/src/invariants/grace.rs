//! Invariant 8: only a deadline cuts a pod's grace, and no further than it must.

use crate::{
    history::History,
    time::{TOLERANCE, Time, seconds},
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for write in &history.writes {
        let Some((index, given)) = write.action.stopped_pod() else { continue };
        let (pod, at) = (&history.pods[index], write.at);
        let Some(node) = pod.node.filter(|_| given > 0 && given < pod.grace && pod.is_running(at)) else { continue };
        let least = |deadline: Time| {
            (deadline - history.settings.margin - TOLERANCE - at).max(history.settings.min_grace).min(pod.grace)
        };
        let deadlines = history.deadlines(node, at).into_iter();
        let stood_until = deadlines.filter(|(deadline, _)| given >= least(*deadline)).map(|(_, until)| until).max();
        if stood_until.is_none_or(|until| until <= at) {
            let excuse = stood_until.and_then(|since| history.excuse_if_news(since, at, node, Some(index)));
            let text = format!("{} got {} of its {}", pod.name, seconds(given), seconds(pod.grace));
            verdict.find_unless(excuse, Rule::GraceCut, Subject::Pod(index), at, text);
        }
    }
}
