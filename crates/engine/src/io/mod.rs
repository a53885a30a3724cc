//! Everything that goes into the engine and comes out of it. This is data only.
//!
//! It imports no other module of the engine.

pub mod announcement;
pub mod config;
pub mod reply;
pub mod request;
pub mod stored;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use lifeboat_core::{
    model::{
        agent::AgentState,
        node::NodeView,
        pause::Pause,
        pod::{BudgetView, Key, PodView},
        workload::WorkloadState,
    },
    policy::Policy,
    proof::binding::Bindings,
    util::time::{SignedDuration, Timestamp},
};
use lifeboat_provider::{
    Disposition,
    message::{Message, Undecodable},
};

use self::{
    announcement::Announcement,
    reply::{Fault, Reply},
    request::Request,
    stored::{ClosedRecord, Notes, RecordView},
};

/// Deadlines are on the wall clock. Retries are on the steady one, which never jumps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Now {
    pub wall: Timestamp,
    pub steady: Duration,
}

pub type RequestId = u64;
pub type DeliveryId = u64;

#[derive(Clone, Debug)]
pub enum Input {
    Node(Change<NodeView>),
    /// A node's Lease, with its `renewTime`.
    Heartbeat(String, Timestamp),
    /// The leader's Lease was renewed. This comes through the watch that carries the heartbeats, and so shows that the
    /// watch works.
    Renewal {
        sent_at: Timestamp,
        /// The leader replaces the pods that the guard holds. During an upgrade, a standby may guard while it does not.
        leader_guards: bool,
    },
    /// A node's name, and its AgentReport.
    Agent(Change<(String, AgentState)>),
    Budget(Change<BudgetView>),
    Record(Change<RecordView>),
    Closed(Change<ClosedRecord>),
    /// The pause that is stored in the cluster, which may have run out.
    Pause(Option<Pause>),
    /// The bindings that are stored in the cluster.
    Bindings(Bindings),
    /// The policy file has changed. The cached Nodes must already have the labels and conditions that it reads.
    Policy(Result<Box<Policy>, String>),
    /// From the watch that this [`Request::Watch`] began.
    Pods(RequestId, Change<PodView>),
    /// The workload that this [`Request::Watch`] follows, as it now is.
    Workload(RequestId, Box<WorkloadState>),
    Message(DeliveryId, &'static str, Box<Result<Message, Undecodable>>),
    /// How far the clock of the source or the witness with this name is ahead of [`Now::wall`]. It comes before the
    /// messages and readings that it applies to.
    Clock(&'static str, SignedDuration),
    Reply(RequestId, Result<Reply, Fault>),
    Role(Role),
}

/// What a list and watch shows.
#[derive(Clone, Debug)]
pub enum Change<T> {
    /// From a list, which is the truth whatever came before.
    Found(Box<T>),
    Applied(Box<T>),
    Deleted(Box<T>),
    /// A list is complete, and held just these.
    Listed(BTreeSet<Key>),
}

#[derive(Clone, Debug)]
pub enum Role {
    /// Only the cache is kept.
    Standby,
    /// With the last leader's notes.
    Leader(Box<Notes>),
    /// About to hand over: no more pods are touched, and status and Events go out.
    Leaving,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Exactly one [`Input::Reply`] must follow, unless the engine stands by first.
    Send(RequestId, Arc<Request>),
    StopWatch(RequestId),
    /// Someone has begun to drain this node, so the reads that the guard will need for its pods can be made now.
    Prefetch(String),
    Settle(DeliveryId, Disposition),
    Announce(Announcement),
}

impl Now {
    /// The steady time at which the wall clock will show `at`.
    pub(crate) fn steady_at(self, at: Timestamp) -> Duration {
        self.steady + Duration::try_from(self.wall.duration_until(at)).unwrap_or_default()
    }
}

impl<T> Change<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Change<U> {
        match self {
            Self::Found(object) => Change::Found(Box::new(convert(*object))),
            Self::Applied(object) => Change::Applied(Box::new(convert(*object))),
            Self::Deleted(object) => Change::Deleted(Box::new(convert(*object))),
            Self::Listed(keys) => Change::Listed(keys),
        }
    }

    /// `None` if the object cannot be converted.
    pub fn filter_map<U>(self, convert: impl FnOnce(T) -> Option<U>) -> Option<Change<U>> {
        Some(match self.map(convert) {
            Change::Found(object) => Change::Found(Box::new((*object)?)),
            Change::Applied(object) => Change::Applied(Box::new((*object)?)),
            Change::Deleted(object) => Change::Deleted(Box::new((*object)?)),
            Change::Listed(keys) => Change::Listed(keys),
        })
    }
}
