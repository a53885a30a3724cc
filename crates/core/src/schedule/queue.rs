//! Which of the waiting nodes of one pool may begin.

use std::collections::{BTreeMap, BTreeSet};

use super::{DRAIN_SLOT, recovery, stall::Stall, unavailable::Unavailable};
use crate::{
    model::{
        node::NodeView,
        turn::{Turn, TurnWorkload},
        workload::{WorkloadRef, WorkloadState},
    },
    policy::MaxUnavailable,
    util::{
        text,
        time::{Shift, Timestamp, secs},
    },
};

/// Only so many waiting nodes are told who is in their way. That changes with every turn, and each change is a write.
const TOLD_IN_DETAIL: usize = 10;
const NODES_NAMED: usize = 3;

/// Where a node stands with its turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Place {
    #[default]
    NotKnownYet,
    /// With the reason.
    Waiting(String),
    Granted(Turn),
    /// Its pods have left, and this workload is not Ready again.
    Recovering(String),
    /// Its workloads are whole, and the node itself is not back.
    Away(String),
    /// All is well, and the policy's `settle` has yet to pass.
    Settling(String),
    Recovered,
}

#[derive(Clone, Debug, Default)]
pub struct QueuedNode {
    pub node: String,
    pub deadline: Option<Timestamp>,
    pub zone: Option<String>,
    pub is_control_plane: bool,
}

/// What a look at a node's workloads shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Inspection {
    Reading,
    /// With the workload, unless the obstacle is that they cannot be read.
    Obstacle(String, Option<WorkloadRef>),
    Clear(Vec<TurnWorkload>),
}

/// One pass over a pool's queue.
pub struct QueuePass {
    limit: usize,
    unavailable: BTreeMap<String, Unavailable>,
    /// The zones of the pool's nodes that have a turn.
    zones: BTreeSet<String>,
    /// The control plane's unavailable nodes, in whichever pool they are.
    control_plane: BTreeMap<String, Unavailable>,
    now: Timestamp,
}

impl QueuedNode {
    pub fn new(node: &str, deadline: Option<Timestamp>) -> Self {
        Self { node: node.to_owned(), deadline, ..Self::default() }
    }

    pub fn of(node: &NodeView, limit: MaxUnavailable, deadline: Option<Timestamp>) -> Self {
        // That is how a policy lifts the limit, and going zone by zone would bring one back.
        let zone = node.zone.clone().filter(|_| limit != MaxUnavailable::Percent(100));
        Self { zone, is_control_plane: node.is_control_plane, ..Self::new(&node.name, deadline) }
    }
}

impl Inspection {
    /// `stays` says whether another node can be counted on.
    pub fn of(node: &str, workloads: &[(WorkloadRef, WorkloadState)], stays: impl Fn(&str) -> bool) -> Self {
        // A node that has all the replicas cannot do better by waiting, and moves them one after another.
        let needs_it = |(_, workload): &&(WorkloadRef, WorkloadState)| {
            let ready = workload.ready_count_on(|on| on == node);
            let here = ready + workload.unready.iter().filter(|pod| pod.node == node).count();
            let size = recovery::size(workload, None);
            recovery::is_at_risk(workload, size, |on| on != node && stays(on)) && ready > 0 && here < size
        };
        if let Some((key, _)) = workloads.iter().find(needs_it) {
            return Self::Obstacle(format!("draining it now would leave {key} with no Ready pod"), Some(key.clone()));
        }
        let before = |(key, workload): &(WorkloadRef, WorkloadState)| {
            TurnWorkload::new(key, i32::try_from(workload.ready_count()).ok())
        };
        Self::Clear(workloads.iter().map(before).collect())
    }
}

impl QueuePass {
    /// `unavailable` holds the nodes of this pool only.
    pub fn new(limit: usize, unavailable: BTreeMap<String, Unavailable>, now: Timestamp) -> Self {
        Self { limit, unavailable, zones: BTreeSet::new(), control_plane: BTreeMap::new(), now }
    }

    /// `zones` are those in which the pool's nodes have turns, and `control_plane` has its unavailable nodes.
    pub fn beside(self, zones: BTreeSet<String>, control_plane: BTreeMap<String, Unavailable>) -> Self {
        Self { zones, control_plane, ..self }
    }

