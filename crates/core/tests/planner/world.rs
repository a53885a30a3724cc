//! The truth that the simulation plans against: one node name, the machines that bear it, and their pods.

use fastrand::Rng;
use lifeboat_core::{
    marks::OUT_OF_SERVICE,
    node::{Condition, Machine, NodeView},
    notice::{Cause, Notice},
    pod::{BudgetView, PodView, Termination, Workload},
    policy::Truth,
    proof::{PowerReport, PowerState},
    selector::Selector,
    time::{Shift, Timestamp, secs},
};

use crate::at;

/// From power-on to the kubelet's first heartbeat.
const BOOT_SECONDS: i64 = 20;

pub struct World {
    pub rng: Rng,
    pub now: i64,
    pub node: NodeView,
    pub heartbeat: Timestamp,
    pub report: PowerReport,
    pub kubelet_from: Option<i64>,
    pub pods: Vec<Pod>,
    pub budget: BudgetView,
    /// Messages that have not been acknowledged.
    pub queue: Vec<Notice>,
    pub sent: Vec<Notice>,
    /// Someone else cordoned the node before it all began.
    pub cordoned_by_others: bool,
    boots: u32,
    uids: u32,
}

#[derive(Clone)]
pub struct Pod {
    pub view: PodView,
    pub on_node: bool,
    /// Its processes exist, even if they are frozen.
    pub alive: bool,
    stops_in: i64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (instance_id, cordoned_by_others) = (rng.bool().then(|| "0".to_owned()), rng.u8(..4) == 0);
        let machine = Machine { boot_id: Some("0".into()), instance_id: instance_id.clone(), ..Machine::default() };
        let ready = Condition { status: Truth::True, since: Some(at(-1000)), ..Condition::default() };
        let selector = Some(Selector { match_labels: [("held".into(), "true".into())].into(), ..Selector::default() });
        let mut world = Self {
            now: 0,
            node: NodeView {
                name: "node".into(),
                machine,
                ready,
                unschedulable: cordoned_by_others,
                ..NodeView::default()
            },
            heartbeat: at(0),
            report: PowerReport {
                state: PowerState::On,
                instance_id,
                started_at: Some(at(-1000)),
                ..PowerReport::default()
            },
            kubelet_from: Some(0),
            pods: Vec::new(),
            budget: BudgetView { name: "budget".into(), selector, ..BudgetView::default() },
            queue: Vec::new(),
            sent: Vec::new(),
            boots: 0,
            uids: 0,
            cordoned_by_others,
            rng,
        };
        (0..world.rng.u8(1..5)).for_each(|index| world.create(&format!("pod-{index}"), true));
        world
    }

    fn create(&mut self, name: &str, on_node: bool) {
        self.uids += 1;
        let workload =
            Workload { api_version: "apps/v1".into(), kind: "StatefulSet".into(), name: name.into(), uid: None };
        let view = PodView {
            uid: self.uids.to_string(),
            name: name.into(),
            labels: [("held".into(), self.rng.bool().to_string())].into(),
            created: at(self.now - 5),
            running_since: Some(at(self.now - 5)),
            workload: Some(workload),
            grace: self.rng.choice([0, 5, 30, 3600]).unwrap(),
            move_without_proof: self.rng.bool().then_some(true),
            ..PodView::default()
        };
        self.pods.push(Pod { view, on_node, alive: true, stops_in: self.rng.i64(0..40) });
    }

    /// Removes a pod from the API. Its StatefulSet makes another of the same name, elsewhere.
    pub fn remove(&mut self, index: usize) {
        let pod = self.pods.remove(index);
        self.create(&pod.view.name, false);
    }

    pub fn ask_to_stop(&mut self, index: usize, grace: i64) {
        self.pods[index].view.termination.get_or_insert(Termination { asked_at: at(self.now), grace, action: None });
    }

    pub fn kubelet_runs(&self) -> bool {
        self.kubelet_from.is_some_and(|from| from <= self.now)
    }

    /// One second passes. Things happen only while it is `eventful`.
    pub fn tick(&mut self, eventful: bool) {
        self.now += 1;
        if eventful && self.rng.u8(..12) == 0 {
            self.happen();
        }
        let now = at(self.now);
        if self.kubelet_runs() && (self.now % 10 == 0 || self.kubelet_from == Some(self.now)) {
            self.heartbeat = now;
            self.report_in();
        }
        if self.node.ready.status == Truth::True && now.duration_since(self.heartbeat) >= secs(50) {
            self.node.ready = Condition { status: Truth::Unknown, since: Some(now), ..Condition::default() };
        }
        let has_stopped = |pod: &Pod| {
            let due = |t: Termination| !pod.alive || now >= t.asked_at.plus(secs(t.grace.min(pod.stops_in)));
            pod.on_node && pod.view.termination.is_some_and(due)
        };
        while let Some(index) = self.pods.iter().position(has_stopped).filter(|_| self.kubelet_runs()) {
            self.remove(index);
        }
    }

    fn report_in(&mut self) {
        let now = at(self.now);
        self.node.machine.boot_id = Some(self.boots.to_string());
        self.node.machine.instance_id.clone_from(&self.report.instance_id);
        if self.node.ready.status != Truth::True {
            self.node.ready = Condition { status: Truth::True, since: Some(now), ..Condition::default() };
        }
        // A kubelet starts its pods some seconds after its first heartbeat, and none on a node that is out of service.
        if self.kubelet_from < Some(self.now - 5) && !self.node.has_taint(OUT_OF_SERVICE) {
            for pod in self.pods.iter_mut().filter(|pod| pod.on_node && !pod.alive && pod.view.termination.is_none()) {
                (pod.alive, pod.view.running_since) = (true, Some(now));
            }
        }
    }

    fn happen(&mut self) {
        let (now, state) = (at(self.now), self.report.state);
        let notice = |cause| Notice::new(&format!("{cause}/{}", self.now), cause, "queue", now, "");
        let named = |notice| Notice { instance_id: self.report.instance_id.clone(), ..notice };
        match self.rng.u8(..12) {
            0 | 1 => self.announce(named(notice(Cause::Interruption).by(now.plus(secs(if self.now % 2 == 0 {
                120
            } else {
                30
            }))))),
            // True or not.
            2 => self.announce(named(notice(Cause::Shutdown).probably_by(now))),
            3 => self.announce(Notice::new("window", Cause::Maintenance, "queue", now, "").by(now.plus(secs(100)))),
            4 => {
                self.announce(Notice { withdrawn: true, ..Notice::new("window", Cause::Maintenance, "queue", now, "") })
            }
            5 => self.queue.extend(self.rng.choice(&self.sent).cloned()),
            6 if state == PowerState::On => self.kubelet_from = None,
            7 if state == PowerState::On => (self.report.state, self.kubelet_from) = (PowerState::Frozen, None),
            8 if state != PowerState::Destroyed => {
                self.report.state = if self.rng.bool() { PowerState::Stopped } else { PowerState::Destroyed };
                self.kubelet_from = None;
                self.pods.iter_mut().filter(|pod| pod.on_node).for_each(|pod| pod.alive = false);
            }
            9 | 10 => self.revive(),
            _ => {
                self.budget.allowed = self.rng.i32(0..2);
                self.budget.version = self.now.to_string();
                // Someone else removes a pod, which a stale view still shows.
                if self.kubelet_runs()
                    && let Some(index) = self.pods.iter().position(|pod| pod.on_node)
                {
                    self.remove(index);
                }
            }
        }
    }

    fn announce(&mut self, notice: Notice) {
        self.queue.push(notice.clone());
        self.sent.push(notice);
    }

    fn revive(&mut self) {
        let reuses_names = self.report.instance_id.is_some();
        match self.report.state {
            PowerState::Destroyed if !reuses_names => return,
            PowerState::Stopped | PowerState::Destroyed => {
                self.boots += 1;
                if self.report.state == PowerState::Destroyed {
                    self.report.instance_id = Some(self.boots.to_string());
                }
                (self.report.started_at, self.kubelet_from) = (Some(at(self.now)), Some(self.now + BOOT_SECONDS));
            }
            _ => self.kubelet_from = self.kubelet_from.or(Some(self.now + 1)),
        }
        self.report.state = PowerState::On;
    }
}
