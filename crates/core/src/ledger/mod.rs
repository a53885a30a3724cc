//! The account of a drain: what was planned, done and seen, as a record's status tells it.
//!
//! This file writes the status. `outcome` judges how a pod ended, and `conditions` sums the status up for other tools.
//! [`serving`] keeps track of when a workload's pods served, and [`following`] makes the workload's entry from that.
//! [`harm`], [`advice`] and [`report`] read records for people.
//!
//! It imports only `util`, `model`, `schedule` and `plan`.

pub mod advice;
mod conditions;
pub mod following;
pub mod harm;
mod outcome;
pub mod report;
pub mod serving;

use std::collections::HashMap;

use self::outcome::{Conclusion, MachineEnd, STAMP_TOLERANCE};
use crate::{
    model::{
        pod::PodView,
        pod_entry::{Outcome, PodAction, PodEntry},
        reason::{Code, Reason},
        status::{Ending, Phase, ProofRecord, Status},
        workload::Obstacle,
    },
    plan::{Decision, Message, Need, Plan, Replacement, State},
    proof::Proof,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// Keeps a record far below etcd's size limit, however many pods pass through the node.
const MOST_ENTRIES: usize = 1000;
const LONGEST_REQUEST: SignedDuration = secs(15);

/// How a pod was seen to leave.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub at: Timestamp,
    /// Lifeboat was watching when it went.
    pub witnessed: bool,
    /// It is not restarted when it ends, as with a Job's pod.
    pub runs_once: bool,
    /// Its kubelet was no longer there to stop it.
    pub machine_gone: bool,
}

/// Brings the status up to date with a plan.
pub fn record_plan(status: &mut Status, plan: &Plan, pods: &[PodView], now: Timestamp) {
    let (phase, ending) = (plan.state.phase(), plan.state.ending());
    record_terms(status, plan, now);
    record_pods(status, plan, pods);
    if ending.is_some() {
        close(status, plan, pods, now);
    }
    let is_emptied = phase == Phase::Drained || (phase == Phase::Completed && left(status) == 0);
    if is_emptied && status.started_at.is_some() {
        status.drained_at.get_or_insert(now);
    } else if phase == Phase::Draining && !plan.pods.is_empty() {
        status.drained_at = None;
    }
    status.pods_left = status.started_at.map(|_| left(status));
    status.phase = Some(phase);
    status.message = match (ending, plan.message.0.clone()) {
        (Some(ending), message) => {
            let summary = (!status.pods.is_empty()).then(|| status.summary());
            [Some(ending.to_string()), summary, message].into_iter().flatten().collect::<Vec<_>>().join("; ")
        }
        (None, Some(message)) => message,
        (None, None) if phase.is_settled() && phase != Phase::Cordoned => status.summary(),
        (None, None) => String::new(),
    };
    conditions::refresh(status, plan, now);
}

/// Writes all that concerns the node as a whole.
fn record_terms(status: &mut Status, plan: &Plan, now: Timestamp) {
    let is_open = plan.state.ending().is_none();
    status.cause = plan.cause;
    status.deadline = plan.deadline;
    status.gives_up_at = plan.turn.gives_up_at;
    status.pending_pods = plan.pause.as_ref().and_then(|pause| pause.pending_pods.clone());
    if plan.marks.wanted.is_some() || plan.agenda.needs.contains(&Need::Pods) {
        status.started_at.get_or_insert(now);
    } else if plan.hold.is_some() {
        // It was rescheduled, and must wait for its turn again.
        status.started_at = None;
        status.drained_at = None;
    }
    if is_open {
        status.turn.clone_from(&plan.turn.current);
        // The drain has no terms once the next boot is up, and its pods' outcomes still depend on how the machine went.
        status.going_down = plan.active.as_ref().is_some_and(|drain| drain.machine_is_going_down)
            || (status.going_down && plan.power.machine_gone);
    }
    if status.postponed && !plan.turn.is_postponed && is_open {
        status.resumed_at = Some(now);
    }
    status.postponed = plan.turn.is_postponed;
    if plan.marks.wanted.is_some() {
        status.excluded_at = plan.marks.is_excluded.then(|| status.excluded_at.unwrap_or(now));
    }
    // Each reading renews the proof. The record keeps the first one for each stretch of silence.
    if let Some(Proof { witness, finding, at, heartbeat, .. }) = plan.power.proof
        && status.proof.as_ref().is_none_or(|first| first.heartbeat != heartbeat)
    {
        status.proof = Some(ProofRecord { witness, finding, at, heartbeat });
    }
}