    /// Gives each node's place. `queue` has the nearest deadline first. `granted` gains each node that may begin,
    /// and `inspect` is shown it.
    pub fn admit(
        &mut self,
        queue: &[QueuedNode],
        granted: &mut BTreeSet<String>,
        mut inspect: impl FnMut(&str, &BTreeSet<String>) -> Inspection,
    ) -> Vec<Place> {
        let mut waiting: Vec<_> = queue.iter().collect();
        let (mut being_read, mut told, mut lanes) = (0, 0, self.lanes_needed(&waiting));
        let mut place = |queued: &QueuedNode| {
            let node = &queued.node;
            let has_room = self.in_the_way(node).count() + being_read < self.limit;
            let is_pressed = queued.deadline.is_some() && self.lanes_in_use() + being_read < lanes;
            // The API server and etcd need a majority, and no deadline of one machine is worth losing that.
            if let Some((other, why)) = self.control_plane_in_the_way(queued) {
                let rule = "waits for its turn: control-plane nodes go one at a time";
                return Place::Waiting(format!("{rule}; {}", why.describe(other)));
            }
            let other_zone = queued.zone.as_ref().and_then(|own| self.zones.iter().find(|zone| *zone != own));
            if let Some(zone) = other_zone.filter(|_| has_room && !is_pressed) {
                return Place::Waiting(format!("waits for its turn: nodes go zone by zone, and {zone} is under way"));
            }
            if !has_room && !is_pressed {
                told += 1;
                return Place::Waiting(self.explain(node, told <= TOLD_IN_DETAIL));
            }
            match inspect(node, granted) {
                Inspection::Obstacle(obstacle, _) => Place::Waiting(format!("waits for its turn: {obstacle}")),
                // It must not overtake a node that is still being read.
                Inspection::Clear(workloads) if being_read == 0 => {
                    let why = "the deadlines in the queue left no time to wait for a turn";
                    let started_anyway = (!has_room || other_zone.is_some()).then(|| why.to_owned());
                    let in_turn = Unavailable::Turn { since: self.now, waits_for: None };
                    self.control_plane.extend(queued.is_control_plane.then(|| (node.clone(), in_turn.clone())));
                    self.unavailable.insert(node.clone(), in_turn);
                    self.zones.extend(queued.zone.clone());
                    granted.insert(node.clone());
                    waiting.retain(|other| other.node != *node);
                    lanes = self.lanes_needed(&waiting);
                    Place::Granted(Turn { started_anyway, workloads, ..Turn::new(self.now) })
                }
                Inspection::Clear(_) | Inspection::Reading => {
                    being_read += 1;
                    Place::NotKnownYet
                }
            }
        };
        queue.iter().map(&mut place).collect()
    }

    /// Whether a drain or a turn is under way, whose end may let the queue move.
    pub fn is_moving(&self) -> bool {
        !self.unavailable.values().all(Unavailable::is_at_rest)
    }

    /// The stall of a waiting node, if only a person can clear what is in its way.
    pub fn stall_of(&self, queued: &QueuedNode) -> Option<Stall> {
        let at_rest = || self.in_the_way(&queued.node).filter(|(_, why)| why.is_at_rest());
        let by_limit = at_rest().next().filter(|_| at_rest().count() >= self.limit);
        let (other, why) = by_limit.or(self.control_plane_in_the_way(queued).filter(|(_, why)| why.is_at_rest()))?;
        Some(Stall::behind(&queued.node, other, why))
    }

    /// A node that is down or drained already takes nothing more from the pool, so other such nodes do not hold it.
    fn in_the_way(&self, node: &str) -> impl Iterator<Item = (&String, &Unavailable)> {
        let is_out = self.unavailable.get(node).is_some_and(Unavailable::is_at_rest);
        self.unavailable.iter().filter(move |(_, why)| !(is_out && why.is_at_rest()))
    }

    fn control_plane_in_the_way(&self, queued: &QueuedNode) -> Option<(&String, &Unavailable)> {
        // Two that are both down, or both drained, would otherwise wait for each other.
        let own = self.control_plane.get(&queued.node).filter(|own| own.is_at_rest());
        let counts = |why: &Unavailable| !(own == Some(why) || (own == Some(&Unavailable::Down) && why.is_at_rest()));
        self.control_plane.iter().find(|(other, why)| queued.is_control_plane && **other != queued.node && counts(why))
    }

    /// How many drains have to run side by side from now on, if each is to get its slot before its deadline.
    fn lanes_needed(&self, waiting: &[&QueuedNode]) -> usize {
        let left = waiting.iter().filter_map(|it| it.deadline).map(|at| at.duration_since(self.now).max(secs(1)));
        let lanes = left.zip(1..).map(|(left, drains): (_, i64)| drains * DRAIN_SLOT.as_secs() / left.as_secs());
        usize::try_from(lanes.max().unwrap_or(0)).unwrap_or(0)
    }

    /// A turn that has outlasted its slot may never end.
    fn lanes_in_use(&self) -> usize {
        let is_recent = |why: &&_| matches!(why, Unavailable::Turn { since, .. } if self.now < since.plus(DRAIN_SLOT));
        self.unavailable.values().filter(is_recent).count()
    }

    fn explain(&self, node: &str, in_detail: bool) -> String {
        let rule = format!("waits for its turn: at most {} may be unavailable", text::count(self.limit, "node"));
        if !in_detail {
            return rule;
        }
        let describe = |(name, why): (&String, &Unavailable)| match why {
            Unavailable::Turn { waits_for: Some(_), .. } => (0, why.describe(name)),
            Unavailable::Down | Unavailable::Drained => (1, why.describe(name)),
            Unavailable::Turn { .. } | Unavailable::Draining => (2, why.describe(name)),
        };
        let mut others: Vec<_> = self.in_the_way(node).map(describe).collect();
        others.sort();
        let parts = others.into_iter().take(NODES_NAMED).map(|(_, text)| text);
        [rule].into_iter().chain(parts).collect::<Vec<_>>().join("; ")
    }
}
