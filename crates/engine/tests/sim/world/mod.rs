//! The simulated cluster, its cloud and its people. It runs with or without Lifeboat, and notes the truth as it goes.
//!
//! It uses no type of the product's, apart from those that the API server stores for Lifeboat without reading them.

pub mod cloud;
mod controllers;
pub mod drainers;
mod events;
mod kubelet;
mod scheduler;
mod truth;

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_judge::history::{self, Actor, End, Obstacle, Stop};

use self::{
    cloud::{Hook, Message},
    controllers::Controller,
    drainers::Drainers,
};
use crate::{
    lifeboat::stored::{GuardMark, Marks, NodeNews, PodNotice, Taint},
    story::{Ailment, SECOND, SET_UP_AT, Story, Time, WorkloadSpec, WrongAnswer},
};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const LONG_AGO: Time = -3600 * SECOND;

pub struct World<'a> {
    pub story: &'a Story,
    pub now: Time,
    pub hosts: Vec<Host>,
    /// Every pod that has ever existed. Its index is its UID.
    pub pods: Vec<Pod>,
    /// One for each workload.
    pub controllers: Vec<Controller>,
    /// Pairs of a host and a volume.
    pub attachments: BTreeSet<(usize, String)>,
    pub hooks: Vec<Hook>,
    pub queue: Vec<Message>,
    pub drainers: Drainers,
    /// When each holder was made, by its pod.
    pub holders: BTreeMap<usize, Time>,
    /// The hosts for whose pods there are placeholders.
    pub placeholders: BTreeSet<usize>,
    pub pauses: Vec<history::Pause>,
    /// What the watches have yet to be told.
    pub changes: Vec<Change>,
    pub log: Vec<String>,
    version: u64,
}

/// A node's name, and the machine that bears it now.
pub struct Host {
    pub node: NodeObject,
    pub heartbeat: Time,
    pub has_lease: bool,
    pub is_runtime_down: bool,
    /// When the maintenance begins that the cloud lists for it.
    pub listed_maintenance: Option<Time>,
    pub power: Power,
    pub power_since: Time,
    pub started_at: Time,
    pub boot: u32,
    pub instance_id: Option<String>,
    /// When its kubelet began, or will begin, to talk to the API server.
    pub kubelet_from: Option<Time>,
    /// When a roll's command will switch it on again.
    pub starts_at: Option<Time>,
    pub wrong_answer: Option<WrongAnswer>,
    /// When its system began to shut down, if it is doing so.
    pub shutdown_began: Option<Time>,
    pub is_cordoned_by_others: bool,
    pub truth: history::Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    Hibernating,
    Stopped,
    Destroyed,
}

/// A Node as the API server stores it.
#[derive(Clone, Default)]
pub struct NodeObject {
    pub exists: bool,
    pub version: u64,
    pub uid: String,
    pub created: Time,
    pub boot: u32,
    pub instance_id: Option<String>,
    /// It is `None` while the condition is `Unknown`.
    pub is_ready: Option<bool>,
    pub ready_since: Time,
    pub is_shutting_down: bool,
    pub is_cordoned: bool,
    pub has_autoscalers_taint: bool,
    pub has_gkes_taint: bool,
    pub has_gkes_label: bool,
    pub ailment: Option<Ailment>,
    pub instance: Instance,
    pub is_excluded_from_balancers: bool,
    /// Only Lifeboat sets these.
    pub taints: Vec<Taint>,
    pub marks: Option<Box<Marks>>,
    pub news: NodeNews,
    pub has_others_drain_condition: bool,
}

/// The instance that a Node's providerID names.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Instance {
    #[default]
    Own,
    /// It has taken the name of the host's first instance, which is destroyed.
    Successor,
    OfHost(usize),
}

pub struct Pod {
    pub object: PodObject,
    pub truth: history::Pod,
}

