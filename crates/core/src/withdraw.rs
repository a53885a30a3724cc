//! Withdrawing a pod: taking it out of its Services a moment before it is evicted, so that no new connection reaches a pod
//! which has already exited. Drains and the guard both go by [`next_step`].
//!
//! Lifeboat sets the pod's condition `Ready` to false. The kubelet writes its own value back every 10 s, so a withdrawal
//! ends by itself if Lifeboat dies. A pod that is not Ready counts against its budget at once, and its eviction then takes
//! nothing more from that. So the budget is asked before, and watched until the pod has been evicted.
//!
//! It imports only `util`, `model` and `schedule`.

use crate::{
    model::{
        pod::{BudgetView, PodView},
        reads::{Answer, Answers},
        workload::{ReadyPod, WorkloadState},
    },
    schedule::Outlook,
    util::{
        is_newer,
        time::{Shift, SignedDuration, Timestamp, secs},
    },
};

/// The first patch, and one more after the kubelet has undone it.
const MOST_PATCHES: u8 = 2;
/// A pod whose eviction keeps failing must not drop out of its Services at every try.
const MOST_RESTORATIONS: u8 = 2;

/// A pod that would be evicted now.
#[derive(Clone, Copy)]
pub struct Leaver<'a> {
    pub now: Timestamp,
    pub pod: &'a PodView,
    /// The policy's `withdrawFor`, or 0 where the machine cannot be counted on for that long.
    pub lasts: SignedDuration,
    /// The last moment at which it can be evicted with all its grace.
    pub must_stop_by: Option<Timestamp>,
    /// Its replacement is in service.
    pub is_replaced: bool,
    pub outlook_of: &'a dyn Fn(&str) -> Outlook,
    pub budget: Option<&'a BudgetView>,
    pub shares: BudgetShares,
    pub so_far: &'a Withdrawal,
}

/// What a leader remembers of one pod's withdrawal. A new leader begins without it, and goes by the pod's condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Withdrawal {
    pub stage: WithdrawalStage,
    /// How often the condition has been set to false since it was last restored.
    pub patches: u8,
    pub restorations: u8,
    /// A request failed for another reason than the budget.
    pub has_failed: bool,
    /// The version that the budget had before the first of those patches.
    pub budget_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum WithdrawalStage {
    #[default]
    InService,
    /// The patch was answered at this time, and gave the pod this version.
    Withdrawn {
        since: Timestamp,
        version: String,
    },
    Restoring,
}

/// The pods that have a share of what a budget allows, because they are withdrawn or a request for that is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BudgetShares {
    pub itself: bool,
    pub others: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WithdrawalStep {
    Evict,
    /// A read or the restoring of its condition has to come back first.
    Pending,
    /// Other withdrawn pods have all that its budget allows.
    AwaitBudget,
    /// Ask by a dry-run eviction, and then set its condition to false.
    Withdraw,
    /// It is withdrawn, and is evicted at this time.
    Wait(Timestamp),
    Restore,
}

/// The step, and the time at which to ask again if nothing changes before.
pub fn next_step(leaver: &Leaver, answers: &Answers) -> (WithdrawalStep, Option<Timestamp>) {
    let Leaver { now, pod, so_far, must_stop_by, .. } = *leaver;
    if leaver.lasts.is_zero() || so_far.has_failed || must_stop_by.is_some_and(|at| now >= at) {
        return (WithdrawalStep::Evict, None);
    }
    let is_undone = |version: &str| pod.ready && pod.withdrawn_at.is_none() && is_newer(&pod.version, version);
    match (&so_far.stage, pod.withdrawn_at) {
        (WithdrawalStage::Restoring, _) => (WithdrawalStep::Pending, must_stop_by),
        (WithdrawalStage::Withdrawn { since, version }, _) if !is_undone(version) => follow(leaver, *since),
        // An earlier leader did it. The condition has whole seconds.
        (WithdrawalStage::InService, Some(at)) if so_far.restorations == 0 && at <= now => {
            follow(leaver, at.plus(secs(1)))
        }
        _ if so_far.patches >= MOST_PATCHES || so_far.restorations >= MOST_RESTORATIONS => {
            (WithdrawalStep::Evict, None)
        }
        _ => begin(leaver, answers),
    }
}

