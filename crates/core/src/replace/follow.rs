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

pub(super) fn next_step(attempt: &Attempt, workload: &WorkloadState, at: Timestamp, answers: &Answers) -> Next {
    let progress = Progress::of(attempt, workload, at);
    let renews_at = |every| attempt.pod.renewed_at.unwrap_or(at).plus(every).max(attempt.retries_at().unwrap_or(at));
    let renew = Next::Send(PodChange::Renew(attempt.protection()), Some(attempt.now.plus(secs(1))));
    let wait = |waits, moments: [Option<Timestamp>; 3]| match renews_at(RENEW_EVERY) {
        due if attempt.now >= due => renew.clone(),
        due => attempt.wait(waits, moments.into_iter().chain([Some(due)])),
    };
    // This is asked as soon as the replacement has a node, so that the answer is there when it is Ready.
    let is_balanced = progress.is_placed && !attempt.balancer_delay.is_zero() && {
        let services = answers.balanced_services(attempt.pod.namespace.clone()).known();
        services.is_none_or(|services| services.iter().any(|service| service.selects(attempt.pod)))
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
            _ if attempt.now >= renews_at(RENEW_WHILE_REFUSED) => renew,
            _ => Next::Replaced(Some(renews_at(RENEW_WHILE_REFUSED))),
        };
    }
    let lock_limit = progress.all_running_since().filter(|_| workload.accepts_a_gap).map(|it| it.plus(LOCK_PATIENCE));
    // Where no new pod is admitted, an eviction would be for good.
    let is_for_good = progress.refused_by() == Some(Refuser::Admission) && !attempt.holds_a_machine;
    let times_out_at = attempt.times_out_at(workload).filter(|_| !is_for_good);
    let ends_at = attempt.ends_at.map(|at| if progress.is_placed { at } else { at.minus(HAND_BACK_LEAD) });
    let obstacles = [
        (progress.refused_by() == Some(Refuser::Quota), Obstacle::QuotaIsFull),
        (progress.is_in_the_way(), Obstacle::InTheWay),
        (attempt.has_replacement_here, Obstacle::LandedHere),
        (attempt.has_reached(lock_limit), Obstacle::MayHoldALock),
        (attempt.has_reached(ends_at), Obstacle::OutOfTime),
        (attempt.has_reached(times_out_at), Obstacle::TimedOut),
    ];
    match obstacles.into_iter().find(|(applies, _)| *applies) {
        Some((_, obstacle)) => give_up(attempt, &progress, obstacle),
        None => wait(Waits::ForReplacement(workload.waits_for.clone()), [lock_limit, ends_at, times_out_at]),
    }
}

/// A ReplicaSet that has been refused a pod waits ever longer between tries, and only a change to one of its own pods wakes
/// it. So the pod is handed back before it is evicted. That is left out where its replacement already has a node, since
/// the ReplicaSet would stop that one, and begin again.
fn give_up(attempt: &Attempt, progress: &Progress, obstacle: Obstacle) -> Next {
    // Only the replacement can open the budget, so it is left to come.
    let is_still_needed = obstacle == Obstacle::TimedOut && attempt.is_refused();
    let goes_on_at = attempt.tries.abandoned.map_or(attempt.now, |(at, _)| at).plus(HAND_BACK_PATIENCE);
    // Its turn in the quota is still to come, so it is not evicted however long the hand-back takes.
    let loans = (attempt.loans)(progress.detached_at);
    if obstacle == Obstacle::QuotaIsFull
        && loans.is_any_out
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
        let mut pods: Vec<_> = workload.ready.iter().collect();
        pods.sort_by_key(|pod| pod.since);
        pods.truncate(self.awaited);
        (self.is_current && is_enough).then_some(pods)
    }

    fn is_made(&self) -> bool {
        self.workload.ready_count() + self.workload.unready.len() >= self.awaited
    }

    fn refused_by(&self) -> Option<Refuser> {
        self.workload.refused_by.filter(|_| self.is_current && !self.is_made())
    }

    /// Whether the replacement has no node, and might get one if the old pod went.
    fn is_in_the_way(&self) -> bool {
        let Self { attempt, workload, .. } = *self;
        // A cordoned node is of no use to the replacement, unless that tolerates the cordon. But if the workload's own
        // pods keep it off every other node, there is nothing to wait for.
        let is_repelled = workload.repelled_within.is_some_and(|reach| {
            reach == Reach::Zone || attempt.pod.tolerates_cordon || workload.is_ready_on(|it| attempt.keeps_serving(it))
        });
        self.is_current && !self.is_placed && workload.is_unschedulable && (is_repelled || attempt.leaves_usable_room)
    }

    /// Since when every pod that is not Ready has been running, if the replacement is among them.
    fn all_running_since(&self) -> Option<Timestamp> {
        let shortest = self.workload.unready.iter().map(|pod| pod.has_run_for).min()??;
        self.is_placed.then(|| self.workload.read_at.minus(shortest).max(self.detached_at))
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
