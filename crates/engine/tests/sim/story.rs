//! What is decided before a run begins: the cluster, what happens to its machines, and how badly the API behaves.
//! None of it depends on what Lifeboat does, so the same story can be played without Lifeboat.

pub use lifeboat_judge::{SECOND, Span, Time};

/// The cluster's pods are made then, so that they have started when the story begins at 0.
pub const SET_UP_AT: Time = -200 * SECOND;
/// Until then all is well, so that the leader can get to know its witness.
pub const TROUBLE_BEGINS: Time = 40 * SECOND;
/// After that no request fails, no watch lags and no leader crashes.
pub const TROUBLE_ENDS: Time = 240 * SECOND;
/// Whatever is left of the planned work is cancelled then, so that the story can end in good order.
pub const CANCELLED_AT: Time = 440 * SECOND;
/// Past every deadline, and the release that follows it.
pub const THE_END: Time = 560 * SECOND;
/// When planned maintenance is due. Its lead has begun, and it leaves the whole queue slack.
pub const FAR_OFF: Time = 6000 * SECOND;
/// The policy's `guardTimeout`, `releaseAfter` and `repairAfter`.
pub const GUARD_TIMEOUT: Time = 120 * SECOND;
pub const RELEASE_AFTER: Time = 30 * SECOND;
pub const REPAIR_AFTER: Time = 20 * SECOND;
/// The namespace of every workload that names no other.
pub const NAMESPACE: &str = "shop";
/// A story begins at 08:00, so a window with this schedule is open for the two spans that follow.
const WINDOW: &str = "{schedule: '2,6 * * * *', duration: 1m}";
pub const WINDOWS: [Span; 2] =
    [Span { from: 120 * SECOND, to: 180 * SECOND }, Span { from: 360 * SECOND, to: 420 * SECOND }];

#[derive(Clone, Debug, Default)]
pub struct Story {
    pub seed: u64,
    /// As on Compute Engine, a new machine can take an old one's name. Otherwise the cloud is like EC2.
    pub reuses_names: bool,
    pub nodes: Vec<NodeSpec>,
    pub workloads: Vec<WorkloadSpec>,
    /// The CPUs that the pods of the one namespace may request together.
    pub quota: Option<usize>,
    /// Each has its time and its node.
    pub events: Vec<(Time, usize, Event)>,
    pub weather: Weather,
    /// Every such call within the span fails in this way.
    pub failures: Vec<(CallKind, Failure, Span)>,
    /// The API server answers nobody, so the leader loses its Lease. The same process leads again afterwards.
    pub outage: Option<Span>,
    pub planned: Planned,
    /// How far the cloud's clock is ahead of the cluster's.
    pub cloud_ahead_by: Time,
    pub has_guard: bool,
    /// Lifeboat has no source of notices, since another handler reads them.
    pub has_no_queue: bool,
    pub agents: Option<Agents>,
    pub reserves_capacity: bool,
    pub never_replaces_first: bool,
    pub replace_timeout: Option<Time>,
    pub repair: Option<Repair>,
    /// Further rules of the policy, each in YAML on one line. They come last, and so override the others.
    pub rules: Vec<String>,
    /// The whole policy in YAML, in place of the one that the other fields make.
    pub own_policy: Option<String>,
    pub is_dry_run: bool,
    /// A Service takes traffic through the nodes' own ports. One seed in four has one anyway.
    pub has_node_ports: bool,
    /// How long a lifecycle hook lasts without a renewal, if that is not the usual 120 s.
    pub hook_timeout: Option<Time>,
    /// The instances lack the tag that makes their hooks Lifeboat's under any name.
    pub lacks_managed_tag: bool,
    /// The witness takes one call for each machine, and allows so many of them. With 0, there is no limit.
    pub reads_per_minute: Option<u32>,
}

/// How the agents on the machines behave. They hear of spot warnings, of advice to rebalance and of maintenance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Agents {
    /// The queue has none of those notices.
    pub are_alone: bool,
    pub late_by: Time,
    pub restart_every: Option<Time>,
    /// After a restart, an agent finds no report to go on from.
    pub lose_their_reports: bool,
    /// The watch shows each report again, as after a new list.
    pub repeat_every: Option<Time>,
    pub cannot_read: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repair {
    PowerOff,
    PowerOffAndOn,
}