/// Whether the pod is of the kind that is withdrawn. A `preStop` hook keeps it serving already, and with a readiness gate
/// the kubelet would undo the patch at once.
pub fn suits(pod: &PodView) -> bool {
    let is_a_replica = pod.controller.as_ref().is_some_and(|owner| owner.kind == "ReplicaSet");
    is_a_replica && pod.ready && !pod.has_pre_stop && !pod.has_gate
}

fn begin(leaver: &Leaver, answers: &Answers) -> (WithdrawalStep, Option<Timestamp>) {
    let last_start = leaver.must_stop_by.map(|at| at.minus(leaver.lasts));
    if !suits(leaver.pod) || last_start.is_some_and(|at| leaver.now >= at) {
        return (WithdrawalStep::Evict, None);
    }
    // The dry run cannot know of a pod that was withdrawn a moment ago.
    let BudgetShares { itself, others } = leaver.shares;
    let is_spent = |budget: &BudgetView| !itself && others >= usize::try_from(budget.allowed).unwrap_or(0).max(1);
    match would_help(leaver, answers) {
        Answer::Known(true) if leaver.budget.is_some_and(is_spent) => (WithdrawalStep::AwaitBudget, last_start),
        Answer::Known(true) => (WithdrawalStep::Withdraw, last_start),
        Answer::NotYet => (WithdrawalStep::Pending, last_start),
        Answer::Known(false) | Answer::Failed(_) => (WithdrawalStep::Evict, None),
    }
}

/// Whether its Services would send the pod's requests to another pod.
fn would_help(leaver: &Leaver, answers: &Answers) -> Answer<bool> {
    let pod = leaver.pod;
    let services: Vec<_> = match answers.services(pod.namespace.clone()) {
        Answer::Known(services) => services.iter().filter(|it| pod.follows_readiness_in(it)).collect(),
        unknown => return unknown.map(|_| false),
    };
    let Some(key) = pod.replicator().or(pod.service_workload()).filter(|_| !services.is_empty()) else {
        return Answer::Known(false);
    };
    // A Service that tells the workload's pods apart may have no other, and a leader hands over only at SIGTERM.
    let selects_its_peers = |workload: &WorkloadState| {
        services.iter().flat_map(|it| it.selector.keys()).all(|key| !workload.varying_labels.contains(key))
    };
    match answers.workload(key) {
        answer if leaver.is_replaced => Answer::Known(answer.known().is_none_or(selects_its_peers)),
        answer => answer.map(|workload| selects_its_peers(workload) && has_a_peer(leaver, workload)),
    }
}

/// If all its peers went meanwhile, the wait would only lengthen the outage. A budget keeps some of them wherever they are.
fn has_a_peer(leaver: &Leaver, workload: &WorkloadState) -> bool {
    let is_kept = leaver.budget.is_some_and(|budget| budget.desired_healthy > 0);
    let stays = |peer: &ReadyPod| {
        !peer.is_leaving && peer.node != leaver.pod.node && (leaver.outlook_of)(&peer.node).keeps_serving()
    };
    workload.ready.iter().any(|peer| peer.name != leaver.pod.name && (is_kept || stays(peer)))
}

fn follow(leaver: &Leaver, since: Timestamp) -> (WithdrawalStep, Option<Timestamp>) {
    let until = since.plus(leaver.lasts).min(leaver.must_stop_by.unwrap_or(Timestamp::MAX));
    let is_over = leaver.now >= until;
    let is_unsafe = |budget: &BudgetView| match leaver.so_far.budget_version.as_ref() == Some(&budget.version) {
        // Its controller is down. The budget would allow as much after this eviction as it did before.
        true => is_over,
        // Another pod has gone since the dry run.
        false => budget.current_healthy < budget.desired_healthy,
    };
    match leaver.budget.is_some_and(is_unsafe) && leaver.so_far.patches > 0 {
        true => (WithdrawalStep::Restore, leaver.must_stop_by),
        false if is_over => (WithdrawalStep::Evict, None),
        false => (WithdrawalStep::Wait(until), Some(until)),
    }
}