/// A pod as the API server stores it.
#[derive(Clone, Default)]
pub struct PodObject {
    pub exists: bool,
    pub version: u64,
    pub name: String,
    pub workload: usize,
    pub host: Option<usize>,
    pub created: Time,
    pub running_since: Option<Time>,
    pub ready_since: Option<Time>,
    /// When Lifeboat overwrote the condition that says so.
    pub withdrawn_at: Option<Time>,
    pub told: Option<Box<PodNotice>>,
    /// Why the scheduler has found no node for it, if it has not.
    pub unschedulable: Option<Obstacle>,
    pub is_finished: bool,
    pub deletion: Option<Deletion>,
    pub report: Option<Report>,
    pub detached_at: Option<Time>,
    pub awaits_ready: Option<usize>,
    pub renewed_at: Option<Time>,
    /// Until when its `karpenter.sh/do-not-disrupt` keeps an autoscaler away.
    pub protected_until: Option<Time>,
    pub guarded: Option<GuardMark>,
}

#[derive(Clone, Copy)]
pub struct Deletion {
    pub at: Time,
    pub grace: Time,
    pub kind: DeletionKind,
}

/// What the pod's `DisruptionTarget` condition says.
#[derive(Clone, Copy, PartialEq)]
pub enum DeletionKind {
    Plain,
    Eviction,
    Override,
    Taint,
}

/// What a kubelet says of a pod that has ended.
#[derive(Clone, Copy)]
pub struct Report {
    /// It is `None` if the pod never started.
    pub end: Option<(Time, End)>,
    pub by_shutdown: bool,
}

pub enum Change {
    Node(usize, NodeObject),
    Heartbeat(usize),
    Budget(usize),
    /// A workload's own object has changed.
    Workload(usize),
    Pod {
        index: usize,
        object: PodObject,
        was_guarded: bool,
    },
}

impl Host {
    pub fn is_heard(&self, now: Time) -> bool {
        self.kubelet_from.is_some_and(|from| from <= now)
    }
}

impl NodeObject {
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

impl PodObject {
    /// It exists, has not finished, and has not been asked to stop.
    pub fn is_active(&self) -> bool {
        self.exists && !self.is_finished && self.deletion.is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && self.ready_since.is_some() && self.withdrawn_at.is_none()
    }

    pub fn is_protected(&self, now: Time) -> bool {
        self.protected_until.is_some_and(|until| now < until)
    }

    /// It takes room on this host, and a drain must wait for it.
    pub fn is_on(&self, host: usize) -> bool {
        self.exists && self.host == Some(host) && (!self.is_finished || self.deletion.is_some())
    }
}

impl Pod {
    /// Its processes exist, even if they are frozen.
    pub fn is_alive(&self) -> bool {
        self.truth.runs.last().is_some_and(|run| run.end.is_none())
    }

    fn send_sigterm(&mut self, now: Time) {
        if let Some(run) = self.truth.runs.last_mut().filter(|run| run.end.is_none()) {
            run.told_at.get_or_insert(now);
        }
    }

    fn end(&mut self, at: Time, how: End) {
        if let Some(run) = self.truth.runs.last_mut() {
            run.end.get_or_insert((at, how));
        }
    }
}

impl<'a> World<'a> {
    /// It has the nodes, and no pods yet.
    pub fn new(story: &'a Story) -> Self {
        Self {
            story,
            now: SET_UP_AT,
            hosts: (0..story.nodes.len()).map(|index| cloud::new_host(story, index)).collect(),
            pods: Vec::new(),
            controllers: story.workloads.iter().enumerate().map(Controller::new).collect(),
            attachments: BTreeSet::new(),
            hooks: Vec::new(),
            queue: Vec::new(),
            drainers: Drainers::default(),
            holders: BTreeMap::new(),
            placeholders: BTreeSet::new(),
            pauses: Vec::new(),
            changes: Vec::new(),
            log: Vec::new(),
            version: 1,
        }
    }

    /// All that happens by itself, once a second.
    pub fn tick(&mut self) {
        cloud::tick(self);
        kubelet::tick(self);
        controllers::tick(self);
        scheduler::tick(self);
        drainers::tick(self);
        self.note_obstacles();
    }

    pub fn log(&mut self, line: impl std::fmt::Display) {
        self.log.push(format!("{:8.3} {line}", self.now as f64 / 1000.0));
    }

    pub fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    pub fn spec_of(&self, pod: usize) -> &'a WorkloadSpec {
        &self.story.workloads[self.pods[pod].object.workload]
    }

