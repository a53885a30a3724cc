//! What the engine asks its driver to do.

use std::{collections::BTreeSet, sync::Arc};

use lifeboat_core::{
    model::{
        news::NodeNews,
        node::{Machine, NodeView},
        notice::{Hook, Notice},
        pod::{GuardMark, PodView},
        pod_notice::PodNotice,
        reads::Read,
        receipts::Digest,
        status::Status,
        workload::WorkloadRef,
        workload_entry::WorkloadEntry,
    },
    plan::PodStep,
    proof::binding::Bindings,
    replace::PodChange,
    util::time::Timestamp,
};
use lifeboat_provider::Subject;

use super::{
    announcement::{About, EventReason, Severity},
    stored::{ClosedRecord, Notes, RecordView},
};

/// One request may take several HTTP calls. Each comment ends with the [`Reply`](super::reply::Reply) that it gets. A storm
/// queues one for every pod, so the large and rare parts are boxed.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Or returns the record that has the name. `Record`.
    CreateRecord {
        name: String,
        node: String,
        machine: Box<Machine>,
        notice: Box<Notice>,
    },
    /// The same, for a record that has the digest and the finished label from its start.
    CreateClosedRecord {
        name: String,
        machine: Box<Machine>,
        notice: Box<Notice>,
        digest: Digest,
    },
    /// Merges the notice into the record as it now stands. `Record`, which is `None` if it is no longer open.
    AddNotice {
        record: RecordRef,
        notice: Box<Notice>,
    },
    /// `Record`.
    GetRecord {
        name: String,
    },
    /// `Done`.
    WriteStatus {
        record: RecordRef,
        change: StatusChange,
    },
    /// Writes `status.workloads` alone, whether the record is open or closed. `Done`.
    WriteWorkloads {
        record: RecordRef,
        workloads: Arc<Vec<WorkloadEntry>>,
    },
    /// Writes the final status, and then the digest, a turn that goes on, and the finished label. `Done`.
    CloseRecord {
        record: RecordRef,
        change: StatusChange,
        digest: Digest,
    },
    /// Creates a record with the digest in place of a deleted one, and closes it. `Closed`.
    LeaveTombstone {
        name: String,
        machine: Option<Box<Machine>>,
        notices: Vec<Notice>,
        status: Arc<Status>,
        digest: Digest,
    },
    /// `Done`.
    AmendDigest {
        record: RecordRef,
        digest: Digest,
    },
    /// `Done`.
    DeleteRecord {
        record: RecordRef,
    },
    /// Notes in a closed record that its turn is over. `Done`.
    EndTurn {
        record: RecordRef,
        at: Timestamp,
    },

    /// One patch, under the version of `from`. `Marked`, with the newer Node if that conflicted.
    PatchMarks {
        from: Arc<NodeView>,
        to: Box<NodeView>,
    },
    /// The same for the Node's lifecycle conditions and the note that its pods are told.
    PatchNews {
        from: Arc<NodeView>,
        to: Box<NodeNews>,
    },
    /// Reads something, and watches it until [`Output::StopWatch`](super::Output). `Done`, once it has been read.
    Watch(Watched),

    /// The pods that a drain would move, from etcd if `consistent`. `Pods`.
    ListLeaving {
        node: String,
        consistent: bool,
    },
    /// All the pods of a node, from etcd if `consistent`. `Pods`.
    ListPods {
        node: String,
        consistent: bool,
    },
    /// The pods that have the marks of a detached one, on one node or on all. `Pods`.
    ListDetached {
        node: Option<String>,
    },
    /// `PodVersion`.
    GetPod {
        pod: PodRef,
    },
    /// `Accepted`, `Withdrawn`, or `Done` for a hand-back. A force applies only to the pod's `version`, if one is given.
    Step {
        pod: PodRef,
        step: PodStep,
        version: Option<String>,
    },
    /// Gives a detached pod back to its ReplicaSet, or removes it if that is gone. `Done`.
    HandBack {
        pod: PodRef,
    },
    /// Sets a pod's condition `Ready` to true again, if it is still withdrawn. `Done`.
    Restore {
        pod: PodRef,
    },
    /// Sets or removes the annotations that tell a pod of its node's departure. `Done`.
    TellPod {
        pod: PodRef,
        notice: Option<Box<PodNotice>>,
    },
    /// Sets or removes the guard's mark, on the pod's `version` if one is given. `Done`.
    SetGuard {
        pod: PodRef,
        version: Option<String>,
        mark: Option<GuardMark>,
    },
    /// `Holders`, or the fault `Denied` if Lifeboat cannot have made any.
    ListHolders,
    /// `Done`.
    DeleteHolder(Holder),
    /// Leaves the node's pods with these UIDs one placeholder each, and the others none. `Done`.
    SetPlaceholders {
        node: String,
        is_cordoned: bool,
        record: Option<RecordRef>,
        pods: BTreeSet<String>,
    },
    /// `Nodes`: those for whose pods there are placeholders.
    ListPlaceholders,

    /// `Read`, with the value of the same name.
    Read(Read),
    /// `Done`.
    StoreBindings(Bindings),
    /// `Done`.
    StoreNotes(Box<Notes>),
    /// `Done`.
    Event {
        about: About,
        severity: Severity,
        reason: EventReason,
        message: String,
        at: Timestamp,
    },

    Provider(ProviderRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Watched {
    /// Its pods.
    Node(String),
    Workload(WorkloadRef),
    /// The pods that have the guard's mark.
    Guarded,
}

/// A call to a cloud, a BMC or a fence webhook. `witness` is an index into the configured ones.
#[derive(Clone, Debug, PartialEq)]
pub enum ProviderRequest {
    /// `PowerReports`, one for each subject.
    ReadPower { witness: usize, subjects: Vec<Subject> },
    /// `Done`.
    CutPower { witness: usize, subject: Subject },
    /// `Done`.
    RestorePower { witness: usize, subject: Subject },
    /// Of every witness. `Ec2Status`.
    ReadStatuses,
    /// `Instances`, one for each id.
    DescribeInstances(Vec<String>),
    /// `HookTimeout`.
    ReadHookTimeout(Hook),
    /// `Hook`.
    RenewHook(Hook),
    /// `Hook`.
    CompleteHook(Hook),
}

/// What a request does to the world. A dry run sends only the first two kinds, and a leader that is handing over sends
/// all but the last.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Impact {
    Read,
    Bookkeeping,
    /// Setting or removing marks, handing a pod back, or holding a hook.
    Change,
    Disruption,
}

