//! The queue of planned drains. It gathers who waits and who is unavailable, has `lifeboat_core::schedule` decide, and
//! tells each node its place. It remembers nothing that the records do not hold, so any leader can go on with it.
//!
//! It imports only the modules from `io` to `context`.

mod inspections;
mod recoveries;
mod rolls;
mod stalls;

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    model::{status::Phase, turn::Turn},
    policy::{Limit, Pool},
    schedule::{DRAIN_SLOT, Inspection, Place, QueuePass, QueuedNode, Stall, TurnRequest, Unavailable},
    util::time::{Shift, Timestamp},
};

use self::{inspections::Inspections, recoveries::Recoveries, stalls::Stalls};
use crate::{
    context::Context,
    effects::part::Part,
    fleet::NodeReport,
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::RecordRef,
        stored::{BATCH_PATIENCE, RecordView},
    },
};

#[derive(Default)]
pub struct Turns {
    inspections: Inspections,
    recoveries: Recoveries,
    stalls: Stalls,
}

/// A turn that has not ended.
struct RunningTurn {
    node: String,
    turn: Turn,
    /// No more pods will leave the node.
    is_settled: bool,
    /// Set where the turn has outlasted its drain.
    closed_record: Option<RecordRef>,
}

impl Turns {
    pub fn reconcile(&mut self, cx: &mut Context) {
        let (mut places, mut in_turn) = (BTreeMap::new(), BTreeMap::new());
        let running_turns = running_turns(cx);
        self.recoveries.keep_only(&running_turns);
        for running in &running_turns {
            let place = self.recoveries.follow(running, cx);
            let waits_for = match &place {
                Place::Recovering(what) | Place::Away(what) | Place::Settling(what) => Some(what.clone()),
                Place::NotKnownYet | Place::Waiting(_) | Place::Granted(_) | Place::Recovered => None,
            };
            if place != Place::Recovered {
                in_turn.insert(running.node.clone(), Unavailable::Turn { since: running.turn.taken_at, waits_for });
            }
            if running.closed_record.is_none() {
                places.insert(running.node.clone(), place);
            }
        }
        let (mut granted, mut inspected) = (BTreeSet::new(), BTreeSet::new());
        let mut queues = queues(cx);
        queues.retain(|(limit, _)| has_arrived(&limit.pool, cx));
        // A node that has been given its turn keeps it until its own plan has taken it up.
        for (node, place) in &cx.shared.fleet.places {
            let is_applying = cx.shared.fleet.reports.get(node).is_some_and(|report| report.request.is_some());
            if let (Place::Granted(turn), true) = (place, is_applying) {
                in_turn.insert(node.clone(), Unavailable::Turn { since: turn.taken_at, waits_for: None });
                places.insert(node.clone(), place.clone());
                granted.insert(node.clone());
            }
        }
        let (mut stalls, mut obstructed) = (Vec::new(), BTreeMap::new());
        for (limit, queue) in &mut queues {
            queue.retain(|queued| !granted.contains(&queued.node));
            let (mut pass, mut obstacles) = (queue_pass(limit, queue, &in_turn, cx), Vec::new());
            let decided = pass.admit(queue, &mut granted, |node, granted| {
                inspected.insert(node.to_owned());
                let inspection = self.inspections.inspect(node, granted, cx);
                if let Inspection::Obstacle(what, workload) = &inspection {
                    obstacles.push(Stall::last_ready_pod(node, workload.as_ref(), what));
                }
                inspection
            });
            // While another node is under way, its end may clear the obstacle.
            for stall in obstacles.into_iter().filter(|_| !pass.is_moving()) {
                let since = cx.shared.fleet.obstructed.get(&stall.node).copied().unwrap_or(cx.effects.now.wall);
                obstructed.insert(stall.node.clone(), since);
                stalls.push(stall);
            }
            let mut waiting = queue.iter().zip(&decided).filter(|(_, place)| matches!(place, Place::Waiting(_)));
            stalls.extend(waiting.find_map(|(queued, _)| pass.stall_of(queued)));
            for (queued, place) in queue.iter().zip(decided) {
                if let Place::Granted(turn) = &place {
                    in_turn.insert(queued.node.clone(), Unavailable::Turn { since: turn.taken_at, waits_for: None });
                }
                places.insert(queued.node.clone(), place);
            }
        }
        self.inspections.keep_only(&inspected);
        stalls.extend(running_turns.iter().filter_map(|running| self.stall_of(running, &queues, &places, cx)));
        for (node, NodeReport { pending_pods, limit_problem, .. }) in &cx.shared.fleet.reports {
            stalls.extend((!pending_pods.is_empty()).then(|| Stall::pending_during_pause(node, pending_pods)));
            stalls.extend(limit_problem.as_ref().map(|problem| Stall::unreadable_limit(node, problem)));
        }
        self.stalls.update(stalls, cx);
        cx.shared.notes.rolls = rolls::progress(cx.cache, cx.effects.now.wall);

        let (fleet, next_in_line) = (&cx.shared.fleet, next_in_line(&queues, &places, &in_turn, cx));
        let moved = places.keys().filter(|node| fleet.places.get(*node) != places.get(*node));
        let is_newly_so = |node: &&String| fleet.obstructed.contains_key(*node) != obstructed.contains_key(*node);
        let moved = moved.chain(fleet.obstructed.keys().chain(obstructed.keys()).filter(is_newly_so));
        for node in moved.chain(fleet.next_in_line.symmetric_difference(&next_in_line)) {
            cx.effects.wake_now(&Part::Node(node.clone()));
        }
        cx.shared.fleet.places = places;
        cx.shared.fleet.next_in_line = next_in_line;
        cx.shared.fleet.obstructed = obstructed;
    }

