//! Replace first in a drain: what the drain tells [`replace::next_step`] of a pod.

use super::{
    decision::ActiveDrain,
    inputs::Inputs,
    planner::{Planner, known},
    pod_plan::{Decision, Refusal},
};
use crate::{
    model::{
        pod::{BudgetView, PodView},
        workload::{Obstacle, WorkloadState},
    },
    replace::{self, Attempt, Next, PodChange, QuotaLoans},
    schedule::Outlook,
};

/// `budgets` are those that cover the pod.
pub(super) fn next_step(p: &Planner, drain: &ActiveDrain, pod: &PodView, budgets: &[&BudgetView]) -> Next {
    let s = p.inputs;
    if s.fleet.returns_to_only_node {
        return if pod.replicator().is_some() { Next::Cannot(Obstacle::OnlyNode) } else { Next::NotNeeded };
    }
    let is_replacement = |old: &PodView| old.termination.is_none() && is_replacement_of(pod, old);
    if pod.can_be_detached && siblings(s, pod).any(is_replacement) {
        return Next::NotNeeded;
    }
    // The cordon does not keep such a replacement away, so waiting for one elsewhere would never end.
    let has_landed = |new: &PodView| new.tolerates_cordon && is_replacement_of(new, pod) && (new.ready || s.has_hook());
    let refusal = s.failed_steps.get(&pod.uid).map(|failed| &failed.refusal);
    let is_barred = matches!(refusal, Some(Refusal::SeveralBudgets | Refusal::Admission(_)));
    let (ends_at, tries) = (drain.last_safe_moment(pod.grace), (s.tries_of)(pod));
    let loans = |read_at| {
        let (earlier, begun) = ((s.loans_beside)(pod, read_at), p.begun_in(&pod.namespace));
        QuotaLoans { unseen: earlier.unseen + begun, is_any_out: earlier.is_any_out || begun > 0, ..earlier }
    };
    let attempt = Attempt {
        now: s.now,
        pod,
        is_serving: pod.ready && !s.is_unresponsive(),
        ruled_out_by: Obstacle::opting_out(pod, s.policy, drain.settings.replace_first),
        shut_budget: budgets.first().copied().filter(|_| matches!(refusal, Some(Refusal::Budget { .. }))),
        will_be_overridden: is_barred && ends_at.is_some(),
        leaves_usable_room: false,
        has_replacement_here: pod.detached_at.is_some() && siblings(s, pod).any(has_landed),
        outlook_of: &|node| (s.outlook_of)(node).max(if node == pod.node { Outlook::Draining } else { Outlook::Stays }),
        has_deadline: &|node| (s.deadline_of)(node).is_some(),
        balancer_delay: s.settings(drain.cause).balancer_delay,
        timeout: drain.settings.replace_timeout,
        holds_a_machine: s.has_hook(),
        ends_at,
        tries: &tries,
        loans: &loans,
    };
    let next = replace::next_step(&attempt, &p.answers);
    // One that has been sent is among the loans already.
    if matches!(next, Next::Send(PodChange::Detach { .. }, _)) && !tries.is_being_detached {
        p.begin_in(&pod.namespace);
    }
    next
}

/// The workload that could start a replacement for the pod, or what the pod does until that has been read.
pub(super) fn replicator<'a>(p: &Planner<'a>, pod: &PodView) -> Result<Option<&'a WorkloadState>, Decision> {
    known(
        replace::workload_of(pod, &p.answers),
        if pod.is_owned_by("Deployment") { "its Deployment" } else { "its owner" },
    )
}

/// The other pods of its workload on this node.
fn siblings<'a>(s: &Inputs<'a>, pod: &PodView) -> impl Iterator<Item = &'a PodView> {
    let is_sibling = |other: &&PodView| other.namespace == pod.namespace && other.workload == pod.workload;
    s.pods.unwrap_or_default().iter().filter(is_sibling).filter(|other| other.uid != pod.uid)
}

fn is_replacement_of(new: &PodView, old: &PodView) -> bool {
    new.detached_at.is_none()
        && new.termination.is_none()
        && old.detached_at.is_some_and(|detached| new.created.as_second() >= detached.as_second())
}