#[derive(Clone, Debug, Default)]
pub struct NodeSpec {
    /// In CPUs.
    pub capacity: usize,
    pub cordoned_by_others: bool,
    pub zone: Option<usize>,
    pub is_control_plane: bool,
    /// It exists only once the autoscaler has bought it.
    pub is_for_sale: bool,
    /// The value of its label `pool`.
    pub pool: Option<&'static str>,
    /// Its witness reads it as stopped when it hibernates too, as EC2 does with a spot instance that it has reclaimed.
    pub is_spot: bool,
    /// A volume that no pod uses stays attached to it.
    pub has_stray_volume: bool,
    /// The witness is asked about another machine, and always says this.
    pub wrong_answer: Option<WrongAnswer>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WrongAnswer {
    Off,
    Absent,
    Destroyed,
}

/// How long its pods take to start and to stop is fixed here, so it is the same in a story and in its twin.
#[derive(Clone, Debug)]
pub struct WorkloadSpec {
    pub kind: Kind,
    /// A Service selects its pods.
    pub has_service: bool,
    /// It has one too, with a load balancer in front.
    pub is_balanced: bool,
    /// Its pods' annotation `lifeboat.sh/finish-first`.
    pub finish_first: Option<Time>,
    pub replicas: usize,
    /// What each pod requests.
    pub cpus: usize,
    /// What its budget asks for, if it has one.
    pub min_available: Option<usize>,
    pub grace: Time,
    pub stops_in: Time,
    pub starts_in: Time,
    /// Its `minReadySeconds`.
    pub min_ready: Time,
    pub placement: Placement,
    /// Only the pod that holds its lock is Ready. A pod holds the lock until its processes end.
    pub is_ready_only_as_leader: bool,
    /// What an admission webhook or policy does to its pods while the trouble lasts.
    pub admission: Admission,
    /// Its first pods are put on this node.
    pub begins_on: Option<usize>,
    pub namespace: &'static str,
    /// Its strategy is `Recreate`.
    pub recreates: bool,
    /// Each pod has such a claim. A StatefulSet's pods have one for a single writer anyway.
    pub claim: Option<Claim>,
    pub priority: Priority,
    /// Its pods' annotation `lifeboat.sh/order`.
    pub order: Option<i32>,
    /// Each pod asks not to be disrupted until so long after its start.
    pub undisturbed_for: Option<Time>,
    pub tolerates_cordon: bool,
    /// Its processes outlast SIGKILL, and end only with their machine.
    pub is_unkillable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    SingleWriter,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Ordinary,
    ClusterCritical,
    NodeCritical,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Deployment,
    /// Its pods name their ReplicaSet as their workload.
    Rollout,
    /// Each pod has a volume.
    StatefulSet,
    /// Its one pod needs to run for so long. It fails when it has lost more pods than its limit.
    Job {
        takes: Time,
        backoff_limit: usize,
    },
    /// An operator's own kind, which Lifeboat cannot read. It replaces no pod.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Anywhere,
    /// A hard spread over the zones, with a skew of 1.
    SpreadOverZones,
    /// Required anti-affinity by zone.
    OnePerZone,
    OnlyOn(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Allows,
    HangsOnEvictions,
    HangsOnUpdates,
    /// It refuses new pods, and updates of those that exist.
    Refuses,
}

/// Something that happens to one node. Where it names a workload or is an order, the node means nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Its deadline is 120 s later, but a hibernation begins at once. The machine goes only if another event says so.
    SpotWarning {
        hibernates: bool,
    },
    /// It gives no deadline, and may be wrong.
    ShutdownMessage,
    Maintenance {
        begins: Time,
    },
    MaintenanceWithdrawn,
    /// EC2 lists maintenance for whoever asks, and sends no message.
    MaintenanceIsListed {
        begins: Time,
    },
    /// It may only disturb the machine, so its time is no stated deadline.
    NetworkMaintenance {
        begins: Time,
    },
    /// The message has lost its time, so its deadline is a guess.
    UndatedWarning,
    UndatedMaintenance,
    RebalanceRecommendation,
    /// GKE sets or removes its taint for a termination, and its label for maintenance that has begun.
    GkeMarks {
        taint: bool,
        label: bool,
    },
    /// A health agent sets a condition of the Node, in place of any other.
    Ails(Ailment),
    Heals,
    /// The machine is destroyed once this hook ends.
    ScaleIn,
    AnotherClustersScaleIn,
    /// One of several hooks of a scale-in. All but the one named `lifeboat` are other programs'.
    NamedHook(&'static str),
    /// An instance of the cluster's group starts into its warm pool, behind another program's hook.
    WarmPoolLaunch,
    /// Every message about the node comes once more.
    Redelivery,
    ManualDrain {
        deadline: Option<Time>,
    },
    Planned(Order),
    /// Someone deletes the node's open records.
    RecordsDeleted,
    /// Someone deletes only the record of [`Event::ManualDrain`].
    ManualDrainDeleted,
    /// An operator runs `lifeboat fence`, which refuses a node that sends heartbeats.
    Fence,
    SomeoneDeletesItsPods,
    /// Someone cordons the node and evicts its pods: once, or until they have gone.
    SomeoneDrains {
        retries: bool,
    },
    SomeoneUncordons,
    /// Another controller sets or clears the Node's condition `DrainInProgress`.
    SomeoneReportsADrain(bool),
    /// As Karpenter does, an autoscaler taints the node, buys room for its pods, evicts them and ends the machine.
    AutoscalerRemoves,
    /// Another handler gets a spot warning that Lifeboat does not get, and drains the node.
    SomeoneElseIsWarned,
    /// A descheduler tries the node's pods one after another, until so many evictions have succeeded.
    Descheduler {
        limit: usize,
    },
    /// Someone evicts all of a workload's pods at one moment, and cordons nothing.
    SomeoneEvicts {
        workload: usize,
    },
    /// An autoscaler gives a workload this many replicas.
    Scale {
        workload: usize,
        replicas: usize,
    },
    /// Someone deletes a Deployment with `--cascade=orphan`, which leaves its ReplicaSet.
    Orphan {
        workload: usize,
    },
    /// Someone deletes a Deployment together with its ReplicaSet.
    Delete {
        workload: usize,
    },
    /// Someone sets the `minAvailable` of a workload's budget to 0.
    OpenBudget {
        workload: usize,
    },
    /// A scheduler that ignores cordons binds so many of a workload's next pods to the node.
    BindBlindly {
        workload: usize,
        pods: usize,
    },
    /// Someone deletes every holder.
    HoldersDeleted,
    /// A GitOps tool deletes the pods that have no owner.
    Prune,
    /// The system begins to shut down, and its kubelet stops the pods.
    SystemShutsDown,
    Stop,
    Destroy,
    Hibernate,
    /// The machine starts or resumes. If it was destroyed, another takes its name.
    Start,
    /// A roll's command reboots the node, if it is empty.
    Reboot(Reboot),
    /// The system restarts within two seconds, whatever runs on it. The cloud sees nothing of that.
    SystemRestarts,
    /// The kubelet goes on sending heartbeats, and reports that its node is not Ready.
    RuntimeFails,
    RuntimeRecovers,
    KubeletHangs,
    KubeletRecovers,
    /// Someone deletes the Node, and its kubelet registers it again a little later.
    NodeIsDeleted,
    WitnessSays(Option<WrongAnswer>),
    LeaseIsDeleted,
    /// A new instance registers a Node under the name of a destroyed one, 40 s before its first heartbeat.
    SuccessorRegisters,
    /// A Node that no kubelet tends appears, with the providerID of another.
    StaleNodeAppears {
        of: usize,
    },
    LeaderIsKilled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ailment {
    pub condition: &'static str,
    pub status: bool,
    pub reason: &'static str,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// The node joins the story's roll.
    Drain,
    Pause {
        all: bool,
        until: Option<Time>,
    },
    Resume,
    /// The policy loses its window.
    Reload,
}

#[derive(Clone, Debug, Default)]
pub struct Planned {
    /// The nodes that are to be drained, and how many of them at once.
    pub nodes: Vec<usize>,
    pub limit: usize,
    /// The limit comes with one command's records. Otherwise it is the policy's, and the cause is maintenance.
    pub is_roll: bool,
    pub has_window: bool,
    /// What the roll's command does to each of the nodes. If the list is empty, they are retired.
    pub reboots: Vec<Option<Reboot>>,
    /// The policy's keys of these names, in seconds.
    pub settle: i64,
    pub give_up_after: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reboot {
    /// Until its kubelet is heard again. With `None`, the new kernel does not boot.
    pub takes: Option<Time>,
    /// The machine is switched off and on, so that its witness can see it off.
    pub cuts_power: bool,
}

/// How the API server, the cloud and the leaders behave while the trouble lasts.
#[derive(Clone, Debug, Default)]
pub struct Weather {
    /// Of a hundred requests, so many fail or are slow.
    pub failing: u8,
    pub slow: u8,
    /// Of a thousand changes, so many hold up their watch.
    pub lagging: u16,
    pub record_updates_hang: bool,
    /// Every patch of this Node fails within this span.
    pub node_patches_fail: Option<(usize, Span)>,
    /// A record is closed, and the request then times out. The watch on closed records is as late.
    pub closings_go_unanswered: bool,
    /// Each leader in turn is killed right after so many writes.
    pub writes_per_leader: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    ListHolders,
    PatchNode,
    Withdraw,
    Evict,
    ReadClaim,
    ReadPower,
    ReadHookTimeout,
    RenewHook,
    /// Any request of the guard's reviews.
    Review,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Error,
    TimesOut,
    /// Lifeboat lacks the permission.
    Denied,
    /// Admission control refuses it.
    Refused,
    /// It is accepted, but late.
    IsSlow,
}

impl Story {
    pub fn policy(&self, is_reloaded: bool) -> String {
        if let Some(policy) = &self.own_policy {
            return policy.clone();
        }
        let (planned, seconds) = (&self.planned, |time: Time| time / SECOND);
        let (release, guard, reserves) = (seconds(RELEASE_AFTER), seconds(GUARD_TIMEOUT), self.reserves_capacity);
        let cause = if planned.is_roll { "Manual" } else { "Maintenance" };
        let window = if planned.has_window && !is_reloaded { WINDOW } else { "" };
        let mut rules = vec![
            format!("{{releaseAfter: {release}, reserveCapacity: {reserves}, guardTimeout: {guard}}}"),
            format!("{{causes: [Maintenance], maxUnavailable: {}}}", planned.limit.max(1)),
            format!("{{causes: [{cause}], windows: [{window}], settle: {}}}", planned.settle),
        ];
        rules.extend(planned.give_up_after.map(|after| format!("{{causes: [{cause}], giveUpAfter: {after}}}")));
        rules.extend(self.replace_timeout.map(|timeout| format!("{{replaceTimeout: {}}}", seconds(timeout))));
        rules.extend(self.never_replaces_first.then(|| "{replaceFirst: false}".to_owned()));
        if let Some(repair) = self.repair {
            let (after, powers_on) = (seconds(REPAIR_AFTER), repair == Repair::PowerOffAndOn);
            rules.push(format!("{{causes: [Unreachable], repair: true, repairAfter: {after}, powerOn: {powers_on}}}"));
        }
        format!("rules: [{}]", [rules, self.rules.clone()].concat().join(", "))
    }

    /// Whether nothing happens to the node but the planned work.
    pub fn has_only_planned_work(&self, node: usize) -> bool {
        let is_planned = |at: Time, event: &Event| {
            matches!(event, Event::Planned(_) | Event::Maintenance { begins: FAR_OFF }) || at == CANCELLED_AT
        };
        self.events.iter().all(|(at, of, event)| *of != node || is_planned(*at, event))
    }
}

impl WorkloadSpec {
    pub fn is_replicated(&self) -> bool {
        matches!(self.kind, Kind::Deployment | Kind::Rollout)
    }
}

pub fn is_troubled(now: Time) -> bool {
    (TROUBLE_BEGINS..TROUBLE_ENDS).contains(&now)
}
