//! The plan for a drain that a pause holds. The Node keeps the marks that it has, since someone may be about to reboot
//! it, and gets no new ones.

use super::{
    PausePlan,
    course::Course,
    decision::{ActiveDrain, Judgement},
    inputs::Inputs,
    planner::{Need, Planner},
    pod_plan::{Decision, PodPlan},
    work::{Message, State, Work},
};
use crate::{
    model::{
        marking::WantedMarks,
        pod::PodView,
        reason::Reason,
        status::{Ending, Phase},
    },
    policy::Action,
    schedule::{Hold, pending_during_pause},
};

const MOST_PENDING_NAMED: usize = 10;

pub(super) fn keep_as_it_is(p: &Planner, drain: &ActiveDrain) -> Work {
    let s = p.inputs;
    let owned = s.node.and_then(|node| node.marks.as_deref());
    let marks = owned.map(|owned| WantedMarks { exclusion: owned.exclusion, out_of_service: s.standing_proof() });
    if !has_moved_pods(s, drain) {
        let is_cordoned = owned.is_some();
        return Work {
            state: State::Open(if is_cordoned { Phase::Cordoned } else { Phase::Pending }),
            marks,
            ..Work::default()
        };
    }
    p.need(Need::Pods);
    let mut work = Work { state: State::Open(Phase::Draining), marks, ..Work::default() };
    let Some(pods) = s.pods else { return work };
    let hold = |pod: &PodView| {
        PodPlan::new(pod, pod.termination.map_or(Decision::Wait(Reason::Paused), |_| Decision::Stopping))
    };
    work.pods = pods.iter().filter(|pod| !pod.stays()).map(hold).collect();
    work.set_phase_from_pods(p);
    if s.node.is_none() && work.pods.is_empty() {
        work.state = State::Ended(Ending::NodeDeleted);
    }
    work
}

/// `None` unless a pause holds the drain, or keeps it from beginning.
pub(super) fn consider(p: &Planner, course: &Course, judgement: &Judgement, work: &Work) -> Option<PausePlan> {
    match course {
        Course::Paused(drain) if has_moved_pods(p.inputs, drain) => Some(PausePlan { pending_pods: pending_pods(p) }),
        Course::Paused(_) => Some(PausePlan::default()),
        _ => (judgement.hold() == Some(&Hold::Pause) && work.state.ending().is_none()).then(PausePlan::default),
    }
}

/// The record's message. A pause takes the place of any `other` reason to wait.
pub(super) fn explain(s: &Inputs, plan: Option<&PausePlan>, state: State, other: Message) -> Message {
    let Some((plan, pause)) = plan.zip(s.pause()).filter(|_| state.ending().is_none()) else { return other };
    let mut message = Message::new(pause);
    let pending = plan.pending_pods.as_ref().filter(|pods| !pods.is_empty());
    message.extend(pending.map(|pods| pending_during_pause(s.node_name(), pods)));
    message
}

/// Whether the drain had begun before the pause, so that pods may have left.
fn has_moved_pods(s: &Inputs, drain: &ActiveDrain) -> bool {
    let has_begun = s.node.is_some_and(|node| node.marks.is_some()) || s.status.started_at.is_some();
    drain.settings.action == Action::Drain && has_begun
}

/// The node stays cordoned for as long as the pause lasts. A pod that only this node can run is down until then.
fn pending_pods(p: &Planner) -> Option<Vec<String>> {
    let replaces_one_that_left = |pod: &&PodView| {
        let mut left = p.inputs.status.pods.iter().filter(|entry| entry.asked_at.is_some() && entry.workload.is_some());
        left.any(|entry| entry.namespace == pod.namespace && entry.workload == pod.workload_label())
    };
    let unscheduled = p.answers.pods_on(String::new()).known()?;
    let pending = unscheduled.iter().filter(|pod| pod.is_unschedulable).filter(replaces_one_that_left);
    Some(pending.take(MOST_PENDING_NAMED).map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect())
}
