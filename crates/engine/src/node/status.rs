//! One record of a drain, and the coalesced writes of its status.

use std::{sync::Arc, time::Duration};

use lifeboat_core::model::status::Status;

use crate::{
    effects::{Effects, call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, FaultKind},
        request::{RecordRef, Request, StatusChange},
        stored::RecordView,
    },
};

const SPACING: Duration = Duration::from_millis(500);
const MOST_UNCERTAIN: usize = 4;

pub struct FollowedRecord {
    pub view: Arc<RecordView>,
    /// The cache no longer has it, and only the API server can say why.
    pub is_missing: bool,
    /// What the API server holds. After a failed write, which may have landed, it is one of several.
    stored: Vec<Arc<Status>>,
    write: Call,
    /// That of the last write which was wanted.
    class: Class,
    sending: Arc<Status>,
}

impl FollowedRecord {
    pub fn new(view: Arc<RecordView>) -> Self {
        let stored = Arc::new(view.status.of_the_drain());
        let (write, class) = (Call::default(), Class::Background);
        Self { view, is_missing: false, stored: vec![stored.clone()], write, class, sending: stored }
    }

    pub fn has_stored(&self, holds: impl Fn(&Status) -> bool) -> bool {
        self.stored.iter().all(|status| holds(status))
    }

    pub fn change_to(&self, status: &Arc<Status>) -> StatusChange {
        StatusChange { from: self.stored.clone(), to: status.clone() }
    }

    /// Takes back a write that still waits, and returns whether none is under way.
    pub fn stop_writing(&mut self, effects: &mut Effects) -> bool {
        self.write.withdraw(effects);
        !self.write.is_busy()
    }

    /// An `is_urgent` write goes ahead of pod writes, and so does one with new entries. No pod waits for its answer.
    pub fn write(&mut self, status: &Arc<Status>, is_urgent: bool, part: &Part, effects: &mut Effects) {
        if self.is_missing || matches!(&self.stored[..], [stored] if Arc::ptr_eq(stored, status) || stored == status) {
            return self.write.withdraw(effects);
        }
        // Entries are only ever added at the end.
        let has_entries =
            |stored: &Status| stored.pods.last().map(|it| &it.uid) == status.pods.last().map(|it| &it.uid);
        let class = match is_urgent {
            true => Class::Record,
            false if self.has_stored(has_entries) => Class::Background,
            false => Class::NewEntries,
        };
        if std::mem::replace(&mut self.class, class) != class {
            self.write.withdraw(effects);
        }
        // The pods' requests would not wait for the pause to end. It holds after a failure, though.
        let skips_pause = effects.outbox.is_leaving() || (class == Class::NewEntries && self.stored.len() == 1);
        let request = || Request::WriteStatus { record: RecordRef::from(&*self.view), change: self.change_to(status) };
        // A write that still waits for its turn carries everything up to then.
        let is_queued = match self.write.id() {
            Some(id) => effects.outbox.revise(id, request),
            None if skips_pause || self.write.is_ready(part, effects) => {
                self.write.begin(effects.submit(part.clone(), request(), class));
                true
            }
            None => false,
        };
        if is_queued {
            self.sending = status.clone();
        }
    }

    /// Returns whether the reply was for this record.
    pub fn replied(&mut self, id: RequestId, fault: Option<&Fault>, effects: &mut Effects) -> bool {
        if !self.write.end(id, SPACING, effects) {
            return false;
        }
        match fault {
            Some(fault) if fault.kind != FaultKind::Gone => {
                effects.complain("status", format!("cannot write a record's status: {}", fault.message));
                self.may_have_stored(self.sending.clone());
            }
            _ => self.stored = vec![self.sending.clone()],
        }
        true
    }

    fn may_have_stored(&mut self, status: Arc<Status>) {
        if self.stored.len() == MOST_UNCERTAIN {
            self.stored.remove(1);
        }
        self.stored.push(status);
    }
}