    /// What keeps a turn from ending, if other nodes wait for that.
    fn stall_of(
        &self,
        running: &RunningTurn,
        queues: &[(Limit, Vec<QueuedNode>)],
        places: &BTreeMap<String, Place>,
        cx: &Context,
    ) -> Option<Stall> {
        let report = cx.shared.fleet.reports.get(&running.node).filter(|_| running.closed_record.is_none());
        let held = report.and_then(|report| report.held_pod.as_ref()).map(|what| Stall::pod_held(&running.node, what));
        let stall = held.or_else(|| self.recoveries.stall_of(running))?;
        let is_control_plane = cx.cache.node(&running.node).is_some_and(|node| node.is_control_plane);
        let waits_for_it = |(limit, queue): &(Limit, Vec<QueuedNode>)| {
            let is_in_pool = is_in(&limit.pool, &running.node, cx);
            let mut waiting = queue.iter().filter(|it| matches!(places.get(&it.node), Some(Place::Waiting(_))));
            waiting.any(|queued| is_in_pool || (is_control_plane && queued.is_control_plane))
        };
        queues.iter().any(waits_for_it).then_some(stall)
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        self.recoveries.replied(id, result, cx);
        cx.effects.wake_now(&Part::Turns);
    }
}

fn running_turns(cx: &Context) -> Vec<RunningTurn> {
    let reports = &cx.shared.fleet.reports;
    let running = |node: &String, turn: &Option<Turn>, phase: Option<Phase>| {
        let turn = turn.as_ref().filter(|turn| turn.is_running())?.clone();
        Some(RunningTurn {
            node: node.clone(),
            turn,
            is_settled: phase.is_some_and(Phase::is_settled),
            closed_record: None,
        })
    };
    let followed = reports.iter().filter_map(|(node, report)| running(node, &report.turn, report.turn_phase));
    // A node that follows no drain yet has not heard of its records, so they speak for it.
    let unfollowed = cx.cache.all_open().filter(|it| reports.get(&it.node).is_none_or(|report| !report.has_drain));
    let unfollowed = unfollowed.filter_map(|record| running(&record.node, &record.status.turn, None));
    let closed = cx.cache.all_closed().filter(|record| record.turn.is_some()).filter_map(|record| {
        let running = running(&record.digest.node, &record.turn, Some(Phase::Completed))?;
        Some(RunningTurn { closed_record: Some(RecordRef::from(record)), ..running })
    });
    followed.chain(unfollowed).chain(closed).collect()
}

/// The nodes that wait under each limit: the nearest deadline first, then zone by zone, then the oldest request.
fn queues(cx: &Context) -> Vec<(Limit, Vec<QueuedNode>)> {
    let reports = cx.shared.fleet.reports.iter();
    let mut all: Vec<_> = reports.filter_map(|(node, report)| Some((node, report.request.as_ref()?))).collect();
    all.sort_by_cached_key(|(node, request): &(&String, &TurnRequest)| {
        // One command's nodes go by name, as its dry run shows them.
        let asked_at = cx.cache.open(node).first().filter(|it| it.batch.is_none()).map(|record| record.created);
        let zone = cx.cache.node(node).and_then(|node| node.zone.as_ref());
        (request.deadline.unwrap_or(Timestamp::MAX), zone, asked_at.unwrap_or(Timestamp::MAX))
    });
    let mut queues: Vec<(Limit, Vec<QueuedNode>)> = Vec::new();
    for (node, request) in all {
        let Some(node) = cx.cache.node(node) else { continue };
        let queued = QueuedNode::of(node, request.limit.max, request.deadline);
        match queues.iter_mut().find(|(limit, _)| *limit == request.limit) {
            Some((_, queue)) => queue.push(queued),
            None => queues.push((request.limit.clone(), vec![queued])),
        }
    }
    queues
}

