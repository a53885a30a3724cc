//! A controller in miniature around the real planner. Its views are stale, its writes fail, and it crashes.

use std::collections::{HashMap, VecDeque};

use lifeboat_core::{
    fleet::Clearance,
    ledger::{self, Departure},
    marks::{self, Claim, OUT_OF_SERVICE},
    node::Machine,
    notice::{self, Cause, Notice},
    plan::{self, Attempt, Decision, Plan, PodStep, Refusal, Situation},
    pod::{Facts, PodView},
    policy::Policy,
    proof::{self, Evidence, PowerState, Reading, Witness},
    pulse::Pulses,
    signals,
    status::{PodAction, Status},
    time::{Timestamp, secs},
};

use crate::{
    at,
    world::{Pod, World},
};

/// A deliberate flaw, to show that the checks would catch it.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    None,
    FrozenCountsAsOff,
    NoUidPrecondition,
}

#[derive(Clone)]
pub struct Record {
    pub machine: Machine,
    pub notices: Vec<Notice>,
    pub status: Status,
}

/// What the API server stores, which is all that survives a crash.
#[derive(Default)]
pub struct Stored {
    pub open: Option<Record>,
    pub closed: Vec<Record>,
    /// Acknowledged as being about an earlier boot.
    pub stale: Vec<Notice>,
}

#[derive(Default)]
pub struct Controller {
    pulses: Pulses,
    views: VecDeque<Vec<PodView>>,
    reading: Option<Reading>,
    attempts: HashMap<String, Attempt>,
    status: Option<Status>,
    tainted_at: Option<Timestamp>,
}

pub struct Turn<'a> {
    pub world: &'a mut World,
    pub stored: &'a mut Stored,
    pub policy: &'a Policy,
    pub flaw: Flaw,
    pub faulty: bool,
}

macro_rules! check {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}
pub(crate) use check;

impl Turn<'_> {
    fn fails(&mut self) -> bool {
        self.faulty && self.world.rng.u8(..5) == 0
    }

    fn store(&mut self, notice: Notice) {
        let same_boot = |record: &&Record| record.machine.is_same_boot(&self.world.node.machine);
        let covers = |known: &Notice| {
            known.id == notice.id && (known.time >= notice.time || (known.source == "node" && !known.withdrawn))
        };
        if !self.stored.closed.iter().filter(same_boot).flat_map(|record| &record.notices).any(covers) {
            let fresh =
                || Record { machine: self.world.node.machine.clone(), notices: Vec::new(), status: Status::default() };
            notice::merge(&mut self.stored.open.get_or_insert_with(fresh).notices, notice);
        }
    }
}

impl Controller {
    pub fn step(&mut self, turn: &mut Turn) -> Result<(), String> {
        let now = at(turn.world.now);
        self.observe(turn, now);
        if turn.stored.open.as_ref().is_none_or(|record| record.machine.is_same_boot(&turn.world.node.machine)) {
            self.take_in(turn, now);
        }
        let pulse = self.pulses.of("node", now);
        let Some(record) = turn.stored.open.clone() else {
            if !marks::is_laid_to_rest(&turn.world.node, pulse.heartbeat) && !turn.fails() {
                turn.world.node = marks::remark(&turn.world.node, None);
            }
            return Ok(());
        };
        let mut status = self.status.take().unwrap_or(record.status.clone());
        let (pods, node) = (self.views[0].clone(), turn.world.node.clone());
        for uid in status
            .pods
            .iter()
            .map(|entry| entry.uid.clone())
            .filter(|uid| pods.iter().all(|pod| pod.uid != *uid))
            .collect::<Vec<_>>()
        {
            ledger::record_departure(
                &mut status,
                &uid,
                Departure { at: now, witnessed: true, exit: None, machine_gone: pulse.silent },
            );
        }
        let plan = plan::plan(&Situation {
            now,
            policy: turn.policy,
            machine: &record.machine,
            notices: &record.notices,
            status: &status,
            node: Some(&node),
            labels: &node.labels,
            pulse,
            reading: self.reading.as_ref(),
            fence: None,
            tainted_at: self.tainted_at,
            clearance: Clearance { maintenance_turn: true, ..Clearance::default() },
            pods: Some(&pods),
            pods_seen_since_cordon: true,
            volumes_detached: true,
            budgets: std::slice::from_ref(&turn.world.budget),
            facts: &Facts::default(),
            attempts: &self.attempts,
            own_pod: None,
        });
        ledger::record_plan(&mut status, &plan, &pods, now);
        if plan.ending.is_none() {
            self.carry_out(turn, &record, &plan, &pods, &mut status)?;
        }
        if turn.fails() {
            self.status = Some(status).filter(|status| !status.is_final());
        } else if status.is_final() {
            turn.stored.closed.extend(turn.stored.open.take().map(|record| Record { status, ..record }));
        } else {
            turn.stored.open = Some(Record { status, ..record });
        }
        Ok(())
    }

    fn observe(&mut self, turn: &mut Turn, now: Timestamp) {
        self.pulses.watch_is_live(now);
        self.pulses.observe("node", turn.world.heartbeat, now);
        self.views.push_back(turn.world.pods.iter().filter(|pod| pod.on_node).map(|pod| pod.view.clone()).collect());
        let lag = if turn.faulty { turn.world.rng.usize(1..5) } else { 1 };
        self.views.drain(..self.views.len().saturating_sub(lag));
        self.tainted_at = turn.world.node.has_taint(OUT_OF_SERVICE).then(|| self.tainted_at.unwrap_or(now));
        if !turn.fails() {
            let mut report = turn.world.report.clone();
            if turn.flaw == Flaw::FrozenCountsAsOff && report.state == PowerState::Frozen {
                report.state = PowerState::Stopped;
            }
            self.reading =
                Some(Reading { report, witness: Witness::Cloud, asked_at: now, heartbeat: Some(turn.world.heartbeat) });
        }
    }