fn record_pods(status: &mut Status, plan: &Plan, pods: &[PodView]) {
    if plan.agenda.needs.contains(&Need::Departures) {
        // Nothing is asked of these pods for now, so nothing holds them.
        for entry in status.pods.iter_mut().filter(|entry| entry.gone_at.is_none()) {
            entry.outcome = None;
            entry.explain([]);
        }
    }
    let views: HashMap<_, _> = pods.iter().map(|pod| (pod.uid.as_str(), pod)).collect();
    for planned in &plan.pods {
        let Some(pod) = views.get(planned.uid.as_str()) else { continue };
        if let Some(turn) = &mut status.turn {
            turn.include(pod);
        }
        let entry = enter(status, pod);
        if planned.blocked_by.is_some() {
            entry.blocked_by.clone_from(&planned.blocked_by);
        }
        entry.gone_at = None;
        entry.outcome =
            matches!(planned.decision, Decision::Stuck(_) | Decision::NeedsFence(_)).then_some(Outcome::Stuck);
        if pod.termination.is_none() {
            record_replacement(entry, pod, &planned.replacement);
        }
        // A retry keeps the reason for which the pod was waiting.
        let has_failed = planned.blocked_by.is_some() || entry.code() == Some(Code::Retrying);
        let goes_on_waiting = planned.replacement == Replacement::Underway;
        let is_retry =
            (has_failed || goes_on_waiting) && matches!(planned.decision, Decision::Send(_) | Decision::Queued);
        if !is_retry {
            entry.explain(planned.decision.reason());
        }
    }
    if let Some(surplus) = status.pods.len().checked_sub(MOST_ENTRIES + 1) {
        let oldest: Vec<_> = status.pods.iter().filter(|e| e.gone_at.is_some()).take(surplus + 1).cloned().collect();
        status.pods.retain(|entry| !oldest.contains(entry));
    }
}

fn record_replacement(entry: &mut PodEntry, pod: &PodView, replacement: &Replacement) {
    entry.set_obstacle(None);
    entry.unreplaced = pod.detached_at.is_some() && *replacement != Replacement::Ready;
    if let Replacement::Impossible(obstacle, why) = replacement {
        entry.set_obstacle(Some((*obstacle, why)));
        entry.unreplaced |= entry.detached_at.is_some();
        entry.undetachable |= *obstacle == Obstacle::DetachRefused;
    }
}

/// The status of a record that is closed for a reason outside its drain, such as its deletion.
pub fn ended(status: Status, ending: Ending, now: Timestamp) -> Status {
    ended_with(status, ending, None, now)
}

/// The same, with a `note` at the end of the message.
pub fn ended_with(mut status: Status, ending: Ending, note: Option<String>, now: Timestamp) -> Status {
    let (state, message) = (State::Ended(ending), Message(note));
    let plan = Plan { state, message, cause: status.cause, deadline: status.deadline, ..Plan::default() };
    record_plan(&mut status, &plan, &[], now);
    status
}

fn left(status: &Status) -> i32 {
    // A pod that nobody asked to stop outlasts a reboot, though its containers are lost.
    let is_going = |entry: &PodEntry| entry.outcome == Some(Outcome::Lost) && entry.asked_at.is_some();
    let present = |entry: &&PodEntry| entry.gone_at.is_none() && !is_going(entry);
    i32::try_from(status.pods.iter().filter(present).count()).unwrap_or(i32::MAX)
}

/// Finds or adds a pod's entry, and copies in what the pod itself shows.
pub fn enter<'a>(status: &'a mut Status, pod: &PodView) -> &'a mut PodEntry {
    let index = status.pods.iter().position(|entry| entry.uid == pod.uid).unwrap_or_else(|| {
        status.pods.push(PodEntry {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            workload: pod.workload_label(),
            late: status.is_late(pod.created),
            grace_wanted: pod.grace,
            ready: is_at_work(pod),
            unready_since: pod.unready_since,
            claims: pod.claims.clone(),
            ..PodEntry::default()
        });
        status.pods.len() - 1
    });
    let entry = &mut status.pods[index];
    copy_in(entry, pod, status.started_at);
    entry
}

