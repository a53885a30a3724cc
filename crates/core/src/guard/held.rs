//! What the leader does next for a pod that has the guard's mark.

use super::site::Site;
use crate::{
    model::{
        grace::Grace,
        pod::{BudgetView, GuardMark, PodView},
        reads::{Answer, Answers},
        workload::{Obstacle, Refuser},
    },
    policy::Policy,
    replace::{self, Attempt, Next, PodChange, QuotaLoans, Tries, Waits},
    schedule::Outlook,
    util::time::{Shift, SignedDuration, Timestamp, secs},
    withdraw::{self, BudgetShares, Leaver, Withdrawal, WithdrawalStep},
};

/// After the guard has given up on a pod, its evictions pass for this long. Cluster Autoscaler and others come back
/// only after some minutes, and must not meet a new attempt each time.
const LEFT_ALONE_FOR: SignedDuration = SignedDuration::from_hours(1);
/// An eviction that the guard has let through is over by then, one way or the other.
const PASSING_TAKES: SignedDuration = secs(10);
/// The review reads the Node afresh, so the leader may hear of a cordon this much later than of the pod's mark.
const CORDON_SEEN_WITHIN: SignedDuration = secs(10);
/// `kubectl drain` tries again after 5 s, and Cluster Autoscaler after 10 s.
const CALLER_RETURNS_WITHIN: SignedDuration = secs(15);

