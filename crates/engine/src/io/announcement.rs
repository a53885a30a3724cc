//! What the engine has to tell people. The driver turns it into log lines, metrics and notifications.

use lifeboat_core::{
    ledger::harm::HarmKind,
    model::{
        notice::Cause,
        pod::PodView,
        pod_entry::PodEntry,
        status::{Phase, Status},
        workload::Owner,
    },
    util::time::{SignedDuration, Timestamp},
};
use lifeboat_provider::message::Target;

#[derive(Clone, Debug, PartialEq)]
pub enum Announcement {
    /// Something that happened to a node, which is also sent as an Event.
    Node {
        node: String,
        record: Option<String>,
        reason: EventReason,
        message: String,
    },
    /// `subject` is the notice's machine, cause and time, where the message held a notice.
    Handled {
        source: String,
        handling: Handling,
        node: Option<String>,
        subject: Option<(Target, Cause, Timestamp)>,
        why: Option<String>,
    },
    /// A notice that no queue brought has been stored.
    Raised {
        source: String,
        at: Timestamp,
    },
    PodOutcome {
        node: String,
        pod: Box<PodEntry>,
        /// A pod that is stuck and then leaves has two outcomes, and the metrics count only one.
        is_counted: bool,
    },
    Harmed {
        kind: HarmKind,
        namespace: String,
        workload: String,
        message: String,
    },
    /// A workload has been down for this much longer.
    Downtime {
        namespace: String,
        workload: String,
        length: SignedDuration,
    },
    OutageAvoided,
    FirstEviction(SignedDuration),
    Drained(Cause, SignedDuration),
    BudgetOverridden,
    GaveUp,
    Repair,
    /// The guard has evicted a pod that it held, or has given up on it.
    GuardEnded {
        pod: String,
        /// It is `None` if the pod was held for something else than a replacement.
        was_replaced: Option<bool>,
        message: String,
    },
    /// Something for the webhook. One that concerns the whole cluster has no node.
    Milestone {
        occasion: Occasion,
        node: String,
        record: String,
        text: String,
        status: Box<Status>,
    },
    Hook {
        name: String,
        instance: String,
        what: String,
    },
    Brake {
        engaged: Option<String>,
    },
    Gauges(Gauges),
    /// What reading healthy nodes shows of a witness: a problem, or that it works.
    WitnessHealth {
        provider: &'static str,
        problem: Option<String>,
    },
    ProviderFailed {
        provider: &'static str,
        problem: String,
    },
    Problem {
        topic: &'static str,
        problem: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauges {
    pub silent: usize,
    pub braked: bool,
    pub distrusted: usize,
    pub hook_held: SignedDuration,
    /// One for each node with an open record.
    pub phases: Vec<Phase>,
    /// Each has its node.
    pub node_problems: Vec<(NodeProblem, String)>,
    pub awaiting_turn: usize,
    pub blocked_turns: Vec<BlockedTurn>,
    pub planned_work_paused: bool,
    pub all_work_paused: bool,
}

/// What an alert can be about on one node. The names are metric label values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum NodeProblem {
    NeedsFence,
    Stuck,
    HookHeld,
    GivenUp,
    WitnessDistrusted,
    AgentMissing,
    AgentCannotRead,
}

/// What planned work has long been waiting for: a workload or, with no namespace, a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockedTurn {
    pub namespace: String,
    pub workload: String,
}

/// What a notification is about. The names are public, and `docs/reference/notifications.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Occasion {
    StormStarted,
    StormFinished,
    Started,
    Finished,
    Blocked,
    NeedsFence,
    Repair,
    BrakeEngaged,
    BrakeReleased,
    Paused,
    Resumed,
}

/// What became of a notice. The names are metric label values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Handling {
    Recorded,
    Duplicate,
    /// Its machine has no Node here.
    Foreign,
    /// It concerns an earlier boot, or a machine that is already dealt with.
    Stale,
    Ignored,
    Undecodable,
    /// Its hook was completed without a drain.
    Completed,
    /// It stays in the queue.
    Deferred,
}

/// The reasons of Kubernetes Events. They are public, and `docs/reference/events.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantNames)]
pub enum EventReason {
    DrainScheduled,
    DrainStarted,
    DrainFinished,
    DrainCancelled,
    DrainBlocked,
    DrainGivenUp,
    NoticeReported,
    DryRun,
    NeedsFence,
    ProvenOff,
    PoweringOff,
    NodeReleased,
    BrakeEngaged,
    ReplacingFirst,
    BudgetOverridden,
    GraceOverrun,
    PodStuck,
    WitnessDistrusted,
    TurnBlocked,
    Paused,
    Resumed,
    PolicyReloaded,
    PolicyRefused,
    CordonRestored,
    FenceRefused,
    UrgentDrainEnded,
    EvictedForCaller,
    GuardGaveUp,
    CapacityReserved,
    PoweringOn,
    LeftOff,
    NotReplacedFirst,
    EvictionNotJudged,
    WorkloadHarmed,
    OutageAvoided,
    DisruptionNotice,
    FinishingFirst,
    AnnotationIgnored,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Severity {
    Normal,
    Warning,
}

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq)]
pub enum About {
    Node { name: String, uid: Option<String> },
    Pod { namespace: String, name: String, uid: String },
    Workload { namespace: String, workload: Owner },
    OwnLease,
}

impl Announcement {
    pub(crate) fn for_the_cluster(occasion: Occasion, message: &str) -> Self {
        let (node, record, status) = Default::default();
        Self::Milestone { occasion, node, record, text: format!("Lifeboat: {message}"), status }
    }
}

impl About {
    pub(crate) fn viewed_pod(pod: &PodView) -> Self {
        Self::Pod { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }

    pub(crate) fn pod(pod: &PodEntry) -> Self {
        Self::Pod { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }
}
