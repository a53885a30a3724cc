//! Whether a pod that is still its workload's needs a replacement first, and can have one.

use std::time::Duration;

use super::{
    admission_in_place_of,
    attempt::{Attempt, FailedChange, Next, PodChange, USUAL_TIMEOUT, Waits},
    follow::lock_limit,
    quota::pods_that_fit,
};
use crate::{
    model::{
        pod::{BudgetView, PodView},
        reads::{AdmissionView, Answer, Answers, Read},
        workload::{Obstacle, Reach, ReadyPod, WorkloadState},
    },
    schedule::Outlook,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// After a pod has been handed back, it is not detached again for this long. If it is still there by then, something holds
/// its eviction, and the obstacle may have gone.
const GIVEN_UP_FOR: SignedDuration = secs(300);
/// How long a detach that gets no answer is tried, where no timeout is set. That outlasts most trouble of an API server.
const DETACH_PATIENCE: SignedDuration = secs(90);
/// The scheduler tries a pod again within 10 s of a change that may have made room for it.
const SCHEDULER_RETRIES_WITHIN: SignedDuration = secs(12);

pub(super) fn next_step(attempt: &Attempt, workload: &WorkloadState, answers: &Answers) -> Next {
    let next = choose(attempt, workload, answers).unwrap_or_else(|next| next);
    // The watch begins with the attempt, so that it is running by the time that a replacement can be Ready.
    if let (Next::Send(..) | Next::Wait(..), Some(key)) = (&next, attempt.pod.replicator()) {
        answers.follow(key);
    }
    next
}

/// Any step that keeps the pod from being detached now comes as the error, so that `?` can end the search.
fn choose(attempt: &Attempt, workload: &WorkloadState, answers: &Answers) -> Result<Next, Next> {
    let pod = attempt.pod;
    // A budget that asks for more pods than there are stays shut beside a replacement too. Only a deadline ends that.
    let needs_a_replacement = |budget: &BudgetView| {
        never_opens(budget, workload) && (budget.desired_healthy <= budget.expected || attempt.ends_at.is_some())
    };
    let is_barred = attempt.will_be_overridden || attempt.shut_budget.is_some_and(needs_a_replacement);
    let stays = |peer: &ReadyPod| peer.name != pod.name && !peer.is_leaving && (attempt.outlook_of)(&peer.node).stays();
    if !is_barred && (!attempt.is_serving || workload.ready.iter().any(stays)) {
        return Err(Next::NotNeeded);
    }
    let is_tied = workload.is_tied_to_a_node && !attempt.is_on_a_node_that_stays();
    if let Some(obstacle) = workload.obstacle.or(is_tied.then_some(Obstacle::TiedToNode)) {
        return Err(Next::Cannot(obstacle));
    }
    match has_single_writer(pod, answers) {
        Answer::Known(false) => {}
        Answer::Known(true) => return Err(Next::Cannot(Obstacle::SingleWriterVolume)),
        unknown => return Err(Next::reading(&unknown, "its volume claim")),
    }
    let abandoned = attempt.tries.abandoned.filter(|(at, _)| attempt.now < at.plus(GIVEN_UP_FOR));
    if let Some((_, obstacle)) = abandoned.filter(|(_, obstacle)| *obstacle != Obstacle::QuotaIsFull) {
        return Err(Next::Cannot(obstacle));
    }
    if attempt.has_reached(attempt.ends_at) {
        return Err(Next::Cannot(Obstacle::OutOfTime));
    }
    if workload.keeps_apart && !is_barred {
        let_the_others_go_first(attempt, workload)?;
    }
    // A request that is under way has its room already.
    if !attempt.tries.is_being_detached {
        find_room_in_the_quota(attempt, workload, answers)?;
    }
    heed_a_failure(attempt, workload, answers)?;
    let owner = Box::new(pod.controller.clone().ok_or(Next::Cannot(Obstacle::OtherOwner))?);
    // A pod that was broken before is not waited for. One that a budget holds needs every replica.
    let had = if is_barred { usize::MAX } else { workload.ready_count() + workload.detached.len() };
    let awaits_ready = had.min(workload.replicas().unwrap_or(1)).max(1);
    let detach = PodChange::Detach { owner, awaits_ready, protection: attempt.protection() };
    Ok(Next::Send(detach, Some(gives_up_on_detaching_at(attempt)).filter(|at| *at > attempt.now)))
}

/// A budget that is shut only for the moment opens again by itself, and is simply waited for.
fn never_opens(budget: &BudgetView, workload: &WorkloadState) -> bool {
    let count = |number: i32| usize::try_from(number).unwrap_or(0);
    let (desired, replicas) = (count(budget.desired_healthy), workload.replicas().unwrap_or(0));
    // A budget that states a number of pods expects all that exist: those that are being replaced, and failed ones too.
    let surplus = workload.detached.len() + workload.stopping;
    let is_shut_though_whole = desired == replicas && workload.ready_count() >= replicas && budget.allowed == 0;
    desired >= replicas.max(1) && (desired + surplus >= count(budget.expected) || is_shut_though_whole)
}

/// Whether the pod has a volume that a replacement on another node could not mount beside it. A claim that does not
/// exist counts as such a one. All the claims are asked for at once.
pub fn has_single_writer(pod: &PodView, answers: &Answers) -> Answer<bool> {
    let mut so_far = Answer::Known(pod.inline_disk);
    for key in pod.claim_keys() {
        match answers.claim(key).map(|claim| claim.as_ref().is_none_or(|claim| claim.is_single_writer)) {
            _ if so_far == Answer::Known(true) => {}
            Answer::Known(false) => {}
            answer => so_far = answer,
        }
    }
    so_far
}

/// A detached pod still counts in its zone, so its replacement would go to another, and the workload would end in fewer
/// zones. So where it has several pods, none is detached. All but one are evicted, and that one stays until another is back.
fn let_the_others_go_first(attempt: &Attempt, workload: &WorkloadState) -> Result<(), Next> {
    let others = || workload.ready.iter().filter(|peer| peer.name != attempt.pod.name);
    // A node that someone else has cordoned may never be drained, and then its pod would never go first.
    let may_stay = |peer: &ReadyPod| !peer.is_leaving && attempt.keeps_serving(&peer.node);
    if workload.replicas().is_none_or(|replicas| replicas < 2) || others().any(may_stay) {
        return Ok(());
    }
    // The one that stays is on the node that is surest to last. A pod on a node that has died still looks Ready.
    let lasts = |node: &str| ((attempt.outlook_of)(node) != Outlook::Urgent, (attempt.has_deadline)(node));
    if others().any(|peer| (lasts(&peer.node), &peer.name) > (lasts(&attempt.pod.node), &attempt.pod.name)) {
        return Err(Next::NotNeeded);
    }
    let (unready, is_alone) = (|| workload.unready.iter(), workload.stopping == 0 && others().next().is_none());
    let retried_by = workload.last_pod_went_at.map(|at| at.plus(SCHEDULER_RETRIES_WITHIN));
    let is_repelled = workload.repelled_within == Some(Reach::Zone) && unready().all(|pod| pod.node.is_empty());
    if is_repelled && workload.stopping == 0 && retried_by.is_none_or(|at| attempt.now >= at) {
        return Err(Next::Cannot(Obstacle::InTheWay));
    }
    let lock_limit = lock_limit(workload, attempt.since()).filter(|_| is_alone);
    if attempt.has_reached(lock_limit) {
        return Err(Next::Cannot(Obstacle::MayHoldALock));
    }
    let times_out_at = attempt.times_out_at(workload);
    if attempt.has_reached(times_out_at) {
        return Err(Next::Cannot(Obstacle::TimedOut));
    }
    // Peers that have had nodes for this long are broken, and a replacement in any zone is the better hope.
    let are_placed = is_alone && !workload.lacks_a_pod() && unready().all(|pod| !pod.node.is_empty());
    let are_broken_at = are_placed.then(|| attempt.since().plus(USUAL_TIMEOUT));
    if attempt.has_reached(are_broken_at) {
        return Ok(());
    }
    Err(attempt.wait(Waits::ForItsPeers, [times_out_at, retried_by, lock_limit, are_broken_at]))
}

/// Where a quota has room for some replacements and not for all, they take turns in it. If each were tried at once, all
/// but the first would be refused, and their pods evicted.
fn find_room_in_the_quota(attempt: &Attempt, workload: &WorkloadState, answers: &Answers) -> Result<(), Next> {
    let namespace = &attempt.pod.namespace;
    let (room, read_at) = match answers.quota_left(namespace.clone()) {
        Answer::Known(quota) => (pods_that_fit(&workload.pod_size, &quota.left), quota.read_at),
        unknown => return Err(Next::reading(&unknown, "its namespace's quota")),
    };
    let refused_at = attempt.tries.abandoned.map(|(at, _)| at).filter(|at| attempt.now < at.plus(GIVEN_UP_FOR));
    if room.is_none() && refused_at.is_none() {
        return Ok(());
    }
    let loans = (attempt.loans)(read_at);
    // A refusal says more than a reading, which leaves out the quotas that have scopes.
    let has_room =
        room.is_none_or(|room| room > loans.unseen) && refused_at.is_none_or(|at| loans.returned_at > Some(at));
    if has_room && !loans.is_room_spoken_for(answers) {
        return Ok(());
    }
    if !(has_room || loans.is_any_out) || attempt.has_reached(attempt.times_out_at(workload)) {
        return Err(Next::Cannot(Obstacle::QuotaIsFull));
    }
    answers.refresh_every(Read::QuotaLeft(namespace.clone()), Duration::from_secs(1));
    Err(attempt.wait(Waits::ForQuota, [attempt.times_out_at(workload)]))
}

fn gives_up_on_detaching_at(attempt: &Attempt) -> Timestamp {
    attempt.tries.detaching_since.unwrap_or(attempt.now).plus(attempt.timeout.unwrap_or(DETACH_PATIENCE))
}

/// What refuses a change to the pod may refuse new pods too, and then an eviction would be for good.
fn heed_a_failure(attempt: &Attempt, workload: &WorkloadState, answers: &Answers) -> Result<(), Next> {
    let (pod, tries) = (attempt.pod, attempt.tries);
    let gives_up_at = Some(gives_up_on_detaching_at(attempt));
    let wait = |why: String| {
        let retry = attempt.retries_at();
        retry.map_or(Ok(()), |_| Err(attempt.wait(Waits::ForReplacement(Some(why)), [retry, gives_up_at])))
    };
    let obstacle = match &tries.failure {
        Some(failure) if failure.is_refusal => Obstacle::DetachRefused,
        _ if tries.detaching_since.is_some() && attempt.has_reached(gives_up_at) => Obstacle::DetachUnanswered,
        Some(failure) => return wait(format!("trying again to take it from its ReplicaSet: {}", failure.message)),
        None => return Ok(()),
    };
    let was_refused_before =
        |at| tries.failure.as_ref().is_some_and(|it: &FailedChange| it.is_refusal && it.asked_at < at);
    let has_timed_out = attempt.holds_a_machine && attempt.has_reached(attempt.times_out_at(workload));
    let is_served = workload.ready.iter().any(|peer| peer.name != pod.name && attempt.keeps_serving(&peer.node));
    match (!has_timed_out && !is_served).then(|| admission_in_place_of(pod, answers)).flatten() {
        // Whatever refused the detach may have been mended since, and then the pod can be replaced after all.
        Some(Answer::Known(AdmissionView { refusal: None, read_at })) if was_refused_before(*read_at) => Ok(()),
        None | Some(Answer::Known(AdmissionView { refusal: None, .. })) => Err(Next::Cannot(obstacle)),
        Some(Answer::Known(AdmissionView { refusal: Some(refusal), .. })) => wait(format!(
            "it cannot be replaced first, and is not evicted because a new pod would be refused: {refusal}"
        )),
        Some(unknown) => Err(Next::reading(&unknown, "whether a new pod would be admitted")),
    }
}