    /// The pods that are in the API.
    pub fn objects(&self) -> impl Iterator<Item = &PodObject> {
        self.pods.iter().map(|pod| &pod.object).filter(|pod| pod.exists)
    }

    pub fn pods_where(&self, matches: impl Fn(&PodObject) -> bool) -> Vec<usize> {
        (0..self.pods.len()).filter(|pod| self.pods[*pod].object.exists && matches(&self.pods[*pod].object)).collect()
    }

    pub fn change_node(&mut self, host: usize, change: impl FnOnce(&mut NodeObject)) {
        let version = self.next_version();
        let node = &mut self.hosts[host].node;
        change(node);
        node.version = version;
        self.changes.push(Change::Node(host, node.clone()));
    }

    pub fn change_pod(&mut self, index: usize, change: impl FnOnce(&mut PodObject)) {
        let Pod { object, truth } = &mut self.pods[index];
        let (was_guarded, was_owned) = (object.guarded.is_some(), object.detached_at.is_none());
        change(object);
        object.version += 1;
        if !object.exists {
            truth.gone_at.get_or_insert(self.now);
        }
        // A controller hears only of the pods that it owns.
        if was_owned || object.detached_at.is_none() {
            self.controllers[object.workload].wake();
        }
        self.changes.push(Change::Pod { index, object: object.clone(), was_guarded });
    }

    /// A graceful delete. A pod that has no node, or has finished, goes at once.
    pub fn ask_to_stop(&mut self, index: usize, grace: Time, kind: DeletionKind, by: Actor) {
        let (at, pod) = (self.now, &mut self.pods[index]);
        if pod.object.deletion.is_some() {
            return;
        }
        pod.truth.stop = Some(Stop { at, by });
        if pod.object.host.is_some_and(|host| self.hosts[host].is_heard(at)) {
            pod.send_sigterm(at);
        }
        self.change_pod(index, |pod| {
            pod.deletion = Some(Deletion { at, grace, kind });
            pod.exists = pod.host.is_some() && !pod.is_finished;
        });
    }

    /// The same, with the pod's own grace.
    pub fn delete(&mut self, index: usize, kind: DeletionKind, by: Actor) {
        self.ask_to_stop(index, self.spec_of(index).grace.max(SECOND), kind, by);
    }

    /// A pod that is not Ready may go as long as its budget is met without it.
    pub fn may_evict(&self, index: usize) -> bool {
        let pod = &self.pods[index].object;
        // The API server asks no budget about a pod that is still Pending.
        let is_pending = self.pods[index].truth.runs.is_empty();
        !pod.is_active()
            || is_pending
            || self.spare_pods(pod.workload).is_none_or(|spare| spare >= i32::from(pod.is_ready()))
    }

    /// A dry run goes by the budget's status, which shows a withdrawal only from the controller's next round.
    pub fn passes_a_dry_run(&self, index: usize) -> bool {
        let (pod, last_round) = (&self.pods[index].object, self.now - self.now.rem_euclid(SECOND));
        let is_unseen =
            |it: &&PodObject| it.workload == pod.workload && it.is_active() && it.withdrawn_at >= Some(last_round);
        let unseen = self.objects().filter(is_unseen).count() as i32;
        self.spare_pods(pod.workload).is_none_or(|spare| spare + unseen >= i32::from(pod.is_ready()))
    }

    /// How many more pods are Ready than the workload's budget asks for.
    pub fn spare_pods(&self, workload: usize) -> Option<i32> {
        let desired = self.controllers[workload].min_available?;
        Some(self.objects().filter(|pod| pod.workload == workload && pod.is_ready()).count() as i32 - desired as i32)
    }

    /// The CPUs that these pods request.
    fn cpus(&self, counts: impl Fn(&PodObject) -> bool) -> usize {
        self.objects().filter(|pod| counts(pod)).map(|pod| self.story.workloads[pod.workload].cpus).sum()
    }

    /// In CPUs. A pod uses its quota until it has finished or gone.
    pub fn quota_left(&self) -> Option<usize> {
        self.story.quota.map(|quota| quota.saturating_sub(self.cpus(|pod| !pod.is_finished)))
    }

    pub fn is_quota_full(&self, workload: usize) -> bool {
        self.quota_left().is_some_and(|left| left < self.story.workloads[workload].cpus)
    }
}
