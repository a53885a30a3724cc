//! One eviction on its way through the guard. Any replica can answer it, from its cache and a few reads.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    guard::Eviction,
    model::{
        pod::PodView,
        reads::{Answer, Read, Value},
    },
};

use crate::io::{
    announcement::About,
    reply::{Fault, FaultKind, Reply},
    request::Request,
};

/// Two replicas can mark a pod at once, and its kubelet can change it meanwhile. The loser reads it again.
const MOST_FAILURES: u32 = 4;

/// A driver passes this to [`Engine::review`](crate::Engine::review) until that gives an answer.
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub(super) eviction: Eviction,
    pub(super) answers: BTreeMap<Read, Answer<Value>>,
    /// The answers that are from before the eviction.
    old: BTreeSet<Read>,
    has_dropped_old_answers: bool,
    /// The pod as it was last read.
    pub(super) pod: Option<Box<PodView>>,
    /// An Event about the pod, which the driver is to write.
    pub(super) warning: Option<Box<Request>>,
    pub(super) is_marked: bool,
    pub(super) has_marked_it_passing: bool,
    pub(super) cannot_be_marked: bool,
    failures: u32,
    is_late: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReviewStep {
    /// With the reason.
    Allow(&'static str),
    /// It could not be judged, and is allowed. With the pod, if that was found, and the reason.
    Doubt(Option<About>, &'static str),
    /// It could not be judged, and the caller is to try again. With the message for the caller.
    Delay(String),
    /// With the message for the caller.
    Hold(String),
    /// It is held, and the caller is told that it succeeded.
    Promise,
    /// The caller is told that the pod is not found, with this message.
    Gone(String),
    /// The driver makes this request, and gives the result to [`Review::answered`].
    Ask(Box<Request>),
}

impl Review {
    pub fn new(eviction: Eviction) -> Self {
        Self { eviction, ..Self::default() }
    }

    /// Whether an answer from before the eviction is worth a try. It can only ever lead to a hold, which the leader checks.
    pub fn takes_old_answers(&self) -> bool {
        !self.has_dropped_old_answers
    }

    pub fn answered_earlier(&mut self, read: &Read, value: Value) {
        self.old.insert(read.clone());
        self.take(read, value);
    }

    pub fn answered(&mut self, request: &Request, result: Result<Reply, Fault>) {
        let is_passing = matches!(request, Request::SetGuard { mark: Some(mark), .. } if mark.passing);
        match (request, result) {
            (Request::Read(read), Ok(Reply::Read(value))) => self.take(read, *value),
            (_, Ok(_)) if is_passing => self.has_marked_it_passing = true,
            (Request::SetGuard { .. }, Ok(_)) => self.is_marked = true,
            (Request::SetGuard { .. }, Err(Fault { kind: FaultKind::Refused | FaultKind::Denied, .. })) => {
                self.has_marked_it_passing |= is_passing;
                self.cannot_be_marked |= !is_passing;
            }
            (Request::SetGuard { .. }, Err(_)) => {
                self.drop_old_answers();
                self.answers.retain(|read, _| !matches!(read, Read::Pod(_)));
                self.failures += 1;
            }
            _ => self.failures += 1,
        }
    }

    /// The API server will not wait much longer, so the next step has to be an answer.
    pub fn run_out_of_time(&mut self) {
        self.is_late = true;
    }

    /// The Event to write once the review is over, if there is one.
    pub fn take_warning(&mut self) -> Option<Request> {
        self.warning.take().map(|event| *event)
    }

    pub(super) fn may_ask(&self) -> bool {
        !self.is_late && self.failures < MOST_FAILURES
    }

    pub(super) fn has_old_answers(&self) -> bool {
        !self.old.is_empty()
    }

    pub(super) fn drop_old_answers(&mut self) {
        self.has_dropped_old_answers = true;
        for read in std::mem::take(&mut self.old) {
            self.answers.remove(&read);
        }
    }

    fn take(&mut self, read: &Read, value: Value) {
        if let Value::Pod(pod) = &value {
            self.pod.clone_from(pod);
        }
        self.answers.insert(read.clone(), Answer::Known(value));
    }
}
