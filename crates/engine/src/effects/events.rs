//! Kubernetes Events wait here for a place in the outbox. A storm has one for each pod, and all of them wait until the
//! evictions are over, so they are kept in less memory than a request takes.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use lifeboat_core::util::{text, time::Timestamp};

use super::{
    outbox::{Class, Outbox},
    part::Part,
};
use crate::io::{
    Now, RequestId,
    announcement::{About, EventReason, Severity},
    request::Request,
};

/// More than the outbox sends of one class at once, so that it never runs out while Events wait here.
const MOST_IN_OUTBOX: usize = 64;
/// Bounds the memory while Events cannot be written. It is twice the pods of 500 nodes.
const MOST_WAITING: usize = 32_768;

struct QueuedEvent {
    about: About,
    severity: Severity,
    reason: EventReason,
    /// The pods of one node are told the same, and share it.
    message: Arc<str>,
    at: Timestamp,
}

pub struct EventQueue {
    class: Class,
    waiting: VecDeque<QueuedEvent>,
    in_outbox: Vec<RequestId>,
}

impl EventQueue {
    pub fn new(class: Class) -> Self {
        Self { class, waiting: VecDeque::new(), in_outbox: Vec::new() }
    }

    /// Returns false if there is no room for the Event.
    pub fn push(&mut self, about: About, severity: Severity, reason: EventReason, message: &str, now: Now) -> bool {
        let has_room = self.waiting.len() < MOST_WAITING;
        if has_room {
            let message = text::line(message, 1024);
            let same = self.waiting.back().map(|last| last.message.clone()).filter(|last| **last == message);
            let message = same.unwrap_or_else(|| message.into());
            self.waiting.push_back(QueuedEvent { about, severity, reason, message, at: now.wall });
        }
        has_room
    }

    pub fn answered(&mut self, id: RequestId) {
        self.in_outbox.retain(|other| *other != id);
    }

    /// Gives the outbox as many as it is to hold.
    pub fn pass_on(&mut self, outbox: &mut Outbox, now: Duration) {
        while self.in_outbox.len() < MOST_IN_OUTBOX
            && let Some(QueuedEvent { about, severity, reason, message, at }) = self.waiting.pop_front()
        {
            let event = Request::Event { about, severity, reason, message: message.to_string(), at };
            self.in_outbox.extend(outbox.submit(Part::Events, event, self.class, None, now));
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to(MOST_IN_OUTBOX);
        }
    }
}
