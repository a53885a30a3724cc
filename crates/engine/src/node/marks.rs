//! Brings a Node's marks in line with its drain, one patch at a time, and undoes them afterwards.

use std::time::Duration;

use lifeboat_core::{
    model::{
        marking::{self, MarkRequest},
        node::NodeView,
    },
    util::time::Timestamp,
};

use super::snapshot::NodeSnapshot;
use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        announcement::{EventReason, Severity},
        reply::{Fault, FaultKind, Reply},
        request::{PodRef, Request},
    },
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A patch that fails this often in a row is as good as refused, and the drain goes on without it.
const MOST_TRIES: u32 = 3;

#[derive(Default)]
pub struct NodeMarks {
    patch: Call,
    is_pressing: bool,
    /// Why the last patch failed, if it did.
    pub refusal: Option<String>,
    failures: u32,
    /// Once admission has refused a patch, each has one change only. This counts the refusals since, to pick the next.
    turn: Option<usize>,
    /// Detached pods may be left on the node.
    may_have_strays: bool,
    /// Some were found while the node was silent, and stay detached until it is heard again.
    strays_await_heartbeat: bool,
    listing: Call,
    handing_back: Vec<RequestId>,
}

impl NodeMarks {
    pub fn look_for_strays(&mut self) {
        self.may_have_strays = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.patch.is_busy() && !self.is_handing_back() && !self.may_have_strays && !self.strays_await_heartbeat
    }

    pub fn apply(
        &mut self,
        request: &MarkRequest,
        urgency: Option<Timestamp>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let is_cordoning = snapshot.node().is_some_and(|node| !node.is_victim());
        if is_cordoning {
            cx.effects.outbox.hold_for(&snapshot.name, snapshot.part.clone(), cx.effects.now.steady);
        } else {
            cx.effects.outbox.end_hold(&snapshot.name, snapshot.part.clone());
        }
        let Some(node) = snapshot.node() else { return };
        let wanted = marking::with_marks(node, Some(request));
        let class = if is_cordoning || wanted.taints != node.taints { Class::Cordon } else { Class::Pod };
        self.send(wanted, class, urgency, snapshot, cx);
    }

    /// Removes the marks, unless the machine is still proven off, and hands detached pods back. That waits while the
    /// node `is_writing` to pods, since one of those writes may detach another.
    pub fn undo(&mut self, is_writing: bool, snapshot: &NodeSnapshot, cx: &mut Context) {
        self.reduce_to(|node| marking::with_marks(node, None), is_writing, snapshot, cx);
    }

    /// The same, for a node that waits for its turn and is tainted meanwhile.
    pub fn queue(&mut self, is_writing: bool, snapshot: &NodeSnapshot, cx: &mut Context) {
        self.reduce_to(marking::with_queue_taint, is_writing, snapshot, cx);
    }

    fn reduce_to(
        &mut self,
        unmark: fn(&NodeView) -> NodeView,
        is_writing: bool,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        cx.effects.outbox.end_hold(&snapshot.name, snapshot.part.clone());
        if cx.config.dry_run {
            return;
        }
        // A live node must lose the taint at once, and a pod that cannot be handed back must not keep it cordoned.
        match snapshot.node().filter(|node| !node.is_still_marked_off(snapshot.liveness.heartbeat)) {
            Some(node) if node.marks.is_some() => self.send(unmark(node), Class::Cordon, None, snapshot, cx),
            Some(node) => self.send(unmark(node), Class::Pod, None, snapshot, cx),
            None => self.patch.withdraw(cx.effects),
        }
        self.hand_back(is_writing, snapshot, cx);
    }

    pub fn is_handing_back(&self) -> bool {
        self.listing.is_busy() || !self.handing_back.is_empty()
    }

    pub fn hand_back(&mut self, is_writing: bool, snapshot: &NodeSnapshot, cx: &mut Context) {
        if !may_be_silent(&snapshot.name, cx) {
            self.may_have_strays |= std::mem::take(&mut self.strays_await_heartbeat);
        }
        if self.may_have_strays
            && !is_writing
            && self.handing_back.is_empty()
            && self.listing.is_ready(&snapshot.part, cx.effects)
        {
            self.may_have_strays = false;
            let list = Request::ListDetached { node: Some(snapshot.name.clone()) };
            self.listing.begin(cx.effects.submit(snapshot.part.clone(), list, Class::Read));
        }
    }