/// One waiting node for each turn that can be expected to end soon. A turn that has outlasted its slot may never end.
fn next_in_line(
    queues: &[(Limit, Vec<QueuedNode>)],
    places: &BTreeMap<String, Place>,
    in_turn: &BTreeMap<String, Unavailable>,
    cx: &Context,
) -> BTreeSet<String> {
    let is_recent =
        |why: &_| matches!(why, Unavailable::Turn { since, .. } if cx.effects.now.wall < since.plus(DRAIN_SLOT));
    let mut next = BTreeSet::new();
    for (limit, queue) in queues {
        let pool = members(&limit.pool, cx).0;
        let ending = in_turn.iter().filter(|(node, why)| is_recent(why) && pool.contains(node.as_str())).count();
        let waiting = queue.iter().filter(|it| matches!(places.get(&it.node), Some(Place::Waiting(_))));
        next.extend(waiting.take(ending).map(|queued| queued.node.clone()));
    }
    next
}

/// One command's records are written side by side, and its queue would otherwise begin with whichever came first.
fn has_arrived(pool: &Pool, cx: &Context) -> bool {
    let Pool::Batch(id) = pool else { return true };
    let is_old = |record: &RecordView| {
        record.batch.as_ref().is_some_and(|(own, _)| own == id)
            && cx.effects.now.wall >= record.created.plus(BATCH_PATIENCE)
    };
    let (nodes, size) = members(pool, cx);
    nodes.len() >= size || cx.cache.all_open().any(|record| is_old(record))
}

fn queue_pass(limit: &Limit, queue: &[QueuedNode], in_turn: &BTreeMap<String, Unavailable>, cx: &Context) -> QueuePass {
    let now = cx.effects.now.wall;
    let (members, size) = members(&limit.pool, cx);
    let with_why =
        |name: &str| Some((name.to_owned(), in_turn.get(name).cloned().or_else(|| without_a_turn(name, cx))?));
    let with_turns = in_turn.keys().filter(|name| members.contains(name.as_str()));
    let zones = with_turns.filter_map(|name| cx.cache.known(name)?.view.zone.clone()).collect();
    let mut control_plane = BTreeMap::new();
    if queue.iter().any(|queued| queued.is_control_plane) {
        let nodes = cx.cache.nodes().filter(|known| known.view.is_control_plane);
        control_plane.extend(nodes.filter_map(|known| with_why(&known.view.name)));
    }
    let unavailable = members.into_iter().filter_map(with_why);
    let outsiders = in_turn.iter().filter(|(node, _)| counts_from_outside(&limit.pool, node, cx));
    let unavailable = unavailable.chain(outsiders.map(|(node, why)| (node.clone(), why.clone())));
    QueuePass::new(limit.max.of(size), unavailable.collect(), now).beside(zones, control_plane)
}

/// Why a node that has no turn counts against a limit, if it does.
fn without_a_turn(name: &str, cx: &Context) -> Option<Unavailable> {
    let (node, report) = (cx.cache.node(name), cx.shared.fleet.reports.get(name));
    if node.is_some_and(|node| cx.cache.heartbeats.of(name, cx.effects.now.wall).is_down(node)) {
        Some(Unavailable::Down)
    } else if report?.phase == Some(Phase::Draining) || report?.awaits_uncordon {
        Some(Unavailable::Draining)
    } else {
        (report?.awaits_return && node?.is_victim()).then_some(Unavailable::Drained)
    }
}

/// The names of a pool's nodes, with those that were deleted a moment ago, and the size of the pool.
fn members<'a>(pool: &Pool, cx: &'a Context) -> (BTreeSet<&'a str>, usize) {
    match pool {
        Pool::Selected(selector) => {
            let selected = cx.cache.nodes().filter(|known| selector.matches(&known.view.labels));
            let size = selected.clone().filter(|known| known.live().is_some()).count();
            (selected.map(|known| known.view.name.as_str()).collect(), size)
        }
        Pool::Batch(id) => {
            let nodes = cx.cache.batch(id);
            (nodes.clone().map(|(node, _)| node).collect(), nodes.map(|(_, size)| size).max().unwrap_or(0))
        }
    }
}

/// Whether this node's turn counts against a pool's limit, even if the node is not one of its members.
fn counts_from_outside(pool: &Pool, node: &str, cx: &Context) -> bool {
    let reported = cx.shared.fleet.reports.get(node).into_iter().flat_map(|it| &it.batches).map(String::as_str);
    match pool {
        // A roll that is begun again for the nodes that were left must wait for those that the first one took out.
        Pool::Batch(id) => cx.cache.batches_in_turn(node).chain(reported).any(|other| {
            let nodes = || cx.cache.batch(other).map(|(node, _)| node).collect::<BTreeSet<_>>();
            other == id || !nodes().is_disjoint(&members(pool, cx).0)
        }),
        // A turn can outlast its Node, and then nothing says which pool that was in.
        Pool::Selected(_) => cx.cache.known(node).is_none(),
    }
}

fn is_in(pool: &Pool, node: &str, cx: &Context) -> bool {
    counts_from_outside(pool, node, cx) || members(pool, cx).0.contains(node)
}
