//! The answer to one eviction.

use super::{held::HeldPod, site::Site};
use crate::{
    model::{
        node::NodeView,
        pod::{BudgetView, GuardMark, PodView},
        reads::{Answer, Answers, PodQuery},
        workload::{Obstacle, ReadyPod},
    },
    policy::{Action, Policy},
    replace::{self, Next, QuotaLoans, Tries},
    schedule::Outlook,
    util::{
        text,
        time::{Shift, Timestamp, to_second},
    },
    withdraw::{self, BudgetShares, Withdrawal, WithdrawalStep},
};

/// A workload with this many Ready pods does not lose them all to evictions that are reviewed at one moment.
const MANY_PEERS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Eviction {
    pub namespace: String,
    pub name: String,
    /// The UID that the caller made a precondition.
    pub uid: Option<String>,
    pub user: String,
    pub grace: Option<i64>,
    pub is_dry_run: bool,
    pub is_lifeboats: bool,
}

/// An eviction, with what a replica's cache says of the cluster.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    pub eviction: &'a Eviction,
    /// The last leader that was heard of replaces the pods that the guard holds.
    pub leader_guards: bool,
    pub is_paused: bool,
    /// This review has already marked the pod as passing, or has tried to.
    pub has_marked_it_passing: bool,
    /// The cluster has refused the mark of a hold.
    pub cannot_be_marked: bool,
    /// An eviction in the pod's namespace was held lately, so a full quota may soon have room again.
    pub may_have_loans: bool,
    /// The UID of the pod that had this name when the same caller was last refused, if that was lately.
    pub refused_uid: Option<&'a str>,
    /// By a node's name, unless the Node is gone.
    pub site_of: &'a dyn Fn(&str) -> Option<Site<'a>>,
    /// The budgets that cover a pod.
    pub budgets_of: &'a dyn Fn(&PodView) -> Vec<&'a BudgetView>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// With the reason.
    Allow(&'static str),
    /// The pod that the caller is trying again to evict has gone, and another has its name. With the message for them.
    Gone(String),
    /// One of the reads that were asked for has no answer.
    NeedsAnswer,
    /// The pod has to get this mark, and the eviction is then judged again.
    MarkAsPassing(GuardMark),
    Hold {
        /// The caller is refused with this message. With none, it is told that the eviction succeeded.
        refusal: Option<String>,
        /// The pod has to get this mark first, unless it has one.
        mark: Option<GuardMark>,
    },
}

pub fn judge(case: &Case, answers: &Answers) -> Verdict {
    hold(case, answers).unwrap_or_else(|other| other)
}

