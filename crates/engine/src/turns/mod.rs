//! The queue of planned drains. It gathers who waits and who is unavailable, has `lifeboat_core::turn` decide, and
//! tells each node its place. It remembers nothing that the records do not hold, so any leader can go on with it.

mod inspections;
mod recoveries;
mod rolls;
mod stalls;

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    planned::{Application, DRAIN_SLOT},
    status::Phase,
    time::{Shift, Timestamp},
    turn::{self, Applicant, Inspection, Limit, Place, Pool, Round, Stall, Turn, Unavailable},
};

use self::{inspections::Inspections, recoveries::Recoveries, stalls::Stalls};
use crate::{
    context::Context,
    io::{Fault, RecordRef, Reply, RequestId},
    outbox::Owner,
    stored::{BATCH_PATIENCE, RecordView},
};

#[derive(Default)]
pub struct Turns {
    inspections: Inspections,
    recoveries: Recoveries,
    stalls: Stalls,
}

/// A turn that has not ended.
struct Holder {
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
        let holders = holders(cx);
        self.recoveries.keep_only(&holders);
        for holder in &holders {
            let place = self.recoveries.follow(holder, cx);
            let waits_for = match &place {
                Place::Recovering(what) | Place::Away(what) | Place::Settling(what) => Some(what.clone()),
                _ => None,
            };
            if place != Place::Recovered {
                in_turn.insert(holder.node.clone(), Unavailable::Turn { since: holder.turn.taken_at, waits_for });
            }
            if holder.closed_record.is_none() {
                places.insert(holder.node.clone(), place);
            }
        }
        let (mut granted, mut inspected) = (BTreeSet::new(), BTreeSet::new());
        let mut queues = queues(cx);
        queues.retain(|(limit, _)| has_arrived(&limit.pool, cx));
        // A node that has been given its turn keeps it until its own plan has taken it up.
        for (node, place) in &cx.shared.fleet.places {
            let is_applying = cx.shared.fleet.reports.get(node).is_some_and(|report| report.application.is_some());
            if let (Place::Granted(turn), true) = (place, is_applying) {
                in_turn.insert(node.clone(), Unavailable::Turn { since: turn.taken_at, waits_for: None });
                places.insert(node.clone(), place.clone());
                granted.insert(node.clone());
            }
        }
        let (mut stalls, mut obstructed) = (Vec::new(), BTreeMap::new());
        for (limit, queue) in &mut queues {
            queue.retain(|applicant| !granted.contains(&applicant.node));
            let (mut round, mut obstacles) = (round(limit, queue, &in_turn, cx), Vec::new());
            let decided = round.admit(queue, &mut granted, |node, granted| {
                inspected.insert(node.to_owned());
                let inspection = self.inspections.inspect(node, granted, cx);
                if let Inspection::Obstacle(what, workload) = &inspection {
                    obstacles.push(Stall::last_ready_pod(node, workload.clone(), what));
                }
                inspection
            });
            // While another node is under way, its end may clear the obstacle.
            for stall in obstacles.into_iter().filter(|_| !round.is_moving()) {
                let since = cx.shared.fleet.obstructed.get(&stall.node).copied().unwrap_or(cx.desk.now.wall);
                obstructed.insert(stall.node.clone(), since);
                stalls.push(stall);
            }
            let mut waiting = queue.iter().zip(&decided).filter(|(_, place)| matches!(place, Place::Waiting(_)));
            stalls.extend(waiting.find_map(|(applicant, _)| round.stall_of(applicant)));
            for (applicant, place) in queue.iter().zip(decided) {
                if let Place::Granted(turn) = &place {
                    in_turn.insert(applicant.node.clone(), Unavailable::Turn { since: turn.taken_at, waits_for: None });
                }
                places.insert(applicant.node.clone(), place);
            }
        }
        self.inspections.keep_only(&inspected);
        stalls.extend(holders.iter().filter_map(|holder| self.stall_of(holder, &queues, &places, cx)));
        let with_pending_pods = cx.shared.fleet.reports.iter().filter(|(_, report)| !report.pending_pods.is_empty());
        stalls.extend(with_pending_pods.map(|(node, report)| Stall::pending_during_pause(node, &report.pending_pods)));
        self.stalls.update(stalls, cx);
        cx.shared.notes.rolls = rolls::progress(cx.cache, cx.desk.now.wall);

