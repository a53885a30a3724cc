//! Stores the leader's notes whenever they change, for the next leader and for the commands.

use std::time::Duration;

use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::Request,
        stored::Notes,
    },
};

/// The notes can have 200 KiB, which go to everyone who watches Leases, so changes in a row share one write.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct NoteStore {
    call: Call,
    pub stored: Notes,
    /// The last write failed and may have landed all the same, or it was another replica's.
    is_uncertain: bool,
}

impl NoteStore {
    pub fn new(stored: Notes) -> Self {
        Self { call: Call::default(), is_uncertain: stored != Notes::default(), stored }
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        if self.call.is_busy() || (cx.shared.notes == self.stored && !self.is_uncertain) {
            return;
        }
        // A leader that hands over has no second to spare.
        let is_pressing = cx.effects.outbox.is_leaving() && !self.is_uncertain;
        if is_pressing || self.call.is_ready(&Part::Notes, cx.effects) {
            let request = Request::StoreNotes(Box::new(cx.shared.notes.clone()));
            self.call.begin(cx.effects.submit(Part::Notes, request, Class::Record));
        }
    }

    pub fn replied(&mut self, id: RequestId, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        self.call.end(id, SPACING, cx.effects);
        self.is_uncertain = result.is_err();
        if let Err(fault) = result {
            cx.effects.complain("notes", format!("cannot store the notes for the next leader: {}", fault.message));
        } else if let Request::StoreNotes(notes) = request {
            self.stored.clone_from(notes);
        }
    }
}
