//! Setting and undoing Lifeboat's marks on a Node. One function does both, so that it undoes only what it set.

use super::{
    marks::{AWAITING_TURN, Marks, OUT_OF_SERVICE, ProvenOff},
    node::{NodeView, Taint},
};

/// How a drain wants the Node marked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WantedMarks {
    pub exclusion: bool,
    pub out_of_service: Option<ProvenOff>,
}

/// The marks that a drain wants, with the record that they are for.
#[derive(Clone, Debug, PartialEq)]
pub struct MarkRequest {
    pub record: String,
    pub receipts: String,
    pub wanted: WantedMarks,
}

/// The Node as it should be: marked for `request`, or with Lifeboat's own marks undone.
pub fn with_marks(node: &NodeView, request: Option<&MarkRequest>) -> NodeView {
    let owned = node.marks.as_deref().cloned().unwrap_or_default();
    let mut next = node.clone();
    next.taints.retain(|taint| taint.key != AWAITING_TURN);
    let proven_off = request.and_then(|request| request.wanted.out_of_service);
    let cordon = set_or_clear(&mut next.unschedulable, owned.cordon, request.is_some());
    let exclusion = set_or_clear(
        &mut next.excluded_from_load_balancers,
        owned.exclusion,
        request.is_some_and(|c| c.wanted.exclusion),
    );
    let mut tainted = node.has_taint(OUT_OF_SERVICE);
    let taint = set_or_clear(&mut tainted, owned.taint, proven_off.is_some());
    if !tainted {
        next.taints.retain(|taint| taint.key != OUT_OF_SERVICE);
    } else if !node.has_taint(OUT_OF_SERVICE) {
        next.taints.push(Taint {
            key: OUT_OF_SERVICE.into(),
            value: Some("nodeshutdown".into()),
            effect: "NoExecute".into(),
            time_added: None,
        });
    }
    next.marks = request.map(|MarkRequest { record, receipts, .. }| {
        Box::new(Marks { record: record.clone(), receipts: receipts.clone(), cordon, exclusion, taint, proven_off })
    });
    next
}

/// The Node as it should be while it waits for its turn: with the taint that says so, and no other mark.
pub fn with_queue_taint(node: &NodeView) -> NodeView {
    if node.marks.is_none() && node.has_taint(AWAITING_TURN) {
        return node.clone();
    }
    let mut next = with_marks(node, None);
    next.taints.push(Taint {
        key: AWAITING_TURN.into(),
        value: None,
        effect: "PreferNoSchedule".into(),
        time_added: None,
    });
    next
}

/// One of the changes between a Node and how it is `wanted`, for a cluster whose admission allows only some of them. AKS's
/// safeguards allow a cordon, and no change to a label or a taint. Each `turn` picks the next, so that none is starved.
pub fn one_change(node: &NodeView, wanted: &NodeView, turn: usize) -> NodeView {
    let (owned, goal) = (node.marks.as_deref(), wanted.marks.as_deref().cloned().unwrap_or_default());
    let unchanged = Marks { record: goal.record.clone(), receipts: goal.receipts.clone(), ..Marks::default() };
    let owned = owned.cloned().unwrap_or(unchanged);
    let noted = |marks: Marks| NodeView { marks: Some(Box::new(marks)), ..node.clone() };
    let mut changes = Vec::new();
    if node.unschedulable != wanted.unschedulable {
        changes.push(NodeView {
            unschedulable: wanted.unschedulable,
            ..noted(Marks { cordon: goal.cordon, ..owned.clone() })
        });
    }
    if node.taints != wanted.taints {
        let marks = Marks { taint: goal.taint, proven_off: goal.proven_off, ..owned.clone() };
        changes.push(NodeView { taints: wanted.taints.clone(), ..noted(marks) });
    }
    if node.excluded_from_load_balancers != wanted.excluded_from_load_balancers {
        let marks = Marks { exclusion: goal.exclusion, ..owned };
        changes.push(NodeView { excluded_from_load_balancers: wanted.excluded_from_load_balancers, ..noted(marks) });
    }
    if changes.len() < 2 { wanted.clone() } else { changes.swap_remove(turn % changes.len()) }
}

/// Sets or clears one mark, and returns whether it is now ours.
fn set_or_clear(present: &mut bool, owned: bool, wanted: bool) -> bool {
    let ours = wanted && (owned || !*present);
    *present = wanted || (*present && !owned);
    ours
}
