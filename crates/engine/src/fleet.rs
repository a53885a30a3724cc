//! The leader's view across nodes: the brake, repairs, a pause, and what the nodes and the queue tell each other.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    model::{
        node::NodeView, notice::Cause, pause::Pause, receipts::Digest, roll::RollStage, status::Phase, turn::Turn,
    },
    policy::{ConditionEffect, Limit, Policy, Pool},
    proof::brake::{self, Brakes},
    schedule::{Place, TurnRequest},
    util::time::{SignedDuration, Timestamp, secs},
};

use crate::{
    cache::Cache,
    effects::Effects,
    io::{
        announcement::{About, Announcement, BlockedTurn, EventReason, Gauges, NodeProblem, Occasion, Severity},
        stored::SilentNode,
    },
    power::ec2_status::Ec2Status,
};

/// A power cut that has not been confirmed by then holds up no other.
const REPAIR_PATIENCE: SignedDuration = secs(120);

/// A lifecycle hook that has been held for this long is worth an alert, and so is a drain that was given up so lately.
const HOOK_HELD_TOO_LONG: SignedDuration = secs(900);
const GIVEN_UP_LATELY: SignedDuration = secs(1800);
/// A machine that needs several repairs within this time is not started again.
pub const REPAIRS_COUNT_FOR: SignedDuration = secs(24 * 3600);

#[derive(Default)]
pub struct Fleet {
    pub brakes: Brakes,
    /// Why either brake is on.
    pub brake: Option<String>,
    /// Pairs of a time and a node.
    repairs: BTreeSet<(Timestamp, String)>,
    /// The pause that people have last been told of.
    announced_pause: Option<Pause>,
    pub reports: BTreeMap<String, NodeReport>,
    pub places: BTreeMap<String, Place>,
    /// The waiting nodes whose turn is likely to come next.
    pub next_in_line: BTreeSet<String>,
    pub blocked_turns: Vec<BlockedTurn>,
    /// The silent nodes that nothing has proven off, as of the last review.
    pub silent: Vec<SilentNode>,
    /// Since when one of its own workloads has kept each of these nodes from getting a turn.
    pub obstructed: BTreeMap<String, Timestamp>,
}

/// What a node tells the fleet about itself.
#[derive(Clone, Default)]
pub struct NodeReport {
    pub has_drain: bool,
    /// Its drain has begun, and its pods have not been listed. An earlier leader may have detached some.
    pub is_resuming: bool,
    pub phase: Option<Phase>,
    pub proven_off: bool,
    /// Some workload waits for proof that its machine is off.
    pub needs_a_fence: bool,
    /// The stated deadline under which it is being drained.
    pub deadline: Option<Timestamp>,
    /// Its drain is over, and it still has Lifeboat's cordon.
    pub awaits_uncordon: bool,
    pub request: Option<TurnRequest>,
    /// Its turn while that goes on, and how far the drain has got with it.
    pub turn: Option<Turn>,
    pub turn_phase: Option<Phase>,
    /// The ids of the commands that made its records. For a moment after a record is closed, the cache has it neither as
    /// open nor as closed.
    pub batches: Vec<String>,
    /// A person has drained it, and means it to come back.
    pub awaits_return: bool,
    /// Which pod holds its drain, and why.
    pub held_pod: Option<String>,
    /// During a pause, the pods that left it and cannot run elsewhere.
    pub pending_pods: Vec<String>,
    /// What is wrong with its limit, if its drain waits for that to be corrected.
    pub limit_problem: Option<String>,
    /// When the oldest lifecycle hook that is still held began.
    pub hook_since: Option<Timestamp>,
}

impl NodeReport {
    pub fn differs_for_the_queue(&self, other: &Self) -> bool {
        (&self.request, &self.turn, self.turn_phase) != (&other.request, &other.turn, other.turn_phase)
            || self.awaits_uncordon != other.awaits_uncordon
    }
}

impl Fleet {
    /// A pause that is in force already is not announced again.
    pub fn new(pause: Option<Pause>) -> Self {
        Self { announced_pause: pause, ..Self::default() }
    }