        let (fleet, next_in_line) = (&cx.shared.fleet, next_in_line(&queues, &places, &in_turn, cx));
        let moved = places.keys().filter(|node| fleet.places.get(*node) != places.get(*node));
        let is_newly_so = |node: &&String| fleet.obstructed.contains_key(*node) != obstructed.contains_key(*node);
        let moved = moved.chain(fleet.obstructed.keys().chain(obstructed.keys()).filter(is_newly_so));
        for node in moved.chain(fleet.next_in_line.symmetric_difference(&next_in_line)) {
            cx.desk.wake_now(&Owner::Node(node.clone()));
        }
        (cx.shared.fleet.places, cx.shared.fleet.next_in_line) = (places, next_in_line);
        cx.shared.fleet.obstructed = obstructed;
    }

    /// What keeps a turn from ending, if other nodes wait for that.
    fn stall_of(
        &self,
        holder: &Holder,
        queues: &[(Limit, Vec<Applicant>)],
        places: &BTreeMap<String, Place>,
        cx: &Context,
    ) -> Option<Stall> {
        let report = cx.shared.fleet.reports.get(&holder.node).filter(|_| holder.closed_record.is_none());
        let held = report.and_then(|report| report.held_pod.as_ref()).map(|what| Stall::pod_held(&holder.node, what));
        let stall = held.or_else(|| self.recoveries.stall_of(holder))?;
        let is_control_plane = cx.cache.node(&holder.node).is_some_and(|node| node.is_control_plane);
        let waits_for_it = |(limit, queue): &(Limit, Vec<Applicant>)| {
            let is_in_pool = is_in(&limit.pool, &holder.node, cx);
            let mut waiting = queue.iter().filter(|it| matches!(places.get(&it.node), Some(Place::Waiting(_))));
            waiting.any(|applicant| is_in_pool || (is_control_plane && applicant.is_control_plane))
        };
        queues.iter().any(waits_for_it).then_some(stall)
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        self.recoveries.replied(id, result, cx);
        cx.desk.wake_now(&Owner::Turns);
    }
}

fn holders(cx: &Context) -> Vec<Holder> {
    let reports = &cx.shared.fleet.reports;
    let holder = |node: &String, turn: &Option<Turn>, phase: Option<Phase>| {
        let turn = turn.as_ref().filter(|turn| turn.is_running())?.clone();
        Some(Holder { node: node.clone(), turn, is_settled: phase.is_some_and(Phase::is_settled), closed_record: None })
    };
    let followed = reports.iter().filter_map(|(node, report)| holder(node, &report.turn, report.turn_phase));
    // A node that follows no drain yet has not heard of its records, so they speak for it.
    let unfollowed = cx.cache.all_open().filter(|it| reports.get(&it.node).is_none_or(|report| !report.has_drain));
    let unfollowed = unfollowed.filter_map(|record| holder(&record.node, &record.status.turn, None));
    let closed = cx.cache.closed.values().filter(|record| record.turn.is_some()).filter_map(|record| {
        let holder = holder(&record.digest.node, &record.turn, Some(Phase::Completed))?;
        Some(Holder { closed_record: Some(RecordRef::from(record)), ..holder })
    });
    followed.chain(unfollowed).chain(closed).collect()
}

/// The applicants under each limit: the nearest deadline first, then zone by zone, then the oldest request.
fn queues(cx: &Context) -> Vec<(Limit, Vec<Applicant>)> {
    let reports = cx.shared.fleet.reports.iter();
    let mut all: Vec<_> = reports.filter_map(|(node, report)| Some((node, report.application.as_ref()?))).collect();
    all.sort_by_cached_key(|(node, application): &(&String, &Application)| {
        // One command's nodes go by name, as its dry run shows them.
        let asked_at = cx.cache.open(node).first().filter(|it| it.batch.is_none()).map(|record| record.created);
        let zone = cx.cache.node(node).and_then(|node| node.zone.as_ref());
        (application.deadline.unwrap_or(Timestamp::MAX), zone, asked_at.unwrap_or(Timestamp::MAX))
    });
    let mut queues: Vec<(Limit, Vec<Applicant>)> = Vec::new();
    for (node, application) in all {
        let Some(node) = cx.cache.node(node) else { continue };
        let applicant = Applicant::of(node, application.limit.max, application.deadline);
        match queues.iter_mut().find(|(limit, _)| *limit == application.limit) {
            Some((_, queue)) => queue.push(applicant),
            None => queues.push((application.limit.clone(), vec![applicant])),
        }
    }
    queues
}

