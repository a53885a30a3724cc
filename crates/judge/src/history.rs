//! What happened in one run. It holds facts, and no judgement of them.
//!
//! Nodes, workloads, pods and hooks refer to each other by their index in the [`History`]. Only [`Write`] and
//! [`Record`] come from Lifeboat. All the rest must come from the machines, the containers and the API server.

use crate::time::{SECOND, Span, Spans, Time};

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Downtime and moves count within this.
    pub span: Span,
    pub observed: Observed,
    pub settings: Settings,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
    pub pods: Vec<Pod>,
    pub hooks: Vec<Hook>,
    pub messages: Vec<Message>,
    pub writes: Vec<Write>,
    pub records: Vec<Record>,
    pub hindrances: Vec<Hindrance>,
    pub pauses: Vec<Pause>,
    pub roll: Option<Roll>,
    /// When the eviction guard was installed, and had a leader.
    pub guarded: Spans,
}

/// What the observer could see. A rule is left out if it needs something else.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    /// [`Node::off`].
    pub power: bool,
    /// [`Node::silent`].
    pub heartbeats: bool,
    /// [`Node::warning_events`] and [`Node::notifications`].
    pub alerts: bool,
    /// [`Pod::serving`], to the millisecond.
    pub serving: bool,
    /// The run went on until every drain had had time to end.
    pub final_state: bool,
}

/// The parts of the policy that say what Lifeboat may do.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long before a deadline the pods are meant to have stopped.
    pub margin: Time,
    /// No deadline cuts a pod's grace below this.
    pub min_grace: Time,
    pub guard_timeout: Time,
    pub replaces_first: bool,
    /// It is set only if the policy states one.
    pub replace_timeout: Option<Time>,
    /// It is set only if the policy asks for repair.
    pub repair_after: Option<Time>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            margin: 5 * SECOND,
            min_grace: 10 * SECOND,
            guard_timeout: 300 * SECOND,
            replaces_first: true,
            replace_timeout: None,
            repair_after: None,
        }
    }
}

/// A node's name, and the machines that bear it one after another.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub zone: Option<usize>,
    pub is_control_plane: bool,
    /// An autoscaler launched it during the run.
    pub was_bought: bool,
    /// When each boot began, apart from one that began long before the run.
    pub boots: Vec<Time>,
    /// A reboot counts, however short it is.
    pub off: Spans,
    pub hibernating: Spans,
    /// Each span runs from the last heartbeat before the kubelet fell silent, to the first one after.
    pub silent: Spans,
    pub not_ready: Spans,
    /// Its witness described another machine, or none.
    pub misread: Spans,
    /// It was cordoned, and had Lifeboat's marks.
    pub drained_by_lifeboat: Spans,
    pub notices: Vec<Notice>,
    /// When Lifeboat sent a Warning Event that asked for a person.
    pub warning_events: Vec<Time>,
    /// When it sent a notification that did so.
    pub notifications: Vec<Time>,
    pub at_end: NodeState,
}

#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub is_cordoned: bool,
    /// Someone other than Lifeboat has cordoned it, and has not undone that.
    pub is_cordoned_by_others: bool,
    /// The names of Lifeboat's taints, labels and annotations on it.
    pub marks: Vec<String>,
    pub has_placeholders: bool,
}

