//! Replace first: when a pod is replaced before it leaves, and each step of that. Drains and the guard both go by
//! [`next_step`], and differ only in how long they wait.
//!
//! Lifeboat *detaches* the pod, by giving it to a holder. Its workload then starts another, and the old pod goes on
//! serving until that one is available. `begin` has the rules until the pod is detached, and `follow` those after.
//!
//! It imports only `util`, `model`, `policy` and `schedule`.

mod attempt;
mod begin;
mod follow;
mod quota;

use crate::model::{
    pod::PodView,
    reads::{AdmissionView, Answer, Answers},
    workload::{Obstacle, Size, WorkloadState},
};

pub use self::{
    attempt::{Attempt, FailedChange, Next, PodChange, Protection, Tries, Waits},
    begin::has_single_writer,
    follow::is_replacement_placed,
    quota::QuotaLoans,
};

pub fn next_step(attempt: &Attempt, answers: &Answers) -> Next {
    let pod = attempt.pod;
    if pod.detached_at.is_none() {
        if !attempt.is_serving && !attempt.is_refused() {
            return Next::NotNeeded;
        }
        // These need no read, so that a pod which cannot be replaced anyway never waits for one.
        match (attempt.ruled_out_by, pod.replicator(), pod.service_workload()) {
            (_, None, None) => return Next::NotNeeded,
            (_, None, _) if pod.is_owned_by("StatefulSet") => return Next::Cannot(Obstacle::StatefulSet),
            (_, None, _) => return Next::Cannot(Obstacle::OtherOwner),
            (Some(obstacle), ..) => return Next::Cannot(obstacle),
            (None, ..) => {}
        }
    }
    let workload = match workload_of(pod, answers) {
        Answer::Known(Some(workload)) if !workload.wants_no_pods() => workload,
        Answer::Known(_) if pod.detached_at.is_some() => return Next::Unwanted,
        Answer::Known(_) => return Next::NotNeeded,
        unknown => return Next::reading(&unknown, attempt.owner_in_words()),
    };
    match pod.detached_at {
        None => begin::next_step(attempt, workload, answers),
        Some(at) => follow::next_step(attempt, workload, at, answers),
    }
}

/// The workload that could start a replacement for the pod. That of a detached pod is followed.
pub fn workload_of<'a>(pod: &PodView, answers: &Answers<'a>) -> Answer<Option<&'a WorkloadState>> {
    let Some(key) = pod.replicator() else { return Answer::Known(None) };
    if pod.detached_at.is_none() {
        return answers.workload(key).map(Some);
    }
    answers.follow(key.clone());
    match (answers.workload(key), &pod.controller) {
        // A Deployment that is deleted with `--cascade=orphan` leaves its ReplicaSet, which still wants the pod.
        (Answer::Known(WorkloadState { size: Size::Deleted, .. }), Some(controller)) => {
            let key = controller.in_namespace(&pod.namespace);
            answers.follow(key.clone());
            answers.workload(key).map(Some)
        }
        (answer, _) => answer.map(Some),
    }
}

/// What admission control says of a pod in this one's place. It is `None` unless a ReplicaSet would make that pod.
pub fn admission_in_place_of<'a>(pod: &PodView, answers: &Answers<'a>) -> Option<Answer<&'a AdmissionView>> {
    let replica_set = pod.controller.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
    Some(answers.admission_of_new_pods((pod.namespace.clone(), replica_set.name.clone())))
}
