//! Replace first in a drain: when a pod is detached from its workload, and how long it then waits for its replacement.

use super::{
    decision::ActiveDrain,
    inputs::Inputs,
    planner::{Planner, known},
    pod_plan::Decision,
};
use crate::{
    model::{pod::PodView, reads::Read, workload::WorkloadState},
    replace,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long a replacement is waited for where the policy sets no `replaceTimeout`.
const USUAL_TIMEOUT: SignedDuration = secs(300);
/// A replacement that has taken this long may take hours, so its workload is no longer read twice a second.
const EAGER_FOR: SignedDuration = secs(120);

pub(super) enum Replacement {
    /// A read has not come back, or has failed and will be made again.
    NotKnownYet(Decision),
    Begin {
        awaits_ready: usize,
    },
    Underway {
        waits_for: Option<String>,
    },
    /// With the time from which load balancers can be taken to use it, if that matters.
    Ready {
        in_use_from: Option<Timestamp>,
    },
    /// It is not needed, not possible, or no longer waited for.
    None,
}

/// `is_refused` says that the pod's eviction has been refused.
pub(super) fn consider(p: &Planner, drain: &ActiveDrain, pod: &PodView, is_refused: bool) -> Replacement {
    let s = p.inputs;
    if s.fleet.returns_to_only_node {
        return Replacement::None;
    }
    if let Some(detached_at) = pod.detached_at {
        return follow(p, drain, pod, detached_at);
    }
    let undetachable = s.status.pods.iter().any(|entry| entry.undetachable && entry.uid == pod.uid);
    let is_serving = pod.ready && !s.is_unresponsive();
    let is_replacement = || siblings(s, pod).any(|old| old.termination.is_none() && is_replacement_of(pod, old));
    let opts_out = !drain.settings.replace_first || s.policy.pod_settings(pod).replace_first == Some(false);
    if opts_out || pod.replicator().is_none() || undetachable || !(is_refused || is_serving) || is_replacement() {
        return Replacement::None;
    }
    let workload = match replicator(p, pod) {
        Err(waiting) => return Replacement::NotKnownYet(waiting),
        Ok(Some(it)) if !it.wants_no_pods() && (is_refused || !it.is_ready_on(|node| s.stays(node))) => it,
        Ok(_) => return Replacement::None,
    };
    match known(replace::has_single_writer(pod, &p.answers), "its volume claim") {
        _ if replace::obstacle(pod, workload, false).is_some() => Replacement::None,
        Err(waiting) => Replacement::NotKnownYet(waiting),
        Ok(true) => Replacement::None,
        Ok(false) => Replacement::Begin { awaits_ready: workload.replicas().unwrap_or(1) },
    }
}

/// Whether a detached pod still has to wait for its replacement.
fn follow(p: &Planner, drain: &ActiveDrain, pod: &PodView, detached_at: Timestamp) -> Replacement {
    let s = p.inputs;
    if is_unwanted(p, pod) {
        return Replacement::None;
    }
    let workload = replicator(p, pod).ok().flatten();
    let balanced = p.answers.balanced_services(pod.namespace.clone()).known();
    if let Some(workload) = workload.filter(|it| replace::is_replaced(pod, it, |node| s.keeps_serving(node))) {
        // The load balancer's delay only matters if the old pod is taking traffic.
        let takes_traffic = pod.ready && !s.is_unresponsive();
        let in_use_from = replace::in_use_from(pod, workload, balanced, s.settings(drain.cause).balancer_delay, s.now);
        return Replacement::Ready { in_use_from: in_use_from.filter(|_| takes_traffic) };
    }
    // The cordon does not keep such a replacement away, so waiting for one elsewhere would never end.
    let landed_here = siblings(s, pod).find(|new| new.tolerates_cordon && is_replacement_of(new, pod));
    if landed_here.is_some_and(|new| new.ready || s.has_hook()) {
        return Replacement::None;
    }
    // The usual timeout is a guess, so it takes a workload's last serving pod only where a hook holds the machine.
    let may_guess = s.has_hook() || workload.is_some_and(|it| it.is_ready_on(|node| s.keeps_serving(node)));
    let timeout = drain.settings.replace_timeout.or(may_guess.then_some(USUAL_TIMEOUT));
    if p.reached(timeout.map(|timeout| detached_at.plus(timeout))) {
        return Replacement::None;
    }
    Replacement::Underway { waits_for: workload.and_then(|workload| workload.waits_for.clone()) }
}

/// Whether the pod is detached, and its workload has been deleted or scaled to 0 since.
pub(super) fn is_unwanted(p: &Planner, pod: &PodView) -> bool {
    pod.detached_at.is_some() && replicator(p, pod).is_ok_and(|found| found.is_none_or(WorkloadState::wants_no_pods))
}

/// The workload that could start a replacement for the pod, or what the pod does until that has been read.
pub(super) fn replicator<'a>(p: &Planner<'a>, pod: &PodView) -> Result<Option<&'a WorkloadState>, Decision> {
    let Some(key) = pod.replicator() else { return Ok(None) };
    if pod.detached_at.is_some_and(|at| p.inputs.now.duration_since(at) < EAGER_FOR) {
        p.answers.refresh_every(Read::Workload(key.clone()), replace::READ_WHILE_REPLACING);
    }
    known(p.answers.workload(key), if pod.uses_holder { "its owner" } else { "its Deployment" }).map(Some)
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
