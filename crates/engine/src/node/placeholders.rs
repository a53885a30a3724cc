//! Brings a node's placeholders in line with its plan.

use std::{collections::BTreeSet, time::Duration};

use lifeboat_core::util::text;

use super::snapshot::NodeSnapshot;
use crate::{
    context::Context,
    effects::{call::Call, outbox::Class},
    io::{
        RequestId,
        announcement::{EventReason, Severity},
        reply::{Fault, Reply},
        request::{RecordRef, Request},
    },
};

const SPACING: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A placeholder that another pod has preempted is made again after this long at most.
const CHECK_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct NodePlaceholders {
    call: Call,
    /// The UIDs of the pods that have one.
    stored: BTreeSet<String>,
    /// There may be others than those.
    is_unsure: bool,
    check_at: Duration,
}

impl NodePlaceholders {
    pub fn look_again(&mut self) {
        self.is_unsure = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.call.is_busy() && self.stored.is_empty() && !self.is_unsure
    }

    pub fn reconcile(
        &mut self,
        wanted: &BTreeSet<String>,
        record: Option<RecordRef>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let is_due = self.is_unsure
            || *wanted != self.stored
            || (!wanted.is_empty() && cx.effects.reached(&snapshot.part, self.check_at));
        if is_due && self.call.is_ready(&snapshot.part, cx.effects) {
            let is_cordoned = snapshot.node().is_none_or(|node| node.unschedulable);
            let request =
                Request::SetPlaceholders { node: snapshot.name.clone(), is_cordoned, record, pods: wanted.clone() };
            self.call.begin(cx.effects.submit(snapshot.part.clone(), request, Class::Refresh));
            self.is_unsure = false;
        }
    }

    pub fn replied(&mut self, id: RequestId, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        self.call.end(id, if result.is_ok() { SPACING } else { RETRY_AFTER }, cx.effects);
        let Request::SetPlaceholders { node, record, pods, .. } = request else { return };
        if let Err(fault) = result {
            self.is_unsure = true;
            return cx.effects.complain("placeholders", format!("cannot reserve capacity: {}", fault.message));
        }
        if self.stored.is_empty() && !pods.is_empty() {
            let uid = cx.cache.node(node).and_then(|node| node.machine.node_uid.as_ref());
            let message = format!("placeholders keep room elsewhere for {}", text::count(pods.len(), "pod"));
            let record = record.as_ref().map(|record| record.name.as_str());
            cx.effects.tell((node, uid), record, Severity::Normal, EventReason::CapacityReserved, &message);
        }
        self.stored = pods.clone();
        self.check_at = cx.effects.now.steady + CHECK_EVERY;
    }
}
