//! What the leader does next for a pod that has the guard's mark.

use super::{Guarded, LEFT_ALONE_FOR, Outlook};
use crate::{
    notice::Cause,
    order::Grace,
    pod::{DeploymentView, Lookup, PodView, ServiceView},
    policy::Policy,
    replacement::{self, ReadyPods},
    selector::Labels,
    time::{Shift, Timestamp},
};

#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub pod: PodView,
    pub node_labels: Labels,
    pub is_paused: bool,
    /// Lifeboat is draining the node too, and that drain moves the pod.
    pub has_drain: bool,
    /// `None` until it has been read.
    pub replicator: Option<Lookup<DeploymentView>>,
    pub ready: ReadyPods,
    pub replacement_waits_for: Option<String>,
    /// The Services of its namespace that a load balancer is in front of, once they have been read.
    pub balanced: Option<Vec<ServiceView>>,
    pub cannot_detach: Option<String>,
    pub cannot_evict: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Until this time, or until the pod or its node changes.
    Rest(Timestamp),
    /// The same, while its replicator is read again and again.
    Follow(Timestamp),
    Detach {
        awaits_ready: usize,
    },
    Evict(Grace),
    /// With the new mark and the reason.
    GiveUp(Guarded, String),
    HandBack,
    Unmark,
}

pub fn next_step(attempt: &Attempt, mark: &Guarded, outlook: Outlook, policy: &Policy, now: Timestamp) -> Step {
    let Attempt { pod, has_drain, .. } = attempt;
    let is_ours_to_undo = pod.detached_at.is_some() && !has_drain;
    if let Some(gave_up_at) = mark.gave_up_at {
        let forget_at = gave_up_at.plus(LEFT_ALONE_FOR);
        return match () {
            _ if is_ours_to_undo => Step::HandBack,
            _ if now < forget_at => Step::Rest(forget_at),
            _ => Step::Unmark,
        };
    }
    // An urgent node's drain begins within moments, and takes over a replacement that is under way.
    if attempt.is_paused || outlook == Outlook::Urgent {
        return if is_ours_to_undo && outlook != Outlook::Urgent { Step::HandBack } else { Step::Unmark };
    }
    let timeout = policy.guard_timeout(&attempt.node_labels);
    let until = mark.times_out_at(timeout, now);
    let give_up = |why: String| Step::GiveUp(Guarded { gave_up_at: Some(now), ..mark.clone() }, why);
    let too_slow = || {
        let cause = attempt.cannot_evict.as_ref().or(attempt.replacement_waits_for.as_ref());
        give_up(format!(
            "it was not replaced within {timeout:#}{}",
            cause.map(|it| format!(": {it}")).unwrap_or_default()
        ))
    };
    let view = match &attempt.replicator {
        _ if *has_drain => return if now < until { Step::Rest(until) } else { too_slow() },
        None => return Step::Follow(until),
        Some(Lookup::Failed) => return if now < until { Step::Follow(until) } else { too_slow() },
        Some(Lookup::Found(view)) if view.replicas > 0 => view,
        Some(_) => return give_up("its workload has been deleted or scaled to 0".to_owned()),
    };
    if pod.detached_at.is_none() {
        let obstacle = replacement::obstacle(pod, view, pod.inline_disk).map(str::to_owned);
        return match obstacle.or(attempt.cannot_detach.clone()) {
            Some(why) => give_up(format!("it cannot be replaced first: {why}")),
            // A pod that was broken before the eviction is not waited for.
            None if now < until => Step::Detach { awaits_ready: view.ready },
            None => too_slow(),
        };
    }
    let is_replaced = replacement::is_replaced(pod, view, Some(&attempt.ready));
    let delay = policy.balancer_delay_for(Cause::Manual, &attempt.node_labels);
    let in_use_from = replacement::in_use_from(pod, view, &attempt.ready, attempt.balanced.as_deref(), delay, now);
    let evict = Step::Evict(Grace::own(mark.grace.unwrap_or(pod.grace)));
    match in_use_from.filter(|at| *at > now) {
        // Handing the pod back now would have its ReplicaSet remove a replacement that is Ready.
        _ if now >= until && is_replaced && attempt.cannot_evict.is_none() => evict,
        _ if now >= until => too_slow(),
        Some(at) if is_replaced => Step::Follow(at.min(until)),
        None if is_replaced => evict,
        _ => Step::Follow(until),
    }
}
