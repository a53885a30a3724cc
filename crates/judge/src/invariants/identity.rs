//! Invariant 4: identity, not name.

use crate::{
    history::{Action, History},
    time::Time,
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for write in &history.writes {
        match write.action {
            Action::WithoutUid { ref name } => {
                let text = format!("a write to {name} lacked its UID");
                verdict.find(Rule::WriteWithoutUid, Subject::Cluster, write.at, text);
            }
            Action::Evict { pod, .. }
            | Action::Delete { pod, .. }
            | Action::Detach { pod }
            | Action::Patch { pod }
            | Action::Withdraw { pod }
            | Action::Tell { pod } => {
                let it = &history.pods[pod];
                let Some(node) = it.node else { continue };
                // A pod that is left from an earlier boot is the business of that boot's drain.
                if it.placed_at >= Some(history.nodes[node].boot_began(write.at)) {
                    check_cause(history, node, Some(pod), write.at, verdict);
                }
            }
            Action::Cordon { node } | Action::PatchNode { node } | Action::PowerOff { node } => {
                check_cause(history, node, None, write.at, verdict)
            }
            _ => {}
        }
    }
}

fn check_cause(history: &History, index: usize, pod: Option<usize>, at: Time, verdict: &mut Verdict) {
    let node = &history.nodes[index];
    let (boot, out_of_reach) = (node.boot_began(at), node.out_of_reach());
    let has_failed = out_of_reach.iter().any(|span| span.from <= at && (boot <= span.from || at < span.to));
    if has_failed || node.notices_of_boot(at).next().is_some() {
        return;
    }
    let first_heard = out_of_reach.around(boot).map_or(boot, |span| span.to);
    let excuse = node.boots.first().and_then(|_| history.excuse_if_news(first_heard, at, index, pod));
    let name = pod.map_or(&node.name, |pod| &history.pods[pod].name);
    let text = format!("{name} was touched for what happened to another boot, or for nothing");
    let excuse = excuse.filter(|_| history.observed.heartbeats);
    verdict.find_unless(excuse, Rule::WriteWithoutCause, pod.map_or(Subject::Node(index), Subject::Pod), at, text);
}
