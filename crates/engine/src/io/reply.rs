//! What comes back for a request.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    detect::ec2_status::MachineStatus,
    hook::Instance,
    model::{node::NodeView, pod::PodView, pod_entry::PodAction, reads::Value},
    proof::PowerReport,
    util::time::{SignedDuration, Timestamp},
};
use lifeboat_provider::HookAction;

use super::{
    request::Holder,
    stored::{ClosedRecord, RecordView},
};

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Record(Option<Box<RecordView>>),
    Closed(Box<ClosedRecord>),
    Marked {
        node: Box<NodeView>,
        patched: bool,
    },
    Pods(Vec<PodView>),
    Holders(Vec<Holder>),
    Read(Box<Value>),
    /// `None` if the pod is gone.
    PodVersion {
        version: Option<String>,
        has_ended: bool,
    },
    Accepted {
        action: PodAction,
        grace: i64,
        at: Timestamp,
    },
    /// With the version that the patch gave the pod.
    Withdrawn {
        version: String,
    },
    Nodes(BTreeSet<String>),
    PowerReports(Vec<PowerReport>),
    /// By the machine's key.
    Statuses(BTreeMap<String, MachineStatus>),
    Instances(Vec<Instance>),
    HookTimeout {
        timeout: SignedDuration,
        ceiling: SignedDuration,
    },
    Hook(HookAction),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The object is deleted, or its name now belongs to another UID.
    Gone,
    Budget,
    SeveralBudgets,
    /// Admission control or validation refused it, and would again.
    Refused,
    /// Lifeboat lacks a permission.
    Denied,
    /// The server is shedding load.
    Overloaded,
    /// It may have been carried out all the same.
    TimedOut,
    Other,
}

impl Fault {
    /// For a reply that is not of the kind that its request gets, which is a mistake in the driver.
    pub(crate) fn wrong_reply() -> Self {
        Self::new(FaultKind::Other, "the reply is that of another request")
    }
    pub fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}
