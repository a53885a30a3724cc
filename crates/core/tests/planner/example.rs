//! The one builder of the planner's inputs, and the notices, pods and workloads that tests fill it with.

use std::collections::{BTreeMap, HashMap};

use lifeboat_core::{
    ledger,
    model::{
        heartbeat::Liveness,
        marking::{self, MarkRequest, WantedMarks},
        node::{Condition, NodeView, Truth},
        notice::{Cause, Hook, Notice},
        pause::Pause,
        pod::{BudgetView, PodView},
        reads::{Answer, Read, Value},
        status::{HookState, Status, Witness},
        turn::Turn,
        workload::{Owner, ReadyPod, Size, WorkloadState},
    },
    plan::{self, ActiveDrain, Decision, FailedStep, Inputs, Plan},
    policy::Policy,
    proof::{PowerReport, PowerState, Reading, brake::Brakes},
    replace::{QuotaLoans, Tries},
    schedule::{FleetView, Outlook, Place},
    util::time::Timestamp,
};

use crate::at;

/// The name of the node that is planned for.
pub const NODE: &str = "node";

/// One node with all that the planner can know of it.
#[derive(Clone)]
pub struct Example {
    pub policy: Policy,
    pub notices: Vec<Notice>,
    pub status: Status,
    pub node: NodeView,
    pub tainted_at: Option<Timestamp>,
    pub liveness: Liveness,
    /// What the cloud says of the machine, whenever it is asked.
    pub power: Option<PowerState>,
    pub pods: Vec<PodView>,
    pub budgets: Vec<BudgetView>,
    pub failed_steps: HashMap<String, FailedStep>,
    /// For every pod.
    pub tries: Tries,
    pub fleet: FleetView,
    /// By name. Any other node stays.
    pub outlooks: BTreeMap<String, Outlook>,
    pub answers: BTreeMap<Read, Answer<Value>>,
}

impl Example {
    /// A healthy node with one bare pod, in a cluster without load balancers. Its drain has not begun.
    pub fn new(policy: &str, notice: Notice) -> Self {
        Self {
            policy: read_policy(policy),
            notices: vec![notice],
            status: Status::default(),
            node: ready_node(NODE),
            tainted_at: None,
            liveness: Liveness { watch_live: true, ..Liveness::default() },
            power: None,
            pods: vec![PodView { grace: 30, ..PodView::default() }],
            budgets: Vec::new(),
            failed_steps: HashMap::new(),
            tries: Tries::default(),
            fleet: FleetView { is_turn_stored: true, may_repair: true, ..FleetView::default() },
            outlooks: BTreeMap::new(),
            answers: BTreeMap::new(),
        }
        .knowing(Read::QuotaLeft(String::new()), Value::QuotaLeft(Default::default()))
        .knowing(Read::Services(String::new()), Value::Services(Vec::new()))
        .knowing(Read::HasBalancers(()), Value::HasBalancers(false))
        .knowing(Read::LocalServices(()), Value::LocalServices(Vec::new()))
    }

    /// The drain began at second 0, and the node is cordoned.
    pub fn begun(self) -> Self {
        let node = marked(&self.node, Some(WantedMarks { exclusion: false, out_of_service: None }));
        Self { node, status: Status { started_at: Some(at(0)), ..self.status }, ..self }
    }

    /// The queue gives the node a turn as soon as it asks for one.
    pub fn granted(self) -> Self {
        Self { fleet: FleetView { place: Place::Granted(Turn::default()), ..self.fleet }, ..self }
    }

    /// Lifeboat no longer hears from the kubelet, and Kubernetes gave it up at this second.
    pub fn unreachable_since(self, second: i64) -> Self {
        let ready = Condition { status: Truth::Unknown, since: Some(at(second)), ..self.node.ready };
        let liveness = Liveness { overdue: true, silent: true, settled: true, ..self.liveness };
        Self { node: NodeView { ready, ..self.node }, liveness, ..self }
    }

    pub fn with_pods(self, pods: impl Into<Vec<PodView>>) -> Self {
        Self { pods: pods.into(), ..self }
    }

    pub fn with_pause(self, pause: Pause) -> Self {
        Self { fleet: FleetView { pause: Some(pause), ..self.fleet }, ..self }
    }

    pub fn with_brakes(self, brakes: Brakes) -> Self {
        Self { fleet: FleetView { brakes, ..self.fleet }, ..self }
    }

    /// Gives the answer for the workload that could replace this pod.
    pub fn with_workload(self, pod: &PodView, workload: WorkloadState) -> Self {
        self.knowing(workload_read(pod), Value::Workload(workload))
    }

    pub fn knowing(mut self, read: Read, value: Value) -> Self {
        self.answers.insert(read, Answer::Known(value));
        self
    }

    pub fn failing(mut self, read: Read) -> Self {
        self.answers.insert(read, Answer::Failed("timed out".into()));
        self
    }