/// The verdict that holds the eviction. Any other comes as the error, so that `?` can end the search.
fn hold(case: &Case, answers: &Answers) -> Result<Verdict, Verdict> {
    let Case { now, policy, eviction, .. } = *case;
    allow_if_any([
        (eviction.is_lifeboats, "it is Lifeboat's own"),
        // A dry run that is refused would be repeated for ever, since it leads to no replacement.
        (eviction.is_dry_run, "it is a dry run"),
        (eviction.grace == Some(0), "the caller wants the pod gone at once"),
        (!case.leader_guards, "no leader could replace the pod"),
        (case.is_paused, "Lifeboat is paused"),
    ])?;
    let pod = answered(answers.pod((eviction.namespace.clone(), eviction.name.clone())))?.as_deref();
    let pod = pod.filter(|pod| eviction.uid.as_ref().is_none_or(|uid| *uid == pod.uid));
    let pod = pod.ok_or(Verdict::Allow("the pod is gone"))?;
    spare_a_successor(case, pod, answers)?;
    let cached = (case.site_of)(&pod.node).filter(|site| !site.leaves_no_time(policy, now));
    let cached = cached.ok_or(Verdict::Allow("its node is dead, or goes too soon to wait"))?;
    let settings = cached.settings(policy);
    let budgets = (case.budgets_of)(pod);
    let asks_to_finish = pod.is_working() && policy.pod_settings(pod).finish_first.is_some_and(|it| it.is_positive());
    let can_never_open = |budget: &&BudgetView| budget.desired_healthy > budget.expected;
    allow_if_any([
        (pod.termination.is_some() || !(pod.ready || asks_to_finish), "the pod does not serve"),
        (settings.action == Action::Ignore, "the guard does not cover its node"),
        (
            !(pod.can_be_detached || asks_to_finish || withdraw::suits(pod)),
            "its workload cannot start a replacement first",
        ),
        (
            budgets.len() > 1 || budgets.iter().any(can_never_open),
            "its budgets would refuse the eviction even after a replacement",
        ),
    ])?;

    // A drain's first evictions can overtake the watch on its cordon, so a Node that seems to stay is read afresh.
    let seems_to_stay = cached.outlook(policy, now).stays();
    let fresh: Option<&NodeView> =
        if seems_to_stay { answered(answers.node(pod.node.clone()))?.as_deref() } else { None };
    let site = Site { node: fresh.unwrap_or(cached.node), ..cached };
    let stays = site.outlook(policy, now).stays();
    let earlier = pod.guarded.clone().filter(|mark| !mark.passing);
    let (by, grace) = (text::line(&eviction.user, 256), eviction.grace.filter(|grace| *grace > 0));
    let mark = earlier.clone().unwrap_or(GuardMark { since: now, by, grace, promised: stays, ..GuardMark::default() });
    let last_moment = site.last_moment(pod, &mark, policy, now);
    let until = site.times_out_at(pod, &mark, policy, now).min(last_moment.unwrap_or(Timestamp::MAX));
    allow_if_any([
        (last_moment.is_some_and(|at| now >= at), "the pod needs all the time that its machine has left"),
        (mark.gave_up_at.is_some() || now >= until, "the guard has given up on the pod"),
        // Such a caller takes a refusal to mean that the pod stays, so the pod must not move.
        (stays && earlier.is_none() && budgets.iter().any(|it| it.allowed == 0), "its budget refuses it anyway"),
    ])?;

    let outlook_of = |name: &str| match (case.site_of)(name) {
        _ if name == pod.node => site.outlook(policy, now),
        Some(other) => other.outlook(policy, now),
        None => Outlook::Urgent,
    };
    let held = HeldPod {
        now,
        policy,
        pod,
        mark: &mark,
        site: Some(&site),
        is_paused: false,
        has_drain: false,
        budget: budgets.first().copied(),
        cannot_evict: None,
        outlook_of: &outlook_of,
        tries: &Tries::default(),
        loans: &|_| QuotaLoans { is_any_out: case.may_have_loans, ..QuotaLoans::default() },
        withdrawal: &Withdrawal::default(),
        shares: BudgetShares::default(),
    };
    let purpose = match site.finishes_by(pod, &mark, policy, now) {
        Some(until) => Purpose::Finish(until),
        None if earlier.is_none() && pod.detached_at.is_none() => choose(case, &held, &site, seems_to_stay, answers)?,
        None if pod.detached_at.is_none() && (mark.only_withdraws || pod.withdrawn_at.is_some()) => Purpose::Withdraw,
        None if pod.can_be_detached => Purpose::Replace("its replacement is not in service yet".to_owned()),
        None => return Err(Verdict::Allow("the pod has had its time to finish")),
    };
    if case.cannot_be_marked && !stays && matches!(purpose, Purpose::Replace(_)) {
        keep_the_last_pod(&held, &site, until, answers)?;
    }
    let mark =
        earlier.is_none().then(|| GuardMark { only_withdraws: matches!(purpose, Purpose::Withdraw), ..mark.clone() });
    // On a node that stays, a caller such as the descheduler takes a refusal to mean that it should try another pod.
    Ok(Verdict::Hold { refusal: (!stays).then(|| purpose.explain(pod, until)), mark })
}

/// Ends the tries of a caller who names no UID, before they take the replacement of the pod that they meant.
fn spare_a_successor(case: &Case, pod: &PodView, answers: &Answers) -> Result<(), Verdict> {
    if case.eviction.uid.is_some() || case.refused_uid.is_none_or(|uid| uid == pod.uid) {
        return Ok(());
    }
    // The caller may have gone on to drain the new pod's node, and the watch may not show its cordon yet.
    if let Some(cached) = (case.site_of)(&pod.node) {
        let stays = |node| Site { node, ..cached.clone() }.outlook(case.policy, case.now).stays();
        if !stays(cached.node) || !answered(answers.node(pod.node.clone()))?.as_deref().is_none_or(stays) {
            return Ok(());
        }
    }
    Err(Verdict::Gone(format!(
        "the pod {}/{} whose eviction was refused has gone, and a new pod has its name. To evict that one too, ask again",
        pod.namespace, pod.name
    )))
}

/// What an eviction is held for.
enum Purpose {
    /// With the end of the pod's time for its work.
    Finish(Timestamp),
    /// With the reason why the pod needs a replacement.
    Replace(String),
    Withdraw,
}

impl Purpose {
    /// For the caller. `until` is when the guard lets go at the latest.
    fn explain(&self, pod: &PodView, until: Timestamp) -> String {
        let (pod, until) = (format!("{}/{}", pod.namespace, pod.name), to_second(until));
        match self {
            Self::Finish(at) => format!(
                "Lifeboat lets pod {pod} finish its work first, as finishFirst asks. It waits until the pod ends by itself, \
                 or until {}",
                to_second(*at)
            ),
            Self::Replace(why) => format!(
                "Lifeboat is replacing pod {pod} first, because {why}. It evicts the pod itself once the replacement is \
                 Ready, and lets evictions through from {until} if that takes longer"
            ),
            Self::Withdraw => format!(
                "Lifeboat is taking pod {pod} out of its Services first, so that no request fails. It evicts the pod itself \
                 a few seconds later, or as soon as its disruption budget allows"
            ),
        }
    }
}

