//! How a drain that a person cancelled stays cancelled.
//!
//! A queue can deliver a message again, and a signal on a Node is seen at every look, so a notice that was cancelled would
//! start a new drain at once. Three things prevent that, and each covers a gap in the one before:
//!
//! 1. A closed record has a *digest*, with a receipt for each of its notices. A notice that has a receipt starts nothing.
//! 2. A person can delete a record, and its receipts with it. So a closed record, the *tombstone*, is left in its place.
//! 3. No leader may be running when they do. So the Node's marks carry the receipts too, and they stay on the Node until
//!    the tombstone has been written.
//!
//! The receipt for a signal on the Node lapses when the signal ceases, so that it can start a drain when it comes again.

use std::{collections::VecDeque, sync::Arc};

use lifeboat_core::{
    detect::signals,
    ledger,
    model::{
        receipts::{self, Digest, record_name},
        status::{Ending, Status},
    },
    util::time::Timestamp,
};

use crate::{
    context::Context,
    io::{
        request::{RecordRef, Request},
        stored::{ClosedRecord, RecordView},
    },
    node::snapshot::NodeSnapshot,
};

#[derive(Default)]
pub struct Cancelled {
    /// The requests for the tombstones that have yet to be written.
    tombstones: VecDeque<Request>,
    /// The name of the record that the Node's marks gave, once it has been looked for.
    looked_for: Option<String>,
    /// The Node's signals when the closed records' receipts were last found to be up to date. The inner value is `None`
    /// for a Node whose kubelet was silent, and so said nothing of them.
    receipts_checked_for: Option<Option<Vec<String>>>,
}

impl Cancelled {
    pub fn is_idle(&self) -> bool {
        self.tombstones.is_empty() && self.receipts_checked_for.is_some()
    }

    pub fn is_writing_tombstone(&self, snapshot: &NodeSnapshot, cx: &Context) -> bool {
        self.unseen_record(snapshot, cx).is_some() || !self.tombstones.is_empty()
    }

    pub fn next_tombstone(&self) -> Option<Request> {
        self.tombstones.front().cloned()
    }

    /// The record that the Node's marks name, if it is neither open nor closed: it was deleted while no leader followed it.
    pub fn unseen_record(&self, snapshot: &NodeSnapshot, cx: &Context) -> Option<String> {
        let marks = snapshot.node()?.marks.as_ref().filter(|marks| marks.proven_off.is_none() && !cx.config.dry_run)?;
        let name = &marks.record;
        let is_known = name.is_empty()
            || self.looked_for.as_ref() == Some(name)
            || cx.cache.open(&snapshot.name).iter().any(|record| record.name == *name)
            || [name, &record_name(&snapshot.name, name)].iter().any(|name| cx.cache.has_closed(name));
        (!is_known).then(|| name.clone())
    }

    /// The write that notes in a closed record that its signal has ceased, if one is due.
    pub fn next_receipt_expiry(&mut self, snapshot: &NodeSnapshot, cx: &Context) -> Option<Request> {
        let node = snapshot.node().filter(|node| signals::is_speaking(node, snapshot.liveness));
        let present = node.map(|node| signals::standing(node, &cx.config.policy, snapshot.now));
        if self.receipts_checked_for.replace(present.clone()).as_ref() == Some(&present) {
            return None;
        }
        let is_own = |it: &&ClosedRecord| it.digest.node == snapshot.name && it.digest.dry_run == cx.config.dry_run;
        let request = cx.cache.all_closed().filter(is_own).find_map(|closed| {
            let receipts = receipts::lapse(&closed.digest.receipts, present.as_ref()?, snapshot.now)?;
            let digest = Digest { receipts, ..closed.digest.clone() };
            Some(Request::AmendDigest { record: RecordRef::from(closed), digest })
        })?;
        self.receipts_changed();
        Some(request)
    }

    pub fn receipts_changed(&mut self) {
        self.receipts_checked_for = None;
    }

    /// The API server has said what became of the record with this name.
    pub fn looked_for(&mut self, name: &str) {
        self.looked_for = Some(name.to_owned());
    }

    /// For a record that was deleted while its drain had this `status`.
    pub fn record_deleted(&mut self, deleted: &RecordView, receipts: String, status: Status, now: Timestamp) {
        let status = ledger::ended(status, Ending::Deleted, now);
        self.tombstones.push_back(Request::LeaveTombstone {
            name: record_name(&deleted.node, &deleted.name),
            machine: deleted.machine.clone().map(Box::new),
            notices: deleted.notices.clone(),
            digest: Digest::new(&deleted.node, receipts, &status, deleted.dry_run, now),
            status: Arc::new(status),
        });
    }

    /// For a record of which only a Node's marks know.
    pub fn unseen_record_deleted(&mut self, name: &str, cx: &Context) {
        let marked = cx.cache.nodes().filter_map(|known| Some((&known.view.name, known.view.marks.as_ref()?)));
        if let Some((node, marks)) = marked.filter(|(_, it)| it.record == name && !it.receipts.is_empty()).last() {
            let deleted = RecordView { name: name.to_owned(), node: node.clone(), ..RecordView::default() };
            self.record_deleted(&deleted, marks.receipts.clone(), Status::default(), cx.effects.now.wall);
        }
    }

    pub fn tombstone_written(&mut self, tombstone: ClosedRecord, cx: &mut Context) {
        self.tombstones.pop_front();
        self.receipts_changed();
        // It is open for a moment between its two writes, and the watch may have shown that.
        let open = cx.cache.open(&tombstone.digest.node).iter().find(|open| open.uid == tombstone.uid).cloned();
        if let Some(open) = open {
            cx.cache.retire_record(&open, cx.effects.now.wall);
        }
        cx.cache.put_closed(tombstone);
    }
}