    fn take_in(&mut self, turn: &mut Turn, now: Timestamp) {
        let Turn { world, .. } = turn;
        world.rng.shuffle(&mut world.queue);
        if !turn.fails()
            && let Some(notice) = turn.world.queue.last().cloned()
        {
            let report = &turn.world.report;
            let node_is_old = Some(turn.world.heartbeat) < report.started_at;
            if proof::predates(&notice, report) && !(proof::ends_a_named_boot(&notice) && node_is_old)
                || node_is_old && !proof::predates(&notice, report)
            {
                turn.stored.stale.push(notice);
            } else {
                self.reading = Some(Reading {
                    report: report.clone(),
                    witness: Witness::Cloud,
                    asked_at: now,
                    heartbeat: Some(turn.world.heartbeat),
                });
                turn.store(notice);
            }
            // The acknowledgement can be lost too.
            if !turn.fails() {
                turn.world.queue.pop();
            }
        }
        let (node, pulse) = (turn.world.node.clone(), self.pulses.of("node", now));
        let (notices, status) =
            turn.stored.open.clone().map(|record| (record.notices, record.status)).unwrap_or_default();
        let reading = self.reading.as_ref();
        let evidence = Evidence {
            machine: &node.machine,
            notices: &notices,
            status: &status,
            pulse,
            node_exists: true,
            reading,
            fence: None,
        };
        let dead = (evidence.proof(now).is_some() || signals::is_given_up(&node, pulse, turn.policy, now))
            && !marks::is_laid_to_rest(&node, pulse.heartbeat);
        signals::changes(&node, pulse, turn.policy, dead, &notices, now)
            .into_iter()
            .for_each(|notice| turn.store(notice));
    }

    fn carry_out(
        &mut self,
        turn: &mut Turn,
        record: &Record,
        plan: &Plan,
        pods: &[PodView],
        status: &mut Status,
    ) -> Result<(), String> {
        let now = at(turn.world.now);
        let same_boot = record.machine.is_same_boot(&turn.world.node.machine);
        if !turn.fails() {
            let claim = plan.marks.map(|wanted| Claim { record: "record".into(), receipts: String::new(), wanted });
            let marked = marks::remark(&turn.world.node, claim.as_ref());
            let tainting = marked.has_taint(OUT_OF_SERVICE) && !turn.world.node.has_taint(OUT_OF_SERVICE);
            check!(
                !tainting || turn.world.pods.iter().all(|pod| !(pod.on_node && pod.alive)),
                "1: tainted a machine that runs"
            );
            check!(claim.is_none() || same_boot, "4: marked a later boot");
            turn.world.node = marked;
        }
        for planned in &plan.pods {
            let seen = pods.iter().find(|pod| pod.uid == planned.uid).expect("a planned pod is in the view");
            let is_free = !turn.world.budget.covers(seen)
                && !self.attempts.contains_key(&seen.uid)
                && turn.world.node.is_victim();
            let in_earnest = plan.order.as_ref().is_some_and(|order| order.firm.is_some());
            check!(!(is_free && in_earnest && matches!(planned.decision, Decision::Wait(_))), "6: a free pod waits");
            let Decision::Send(step) = &planned.decision else { continue };
            let is_addressed = |pod: &Pod| {
                pod.view.name == seen.name && (turn.flaw == Flaw::NoUidPrecondition || pod.view.uid == seen.uid)
            };
            let Some(index) = turn.world.pods.iter().position(is_addressed) else { continue };
            if turn.fails() {
                self.attempts.insert(seen.uid.clone(), Attempt { at: now, refusal: Refusal::Failed("timeout".into()) });
                continue;
            }
            let world = &mut *turn.world;
            let pod = world.pods[index].clone();
            check!(pod.on_node, "4: touched a pod that only shares a name");
            check!(
                same_boot || !pod.alive || pod.view.running_since != seen.running_since,
                "4: touched a later boot's pod"
            );
            let held = world.budget.covers(seen) && world.budget.allowed == 0;
            let (action, grace) = match step {
                PodStep::Evict { .. } if held => {
                    let refusal = Refusal::Budget { version: Some(world.budget.version.clone()) };
                    self.attempts.insert(seen.uid.clone(), Attempt { at: now, refusal });
                    continue;
                }
                PodStep::Evict { grace, .. } => (PodAction::Evicted, grace.at(now)),
                PodStep::Delete { grace } => (PodAction::Deleted, grace.at(now)),
                PodStep::Override { grace, .. } => {
                    let confirmed = self.reading.as_ref().is_some_and(|reading| reading.report.state != PowerState::On);
                    let is_near = |deadline| now.duration_until(deadline) <= secs(5 + seen.grace.min(60));
                    let compels = |n: &Notice| {
                        !n.withdrawn
                            && n.cause != Cause::Unreachable
                            && (!n.inferred || confirmed)
                            && n.deadline.is_some_and(is_near)
                    };
                    check!(record.notices.iter().any(compels), "5: overrode a budget without a deadline");
                    (PodAction::Overridden, grace.at(now))
                }
                PodStep::Force { .. } => {
                    check!(!pod.alive, "1: forced a pod that runs");
                    world.remove(index);
                    ledger::record_action(status, &seen.uid, PodAction::ForceDeleted, 0, now);
                    continue;
                }
                PodStep::Detach => return Err("detached a pod that has no Deployment".into()),
            };
            check!(grace >= 1, "1: grace {grace} without proof");
            world.ask_to_stop(index, grace);
            ledger::record_action(status, &seen.uid, action, grace, now);
        }
        Ok(())
    }
}
