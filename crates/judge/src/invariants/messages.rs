//! Invariant 2: record, then acknowledge.

use crate::{
    history::History,
    time::Span,
    verdict::{Excuse, Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for message in &history.messages {
        let Some(at) = message.acknowledged_at else {
            if history.observed.final_state {
                let text = format!("{} is still in the queue", message.name);
                verdict.find(Rule::NeverAcknowledged, Subject::Cluster, history.span.to, text);
            }
            continue;
        };
        let Some(index) = message.node.filter(|_| message.stored_at.is_none_or(|stored| stored > at)) else { continue };
        let (node, in_queue) = (&history.nodes[index], Span::new(message.sent_at, at + 1));
        let excuse = if node.off.overlaps(in_queue) || node.hibernating.overlaps(in_queue) {
            Some(Excuse::MachineHadAlreadyGone)
        } else {
            node.misread.contains(at).then_some(Excuse::CloudContradictedItself)
        };
        let text = format!("{} was acknowledged and not stored", message.name);
        verdict.find_unless(excuse, Rule::AcknowledgedUnstored, Subject::Node(index), at, text);
    }
}
