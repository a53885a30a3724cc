//! Everything that goes into the engine and comes out of it. This is data only.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::{
    binding::Bindings,
    guard::Guarded,
    hook::Instance,
    machine_status::MachineStatus,
    node::{Machine, NodeView},
    notice::{Hook, Notice},
    pause::Pause,
    plan::PodStep,
    pod::{BudgetView, DeploymentView, Key, Lineage, PodView, ServiceView, Workload},
    policy::Policy,
    proof::PowerReport,
    receipts::Digest,
    replacement::ReadyPods,
    status::{PodAction, Status},
    time::{SignedDuration, Timestamp},
    turn::Replicas,
};
use lifeboat_provider::{
    Disposition, HookAction, Subject,
    message::{Message, Undecodable},
};

use crate::{
    announcement::{About, Announcement, EventReason, Severity},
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
    /// The leader's Lease was renewed with these notes, at this time. It comes through the watch that carries the
    /// heartbeats, and so shows that this watch works.
    Renewal(Notes, Timestamp),
    Budget(Change<BudgetView>),
    Record(Change<RecordView>),
    Closed(Change<ClosedRecord>),
    /// The pause that is stored in the cluster, which may have run out.
    Pause(Option<Pause>),
    /// The bindings that are stored in the cluster.
    Bindings(Bindings),
    /// The policy file has changed. The cached Nodes must already have the labels and conditions that it reads.
    Policy(Result<Box<Policy>, String>),
    /// From the watch that this [`Request::WatchPods`] or [`Request::WatchGuarded`] began.
    Pods(RequestId, Change<PodView>),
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
    Leader(Notes),
    /// About to hand over: no more pods are touched, and status and Events go out.
    Leaving,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Exactly one [`Input::Reply`] must follow, unless the engine stands by first.
    Send(RequestId, Arc<Request>),
    StopWatch(RequestId),
    Settle(DeliveryId, Disposition),
    /// To go on the Lease with its next renewal.
    Notes(Notes),
    Announce(Announcement),
}

