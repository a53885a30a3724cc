//! Invariants 3 and 7: every drain ends whoever leads, Lifeboat undoes its own marks, and a cancellation lasts.

use crate::{
    history::{History, Record},
    time::{SECOND, Span, Time},
    verdict::{Rule, Subject, Verdict},
};

/// A machine that went or came back later than this before the end has not had its time yet.
const TIME_TO_FINISH: Time = 60 * SECOND;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    check_cancellations(history, verdict);
    if !history.observed.final_state {
        return;
    }
    for node in 0..history.nodes.len() {
        check_node(history, node, verdict);
    }
}

fn check_cancellations(history: &History, verdict: &mut Verdict) {
    for (index, record) in history.records.iter().enumerate().filter(|(_, record)| !record.is_tombstone) {
        let is_revived = |earlier: &Record| {
            earlier.deleted_at.is_some_and(|at| at < record.created_at)
                && record.notices.first().is_some_and(|notice| earlier.notices.contains(notice))
        };
        if history.records.iter().any(is_revived) {
            let text = format!("{} revived a drain that a person had cancelled", record.name);
            verdict.find(Rule::CancelledDrainRevived, Subject::Record(index), record.created_at, text);
        }
    }
}

fn check_node(history: &History, index: usize, verdict: &mut Verdict) {
    let (node, end) = (&history.nodes[index], history.span.to);
    let mut find = |rule, text: String| verdict.find(rule, Subject::Node(index), end, format!("{} {text}", node.name));
    let drains = || history.records.iter().filter(|record| !record.is_the_guards);
    let records = || drains().filter(|record| record.node == index && record.deleted_at.is_none());
    if records().any(|record| record.ended_at.is_some() != record.is_labelled_finished) {
        find(Rule::DrainNotFinished, "has a record that is half closed".into());
    }
    let has_open_record = records().any(|record| record.ended_at.is_none());
    if node.at_end.has_placeholders && !has_open_record {
        find(Rule::MarkLeft, "has a placeholder that has outlived its record".into());
    }
    let lately = Span::new(end - TIME_TO_FINISH, end + 1);
    if node.off.around(end).is_some_and(|off| off.from <= lately.from) && !node.misread.overlaps(lately) {
        if let Some(pod) = history.pods_on(index).find(|pod| pod.on_node().contains(end)) {
            find(Rule::DrainNotFinished, format!("is off, and still has {}", pod.name));
        }
        if has_open_record {
            find(Rule::DrainNotFinished, "is off, and its drain has not ended".into());
        }
    }
    let is_held = history.hooks.iter().any(|hook| hook.node == Some(index) && hook.ended_at.is_none());
    let is_asked_for = node.notices_of_boot(end).any(|notice| notice.keeps_drain_open(end));
    if node.out_of_reach().contains(end) || is_held || is_asked_for {
        return;
    }
    if has_open_record {
        find(Rule::DrainNotFinished, "is well, and its drain has not ended".into());
    }
    if !node.at_end.marks.is_empty() {
        find(Rule::MarkLeft, format!("still has {:?}", node.at_end.marks));
    }
    if node.at_end.is_cordoned != node.at_end.is_cordoned_by_others {
        find(Rule::CordonChanged, "does not have its cordon as others left it".into());
    }
    for pod in history.pods_on(index).filter(|pod| pod.unasked().contains(end) && !pod.marks.is_empty()) {
        find(Rule::MarkLeft, format!("has the pod {}, which still has {:?}", pod.name, pod.marks));
    }
}
