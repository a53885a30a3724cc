//! Follows a drained node and the workloads that have left it, until they are back and its turn can end.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lifeboat_core::{
    model::{
        reads::{Answer, Answers, Read},
        turn::TurnWorkload,
        workload::WorkloadRef,
    },
    schedule::{Absence, Place, Stall, recovery},
    util::time::{SignedDuration, Timestamp, secs},
};

use super::RunningTurn;
use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, FaultKind, Reply},
        request::Request,
    },
    reads::lookups::MaxAge,
};

/// A workload is read less and less often, the longer it takes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Recoveries {
    /// By node, and the time at which its turn began.
    of: BTreeMap<(String, Timestamp), Recovery>,
}

#[derive(Default)]
struct Recovery {
    /// When the last pod had left.
    emptied_at: Duration,
    /// From when a reading of a workload counts. An earlier one may still count a pod that has left.
    since: Duration,
    back: BTreeSet<WorkloadRef>,
    /// The first workload that is not back, and how far it has got.
    lagging: Option<(WorkloadRef, String)>,
    absence: Option<Absence>,
    settling: Settling,
    ending: Call,
    record: String,
}

/// How far the wait for the policy's `settle` has got. A new leader waits all of it again.
#[derive(Clone, Copy, Default)]
enum Settling {
    #[default]
    NotBegun,
    Until(Duration),
    /// The workloads are read once more, since one may have failed meanwhile.
    Over,
}

impl Recoveries {
    pub fn keep_only(&mut self, running_turns: &[RunningTurn]) {
        let settled: BTreeSet<_> = running_turns.iter().filter(|running| running.is_settled).map(key).collect();
        self.of.retain(|key, _| settled.contains(key));
    }

    pub fn follow(&mut self, running: &RunningTurn, cx: &mut Context) -> Place {
        if !running.is_settled {
            return Place::NotKnownYet;
        }
        let (now, node) = (cx.effects.now.steady, &running.node);
        let fresh = || Recovery { emptied_at: now, since: now, ..Recovery::default() };
        let recovery = self.of.entry(key(running)).or_insert_with(fresh);
        let (liveness, has_open_drain) =
            (cx.cache.heartbeats.of(node, cx.effects.now.wall), !cx.cache.open(node).is_empty());
        let absence =
            Absence::of(&running.turn, cx.cache.node(node), liveness, running.closed_record.is_none(), has_open_drain);
        // The workloads have to be whole now that the node is back, whatever they were before its reboot.
        if std::mem::replace(&mut recovery.absence, absence).is_some() && recovery.absence.is_none() {
            recovery.read_afresh(now);
        }
        recovery.lagging = None;
        for workload in &running.turn.workloads {
            recovery.check(workload, &running.node, cx);
        }
        if recovery.lagging.is_some() || recovery.absence.is_some() {
            recovery.settling = Settling::NotBegun;
        }
        match (&recovery.lagging, recovery.absence.as_ref().map(|absence| absence.describe(node))) {
            (Some((_, shortfall)), Some(absence)) => return Place::Recovering(format!("{shortfall}, and {absence}")),
            (Some((_, shortfall)), None) => return Place::Recovering(shortfall.clone()),
            (None, Some(absence)) => return Place::Away(absence),
            (None, None) => {}
        }
        if running.turn.workloads.iter().any(|workload| !recovery.back.contains(&workload.key())) {
            return Place::NotKnownYet;
        }
        if let Some(settle) = running.turn.settle_seconds.map(secs).filter(|settle| !recovery.has_settled(*settle, cx))
        {
            return Place::Settling(format!("it settles for {settle:#}"));
        }
        if let Some(record) =
            running.closed_record.clone().filter(|_| recovery.ending.is_ready(&Part::Turns, cx.effects))
        {
            recovery.record.clone_from(&record.name);
            let request = Request::EndTurn { record, at: cx.effects.now.wall };
            recovery.ending.begin(cx.effects.submit(Part::Turns, request, Class::Background));
        }
        Place::Recovered
    }

    /// What keeps this turn from ending, if a person may have to see to it.
    pub fn stall_of(&self, running: &RunningTurn) -> Option<Stall> {
        let recovery = self.of.get(&key(running))?;
        match (&recovery.lagging, &recovery.absence) {
            // A workload may well be waiting for that very node.
            (_, Some(absence)) => Some(Stall::node_not_back(&running.node, absence)),
            (Some((workload, shortfall)), None) => Some(Stall::workload_not_whole(&running.node, workload, shortfall)),
            (None, None) => None,
        }
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        let Some(recovery) = self.of.values_mut().find(|recovery| recovery.ending.id() == Some(id)) else { return };
        recovery.ending.end(id, RETRY_AFTER, cx.effects);
        match result.err().filter(|fault| fault.kind != FaultKind::Gone) {
            Some(fault) => cx.effects.complain("turn", format!("cannot note the end of a turn: {}", fault.message)),
            None => cx.cache.amend_closed(&recovery.record, |closed| closed.turn = None),
        }
    }
}

impl Recovery {
    fn read_afresh(&mut self, now: Duration) {
        self.since = now;
        self.back.clear();
    }

    fn has_settled(&mut self, settle: SignedDuration, cx: &mut Context) -> bool {
        let now = cx.effects.now.steady;
        let until = match self.settling {
            Settling::Over => return true,
            Settling::Until(until) => until,
            Settling::NotBegun => now.saturating_add(settle.unsigned_abs()),
        };
        self.settling = Settling::Until(until);
        if cx.effects.reached(&Part::Turns, until) {
            self.settling = Settling::Over;
            self.read_afresh(now);
            cx.effects.wake_now(&Part::Turns);
        }
        false
    }

    fn check(&mut self, workload: &TurnWorkload, drained: &str, cx: &mut Context) {
        let key = workload.key();
        if self.back.contains(&key) {
            return;
        }
        let read = Read::Workload(key.clone());
        // A workload that is tied to the node counts once the node is back.
        let is_counted = |name: &str| cx.cache.node(name).is_some_and(|node| name != drained || !node.is_victim());
        let store = cx.shared.reads.since(self.since);
        let shortfall = match Answers::new(&store).workload(key.clone()) {
            Answer::Known(state) => {
                let waited = SignedDuration::try_from(cx.effects.now.steady - self.emptied_at).unwrap_or_default();
                let shortfall = recovery::shortfall(state, workload, waited, is_counted);
                if shortfall.is_none() {
                    self.back.insert(key);
                    return;
                }
                shortfall
            }
            Answer::Failed(problem) => Some(format!("{key} cannot be read: {problem}")),
            Answer::NotYet => None,
        };
        self.lagging = self.lagging.take().or(shortfall.map(|shortfall| (key, shortfall)));
        let refresh_after = ((cx.effects.now.steady - self.since) / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        cx.shared.reads.want(&read, MaxAge { asked_since: self.since, refresh_after }, &Part::Turns, cx.effects);
    }
}

fn key(running: &RunningTurn) -> (String, Timestamp) {
    (running.node.clone(), running.turn.taken_at)
}
