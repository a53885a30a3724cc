//! Replicas that a budget holds until a deadline are overridden one after another. If each waited for its own last safe
//! moment, they would all go in the same second, and their workload would be down.

use std::time::Duration;

use super::{decision::ActiveDrain, planner::Planner};
use crate::{
    model::{
        pod::{BudgetView, PodView},
        reads::Read,
    },
    schedule::Outlook,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long each replica is given to stop, and its replacement to become Ready.
const EACH_TAKES: SignedDuration = secs(120);

/// Whether the pod, whose eviction `budgets` have refused, is overridden before its last safe moment. The last of its
/// workload's held pods never is.
pub(super) fn goes_ahead(p: &Planner, drain: &ActiveDrain, pod: &PodView, budgets: &[&BudgetView]) -> bool {
    // Kubernetes never evicts a pod that has several budgets. Any other refusal may still end by itself.
    let is_for_good = budgets.len() > 1 || budgets.iter().any(|budget| budget.never_opens());
    let expected = budgets.iter().filter_map(|budget| usize::try_from(budget.expected).ok()).max().unwrap_or(0);
    // A deadline that is only a guess may never come.
    let last_safe_moment = drain.last_safe_moment(pod.grace).filter(|_| drain.deadline.is_some());
    let key = pod.replicator().or_else(|| pod.service_workload()).filter(|_| is_for_good && expected > 1);
    let Some((last_safe_moment, key)) = last_safe_moment.zip(key) else { return false };
    let for_each_of = |others: usize| last_safe_moment.minus(EACH_TAKES * i32::try_from(others).unwrap_or(i32::MAX));
    if !p.reached(for_each_of(expected - 1)) {
        return false;
    }
    p.answers.follow(key.clone());
    let Some(workload) = p.answers.workload(key).known() else { return false };
    // A peer whose machine stays for much longer, as behind a lifecycle hook, serves while this pod is replaced.
    let is_near = |at: Timestamp| drain.deadline.is_some_and(|own| at < own.plus(EACH_TAKES));
    let is_going = |node: &str| node == pod.node || (p.inputs.deadline_of)(node).is_some_and(is_near);
    let held = || workload.ready.iter().filter(|peer| is_going(&peer.node));
    // A pod on a node that has died still looks Ready for a while.
    let is_heard = |node: &str| node == pod.node || (p.inputs.deadline_of)(node).is_some();
    let ready = workload.ready_count_on(|node| is_heard(node) || (p.inputs.outlook_of)(node) != Outlook::Urgent);
    let is_whole = ready >= workload.replicas().unwrap_or(expected);
    let is_first = held().map(|peer| &peer.name).min() == Some(&pod.name);
    if !(is_whole && is_first && held().count() > 1 && p.reached(for_each_of(held().count() - 1))) {
        return false;
    }
    // This workload still serves, so it must not take the room of one that is down.
    let is_contested = (p.inputs.loans_beside)(pod, p.inputs.now).is_contested(&pod.namespace, &p.answers);
    if is_contested {
        p.answers.refresh_every(Read::QuotaLeft(pod.namespace.clone()), Duration::from_secs(1));
    }
    !is_contested
}
