//! The means by which every part of the engine acts: it submits requests, asks to be woken, and announces.
//!
//! It imports only `io`.

pub mod call;
mod events;
pub mod outbox;
pub mod part;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use lifeboat_core::util::{text, time::Timestamp};

use self::{
    events::EventQueue,
    outbox::{Class, Outbox},
    part::Part,
};
use crate::io::{
    Now, Output, RequestId,
    announcement::{About, Announcement, EventReason, Severity},
    request::{ProviderRequest, Request},
};

pub struct Effects {
    pub now: Now,
    pub outbox: Outbox,
    pub outputs: VecDeque<Output>,
    events: EventQueue,
    news_events: EventQueue,
    wakes: BTreeSet<(Duration, Part)>,
    wake_of: BTreeMap<Part, Duration>,
}

impl Effects {
    pub fn new(outbox: Outbox, now: Now) -> Self {
        Self {
            now,
            outbox,
            outputs: VecDeque::new(),
            events: EventQueue::new(Class::Background),
            news_events: EventQueue::new(Class::News),
            wakes: BTreeSet::new(),
            wake_of: BTreeMap::new(),
        }
    }

    pub fn submit(&mut self, part: Part, request: Request, class: Class) -> Option<RequestId> {
        self.outbox.submit(part, request, class, None, self.now.steady)
    }

    pub fn call_provider(&mut self, part: Part, request: ProviderRequest) -> Option<RequestId> {
        self.submit(part, Request::Provider(request), Class::Provider)
    }

    /// Has `part` run again at this steady time, or earlier if something else asks for that.
    pub fn wake_at(&mut self, part: &Part, at: Duration) {
        match self.wake_of.get(part) {
            Some(earlier) if *earlier <= at => return,
            Some(later) => drop(self.wakes.remove(&(*later, part.clone()))),
            None => {}
        }
        self.wake_of.insert(part.clone(), at);
        self.wakes.insert((at, part.clone()));
    }

    pub fn wake_now(&mut self, part: &Part) {
        self.wake_at(part, self.now.steady);
    }

    pub fn wake_in(&mut self, part: &Part, pause: Duration) {
        self.wake_at(part, self.now.steady + pause);
    }

    pub fn wake_at_wall(&mut self, part: &Part, at: Timestamp) {
        self.wake_at(part, self.now.steady_at(at));
    }

    /// Whether this steady time has come. If not, `part` is woken then.
    pub fn reached(&mut self, part: &Part, at: Duration) -> bool {
        if self.now.steady < at {
            self.wake_at(part, at);
        }
        self.now.steady >= at
    }

    pub fn next_due(&mut self) -> Option<Part> {
        self.wakes.first().filter(|(at, _)| *at <= self.now.steady)?;
        let (_, part) = self.wakes.pop_first()?;
        self.wake_of.remove(&part);
        Some(part)
    }

    pub fn next_wake(&self) -> Option<Duration> {
        self.wakes.first().map(|(at, _)| *at).into_iter().chain(self.outbox.next_wake(self.now.steady)).min()
    }

    pub fn announce(&mut self, announcement: Announcement) {
        self.outputs.push_back(Output::Announce(announcement));
    }

    pub fn complain(&mut self, topic: &'static str, problem: impl ToString) {
        self.announce(Announcement::Problem { topic, problem: problem.to_string() });
    }

    /// Kubernetes Events are best effort, and wait behind every pod write.
    pub fn event(&mut self, about: About, severity: Severity, reason: EventReason, message: &str) {
        self.event_in(Class::Background, about, severity, reason, message);
    }

    /// A storm has one of these for each pod, so they must not hold up the records or any other Event.
    pub fn news_event(&mut self, about: About, reason: EventReason, message: &str) {
        self.event_in(Class::News, about, Severity::Normal, reason, message);
    }

    fn event_in(&mut self, class: Class, about: About, severity: Severity, reason: EventReason, message: &str) {
        let queue = if class == Class::News { &mut self.news_events } else { &mut self.events };
        if queue.push(about, severity, reason, message, self.now) {
            queue.pass_on(&mut self.outbox, self.now.steady);
        } else {
            self.complain("events", "too many Events are waiting; some are dropped");
        }
    }

    pub fn event_answered(&mut self, id: RequestId) {
        for queue in [&mut self.events, &mut self.news_events] {
            queue.answered(id);
            queue.pass_on(&mut self.outbox, self.now.steady);
        }
    }

    /// An Event about a node, with a line in the log.
    pub fn tell(
        &mut self,
        node: (&str, Option<&String>),
        record: Option<&str>,
        severity: Severity,
        reason: EventReason,
        message: &str,
    ) {
        let (name, uid) = (node.0.to_owned(), node.1.cloned());
        let (record, line) = (record.map(str::to_owned), text::line(message, 1024));
        self.announce(Announcement::Node { node: name.clone(), record, reason, message: line });
        self.event(About::Node { name, uid }, severity, reason, message);
    }
}

#[cfg(test)]
mod tests;