/// One waiting node for each turn that can be expected to end soon. A turn that has outlasted its slot may never end.
fn next_in_line(
    queues: &[(Limit, Vec<Applicant>)],
    places: &BTreeMap<String, Place>,
    in_turn: &BTreeMap<String, Unavailable>,
    cx: &Context,
) -> BTreeSet<String> {
    let is_recent =
        |why: &_| matches!(why, Unavailable::Turn { since, .. } if cx.desk.now.wall < since.plus(DRAIN_SLOT));
    let mut next = BTreeSet::new();
    for (limit, queue) in queues {
        let pool = members(&limit.pool, cx).0;
        let ending = in_turn.iter().filter(|(node, why)| is_recent(why) && pool.contains(node.as_str())).count();
        let waiting = queue.iter().filter(|it| matches!(places.get(&it.node), Some(Place::Waiting(_))));
        next.extend(waiting.take(ending).map(|applicant| applicant.node.clone()));
    }
    next
}

/// One command's records are written side by side, and its queue would otherwise begin with whichever came first.
fn has_arrived(pool: &Pool, cx: &Context) -> bool {
    let Pool::Batch(id) = pool else { return true };
    let is_old = |record: &RecordView| {
        record.batch.as_ref().is_some_and(|(own, _)| own == id)
            && cx.desk.now.wall >= record.created.plus(BATCH_PATIENCE)
    };
    let (nodes, size) = members(pool, cx);
    nodes.len() >= size || cx.cache.all_open().any(|record| is_old(record))
}

fn round(limit: &Limit, queue: &[Applicant], in_turn: &BTreeMap<String, Unavailable>, cx: &Context) -> Round {
    let now = cx.desk.now.wall;
    let (members, size) = members(&limit.pool, cx);
    let with_why =
        |name: &str| Some((name.to_owned(), in_turn.get(name).cloned().or_else(|| without_a_turn(name, cx))?));
    let with_turns = in_turn.keys().filter(|name| members.contains(name.as_str()));
    let zones = with_turns.filter_map(|name| cx.cache.known(name)?.view.zone.clone()).collect();
    let mut control_plane = BTreeMap::new();
    if queue.iter().any(|applicant| applicant.is_control_plane) {
        let nodes = cx.cache.nodes().filter(|known| known.view.is_control_plane);
        control_plane.extend(nodes.filter_map(|known| with_why(&known.view.name)));
    }
    let unavailable = members.into_iter().filter_map(with_why);
    let outsiders = in_turn.iter().filter(|(node, _)| counts_from_outside(&limit.pool, node, cx));
    let unavailable = unavailable.chain(outsiders.map(|(node, why)| (node.clone(), why.clone())));
    Round::new(limit.max.of(size), unavailable.collect(), now).beside(zones, control_plane)
}

/// Why a node that has no turn counts against a limit, if it does.
fn without_a_turn(name: &str, cx: &Context) -> Option<Unavailable> {
    let (node, report) = (cx.cache.node(name), cx.shared.fleet.reports.get(name));
    if node.is_some_and(|node| turn::is_down(node, cx.cache.pulses.of(name, cx.desk.now.wall))) {
        Some(Unavailable::Down)
    } else if report?.phase == Some(Phase::Draining) {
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
    match pool {
        // A roll that is begun again for the nodes that were left must wait for those that the first one took out.
        Pool::Batch(id) => cx.cache.batches_in_turn(node).any(|other| {
            let nodes = || cx.cache.batch(other).map(|(node, _)| node).collect::<BTreeSet<_>>();
            other == id || !nodes().is_disjoint(&members(pool, cx).0)
        }),
        // A turn can outlast its Node, and then nothing says which pool that was in.
        _ => cx.cache.known(node).is_none(),
    }
}

fn is_in(pool: &Pool, node: &str, cx: &Context) -> bool {
    counts_from_outside(pool, node, cx) || members(pool, cx).0.contains(node)
}
