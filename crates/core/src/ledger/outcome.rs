//! Judges what became of a pod, from its containers' final state or, where none was seen, from what is known without it.

use crate::{
    model::{
        containers::FinalState,
        heartbeat::SUSPECT_AFTER,
        notice::Cause,
        pod_entry::{Outcome, PodAction, PodEntry},
        reason::Reason,
        status::Status,
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// Kubernetes and its kubelets stamp whole seconds.
pub const STAMP_TOLERANCE: SignedDuration = secs(2);

pub type Conclusion = (Outcome, Vec<Reason>);

/// What a drain knows of its machine's end.
#[derive(Clone, Copy)]
pub struct MachineEnd {
    /// From when no kubelet can have heard of a request. It is known only once there is proof.
    deaf_from: Option<Timestamp>,
    /// The system may have been shut down in order, which stops pods whether or not anyone asks.
    was_announced: bool,
    /// A shutdown may have killed a pod whose final state does not say so. Other controllers overwrite the condition
    /// that tells of a shutdown, and the next boot's kubelet knows only the exit codes.
    may_hide_a_shutdown: bool,
}

impl MachineEnd {
    /// `is_gone` says that the kubelet of the drained boot is no longer there.
    pub fn of(status: &Status, is_gone: bool) -> Self {
        let deaf_from = status
            .proof
            .as_ref()
            .map(|proof| proof.heartbeat.map_or(proof.at, |heartbeat| heartbeat.plus(SUSPECT_AFTER).min(proof.at)));
        // A stored record may lack `goingDown`, and then only its cause says so.
        let was_announced = status.going_down || matches!(status.cause, Some(Cause::Shutdown | Cause::Interruption));
        Self { deaf_from, was_announced, may_hide_a_shutdown: is_gone || status.cause == Some(Cause::Shutdown) }
    }

    /// A request that came after the machine had gone gave the pod no time. A shutdown may have, but nobody saw how much.
    pub fn grace_that_reached(self, entry: &PodEntry) -> Option<i64> {
        if self.came_before_the_request(entry) { (!self.was_announced).then_some(0) } else { entry.grace_given }
    }

    fn came_before_the_request(self, entry: &PodEntry) -> bool {
        entry.asked_at.zip(self.deaf_from).is_some_and(|(asked, deaf)| asked.as_second() >= deaf.as_second())
    }

    /// For a pod of which the machine's kubelet sent no final state. One that `runs_once` may have finished its work
    /// while that kubelet was silent.
    pub fn took(self, entry: &PodEntry, runs_once: bool, removed: &'static str) -> Conclusion {
        let may_have_been_told = entry.grace_given > Some(0) && !self.came_before_the_request(entry);
        let reason = match self.was_announced || may_have_been_told || runs_once {
            true => Reason::EndNotReported { removed },
            false => Reason::WentWithMachine { removed },
        };
        (Outcome::Lost, vec![reason])
    }
}

/// `seen_at` stands in where the kubelet gave no time.
pub fn of_final_state(entry: &PodEntry, state: &FinalState, seen_at: Timestamp, machine: MachineEnd) -> Conclusion {
    let (outcome, why) = judge(entry, state, seen_at, machine);
    let named = state.containers.iter().cloned().map(|end| match end.ran_out_of_memory() {
        true => Reason::OutOfMemory(end),
        false => Reason::NonZeroExit(end),
    });
    let mut reasons: Vec<_> = why.into_iter().chain(named).collect();
    // The first reason supplies the code, and a kill matters more than who asked.
    if outcome == Outcome::Stopped {
        reasons.sort_by_key(|reason| !matches!(reason, Reason::OutOfMemory(_)));
    }
    (outcome, reasons)
}

fn judge(entry: &PodEntry, state: &FinalState, seen_at: Timestamp, machine: MachineEnd) -> (Outcome, Option<Reason>) {
    let killed_at = state.containers.iter().filter(|end| end.was_killed()).map(|end| end.at.unwrap_or(seen_at)).max();
    let is_before_the_request = |at| entry.asked_at.is_some_and(|asked_at| at < asked_at.minus(STAMP_TOLERANCE));
    // Only the pod's last version was seen, and a plain delete leaves no time in it.
    let is_request_unseen = entry.grace_given.is_none() && entry.action == Some(PodAction::AlreadyTerminating);
    match killed_at.filter(|_| !is_request_unseen).and_then(|at| grace_used_up(entry, at)) {
        _ if state.never_started => (Outcome::Stopped, Some(Reason::NeverStarted)),
        Some(given) if given < entry.grace_wanted => {
            (Outcome::Overran, Some(Reason::GraceCut { given, wanted: entry.grace_wanted }))
        }
        Some(given) => (Outcome::Overran, Some(Reason::GraceUsedUp { given })),
        None if state.by_shutdown && killed_at.is_some() => (Outcome::Overran, Some(Reason::ShutdownGraceUsedUp)),
        None if state.by_shutdown => (Outcome::Stopped, Some(Reason::StoppedByShutdown)),
        // The kill may have been the end of its grace, or of the time that a shutdown gave it.
        None if killed_at.is_some() && (is_request_unseen || machine.may_hide_a_shutdown) => {
            (Outcome::Unknown, Some(Reason::RequestNotSeen))
        }
        None if entry.asked_at.is_none() => (Outcome::Stopped, Some(Reason::EndedByItself)),
        None => (Outcome::Stopped, state.at.is_some_and(is_before_the_request).then_some(Reason::NotRunning)),
    }
}

/// The grace that a pod had, if a kill at this time was the end of it. Where the grace was not seen, the kill shows it.
fn grace_used_up(entry: &PodEntry, killed_at: Timestamp) -> Option<i64> {
    let lasted = killed_at.duration_since(entry.asked_at?);
    let fills = |grace: &i64| lasted >= secs(*grace).saturating_sub(STAMP_TOLERANCE);
    match entry.grace_given {
        Some(given) => Some(given).filter(fills),
        None => Some(entry.grace_wanted).filter(fills).or(Some(lasted.as_secs()).filter(|lasted| *lasted > 0)),
    }
}

/// Whether the pod was left over from an earlier boot, whose kubelet never stopped it.
pub fn is_from_an_earlier_boot(entry: &PodEntry, machine_gone: bool) -> bool {
    // A detached pod is deleted for another reason: its Deployment no longer wants it.
    entry.action == Some(PodAction::Deleted) && (entry.detached_at.is_none() || machine_gone)
}