/// Notes what a watch shows of a pod that has an entry.
pub fn record_sighting(status: &mut Status, pod: &PodView) {
    let machine = MachineEnd::of(status, status.proof.is_some());
    let Some(entry) = status.pods.iter_mut().find(|entry| entry.uid == pod.uid) else { return };
    let left_unseen_at = entry.gone_at.filter(|_| entry.final_state.is_none());
    copy_in(entry, pod, status.started_at);
    // A list can show that a pod has gone before a lagging watch brings its final state.
    if let Some((gone_at, state)) = left_unseen_at.zip(entry.final_state.as_ref())
        && !outcome::is_from_an_earlier_boot(entry, entry.outcome == Some(Outcome::Lost))
    {
        conclude(entry, outcome::of_final_state(entry, state, gone_at, machine), machine);
    }
}

fn is_at_work(pod: &PodView) -> bool {
    pod.ready || (pod.runs_once && pod.running_since.is_some())
}

fn copy_in(entry: &mut PodEntry, pod: &PodView, started_at: Option<Timestamp>) {
    entry.detached_at = entry.detached_at.or(pod.detached_at);
    entry.runs_once = pod.runs_once;
    if pod.termination.is_none() && !pod.finished && entry.asked_at.is_none() {
        entry.ready = is_at_work(pod);
        // A kubelet that writes `Ready` back is overruled at once, so the pod has not served since the first time.
        let is_still_withdrawn = pod.withdrawn_at.is_some() || entry.code() == Some(Code::Withdrawn);
        entry.withdrawn_at = entry.withdrawn_at.filter(|_| is_still_withdrawn).or(pod.withdrawn_at);
    }
    // Other controllers overwrite the condition that says why the pod was stopped, so that is never taken back.
    let has_restarted = entry.final_state.as_ref().is_some_and(|state| pod.running_since > state.at);
    match (&mut entry.final_state, &pod.final_state) {
        (Some(known), Some(state)) => known.by_shutdown |= state.by_shutdown,
        (known, state) if known.is_none() || has_restarted => known.clone_from(state),
        _ => {}
    }
    if let Some(termination) = pod.termination.filter(|_| entry.asked_at.is_none()) {
        entry.asked_at = Some(termination.asked_at);
        // Once a pod has ended, its kubelet's last delete sets the grace to 0, whatever it was.
        entry.grace_given = Some(termination.grace).filter(|grace| *grace > 0 || pod.final_state.is_none());
        // An earlier leader may have asked without living to write it down.
        let during_drain = started_at.is_some_and(|start| termination.asked_at.as_second() >= start.as_second());
        entry.action = termination.action.filter(|_| during_drain).or(Some(PodAction::AlreadyTerminating));
    } else if let Some(termination) = pod.termination {
        // A request can take seconds to arrive, and the pod serves until it has. A later delete has another grace, and a
        // stamp of its own.
        let is_soon_after = entry.asked_at.is_some_and(|at| termination.asked_at <= at.plus(LONGEST_REQUEST));
        if termination.grace > 0 && entry.grace_given == Some(termination.grace) && is_soon_after {
            entry.asked_at = entry.asked_at.max(Some(termination.asked_at));
        }
        keep_the_earlier_request(entry, termination.asked_at, termination.grace);
        // Anyone can shorten a grace with a second delete. A kubelet's last delete sets it to 0.
        if termination.grace > 0 && entry.final_state.is_none() {
            entry.grace_given = entry.grace_given.min(Some(termination.grace));
        }
    }
}

/// The API server accepts a request for a pod that someone else has already asked to stop, and its grace runs on.
fn keep_the_earlier_request(entry: &mut PodEntry, asked_at: Timestamp, grace: i64) {
    if entry.asked_at > Some(asked_at.plus(STAMP_TOLERANCE)) {
        entry.asked_at = Some(asked_at);
        // A kubelet's last delete sets the grace to 0.
        entry.grace_given = entry.grace_given.map(|given| if grace > 0 { given.min(grace) } else { given });
    }
}