impl Request {
    pub(crate) fn impact(&self) -> Impact {
        match self {
            Self::Step { step: PodStep::Change(PodChange::Renew(_) | PodChange::HandBack(_)), .. } => Impact::Change,
            Self::Step { .. } => Impact::Disruption,
            Self::PatchMarks { .. }
            | Self::PatchNews { .. }
            | Self::Restore { .. }
            | Self::TellPod { .. }
            | Self::HandBack { .. }
            | Self::SetGuard { .. }
            | Self::DeleteHolder(_)
            | Self::SetPlaceholders { .. } => Impact::Change,
            Self::CreateRecord { .. }
            | Self::CreateClosedRecord { .. }
            | Self::WriteWorkloads { .. }
            | Self::AddNotice { .. }
            | Self::WriteStatus { .. }
            | Self::CloseRecord { .. }
            | Self::LeaveTombstone { .. }
            | Self::AmendDigest { .. }
            | Self::DeleteRecord { .. }
            | Self::EndTurn { .. }
            | Self::StoreBindings(_)
            | Self::StoreNotes(_)
            | Self::Event { .. } => Impact::Bookkeeping,
            Self::GetRecord { .. }
            | Self::Watch(_)
            | Self::ListHolders
            | Self::ListPlaceholders
            | Self::ListLeaving { .. }
            | Self::ListPods { .. }
            | Self::ListDetached { .. }
            | Self::GetPod { .. }
            | Self::Read(_) => Impact::Read,
            Self::Provider(request) => request.impact(),
        }
    }
}

impl ProviderRequest {
    fn impact(&self) -> Impact {
        match self {
            Self::CutPower { .. } | Self::RestorePower { .. } | Self::CompleteHook(_) => Impact::Disruption,
            Self::RenewHook(_) => Impact::Change,
            Self::ReadPower { .. } | Self::ReadStatuses | Self::DescribeInstances(_) | Self::ReadHookTimeout(_) => {
                Impact::Read
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordRef {
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatusChange {
    /// What the record may hold now. There are several after a write that failed, and may have landed all the same.
    pub from: Vec<Arc<Status>>,
    pub to: Arc<Status>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    /// Every write to the pod has this as a precondition.
    pub uid: String,
}

/// The object that owns one detached pod. It is named after that pod's UID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub namespace: String,
    pub pod_uid: String,
    pub created: Timestamp,
}

impl From<&RecordView> for RecordRef {
    fn from(record: &RecordView) -> Self {
        Self { name: record.name.clone(), uid: record.uid.clone() }
    }
}

impl From<&ClosedRecord> for RecordRef {
    fn from(record: &ClosedRecord) -> Self {
        Self { name: record.name.clone(), uid: record.uid.clone() }
    }
}

impl From<&PodView> for PodRef {
    fn from(pod: &PodView) -> Self {
        Self { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }
}