/// A reason to move a node's pods, as its source gave it.
#[derive(Clone, Copy, Debug)]
pub struct Notice {
    pub kind: NoticeKind,
    /// It ends when the notice is withdrawn or cancelled.
    pub stands: Span,
    pub deadline: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoticeKind {
    /// The cloud is about to take the machine.
    Interruption,
    /// The same, but only another drainer was told.
    InterruptionUnknownToLifeboat,
    /// It takes turns, and outlasts a reboot that comes before its deadline.
    Maintenance,
    /// A lifecycle hook holds the machine.
    ScaleIn,
    /// The kubelet says that its system is shutting down.
    SystemShutdown,
    /// A message says that the machine is off. It states no deadline, and may be wrong.
    Guess,
    /// A person asked Lifeboat for a drain.
    Manual,
    /// The same, for a drain that takes turns.
    Roll,
    /// Another program or a person drains the node.
    OtherDrainer,
    /// Another program evicts some of its pods, and the node stays.
    SomeEvictions,
}

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub name: String,
    pub kind: WorkloadKind,
    /// Its `minReadySeconds`.
    pub min_ready: Time,
    /// It asks for its pods to be in different zones.
    pub wants_zones: bool,
    /// Its budget had no pod to spare.
    pub budget_shut: Spans,
    /// It had fewer Ready pods than its budget asked for.
    pub below_floor: Spans,
    /// For how long its pods have asked to be left to finish.
    pub finish_first: Option<Time>,
    /// Its pods can run on one node only.
    pub is_tied: bool,
    /// An admission webhook hung on its pods' evictions.
    pub evictions_hang: Spans,
    /// An admission webhook hung on updates of its pods.
    pub updates_hang: Spans,
    /// An admission policy refused such updates.
    pub updates_refused: Spans,
    /// Its namespace's quota had no room for another of its pods, beside those that workloads were already waiting to make.
    pub quota_full: Spans,
    /// What kept it from having all the Ready pods that it wanted.
    pub obstacles: Vec<(Obstacle, Spans)>,
    /// A pod that Lifeboat had detached was itself the obstacle, so that no replacement could come while it stayed.
    pub blocked_by_detached_pod: Spans,
    /// It is a Job that reached its `backoffLimit`.
    pub has_failed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WorkloadKind {
    /// A Deployment or a Rollout, which can start a replacement while the old pod runs.
    Replicated,
    Job,
    /// A StatefulSet, or pods without an owner.
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    Quota,
    Admission,
    /// A new pod would be admitted by now, but the controller still waits after its last failure.
    BackOff,
    NoRoom,
    AntiAffinity,
    Spread,
    /// The only node that its selector allows takes no pods.
    NodeSelector,
    /// A pod runs, and is not Ready because another one is the leader.
    NotLeader,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub workload: usize,
    pub node: Option<usize>,
    /// Its own grace period.
    pub grace: Time,
    pub created_at: Time,
    pub placed_at: Option<Time>,
    /// The first request to stop it.
    pub stop: Option<Stop>,
    /// When its kubelet reported how it had ended.
    pub reported_at: Option<Time>,
    /// When it left the API.
    pub gone_at: Option<Time>,
    /// It has several if its machine rebooted under it.
    pub runs: Vec<Run>,
    /// The API showed it as Ready, and not as terminating.
    pub ready: Spans,
    /// It was also truly able to answer.
    pub serving: Spans,
    pub detached: Spans,
    /// It was not Ready only because Lifeboat had said so, and had not been asked to stop.
    pub withdrawn: Spans,
    /// When the guard refused an eviction of it.
    pub refusals: Vec<Time>,
    /// When the guard could not judge an eviction of it, whether it then refused that or let it through.
    pub unjudged: Vec<Time>,
    /// The names of Lifeboat's marks that it had at the end.
    pub marks: Vec<String>,
    /// The containers whose last run did not exit with 0, if the observer saw single containers.
    pub failed_containers: Option<Vec<FailedContainer>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stop {
    pub at: Time,
    pub by: Actor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    Lifeboat,
    /// Someone else, through the eviction API.
    Drainer,
    /// A tool that deletes objects which have no owner.
    Pruner,
    /// Someone with a plain delete.
    Person,
    /// One of Kubernetes's own controllers.
    Controller,
}

/// One life of a pod's processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub started_at: Time,
    /// When it got SIGTERM.
    pub told_at: Option<Time>,
    pub end: Option<(Time, End)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// It exited after SIGTERM, with any code.
    Exited,
    /// A Job's pod finished its work.
    Completed,
    /// Its kubelet killed it.
    Killed,
    WithItsMachine,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailedContainer {
    pub name: String,
    /// It is `None` if the container was killed.
    pub exit_code: Option<i64>,
    pub ran_out_of_memory: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Hook {
    /// It is `None` if the machine is another cluster's.
    pub node: Option<usize>,
    /// When it would lapse if nobody renewed it.
    pub timeout_at: Time,
    pub ended_at: Option<Time>,
}

/// A message in the cloud's queue.
#[derive(Clone, Debug)]
pub struct Message {
    pub name: String,
    /// It is `None` if the machine is another cluster's.
    pub node: Option<usize>,
    pub sent_at: Time,
    /// From when the cluster held its notice.
    pub stored_at: Option<Time>,
    pub acknowledged_at: Option<Time>,
}

/// A request of Lifeboat's that reached its server.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub at: Time,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Evict {
        pod: usize,
        grace: Time,
    },
    /// A grace of 0 makes it a force-delete.
    Delete {
        pod: usize,
        grace: Time,
        is_past_budget: bool,
    },
    Detach {
        pod: usize,
    },
    /// It set the pod's condition `Ready` to false.
    Withdraw {
        pod: usize,
    },
    /// It removed the annotations that tell the pod of a notice.
    Untell {
        pod: usize,
    },
    /// It set them.
    Tell {
        pod: usize,
    },
    /// Any other change to a pod.
    Patch {
        pod: usize,
    },
    /// A write to the pod of this name that did not carry its UID.
    WithoutUid {
        name: String,
    },
    Cordon {
        node: usize,
    },
    /// Any other change to a Node's marks.
    PatchNode {
        node: usize,
    },
    TaintOutOfService {
        node: usize,
    },
    PowerOff {
        node: usize,
    },
    RenewHook {
        hook: usize,
    },
    CompleteHook {
        hook: usize,
    },
}

/// A NodeDrain, as it last stood.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub name: String,
    pub node: usize,
    /// Each names one notice, and is the same in every record that holds that notice.
    pub notices: Vec<String>,
    pub created_at: Time,
    /// When its drain began to move pods.
    pub started_at: Option<Time>,
    /// When its status became final.
    pub ended_at: Option<Time>,
    /// It has the label that takes it out of the open records.
    pub is_labelled_finished: bool,
    /// When a person deleted it.
    pub deleted_at: Option<Time>,
    /// Lifeboat made it only to remember a deleted one.
    pub is_tombstone: bool,
    /// It tells of someone else's drain, in which the guard held an eviction. It is closed from its start.
    pub is_the_guards: bool,
    pub entries: Vec<Entry>,
    pub costs: Vec<Cost>,
}

