//! What a detached pod waits for, and when it stops waiting.

use super::attempt::{Attempt, Next, PodChange, Waits};
use crate::{
    model::{
        reads::Answers,
        workload::{Obstacle, Reach, ReadyPod, Refuser, WorkloadState},
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long a replacement may run without becoming Ready, where its workload accepts a moment with no pod.
const LOCK_PATIENCE: SignedDuration = secs(30);
/// The pod is handed back this long before it has to be asked to stop, so that the one does not delay the other.
const HAND_BACK_LEAD: SignedDuration = secs(1);
/// A hand-back that has not gone through by then holds the eviction no longer.
const HAND_BACK_PATIENCE: SignedDuration = secs(2);
const RENEW_EVERY: SignedDuration = secs(60);
/// Kubernetes cannot work out a budget until it has discovered the holder's kind, which takes it up to 30 s after that is
/// installed. It then tries again only when one of the budget's pods changes, as this one does with each renewal.
const RENEW_WHILE_REFUSED: SignedDuration = secs(5);
/// A budget that is still shut after this long has another cause.
const DISCOVERED_WITHIN: SignedDuration = secs(90);

pub(super) fn next_step(attempt: &Attempt, workload: &WorkloadState, at: Timestamp, answers: &Answers) -> Next {
    let progress = Progress::of(attempt, workload, at);
    let while_refused = if attempt.now < at.plus(DISCOVERED_WITHIN) { RENEW_WHILE_REFUSED } else { RENEW_EVERY };
    let renews_at = |every| attempt.pod.renewed_at.unwrap_or(at).plus(every).max(attempt.retries_at().unwrap_or(at));
    let renew = |moments: &[Option<Timestamp>]| {
        let ahead = moments.iter().flatten().copied().filter(|at| *at > attempt.now);
        Next::Send(PodChange::Renew(attempt.protection()), ahead.chain([attempt.now.plus(secs(1))]).min())
    };
    let wait = |waits, moments: [Option<Timestamp>; 3]| match renews_at(RENEW_EVERY) {
        due if attempt.now >= due => renew(&moments),
        due => attempt.wait(waits, moments.into_iter().chain([Some(due)])),
    };
    // This is asked as soon as the replacement has a node, so that the answer is there when it is Ready.
    let is_balanced = progress.is_placed && !attempt.balancer_delay.is_zero() && {
        let services = answers.services(attempt.pod.namespace.clone()).known();
        services.is_none_or(|services| services.iter().any(|it| it.balancer.is_some() && it.selects(attempt.pod)))
    };
    if let Some(needed) = progress.ready_pods() {
        let (available_at, in_use_at) = (available_at(workload, &needed), in_use_at(attempt, &needed));
        let times_out_at = attempt.times_out_at(workload);
        return match (available_at, in_use_at.filter(|_| is_balanced && attempt.is_serving)) {
            (Some(at), _) if attempt.now < at && !attempt.has_reached(times_out_at) => {
                let why = "it is Ready, and not yet for its minReadySeconds".to_owned();
                wait(Waits::ForReplacement(Some(why)), [Some(at), times_out_at, None])
            }
            (_, Some(at)) if attempt.now < at => wait(Waits::ForBalancers(at), [Some(at), None, None]),
            _ if attempt.shut_budget.is_none() => Next::Replaced(None),
            _ if attempt.now >= renews_at(while_refused) => renew(&[]),
            _ => Next::Replaced(Some(renews_at(while_refused))),
        };
    }
    let lock_limit = lock_limit(workload, at).filter(|_| progress.is_placed);
    let refused = progress.refused_maker(answers);
    let refused_by = refused.and_then(|maker| maker.refused_by);
    // Where no new pod is admitted, an eviction would be for good.
    let is_for_good = refused_by == Some(Refuser::Admission) && !attempt.holds_a_machine;
    let times_out_at = attempt.times_out_at(workload).filter(|_| !is_for_good);
    let ends_at = attempt.ends_at.map(|at| if progress.is_placed { at } else { at.minus(HAND_BACK_LEAD) });
    let obstacles = [
        (refused_by == Some(Refuser::Quota), Obstacle::QuotaIsFull),
        (progress.is_in_the_way(), Obstacle::InTheWay),
        (attempt.has_replacement_here || progress.has_landed_here(), Obstacle::LandedHere),
        (attempt.has_reached(lock_limit), Obstacle::MayHoldALock),
        (attempt.has_reached(ends_at), Obstacle::OutOfTime),
        (attempt.has_reached(times_out_at), Obstacle::TimedOut),
    ];
    match obstacles.into_iter().find(|(applies, _)| *applies) {
        Some((_, obstacle)) => give_up(attempt, &progress, obstacle),
        None => {
            let cause = refused.unwrap_or(workload).waits_for.clone();
            wait(Waits::ForReplacement(cause), [lock_limit, ends_at, times_out_at])
        }
    }
}

/// Whether the detached pod's replacement has a node. A hand-back would then have its ReplicaSet stop that one.
pub fn is_replacement_placed(attempt: &Attempt, workload: &WorkloadState) -> bool {
    attempt.pod.detached_at.is_some_and(|at| Progress::of(attempt, workload, at).is_placed)
}

/// When the pods that are not Ready will have run for too long, counted from `since` at the earliest. It is `None` unless
/// they are all running, and the workload accepts a moment with no pod.
pub(super) fn lock_limit(workload: &WorkloadState, since: Timestamp) -> Option<Timestamp> {
    let shortest = workload.unready.iter().map(|pod| pod.has_run_for).min()??;
    workload.accepts_a_gap.then(|| workload.read_at.minus(shortest).max(since).plus(LOCK_PATIENCE))
}

/// A ReplicaSet that has been refused a pod waits ever longer between tries, and only a change to one of its own pods wakes
/// it. So the pod is handed back before it is evicted. That is left out where its replacement already has a node, since
/// the ReplicaSet would stop that one, and begin again.
fn give_up(attempt: &Attempt, progress: &Progress, obstacle: Obstacle) -> Next {
    // Only the replacement can open the budget, so it is left to come.
    let is_still_needed = obstacle == Obstacle::TimedOut && attempt.is_refused();
    let goes_on_at = attempt.tries.abandoned.map_or(attempt.now, |(at, _)| at).plus(HAND_BACK_PATIENCE);
    // Its turn in the quota is still to come, so it is not evicted however long the hand-back takes.
    if obstacle == Obstacle::QuotaIsFull
        && (attempt.loans)(progress.detached_at).is_any_out
        && !attempt.tries.failure.as_ref().is_some_and(|it| it.is_refusal)
    {
        let retry = attempt.retries_at();
        let wait = attempt.wait(Waits::ForQuota, [retry]);
        return if retry.is_some() { wait } else { Next::Send(PodChange::HandBack(obstacle), None) };
    }
    if progress.is_placed || is_still_needed || attempt.now >= goes_on_at || attempt.tries.failure.is_some() {
        return Next::Cannot(obstacle);
    }
    Next::Send(PodChange::HandBack(obstacle), Some(goes_on_at))
}

/// How far a detached pod's replacement has come. Pods are counted, and none is taken to replace a particular one.
struct Progress<'a> {
    attempt: &'a Attempt<'a>,
    workload: &'a WorkloadState,
    detached_at: Timestamp,
    /// How many pods the workload needs without this one.
    awaited: usize,
    /// The reading is later than the detaching.
    is_current: bool,
    /// That many have a node.
    is_placed: bool,
}

impl<'a> Progress<'a> {
    fn of(attempt: &'a Attempt<'a>, workload: &'a WorkloadState, detached_at: Timestamp) -> Self {
        let (pod, detached) = (attempt.pod, || workload.detached.iter());
        // Pods that an autoscaler adds meanwhile are not waited for, nor are those that it removes.
        let all = pod.awaits_ready.into_iter().chain(workload.replicas()).min().unwrap_or(1);
        // The first replacement lets the first pod go, so that there need not be room for all of them at once.
        let later = detached().filter(|it| it.name != pod.name && (it.at, &it.name) > (detached_at, &pod.name)).count();
        let awaited = all.saturating_sub(later).max(1);
        let is_current = workload.ready.iter().all(|it| it.name != pod.name)
            && detached().all(|it| it.name != pod.name || it.at >= detached_at);
        let placed = workload.ready_count() + workload.unready.iter().filter(|it| !it.node.is_empty()).count();
        Self { attempt, workload, detached_at, awaited, is_current, is_placed: is_current && placed >= awaited }
    }

    /// The pods that make the workload as strong without the old pod as it was with it, once there are enough.
    fn ready_pods(&self) -> Option<Vec<&'a ReadyPod>> {
        let Self { attempt, workload, .. } = *self;
        let is_enough = workload.ready_count() >= self.awaited && workload.is_ready_on(|it| attempt.keeps_serving(it));
        if !self.is_current || !is_enough {
            return None;
        }
        let mut pods: Vec<_> = workload.ready.iter().collect();
        pods.sort_by_key(|pod| pod.since);
        pods.truncate(self.awaited);
        Some(pods)
    }

    /// What has to make the replacement, if that is refused a pod. A Deployment reports the refusal of any of its
    /// ReplicaSets, and none while it is paused, so in doubt the pod's own is asked.
    fn refused_maker<'m>(&self, answers: &Answers<'m>) -> Option<&'m WorkloadState>
    where
        'a: 'm,
    {
        let (pod, workload) = (self.attempt.pod, self.workload);
        let is_in_doubt = pod.is_owned_by("Deployment") && (workload.is_unsettled || workload.refused_by.is_some());
        let maker = match pod.controller.as_ref().filter(|_| is_in_doubt) {
            Some(replica_set) => {
                let key = replica_set.in_namespace(&pod.namespace);
                answers.follow(key.clone());
                answers.workload(key).known()?
            }
            None => workload,
        };
        let is_made = workload.ready_count().max(maker.ready_count()) + maker.unready.len() >= self.awaited;
        (self.is_current && !is_made && maker.refused_by.is_some()).then_some(maker)
    }

    /// The cordon does not keep every pod away, and waiting for a further one elsewhere would never end.
    fn has_landed_here(&self) -> bool {
        let Self { attempt, workload, .. } = *self;
        let is_new = |it: &ReadyPod| it.since.is_some_and(|at| at.as_second() >= self.detached_at.as_second());
        let is_here = workload.ready.iter().any(|it| it.node == attempt.pod.node && is_new(it));
        is_here && self.is_current && attempt.pod.tolerates_cordon && !attempt.is_on_a_node_that_stays()
    }

    /// Whether the replacement has no node, and might get one if the old pod went.
    fn is_in_the_way(&self) -> bool {
        let Self { attempt, workload, .. } = *self;
        // A cordoned node is of no use to the replacement, unless that tolerates the cordon. But if the workload's own
        // pods keep it off every other node, there is nothing to wait for.
        // A pod whose eviction is refused needs its replacement all the same, for which a node may be added.
        let is_spare = !attempt.is_refused() && workload.is_ready_on(|it| attempt.keeps_serving(it));
        let is_repelled = workload
            .repelled_within
            .is_some_and(|reach| reach == Reach::Zone || attempt.pod.tolerates_cordon || is_spare);
        self.is_current && !self.is_placed && workload.is_unschedulable && (is_repelled || attempt.leaves_usable_room)
    }
}

/// The kubelet rounds its times down to a second, so one is added to each.
fn available_at(workload: &WorkloadState, needed: &[&ReadyPod]) -> Option<Timestamp> {
    let since = needed.last()?.since.filter(|_| !workload.min_ready.is_zero())?;
    Some(since.plus(workload.min_ready).plus(secs(1)))
}

/// From when load balancers can be taken to use the replacement.
fn in_use_at(attempt: &Attempt, needed: &[&ReadyPod]) -> Option<Timestamp> {
    let (last, delay) = (needed.last().filter(|pod| !pod.has_gate)?, attempt.balancer_delay);
    // The kubelet's clock may be far ahead.
    last.since.filter(|since| *since <= attempt.now.plus(delay)).map(|since| since.plus(delay).plus(secs(1)))
}