/// For a pod whose eviction is not held yet.
fn choose(
    case: &Case,
    held: &HeldPod,
    site: &Site,
    seems_to_stay: bool,
    answers: &Answers,
) -> Result<Purpose, Verdict> {
    let otherwise = match why_replace_first(case, held, site, seems_to_stay, answers) {
        Ok(why) => return Ok(Purpose::Replace(why)),
        Err(verdict @ (Verdict::Allow(_) | Verdict::MarkAsPassing(_))) => verdict,
        Err(verdict) => return Err(verdict),
    };
    // A budget that is shut refuses the eviction without the guard's help.
    let is_drained = !site.outlook(case.policy, case.now).stays();
    if !is_drained || !held.is_covered() || held.budget.is_some_and(|budget| budget.allowed == 0) {
        return Err(otherwise);
    }
    match withdraw::next_step(&held.leaver(site, false), answers).0 {
        WithdrawalStep::Withdraw => Ok(Purpose::Withdraw),
        WithdrawalStep::Pending => Err(Verdict::NeedsAnswer),
        WithdrawalStep::Evict | WithdrawalStep::AwaitBudget | WithdrawalStep::Wait(_) | WithdrawalStep::Restore => {
            Err(otherwise)
        }
    }
}

fn why_replace_first(
    case: &Case,
    held: &HeldPod,
    site: &Site,
    seems_to_stay: bool,
    answers: &Answers,
) -> Result<String, Verdict> {
    const IS_LAST: &str = "its workload has no other Ready pod that is staying";
    match (replace::next_step(&held.attempt(site), answers), held.budget.filter(|budget| budget.never_opens())) {
        (Next::Reading { .. }, _) => Err(Verdict::NeedsAnswer),
        (Next::Cannot(obstacle), _) => Err(Verdict::Allow(Obstacle::describe(obstacle))),
        (Next::NotNeeded, _) if seems_to_stay && may_be_counted_on(held, answers) => {
            make_sure_of_a_peer(case, held, answers).map(|()| IS_LAST.to_owned())
        }
        (Next::NotNeeded | Next::Unwanted | Next::Replaced(_), _) => Err(HAS_PEER),
        (Next::Send(..) | Next::Wait(..), Some(budget)) => {
            Ok(format!("budget {} has no replica to spare", budget.name))
        }
        (Next::Send(..) | Next::Wait(..), None) => Ok(IS_LAST.to_owned()),
    }
}

/// What refuses the mark may refuse new pods too, and then the eviction would be for good. With no mark to say when the
/// hold began, its time is counted from the node's cordon.
fn keep_the_last_pod(held: &HeldPod, site: &Site, until: Timestamp, answers: &Answers) -> Result<(), Verdict> {
    let (pod, timeout) = (held.pod, site.settings(held.policy).guard_timeout);
    let until = until.min(site.drained_since.unwrap_or(held.now).plus(timeout));
    let admission = (held.now < until).then(|| replace::admission_in_place_of(pod, answers)).flatten();
    let Some(why) = admission.map(answered).transpose()?.and_then(|it| it.refusal.as_ref()) else { return Ok(()) };
    let refusal = format!(
        "Lifeboat keeps pod {}/{} until {}, because a new pod in its place would be refused: {}",
        pod.namespace,
        pod.name,
        to_second(until),
        text::line(why, 400)
    );
    Err(Verdict::Hold { refusal: Some(refusal), mark: None })
}

const HAS_PEER: Verdict = Verdict::Allow("another pod of its workload stays Ready");

/// Whether the evictions of all its peers could be under review at this moment, with no budget to keep one of them.
fn may_be_counted_on(held: &HeldPod, answers: &Answers) -> bool {
    let workload = replace::workload_of(held.pod, answers).known().flatten();
    held.budget.is_none_or(|budget| budget.desired_healthy < 1)
        && workload.is_some_and(|it| !it.wants_no_pods() && it.ready_count() < MANY_PEERS)
}

/// Each of two reviews could count on the other's pod, even on different replicas of Lifeboat. So each marks its own pod
/// first, and only then looks for a peer without a mark. The one that marks last is sure to see the other's.
fn make_sure_of_a_peer(case: &Case, held: &HeldPod, answers: &Answers) -> Result<(), Verdict> {
    if !case.has_marked_it_passing {
        return Err(Verdict::MarkAsPassing(GuardMark { passing: true, promised: false, ..held.mark.clone() }));
    }
    let stays = |it: &ReadyPod| it.name != held.pod.name && !it.is_leaving && (held.outlook_of)(&it.node).stays();
    if answered(answers.ready_pods(PodQuery::like(held.pod)))?.iter().any(stays) { Err(HAS_PEER) } else { Ok(()) }
}

fn answered<T>(answer: Answer<T>) -> Result<T, Verdict> {
    answer.known().ok_or(Verdict::NeedsAnswer)
}

fn allow_if_any<const N: usize>(reasons: [(bool, &'static str); N]) -> Result<(), Verdict> {
    reasons.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, reason)| Err(Verdict::Allow(reason)))
}