/// One request may take several HTTP calls. Each comment ends with the [`Reply`] that it gets. A storm
/// queues one for every pod, so the large and rare parts are boxed.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Or returns the record that has the name. `Record`.
    CreateRecord { name: String, node: String, machine: Box<Machine>, notice: Box<Notice> },
    /// Merges the notice into the record as it now stands. `Record`, which is `None` if it is no longer open.
    AddNotice { record: RecordRef, notice: Box<Notice> },
    /// `Record`.
    GetRecord { name: String },
    /// `Done`.
    WriteStatus { record: RecordRef, change: StatusChange },
    /// Writes the final status, and then the digest, a turn that goes on, and the finished label. `Done`.
    CloseRecord { record: RecordRef, change: StatusChange, digest: Digest },
    /// Creates a record with the digest in place of a deleted one, and closes it. `Closed`.
    LeaveTombstone { name: String, machine: Option<Machine>, notices: Vec<Notice>, status: Arc<Status>, digest: Digest },
    /// `Done`.
    AmendDigest { record: RecordRef, digest: Digest },
    /// `Done`.
    DeleteRecord { record: RecordRef },
    /// Notes in a closed record that its turn is over. `Done`.
    EndTurn { record: RecordRef, at: Timestamp },

    /// One patch, under the version of `from`. `Marked`, with the newer Node if that conflicted.
    PatchMarks { from: Arc<NodeView>, to: Box<NodeView> },
    /// Lists a node's pods, for a watch that lasts until [`Output::StopWatch`]. `Done`, as soon as the list has come.
    WatchPods { node: String },
    /// Lets that watch go on from its list, with every change since. `Done`.
    FollowPods { watch: RequestId },
    /// Both at once, for the pods that have the guard's mark.
    WatchGuarded,
    /// The pods that a drain would move, from etcd if `consistent`. `Pods`.
    ListLeaving { node: String, consistent: bool },
    /// The detached pods of one node, or of all. `Pods`.
    ListDetached { node: Option<String> },
    /// `PodVersion`.
    GetPod { pod: PodRef },
    /// `Accepted`. A force applies only to the pod's `version`, if one is given.
    Step { pod: PodRef, step: PodStep, version: Option<String> },
    /// Gives a detached pod back to its ReplicaSet, or removes it if that is gone. `Done`.
    HandBack { pod: Box<PodView> },
    /// Sets or removes the guard's mark, on the pod's `version` if one is given. `Done`.
    SetGuard { pod: PodRef, version: Option<String>, mark: Option<Guarded> },
    /// `Holders`, or the fault `Denied` if Lifeboat cannot have made any.
    ListHolders,
    /// `Done`.
    DeleteHolder(Holder),
    /// Leaves the node's pods with these UIDs one placeholder each, and the others none. `Done`.
    SetPlaceholders { node: String, is_cordoned: bool, record: Option<RecordRef>, pods: BTreeSet<String> },
    /// `Nodes`: those for whose pods there are placeholders.
    ListPlaceholders,

    /// `Pod`.
    ReadPod(Key),
    /// `Nodes`: those of the other Ready pods that this pod's controller owns.
    ReadPeers(Box<PodView>),
    /// From etcd. `Node`.
    ReadNode(String),
    /// `Services`: those of the namespace that a load balancer or an Ingress is in front of.
    ReadBalancedServices(String),
    /// `Services`: those with `externalTrafficPolicy: Local`.
    ReadLocalServices,
    /// `Nodes`: those on which the Service has Ready pods.
    ReadServicePods(ServiceView),
    /// A Deployment or another replicator. `Deployment`.
    ReadDeployment(Key),
    /// `Workloads`, with the one that has this namespace and `Kind/name`.
    ReadWorkload(Key),
    /// `Workloads`: all that keep a pod running on the node.
    ReadWorkloadsOn { node: String },
    /// `Claim`.
    ReadClaim(Key),
    /// `Nodes`: those on which the budget has Ready pods.
    ReadBudgetPods(Box<BudgetView>),
    /// `Attachments`.
    ReadAttachments,
    /// `Balancers`.
    ReadBalancers,
    /// `Done`.
    Event { about: About, severity: Severity, reason: EventReason, message: String, at: Timestamp },

    /// `witness` is an index into the configured ones. `PowerReports`, one for each question.
    ReadPower { witness: usize, subjects: Vec<Subject> },
    /// `Done`.
    CutPower { witness: usize, subject: Subject },
    /// `Done`.
    RestorePower { witness: usize, subject: Subject },
    /// Of every witness. `Statuses`.
    ReadStatuses,
    /// `Done`.
    StoreBindings(Bindings),
    /// `Instances`, one for each id.
    DescribeInstances(Vec<String>),
    /// `HookTimeout`.
    ReadHookTimeout(Hook),
    /// `Hook`.
    RenewHook(Hook),
    /// `Hook`.
    CompleteHook(Hook),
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
    pub lineage: Option<Lineage>,
    /// The controller that a holder takes the pod from.
    pub owner: Option<Box<Workload>>,
    /// What a detaching notes on the pod.
    pub awaits_ready: Option<usize>,
}

/// The object that owns one detached pod which has no Deployment. It is named after that pod's UID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub namespace: String,
    pub pod_uid: String,
    pub created: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Record(Option<Box<RecordView>>),
    Closed(Box<ClosedRecord>),
    Marked {
        node: Box<NodeView>,
        patched: bool,
    },
    /// Each with its node.
    Pods(Vec<(String, PodView)>),
    /// With its node and its version, unless there is no such pod.
    Pod(Option<Box<(String, String, PodView)>>),
    Node(Option<Box<NodeView>>),
    Holders(Vec<Holder>),
    Services(Vec<ServiceView>),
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
    /// `None` if it does not exist. `ready_on` names the nodes of its Ready pods, and `waits_for` says what keeps
    /// another from being Ready.
    Deployment {
        view: Option<DeploymentView>,
        ready_on: BTreeSet<String>,
        ready: ReadyPods,
        waits_for: Option<String>,
    },
    /// `None` if it does not exist.
    Claim {
        single_writer: Option<bool>,
        volume: Option<String>,
    },
    Workloads(Vec<(Key, Replicas)>),
    Nodes(BTreeSet<String>),
    /// Pairs of a node and a volume.
    Attachments(BTreeSet<(String, String)>),
    /// Whether the cluster has any.
    Balancers(bool),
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

impl Now {
    pub fn new(wall: Timestamp, steady: Duration) -> Self {
        Self { wall, steady }
    }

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

impl Fault {
    pub fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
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
        let PodView { namespace, name, uid, lineage, .. } = pod;
        let (owner, awaits_ready) =
            (pod.controller.clone().filter(|_| pod.uses_holder).map(Box::new), pod.awaits_ready);
        let (namespace, name, uid, lineage) = (namespace.clone(), name.clone(), uid.clone(), lineage.clone());
        Self { namespace, name, uid, lineage, owner, awaits_ready }
    }
}