#[derive(Clone, Copy)]
pub struct HeldPod<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    pub pod: &'a PodView,
    pub mark: &'a GuardMark,
    /// It is `None` if the Node is gone.
    pub site: Option<&'a Site<'a>>,
    pub is_paused: bool,
    /// Lifeboat is draining the node too, and that drain moves the pod.
    pub has_drain: bool,
    pub budget: Option<&'a BudgetView>,
    /// Why the guard's own eviction of the pod was refused, if it was.
    pub cannot_evict: Option<&'a str>,
    pub outlook_of: &'a dyn Fn(&str) -> Outlook,
    pub tries: &'a Tries,
    pub loans: &'a dyn Fn(Timestamp) -> QuotaLoans,
    pub withdrawal: &'a Withdrawal,
    pub shares: BudgetShares,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GuardStep {
    /// Do nothing until the pod, its node or an answer changes.
    Wait,
    /// The same, for a pod that is left to finish its work until this time.
    LetFinish(Timestamp),
    Change(PodChange),
    /// Its eviction is to follow after so long.
    Withdraw(SignedDuration),
    /// Put the withdrawn pod back into its Services.
    Restore,
    Evict(Grace, WhyEvicted),
    /// With the new mark and the reason.
    GiveUp(GuardMark, String),
    HandBack,
    Unmark,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WhyEvicted {
    Replaced,
    NeedsNoReplacement,
    /// It needs none either, and has had its time to finish.
    HadItsTime,
    /// With the whole reason, in words.
    NotReplaced(Obstacle, String),
}

/// The step, and the time at which to ask again if nothing changes before.
pub fn next_step(held: &HeldPod, answers: &Answers) -> (GuardStep, Option<Timestamp>) {
    let HeldPod { now, policy, pod, mark, has_drain, .. } = *held;
    let is_ours_to_undo = pod.detached_at.is_some() && !has_drain;
    let kept_until = mark.gave_up_at.map(|at| at.plus(LEFT_ALONE_FOR));
    if let Some(until) = kept_until.or(mark.passing.then(|| mark.times_out_at(PASSING_TAKES, now))) {
        return match now < until {
            _ if is_ours_to_undo => (GuardStep::HandBack, None),
            true => (GuardStep::Wait, Some(until)),
            false => (GuardStep::Unmark, None),
        };
    }
    // An urgent node's drain begins within moments, and takes over a replacement that is under way.
    let Some(site) = held.site.filter(|site| !site.leaves_no_time(policy, now)) else {
        return (GuardStep::Unmark, None);
    };
    if held.is_paused {
        return (if is_ours_to_undo { GuardStep::HandBack } else { GuardStep::Unmark }, None);
    }
    let to_finish = policy.pod_settings(pod).finish_first.filter(|limit| limit.is_positive());
    // Nothing has been done yet that would have to be seen through.
    let can_be_dropped = (mark.only_withdraws || to_finish.is_some()) && pod.detached_at.is_none() && !mark.promised;
    let called_off_at =
        (can_be_dropped && (held.outlook_of)(&pod.node).stays()).then(|| mark.since.plus(CORDON_SEEN_WITHIN));
    if pod.finished || called_off_at.is_some_and(|at| now >= at) {
        return (if is_ours_to_undo { GuardStep::HandBack } else { GuardStep::Unmark }, None);
    }
    let finishes_by = site.finishes_by(pod, mark, policy, now).filter(|_| !has_drain);
    // A deadline that cuts its time short leaves none for a replacement afterwards.
    let is_cut = finishes_by < to_finish.map(|limit| mark.since.plus(limit));
    let (step, again_at) = match finishes_by {
        Some(until) if !is_cut && pod.detached_at.is_none() => (GuardStep::LetFinish(until), None),
        _ => move_it(held, site, answers),
    };
    let left_to_caller_until = to_finish.and_then(|limit| held.left_to_caller_until(limit, site));
    let (step, withdrawal_changes_at) = match (step, finishes_by) {
        (GuardStep::Evict(..) | GuardStep::GiveUp(..), Some(until)) => (GuardStep::LetFinish(until), None),
        (GuardStep::Evict(..), None) if left_to_caller_until.is_some() => (GuardStep::Wait, left_to_caller_until),
        (GuardStep::Evict(grace, WhyEvicted::NeedsNoReplacement), _) if to_finish.is_some() && pod.is_working() => {
            held.withdraw_before(grace, WhyEvicted::HadItsTime, site, answers)
        }
        (GuardStep::Evict(grace, why), _) => held.withdraw_before(grace, why, site, answers),
        (step, _) => (step, None),
    };
    (
        step,
        [again_at, withdrawal_changes_at, finishes_by, called_off_at]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .min(),
    )
}

/// Replaces the pod first where it needs that, and then evicts it.
fn move_it(held: &HeldPod, site: &Site, answers: &Answers) -> (GuardStep, Option<Timestamp>) {
    let HeldPod { now, policy, pod, mark, has_drain, .. } = *held;
    let timeout = site.settings(policy).guard_timeout;
    let (times_out_at, last_moment) =
        (site.times_out_at(pod, mark, policy, now), site.last_moment(pod, mark, policy, now));
    let too_slow = |cause: Option<String>| {
        let cause = held.cannot_evict.map(str::to_owned).or(cause).map(|it| format!(": {it}")).unwrap_or_default();
        held.give_up(format!("it was not replaced within {timeout:#}{cause}"))
    };
    let is_over = now >= times_out_at;
    if has_drain {
        return (if is_over { too_slow(None) } else { GuardStep::Wait }, Some(times_out_at));
    }
    // A caller that was told of a success does not come back, so the guard has to evict the pod itself in the end.
    let ends_at = last_moment.into_iter().chain(mark.promised.then_some(times_out_at)).min();
    let attempt = Attempt { ends_at, ..held.attempt(site) };
    let is_due = ends_at.is_some_and(|at| now >= at);
    let is_placed = || {
        let workload = replace::workload_of(pod, answers).known().flatten();
        workload.is_some_and(|workload| replace::is_replacement_placed(&attempt, workload))
    };
    let too_late = if last_moment.is_some_and(|at| now >= at) { Obstacle::OutOfTime } else { Obstacle::TimedOut };
    let is_budget_shut =
        !held.shares.itself && pod.withdrawn_at.is_none() && held.budget.is_some_and(|it| it.allowed == 0);
    let (step, again_at) = match replace::next_step(&attempt, answers) {
        // The budget would refuse the caller too. Their first try after it has opened begins another hold.
        Next::NotNeeded | Next::Cannot(_) if mark.only_withdraws && is_budget_shut && pod.detached_at.is_none() => {
            (if is_over { GuardStep::Unmark } else { GuardStep::Wait }, None)
        }
        Next::Unwanted => (held.give_up("its workload has been deleted or scaled to 0".to_owned()), None),
        // A new leader waits for its first answer even if the time is up, since the replacement may be Ready.
        Next::Reading { has_failed: false, .. } if !is_due => (GuardStep::Wait, None),
        _ if is_over && held.cannot_evict.is_some() => (too_slow(None), None),
        Next::Replaced(again_at) => (held.evict(WhyEvicted::Replaced), again_at),
        // Handing the pod back now would have its ReplicaSet remove a replacement that is Ready.
        Next::Wait(Waits::ForBalancers(_), _) if is_over || is_due => (held.evict(WhyEvicted::Replaced), None),
        Next::NotNeeded => (held.evict(WhyEvicted::NeedsNoReplacement), None),
        Next::Cannot(Obstacle::OutOfTime) => (held.go_without(too_late, answers), None),
        Next::Cannot(obstacle) => (held.go_without(obstacle, answers), None),
        Next::Send(change @ PodChange::HandBack(_), again_at) => (GuardStep::Change(change), again_at),
        _ if is_due || (is_over && is_placed()) => (held.go_without(too_late, answers), None),
        Next::Wait(waits, _) if is_over => (too_slow(waits.cause()), None),
        _ if is_over => (too_slow(None), None),
        // The guard is asked before the cluster's validating rules are, so those may not want the pod moved at all.
        Next::Send(change @ PodChange::Detach { .. }, again_at) => match answers.refusal_of_eviction(pod.key()) {
            Answer::Known(Some(refusal)) => (held.give_up(format!("admission control refuses it: {refusal}")), None),
            Answer::Known(None) | Answer::Failed(_) => (GuardStep::Change(change), again_at),
            Answer::NotYet => (GuardStep::Wait, None),
        },
        Next::Send(change, again_at) => (GuardStep::Change(change), again_at),
        Next::Wait(_, again_at) => (GuardStep::Wait, again_at),
        Next::Reading { .. } => (GuardStep::Wait, None),
    };
    (step, [again_at, ends_at, Some(times_out_at)].into_iter().flatten().filter(|at| *at > now).min())
}

impl<'a> HeldPod<'a> {
    pub(super) fn attempt(&self, site: &Site) -> Attempt<'a> {
        Attempt {
            now: self.now,
            pod: self.pod,
            is_serving: self.pod.ready,
            ruled_out_by: self.opts_out(site),
            shut_budget: self.budget.filter(|budget| budget.allowed == 0 || self.cannot_evict.is_some()),
            will_be_overridden: false,
            leaves_usable_room: self.mark.promised && (self.outlook_of)(&self.pod.node).stays(),
            has_replacement_here: false,
            outlook_of: self.outlook_of,
            has_deadline: &|_| false,
            balancer_delay: site.settings(self.policy).balancer_delay,
            timeout: None,
            holds_a_machine: false,
            ends_at: None,
            tries: self.tries,
            loans: self.loans,
        }
    }

    /// The pods of `kube-system` have to opt in.
    pub(super) fn opts_out(&self, site: &Site) -> Option<Obstacle> {
        let is_allowed = site.settings(self.policy).replace_first && self.is_covered();
        Obstacle::opting_out(self.pod, self.policy, is_allowed)
    }

    pub(super) fn is_covered(&self) -> bool {
        self.pod.namespace != "kube-system" || self.policy.pod_settings(self.pod).replace_first == Some(true)
    }

    pub(super) fn leaver(&self, site: &Site, is_replaced: bool) -> Leaver<'a> {
        Leaver {
            now: self.now,
            pod: self.pod,
            lasts: site.settings(self.policy).withdraw_for,
            must_stop_by: site.last_moment(self.pod, self.mark, self.policy, self.now),
            is_replaced,
            outlook_of: self.outlook_of,
            budget: self.budget,
            shares: self.shares,
            so_far: self.withdrawal,
        }
    }

    /// A caller that was refused tries again by name, and that passes once the pod has had its time. If the guard evicted
    /// the pod first, that try could reach a new pod of the same name.
    fn left_to_caller_until(&self, to_finish: SignedDuration, site: &Site) -> Option<Timestamp> {
        let Self { now, pod, mark, .. } = *self;
        let is_left = pod.replacement_reuses_name() && !(mark.promised || pod.can_be_detached || withdraw::suits(pod));
        let until = mark.times_out_at(to_finish, now).plus(CALLER_RETURNS_WITHIN);
        let until = site.last_moment(pod, mark, self.policy, now).map_or(until, |at| at.min(until));
        (is_left && now < until).then_some(until)
    }

    fn withdraw_before(
        &self,
        grace: Grace,
        why: WhyEvicted,
        site: &Site,
        answers: &Answers,
    ) -> (GuardStep, Option<Timestamp>) {
        let leaver = self.leaver(site, why == WhyEvicted::Replaced);
        let (step, again_at) = withdraw::next_step(&leaver, answers);
        let step = match step {
            WithdrawalStep::Evict => GuardStep::Evict(grace, why),
            WithdrawalStep::Withdraw => GuardStep::Withdraw(leaver.lasts),
            WithdrawalStep::Restore => GuardStep::Restore,
            WithdrawalStep::Pending | WithdrawalStep::AwaitBudget | WithdrawalStep::Wait(_) => GuardStep::Wait,
        };
        (step, again_at)
    }

    fn evict(&self, why: WhyEvicted) -> GuardStep {
        GuardStep::Evict(Grace::own(self.mark.grace.unwrap_or(self.pod.grace)), why)
    }

    /// The guard does at once what the caller would do at its next try, unless that cannot be undone or is refused.
    fn go_without(&self, obstacle: Obstacle, answers: &Answers) -> GuardStep {
        let workload = replace::workload_of(self.pod, answers).known().flatten();
        let is_for_good = workload.is_some_and(|it| it.refused_by == Some(Refuser::Admission));
        let why = self.tries.explain(obstacle);
        match self.cannot_evict {
            None if !is_for_good => self.evict(WhyEvicted::NotReplaced(obstacle, why)),
            _ => self.give_up(format!("it cannot be replaced first: {why}")),
        }
    }

    fn give_up(&self, why: String) -> GuardStep {
        GuardStep::GiveUp(GuardMark { gave_up_at: Some(self.now), ..self.mark.clone() }, why)
    }
}