    /// Runs a rule on the inputs as they are at this second.
    pub fn run<T>(&self, second: i64, rule: impl FnOnce(&Inputs) -> T) -> T {
        let reading = self.power.map(|state| Reading {
            report: PowerReport { state, ..PowerReport::default() },
            witness: Witness::Cloud,
            asked_at: at(second),
            heartbeat: None,
        });
        let turn = self.status.turn.as_ref().filter(|turn| turn.is_running());
        rule(&Inputs {
            now: at(second),
            policy: &self.policy,
            own_pod: None,
            machine: &self.node.machine,
            notices: &self.notices,
            status: &self.status,
            node: Some(&self.node),
            labels: &self.node.labels,
            node_refusal: None,
            tainted_at: self.tainted_at,
            liveness: self.liveness,
            reading: reading.as_ref(),
            doubt: None,
            fence: None,
            pods: Some(&self.pods),
            pods_seen_since_cordon: true,
            budgets: &self.budgets,
            failed_steps: &self.failed_steps,
            tries_of: &|_| self.tries.clone(),
            loans_beside: &|_, _| QuotaLoans::default(),
            withdrawal_of: &|_, _| Default::default(),
            deadline_of: &|_| None,
            hooks_first_expiry: None,
            fleet: &self.fleet,
            outlook_of: &|node| self.outlooks.get(node).copied().unwrap_or(Outlook::Stays),
            turn_of: &|node| turn.filter(|_| node == self.node.name).map(|turn| turn.taken_at),
            answers: &self.answers,
        })
    }

    pub fn plan(&self, second: i64) -> Plan {
        self.run(second, plan::plan)
    }

    /// The decision for the first pod that leaves.
    pub fn decision(&self, second: i64) -> Decision {
        self.plan(second).pods.remove(0).decision
    }

    /// The terms of the drain at second 0.
    #[track_caller]
    pub fn terms(&self) -> ActiveDrain {
        self.plan(0).active.expect("the drain is under way")
    }

    /// Makes one plan, writes it into the record, and gives the node the marks that it wants.
    pub fn advance(&mut self, second: i64) -> Plan {
        if let Place::Granted(turn) = &mut self.fleet.place {
            turn.taken_at = at(second);
        }
        let plan = self.plan(second);
        ledger::record_plan(&mut self.status, &plan, &self.pods, at(second));
        self.node = marked(&self.node, plan.marks.wanted);
        plan
    }

    /// Advances as far as it can within one second. It takes a plan to get a turn, one to cordon, and one to evict.
    pub fn settle(&mut self, second: i64) -> Plan {
        self.advance(second);
        self.advance(second);
        self.advance(second)
    }
}

pub fn read_policy(text: &str) -> Policy {
    Policy::read(text.as_bytes()).expect(text)
}

pub fn ready_node(name: &str) -> NodeView {
    let ready = Condition { kind: "Ready".into(), status: Truth::True, ..Condition::default() };
    NodeView { name: name.into(), ready, ..NodeView::default() }
}

/// The node with these marks of Lifeboat's, and no others.
pub fn marked(node: &NodeView, wanted: Option<WantedMarks>) -> NodeView {
    let request = wanted.map(|wanted| MarkRequest { record: "record".into(), receipts: String::new(), wanted });
    marking::with_marks(node, request.as_ref())
}

/// A notice that came at second 0.
pub fn notice(cause: Cause, deadline: Option<i64>) -> Notice {
    Notice { deadline: deadline.map(at), ..Notice::new(&cause.to_string(), cause, "queue", at(0), "") }
}

/// A spot warning that came at second 0, and leaves two minutes.
pub fn warning() -> Notice {
    notice(Cause::Interruption, Some(120))
}

pub fn hook_notice(name: &str) -> Notice {
    let hook = Hook { group: "ours".into(), name: name.into(), instance: "i-1".into(), token: None };
    Notice { hook: Some(hook), ..Notice::new(name, Cause::ScaleIn, "queue", at(0), "") }
}

/// What the record says of the hook that `hook_notice` gives for this name.
pub fn hook_state(name: &str, held_until: i64, done: bool) -> HookState {
    HookState { notice: name.into(), held_until: at(held_until), lapsed: false, renewed_at: None, done }
}

/// A Ready pod that is named after its workload, and asks for 30 s of grace.
pub fn pod_of(kind: &str, name: &str) -> PodView {
    let api_version = if kind == "Rollout" { "argoproj.io/v1alpha1" } else { "apps/v1" };
    PodView {
        uid: name.into(),
        name: name.into(),
        node: NODE.into(),
        labels: [("app".into(), name.into())].into(),
        workload: Some(Owner { api_version: api_version.into(), kind: kind.into(), name: name.into(), uid: None }),
        controller: Some(Owner {
            api_version: "apps/v1".into(),
            kind: "ReplicaSet".into(),
            name: name.into(),
            uid: None,
        }),
        can_be_detached: matches!(kind, "Deployment" | "Rollout"),
        grace: 30,
        ready: true,
        ..PodView::default()
    }
}

pub fn workload_read(pod: &PodView) -> Read {
    Read::Workload(pod.replicator().expect("its workload can replace it"))
}

/// A workload as it was read at second 2. `ready` has the name and the node of each Ready pod.
pub fn workload(replicas: usize, ready: &[(&str, &str)]) -> WorkloadState {
    let ready_pod =
        |&(name, node): &(&str, &str)| ReadyPod { name: name.into(), node: node.into(), ..ReadyPod::default() };
    let ready = ready.iter().map(ready_pod).collect();
    WorkloadState { read_at: at(2), size: Size::Replicas(replicas), ready, ..WorkloadState::default() }
}