/// What a record says of one workload, in the record's own words.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// Without its kind.
    pub workload: String,
    pub outcome: String,
    /// The time for which it vouches.
    pub span: Span,
    pub is_done: bool,
    pub outages: Spans,
    pub unseen: Spans,
}

/// What a record says of one pod, in the record's own words. A word that is missing is empty.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub uid: String,
    pub outcome: String,
    pub code: String,
    pub reason: String,
    pub grace_given: Option<Time>,
    /// The containers that its final state names, with their exit codes. It is `None` if it has no final state.
    pub exit_codes: Option<Vec<(String, i64)>>,
}

/// A time in which something outside Lifeboat kept it from knowing or acting.
#[derive(Clone, Copy, Debug)]
pub struct Hindrance {
    pub span: Span,
    pub kind: HindranceKind,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HindranceKind {
    NoLeader,
    SlowRequest,
    FailedRequest,
    LaggingWatch,
}

/// What a hindrance is about. It excuses no delay of anything else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Everything,
    Node(usize),
    /// The writes of the status of this node's records. No urgent drain may wait for them.
    Status(usize),
    Workload(usize),
    Pod(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub span: Span,
    /// It holds urgent work too.
    pub is_of_all_work: bool,
}

/// Planned work that takes turns.
#[derive(Clone, Debug, Default)]
pub struct Roll {
    /// Those of its nodes to which nothing else happens.
    pub nodes: Vec<usize>,
    pub limit: usize,
    /// Each node is rebooted once it is drained, and is unavailable until it is back.
    pub reboots: bool,
    /// Nothing else happens to any node that runs its workloads, and a pause has nothing else to hold.
    pub is_alone: bool,
    /// From when it was ordered until it was cancelled.
    pub span: Span,
    /// When no window was open.
    pub outside_windows: Spans,
}
