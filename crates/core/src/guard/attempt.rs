//! What the leader does next for a pod that has the guard's mark.

use crate::{
    model::{
        grace::Grace,
        notice::Cause,
        pod::{GuardMark, PodView},
        reads::{Answer, Answers, Read},
        selector::Labels,
        workload::Obstacle,
    },
    policy::{Policy, Settings},
    replace,
    schedule::Outlook,
    util::time::{Shift, SignedDuration, Timestamp},
};

/// After the guard has given up on a pod, its evictions pass for this long. Cluster Autoscaler and others come back
/// only after some minutes, and must not meet a new attempt each time.
const LEFT_ALONE_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    pub pod: &'a PodView,
    pub node_labels: &'a Labels,
    pub is_paused: bool,
    /// Lifeboat is draining the node too, and that drain moves the pod.
    pub has_drain: bool,
    /// Why the pod could not be detached, or evicted, if that has been tried.
    pub cannot_detach: Option<&'a str>,
    pub cannot_evict: Option<&'a str>,
    pub outlook_of: &'a dyn Fn(&str) -> Outlook,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GuardStep {
    /// Do nothing until this time, or until the pod, its node or an answer changes.
    Wait(Timestamp),
    Detach {
        awaits_ready: usize,
    },
    Evict(Grace),
    /// With the new mark and the reason.
    GiveUp(GuardMark, String),
    HandBack,
    Unmark,
}

pub fn next_step(attempt: &Attempt, mark: &GuardMark, answers: &Answers) -> GuardStep {
    let Attempt { now, policy, pod, has_drain, outlook_of, .. } = *attempt;
    let is_ours_to_undo = pod.detached_at.is_some() && !has_drain;
    if let Some(forget_at) = mark.gave_up_at.map(|at| at.plus(LEFT_ALONE_FOR)) {
        if is_ours_to_undo {
            return GuardStep::HandBack;
        }
        return if now < forget_at { GuardStep::Wait(forget_at) } else { GuardStep::Unmark };
    }
    // An urgent node's drain begins within moments, and takes over a replacement that is under way.
    if outlook_of(&pod.node) == Outlook::Urgent {
        return GuardStep::Unmark;
    }
    if attempt.is_paused {
        return if is_ours_to_undo { GuardStep::HandBack } else { GuardStep::Unmark };
    }
    let give_up = |why: String| GuardStep::GiveUp(GuardMark { gave_up_at: Some(now), ..mark.clone() }, why);
    let workload_is_gone = || give_up("its workload has been deleted or scaled to 0".to_owned());
    let Some(key) = pod.replicator() else { return workload_is_gone() };
    if !has_drain {
        answers.refresh_every(Read::Workload(key.clone()), replace::READ_WHILE_REPLACING);
    }
    let workload = answers.workload(key);

    // To the policy's rules, someone else's drain is a manual one.
    let Settings { guard_timeout, balancer_delay, .. } = policy.settings(Cause::Manual, attempt.node_labels);
    let until = mark.times_out_at(guard_timeout, now);
    let waits_for = workload.clone().known().and_then(|workload| workload.waits_for.as_deref());
    let too_slow = || {
        let cause = attempt.cannot_evict.or(waits_for).map(|cause| format!(": {cause}")).unwrap_or_default();
        give_up(format!("it was not replaced within {guard_timeout:#}{cause}"))
    };
    let wait_if_there_is_time = || if now < until { GuardStep::Wait(until) } else { too_slow() };
    let workload = match workload {
        _ if has_drain => return wait_if_there_is_time(),
        // A new leader waits for its first answer even if the time is up, since the replacement may be Ready.
        Answer::NotYet => return GuardStep::Wait(until),
        Answer::Failed(_) => return wait_if_there_is_time(),
        Answer::Known(workload) if workload.wants_no_pods() => return workload_is_gone(),
        Answer::Known(workload) => workload,
    };
    // This is asked before the pod is detached, so that the answer is there when the replacement is Ready.
    let balanced = answers.balanced_services(pod.namespace.clone()).known();
    if pod.detached_at.is_none() {
        return match replace::obstacle(pod, workload, pod.inline_disk).map(Obstacle::describe).or(attempt.cannot_detach)
        {
            Some(why) => give_up(format!("it cannot be replaced first: {why}")),
            // A pod that was broken before the eviction is not waited for.
            None if now < until => GuardStep::Detach { awaits_ready: workload.ready_count() },
            None => too_slow(),
        };
    }
    // A replacement on a node that someone else drains will be guarded in its turn.
    let is_replaced = replace::is_replaced(pod, workload, |node| outlook_of(node).keeps_serving());
    let evict = GuardStep::Evict(Grace::own(mark.grace.unwrap_or(pod.grace)));
    match replace::in_use_from(pod, workload, balanced, balancer_delay, now).filter(|at| *at > now) {
        // Handing the pod back now would have its ReplicaSet remove a replacement that is Ready.
        _ if now >= until && is_replaced && attempt.cannot_evict.is_none() => evict,
        _ if now >= until => too_slow(),
        Some(at) if is_replaced => GuardStep::Wait(at.min(until)),
        None if is_replaced => evict,
        _ => GuardStep::Wait(until),
    }
}