    /// Whether the hourly cap leaves room for another repair.
    pub fn may_repair(&self, policy: &Policy, now: Timestamp) -> bool {
        brake::may_repair(policy.max_repairs_per_hour, self.repairs.iter().map(|(at, _)| *at), now)
    }

    /// Whether a drain of Lifeboat's is moving the node's pods.
    pub fn is_draining(&self, node: &str) -> bool {
        let phase = self.reports.get(node).and_then(|report| report.phase);
        phase.is_some_and(|phase| !matches!(phase, Phase::Pending | Phase::Cordoned))
    }

    /// When a node's turn began, if it has one.
    pub fn turn_of(&self, node: &str) -> Option<Timestamp> {
        Some(self.reports.get(node)?.turn.as_ref()?.taken_at)
    }

    /// A machine that is being powered off, if the limit leaves no room for this one's repair beside it.
    pub fn repair_ahead_of(&self, node: &NodeView, policy: &Policy, cache: &Cache, now: Timestamp) -> Option<String> {
        let is_under_way = |(at, other): &&(Timestamp, String)| {
            let is_waited_for = self.reports.get(other).is_some_and(|it| it.has_drain && !it.proven_off);
            *other != node.name && is_waited_for && now.duration_since(*at) < REPAIR_PATIENCE
        };
        let under_way = self.repairs.iter().filter(is_under_way).map(|(_, other)| other);
        under_way.clone().next()?;
        let Limit { max, pool: Pool::Selected(selector), .. } = policy.limit(Cause::Unreachable, &node.labels)? else {
            return None;
        };
        let is_in_pool = |node: &NodeView| selector.matches(&node.labels);
        let size = cache.nodes().filter_map(|known| known.live()).filter(|node| is_in_pool(node)).count();
        under_way.filter(|other| cache.node(other).is_some_and(is_in_pool)).nth(max.of(size) - 1).cloned()
    }

    /// How often a node has been repaired in the last 24 hours.
    pub fn repairs_of(&self, node: &str) -> usize {
        self.repairs.iter().filter(|(_, repaired)| repaired == node).count()
    }

    /// Counts a repair against the hourly cap.
    pub fn note_repair(&mut self, node: &str, now: Timestamp) {
        self.repairs.insert((now, node.to_owned()));
    }

    /// Brings the fleet's decisions up to date.
    pub fn review(
        &mut self,
        policy: &Policy,
        statuses: &Ec2Status,
        cache: &mut Cache,
        effects: &mut Effects,
    ) -> Gauges {
        let now = effects.now.wall;
        let closed = cache.all_closed().filter_map(|it| Some((it.digest.repaired_at?, it.digest.node.clone())));
        self.repairs
            .extend(closed.chain(cache.all_open().filter_map(|it| Some((it.status.repaired_at?, it.node.clone())))));
        self.repairs.retain(|(at, _)| now.duration_since(*at) < REPAIRS_COUNT_FOR);

        let (mut total, mut silent, mut unhealthy) = (0, 0, 0);
        self.silent.clear();
        let overdue = cache.heartbeats.overdue(now);
        for node in cache.nodes().filter_map(|known| known.live()) {
            let is_silent = overdue.get(node.name.as_str()).is_some_and(|liveness| liveness.silent);
            let proven =
                cache.is_marked_off(node, now) || self.reports.get(&node.name).is_some_and(|report| report.proven_off);
            if !proven && (is_silent || node.unreachable_since().is_some()) {
                let since = cache.heartbeats.of(&node.name, now).heartbeat.or(node.unreachable_since());
                self.silent.push(SilentNode { node: node.name.clone(), since });
            }
            // A machine that Lifeboat powered off is no evidence that the network is sound.
            if !proven || self.repairs.iter().any(|(_, repaired)| *repaired == node.name) {
                total += 1;
                silent += usize::from(is_silent);
                let has_condition = policy.effects_on(node).any(|(_, effect)| effect != ConditionEffect::Reported);
                unhealthy += usize::from(has_condition || statuses.is_failing(node));
            }
        }
        let was_braked = self.brakes.silence;
        self.brakes = Brakes {
            silence: brake::engages(policy.brake, silent, total),
            health: brake::engages(policy.brake, unhealthy, total),
        };
        if was_braked && !self.brakes.silence {
            cache.heartbeats.brake_released(now);
        }
        let by_silence =
            || format!("{silent} of {total} nodes are silent: suspecting the network, and acting only on proof");
        let by_health =
            || format!("{unhealthy} of {total} nodes are unhealthy: draining and repairing no more of them");
        let why = self.brakes.silence.then(by_silence).or_else(|| self.brakes.health.then(by_health));
        self.announce_brake(why, self.brakes.silence && !was_braked, effects);
        self.announce_pause(cache.pause.clone().filter(|pause| pause.holds(now)), effects);

        let oldest_hook = self.reports.values().filter_map(|report| report.hook_since).min();
        Gauges {
            silent,
            braked: self.brakes.silence || self.brakes.health,
            hook_held: oldest_hook
                .map_or(SignedDuration::ZERO, |since| secs(now.duration_since(since).as_secs().max(0))),
            phases: self.reports.values().filter_map(|report| report.phase).collect(),
            distrusted: 0,
            node_problems: self.node_problems(cache, now),
            awaiting_turn: self.reports.values().filter(|report| report.request.is_some()).count(),
            blocked_turns: self.blocked_turns.clone(),
            planned_work_paused: self.announced_pause.is_some(),
            all_work_paused: self.announced_pause.as_ref().is_some_and(|pause| pause.all),
        }
    }