fn close(status: &mut Status, plan: &Plan, pods: &[PodView], now: Timestamp) {
    status.ending = plan.state.ending();
    status.finished_at = Some(now);
    // The node and its workloads may still be on their way back, so a turn outlasts its record. It does not if a person
    // has ended it, or if a dry run has moved nothing.
    let ends_its_turn =
        matches!(status.ending, Some(Ending::Deleted | Ending::Cancelled | Ending::Released | Ending::DryRun));
    if let Some(turn) = status.turn.as_mut().filter(|turn| ends_its_turn || turn.waits_for_nothing()) {
        turn.ended_at.get_or_insert(now);
    }
    let machine = MachineEnd::of(status, plan.power.machine_gone);
    for entry in status.pods.iter_mut().filter(|entry| entry.gone_at.is_none()) {
        match (&entry.final_state, entry.asked_at) {
            (Some(state), _) => conclude(entry, outcome::of_final_state(entry, state, now, machine), machine),
            (None, asked_at) if plan.power.machine_gone => {
                let next =
                    asked_at.map_or("it is left to the node's new kubelet", |_| "the node's new kubelet removes it");
                conclude(
                    entry,
                    machine.took(entry, pods.iter().any(|pod| pod.uid == entry.uid && pod.runs_once), next),
                    machine,
                );
            }
            (None, asked_at) => {
                entry.outcome = None;
                entry.explain([&asked_at.map_or(Reason::Stayed, |_| Reason::StillStopping)]);
            }
        }
    }
}

/// Notes a request that the API server accepted.
pub fn record_action(status: &mut Status, uid: &str, action: PodAction, grace: i64, at: Timestamp) {
    let Some(entry) = status.pods.iter_mut().find(|entry| entry.uid == uid) else { return };
    if action == PodAction::Detached {
        entry.detached_at.get_or_insert(at);
        entry.action.get_or_insert(action);
        return;
    }
    if action != PodAction::ForceDeleted || entry.asked_at.is_none() {
        let earlier = entry.asked_at.map(|asked_at| (asked_at, entry.grace_given.unwrap_or(0)));
        entry.asked_at = Some(at);
        entry.grace_given = Some(grace);
        if let Some((asked_at, given)) = earlier {
            keep_the_earlier_request(entry, asked_at, given);
        }
    }
    entry.action = Some(action);
}

/// Judges a pod that has left, and returns its entry the first time.
pub fn record_departure<'a>(status: &'a mut Status, uid: &str, departure: Departure) -> Option<&'a PodEntry> {
    let (proven, machine) = (status.proof.is_some(), MachineEnd::of(status, departure.machine_gone));
    let entry = status.pods.iter_mut().find(|entry| entry.uid == uid && entry.gone_at.is_none())?;
    let state = entry.final_state.clone();
    let was_forced = entry.action == Some(PodAction::ForceDeleted);
    let conclusion = match state {
        _ if outcome::is_from_an_earlier_boot(entry, departure.machine_gone) => {
            (Outcome::Lost, vec![Reason::WentWithMachine { removed: "removed by the node's new kubelet" }])
        }
        Some(state) => outcome::of_final_state(entry, &state, departure.at, machine),
        // It may have ended by itself before its machine did.
        None if !departure.witnessed && !was_forced => (Outcome::Unknown, vec![Reason::LeftUnseen]),
        None if departure.machine_gone || was_forced => machine.took(
            entry,
            departure.runs_once,
            if proven { "removed after proof" } else { "removed by another controller" },
        ),
        None => (Outcome::Unknown, vec![Reason::EndNotSeen]),
    };
    conclude(entry, conclusion, machine);
    entry.gone_at = Some(departure.at);
    Some(entry)
}

fn conclude(entry: &mut PodEntry, (outcome, mut reasons): Conclusion, machine: MachineEnd) {
    let held = entry.blocked_by.clone().filter(|_| entry.action == Some(PodAction::Overridden));
    reasons.extend(held.map(|by| Reason::Overridden { by }));
    reasons.extend(entry.unreplaced.then_some(Reason::NotReplaced));
    entry.explain(&reasons);
    entry.outcome = Some(outcome);
    if outcome == Outcome::Lost {
        entry.grace_given = machine.grace_that_reached(entry);
    }
}