    fn send(
        &mut self,
        wanted: NodeView,
        class: Class,
        urgency: Option<Timestamp>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let Some(from) = snapshot.known.as_ref().map(|known| &known.view) else { return };
        if wanted == **from {
            self.forget_failures();
            self.turn = None;
            return self.patch.withdraw(cx.effects);
        }
        let wanted = self.turn.map_or(wanted.clone(), |turn| marking::one_change(from, &wanted, turn));
        // A cordon must not inherit the low priority of a taint that still waits.
        if std::mem::replace(&mut self.is_pressing, class == Class::Cordon) != self.is_pressing {
            self.patch.withdraw(cx.effects);
        }
        let request = || Request::PatchMarks { from: from.clone(), to: Box::new(wanted.clone()) };
        // A patch that still waits may be for a taint whose proof has lapsed since, so it is kept current.
        if self.patch.id().is_some_and(|id| cx.effects.outbox.revise(id, request))
            || !self.patch.is_ready(&snapshot.part, cx.effects)
        {
            return;
        }
        self.may_have_strays |= from.marks.is_some() && wanted.marks.is_none();
        self.patch.begin(cx.effects.outbox.submit(
            snapshot.part.clone(),
            request(),
            class,
            urgency,
            cx.effects.now.steady,
        ));
    }

    pub fn patched(
        &mut self,
        id: RequestId,
        from: &NodeView,
        to: &NodeView,
        result: Result<Reply, Fault>,
        cx: &mut Context,
    ) {
        let is_refused = result.as_ref().is_err_and(|fault| fault.kind == FaultKind::Refused);
        let may_be_split = is_refused && self.turn.is_none() && marking::one_change(from, to, 0) != *to;
        self.patch.end(id, if result.is_ok() || may_be_split { Duration::ZERO } else { RETRY_AFTER }, cx.effects);
        if is_refused {
            self.turn = Some(self.turn.map_or(0, |turn| turn + 1));
        }
        if let Ok(Reply::Marked { node, patched }) = result {
            if patched && from.marks.is_some() {
                announce(from, to, cx);
            }
            self.forget_failures();
            // After a conflict this is the newer Node, to be planned on afresh.
            cx.cache.put_node_if_newer(*node, cx.effects.now.wall);
        } else if let Some(fault) = complain_of(result, cx) {
            // An overloaded server has refused nothing, and the next try may go through.
            self.failures += u32::from(fault.kind != FaultKind::Overloaded);
            if self.failures >= MOST_TRIES || matches!(fault.kind, FaultKind::Refused | FaultKind::Denied) {
                self.refusal = Some(fault.message);
            }
        }
    }

    pub fn listed_detached(&mut self, id: RequestId, result: Result<Reply, Fault>, part: &Part, cx: &mut Context) {
        self.listing.end(id, RETRY_AFTER, cx.effects);
        if let Ok(Reply::Pods(pods)) = result {
            // The guard hands back the pods that have its mark.
            let guards = cx.config.guards;
            let pods = pods.into_iter().filter(|pod| !guards || pod.guarded.is_none() || pod.detached_at.is_none());
            // On a silent node a pod still looks as well as it last was, so its ReplicaSet would keep it and stop the
            // replacement.
            let (kept, pods): (Vec<_>, Vec<_>) =
                pods.partition(|pod| !pod.finished && pod.termination.is_none() && may_be_silent(&pod.node, cx));
            self.strays_await_heartbeat = !kept.is_empty();
            let hand_back = |pod| cx.effects.submit(part.clone(), Request::HandBack { pod }, Class::Pod);
            self.handing_back = pods.iter().map(PodRef::from).filter_map(hand_back).collect();
        } else {
            self.may_have_strays |= complain_of(result, cx).is_some();
        }
    }

    pub fn handed_back(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        self.handing_back.retain(|own| *own != id);
        self.may_have_strays |= complain_of(result, cx).is_some();
    }

    fn forget_failures(&mut self) {
        self.refusal = None;
        self.failures = 0;
    }
}

fn may_be_silent(name: &str, cx: &Context) -> bool {
    let is_stale = cx.cache.heartbeats.may_be_stale(name, cx.effects.now.wall);
    cx.cache.node(name).is_some_and(|node| is_stale || node.unreachable_since().is_some())
}

/// Logs and returns the fault, if there is one. That the object is gone is no fault here.
fn complain_of(result: Result<Reply, Fault>, cx: &mut Context) -> Option<Fault> {
    let fault = result.err().filter(|fault| fault.kind != FaultKind::Gone)?;
    cx.effects.complain("marks", format!("cannot change a node's cordon, taints or labels: {}", fault.message));
    Some(fault)
}

/// For a change to a Node that already had marks.
fn announce(from: &NodeView, to: &NodeView, cx: &mut Context) {
    let about = (to.name.as_str(), to.machine.node_uid.as_ref());
    let Some(marks) = &to.marks else {
        return cx.effects.tell(
            about,
            None,
            Severity::Normal,
            EventReason::NodeReleased,
            "Lifeboat removed its cordon, taints and labels",
        );
    };
    if to.unschedulable && !from.unschedulable {
        let message = format!(
            "someone uncordoned the node, and Lifeboat cordoned it again because the drain {} is still open. To end \
             that drain, run: lifeboat cancel {}",
            marks.record, to.name
        );
        cx.effects.tell(about, Some(&marks.record), Severity::Warning, EventReason::CordonRestored, &message);
    }
}