    fn node_problems(&self, cache: &Cache, now: Timestamp) -> Vec<(NodeProblem, String)> {
        let of_drains = self.reports.iter().flat_map(|(node, report)| {
            let is_held = report.hook_since.is_some_and(|since| now.duration_since(since) > HOOK_HELD_TOO_LONG);
            let is_stuck = report.phase == Some(Phase::Stuck);
            [
                (report.needs_a_fence, NodeProblem::NeedsFence),
                (is_stuck, NodeProblem::Stuck),
                (is_held, NodeProblem::HookHeld),
            ]
            .into_iter()
            .filter(|(has_it, _)| *has_it)
            .map(|(_, problem)| (problem, node.clone()))
        });
        let is_given_up =
            |it: &&Digest| it.stage == Some(RollStage::GivenUp) && now.duration_since(it.finished_at) < GIVEN_UP_LATELY;
        let given_up = cache.all_closed().map(|closed| &closed.digest).filter(is_given_up);
        of_drains.chain(given_up.map(|digest| (NodeProblem::GivenUp, digest.node.clone()))).collect()
    }

    fn announce_brake(&mut self, why: Option<String>, is_tighter: bool, effects: &mut Effects) {
        match (&why, self.brake.is_some()) {
            (Some(why), was_on) if is_tighter || !was_on => {
                effects.event(About::OwnLease, Severity::Warning, EventReason::BrakeEngaged, why);
                effects.announce(Announcement::Brake { engaged: Some(why.clone()) });
                effects.announce(Announcement::for_the_cluster(
                    Occasion::BrakeEngaged,
                    &format!("the brake is on. {why}"),
                ));
            }
            (None, true) => {
                effects.announce(Announcement::Brake { engaged: None });
                effects.announce(Announcement::for_the_cluster(Occasion::BrakeReleased, "the brake is released"));
            }
            _ => {}
        }
        self.brake = why;
    }

    fn announce_pause(&mut self, pause: Option<Pause>, effects: &mut Effects) {
        let (severity, reason, message) = match &pause {
            _ if self.announced_pause == pause => return,
            Some(pause) => (Severity::Warning, EventReason::Paused, pause.to_string()),
            None => (Severity::Normal, EventReason::Resumed, "the pause is over".to_owned()),
        };
        effects.event(About::OwnLease, severity, reason, &message);
        let occasion = if pause.is_some() { Occasion::Paused } else { Occasion::Resumed };
        effects.announce(Announcement::for_the_cluster(occasion, &message));
        self.announced_pause = pause;
    }
}
