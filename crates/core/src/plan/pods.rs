//! The drain rules, pod by pod, for a machine that may be running.

use std::time::Duration;

use super::{
    decision::ActiveDrain,
    late_pods,
    ordering::{Behind, Rank, Remaining},
    overrides,
    planner::{Need, Planner, known},
    pod_plan::{Decision, FailedStep, PodPlan, PodStep, Refusal, Replacement},
    replacing, running_work, withdrawing,
};
use crate::{
    model::{
        notice::Cause,
        pod::{BudgetView, PodView, Termination},
        reads::Read,
        reason::Reason,
        workload::{Obstacle, Size, WorkloadRef, WorkloadState},
    },
    replace::{self, Next, PodChange, Waits},
    schedule::recovery,
    util::time::{Shift, SignedDuration, secs},
};

/// How often a refused eviction is tried again when no budget changes.
const RETRY_REFUSED: SignedDuration = secs(5);
/// How long a finalizer's controller gets before the pod counts as stuck.
const FINALIZER_PATIENCE: SignedDuration = secs(10);
/// How long after its grace a kubelet may take to kill and remove a pod before the pod counts as stuck.
const KILL_PATIENCE: SignedDuration = secs(60);

/// What holds for all the pods of the node.
#[derive(Clone, Copy)]
pub(super) struct PodRules {
    pub mobility: Mobility,
    /// Until this is true, steps are only queued.
    pub may_send: bool,
    pub has_turn: bool,
}

/// Which pods may be asked to leave a machine that is not proven off.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mobility {
    /// All of them: the kubelet answers, or the machine is going anyway.
    KubeletAnswers,
    /// The kubelet is silent, so only the pods that can safely run twice.
    MoveOnlySafePods,
    /// Kubernetes has not given the node up yet, or the brake is on.
    MoveNothing,
}

pub(super) fn decide(p: &Planner, drain: &ActiveDrain, rules: PodRules) -> Vec<PodPlan> {
    let s = p.inputs;
    // With nowhere else to run, Lifeboat has to start again on this node, or nobody would uncordon it.
    let stays = |pod: &PodView| pod.stays() || (s.fleet.returns_to_only_node && s.is_own_pod(pod));
    let leaving = s.pods.unwrap_or_default().iter().filter(|pod| !stays(pod));
    let mut leaving: Vec<_> = leaving.map(|pod| (Rank::of(pod, s, drain), pod)).collect();
    leaving.sort_by_key(|(rank, _)| *rank);
    let (mut remaining, mut plans) = (Remaining::default(), Vec::new());
    for (rank, pod) in leaving {
        let drain = &*drain.for_pod(pod, s.policy);
        let is_behind_others = match remaining.ahead_of(pod, rank) {
            Behind::Nothing => false,
            // Nobody asked for this wait, so another tenant's shut budget must not cost the pod any of its grace.
            Behind::LowerClass => !p.reached(drain.last_moment_with_full_grace(pod.grace)),
            Behind::LowerOrder => true,
        };
        let mut decider = Decider { p, drain, rules, pod, blocked_by: None, replacement: Replacement::None };
        let decision = match decider.decide(is_behind_others) {
            Decision::Send(_) if !rules.may_send => Decision::Queued,
            decision => decision,
        };
        // Nobody waits for a pod that will never leave.
        if !matches!(decision, Decision::Stuck(_) | Decision::NeedsFence(_)) {
            remaining.add(pod, rank);
        }
        let Decider { blocked_by, replacement, .. } = decider;
        plans.push(PodPlan { uid: pod.uid.clone(), decision, blocked_by, replacement });
    }
    plans
}

/// The decision for a pod that has had its last delete, and is kept by finalizers alone.
pub(super) fn finalizer_hold(p: &Planner, pod: &PodView) -> Option<Decision> {
    let termination = pod.termination.filter(|termination| termination.grace == 0 && !pod.finalizers.is_empty())?;
    let reason = Reason::HeldByFinalizer { names: pod.finalizers.join(", ") };
    let ended_at = pod.ended_at().max(p.inputs.status.proof.as_ref().map(|proof| proof.at));
    let since = ended_at.map_or(termination.asked_at, |at| at.max(termination.asked_at));
    Some(if p.reached(since.plus(FINALIZER_PATIENCE)) { Decision::Stuck(reason) } else { Decision::Wait(reason) })
}

struct Decider<'a> {
    p: &'a Planner<'a>,
    drain: &'a ActiveDrain,
    rules: PodRules,
    pod: &'a PodView,
    blocked_by: Option<String>,
    replacement: Replacement,
}

impl Decider<'_> {
    fn decide(&mut self, is_behind_others: bool) -> Decision {
        let Self { p, drain, pod, .. } = *self;
        let s = p.inputs;
        if let Some(termination) = pod.termination {
            return finalizer_hold(p, pod).unwrap_or_else(|| self.stopping(termination));
        }
        if let Some(decision) = late_pods::hold_back(p, drain, pod).or_else(|| self.kept_without_proof()) {
            return decision;
        }
        if let Some(decision) = running_work::keep_for_waking(p, drain, pod) {
            return decision;
        }
        let to_finish = running_work::time_to_finish(p, drain, pod);
        let finishing = to_finish.map(|time| Decision::Wait(Reason::MayFinish { until: time.until }));
        let is_replaced_meanwhile =
            pod.detached_at.is_some() || (pod.can_be_detached && to_finish.is_some_and(|time| time.is_cut));
        let by_default = || running_work::leave_to_finish(p, drain, pod, self.rules.has_turn);
        if let Some(decision) = finishing.clone().filter(|_| !is_replaced_meanwhile).or_else(by_default) {
            return decision;
        }
        withdrawing::prepare(p, drain, pod);
        let grace = drain.grace(pod.grace);
        let budgets: Vec<_> = s.budgets.iter().filter(|budget| budget.covers(pod)).collect();
        let failed = s.failed_steps.get(&pod.uid);
        let annotation = pod.do_not_disrupt.filter(|_| !drain.machine_is_going_down);
        let annotation = annotation.filter(|_| !p.reached(pod.do_not_disrupt_until));
        let next = match annotation {
            Some(_) if pod.detached_at.is_none() => Next::NotNeeded,
            _ => replacing::next_step(p, drain, pod, &budgets),
        };
        let is_unwanted = next == Next::Unwanted;
        let annotation = annotation.filter(|_| !is_unwanted);
        let for_its_replacement = self.heed(next);
        self.blocked_by = annotation.map(|key| format!("annotation {key}")).or(blocker(failed, &budgets));
        // Its ReplicaSet would have deleted it whatever its budget says, had Lifeboat not detached it.
        if is_unwanted && self.blocked_by.is_some() {
            return p.send(pod, PodStep::Delete { grace });
        }
        let last_safe_moment = drain.last_safe_moment(pod.grace);
        if p.reached(last_safe_moment) {
            // A detached pod's budget may have opened since the refusal.
            let ask_first = annotation.is_none() && (self.blocked_by.is_none() || pod.detached_at.is_some());
            return p.send(pod, PodStep::Override { grace, ask_first });
        }
        if let Some(by) = annotation.and(self.blocked_by.clone()) {
            let until = last_safe_moment.into_iter().chain(pod.do_not_disrupt_until).min();
            return Decision::Wait(Reason::HeldByAnnotation { by, until });
        }
        if let Some(decision) = for_its_replacement.or(finishing) {
            return decision;
        }
        // No pod of its workload can run until the machine is back, so an early eviction would only lengthen the outage.
        let is_tied = matches!(self.replacement, Replacement::Impossible(Obstacle::TiedToNode, _));
        let has_fixed_end = drain.deadline.is_some() && drain.cause != Cause::Manual && !s.has_hook();
        if let Some(until) = drain.last_moment_with_full_grace(pod.grace).filter(|_| is_tied && has_fixed_end)
            && !p.reached(until)
        {
            return Decision::Wait(Reason::NowhereElseToRun { until });
        }
        if is_behind_others && !is_unwanted {
            return Decision::Wait(Reason::AfterOtherPods);
        }
        if let Some(decision) = self.keep_last_replica() {
            return decision;
        }
        if let Some((failed, by)) = failed.zip(self.blocked_by.clone()) {
            p.need(Need::BudgetChanges);
            if matches!(failed.refusal, Refusal::Budget { .. } | Refusal::SeveralBudgets)
                && overrides::goes_ahead(p, drain, pod, &budgets)
            {
                return p.send(pod, PodStep::Override { grace, ask_first: false });
            }
            if !has_opened(failed, &budgets, pod) && !p.reached(failed.at.plus(RETRY_REFUSED)) {
                let until = last_safe_moment;
                return Decision::Wait(match failed.refusal {
                    Refusal::Admission(_) => Reason::HeldByAdmission { by, until },
                    _ => Reason::HeldByBudget { by, until },
                });
            }
        }
        let evict = || p.send(pod, PodStep::Evict { grace, budget: budgets.first().map(|budget| budget.name.clone()) });
        let is_replaced = self.replacement == Replacement::Ready;
        withdrawing::before_eviction(p, drain, pod, &budgets, is_replaced).unwrap_or_else(evict)
    }

    /// Notes where the pod's replacement stands. Returns what the pod does about it, unless it can be evicted.
    fn heed(&mut self, next: Next) -> Option<Decision> {
        let Self { p, pod, .. } = *self;
        let impossible = |obstacle| Replacement::Impossible(obstacle, (p.inputs.tries_of)(pod).explain(obstacle));
        let (replacement, decision) = match next {
            Next::NotNeeded | Next::Unwanted => (Replacement::None, None),
            Next::Reading { what, has_failed: true } => {
                (Replacement::None, Some(Decision::Wait(Reason::ReadFailed { what })))
            }
            // A read in the middle of an attempt does not end the pod's wait.
            Next::Reading { .. } if (p.inputs.tries_of)(pod).since.is_some() => {
                (Replacement::Underway, Some(Decision::Queued))
            }
            Next::Reading { .. } => (Replacement::None, Some(Decision::Queued)),
            Next::Cannot(obstacle) => (impossible(obstacle), None),
            Next::Replaced(again_at) => {
                p.reached(again_at);
                (Replacement::Ready, None)
            }
            Next::Send(change, again_at) => {
                p.reached(again_at);
                let replacement = if let PodChange::HandBack(obstacle) = change {
                    impossible(obstacle)
                } else {
                    Replacement::Underway
                };
                (replacement, Some(Decision::Send(PodStep::Change(change))))
            }
            Next::Wait(waits, again_at) => {
                p.reached(again_at);
                let (replacement, reason) = match waits {
                    Waits::ForBalancers(until) => (Replacement::Ready, Reason::AwaitingBalancers { until }),
                    Waits::ForItsPeers => (Replacement::Underway, Reason::LastReadyReplica),
                    Waits::ForQuota => {
                        (Replacement::AwaitsQuota, Reason::AwaitingReplacement { waits_for: waits.cause() })
                    }
                    Waits::ForReplacement(waits_for) => {
                        (Replacement::Underway, Reason::AwaitingReplacement { waits_for })
                    }
                };
                (replacement, Some(Decision::Wait(reason)))
            }
        };
        self.replacement = replacement;
        decision
    }

    fn stopping(&self, termination: Termination) -> Decision {
        let s = self.p.inputs;
        if s.is_lost_to_kubernetes() {
            return Decision::NeedsFence(Reason::KubeletSilent);
        }
        // The kubelet's last delete sets the grace to 0, while the time stays that of the first request.
        let first_grace = || {
            let entry = s.status.pods.iter().find(|entry| entry.uid == self.pod.uid);
            entry.and_then(|entry| entry.grace_given).unwrap_or(self.pod.grace)
        };
        let grace = if termination.grace == 0 { first_grace() } else { termination.grace };
        let grace_ended = termination.asked_at.plus(secs(grace));
        // A kubelet that was late to stop the pod still gets its time to remove it.
        let ended = self.pod.ended_at().map_or(grace_ended, |at| at.max(grace_ended));
        if !self.p.reached(ended.plus(KILL_PATIENCE)) {
            return Decision::Stopping;
        }
        Decision::Stuck(Reason::NotRemoved { grace_ended })
    }

    /// Why a pod must stay on a silent node, if it must.
    fn kept_without_proof(&self) -> Option<Decision> {
        let Self { p, pod, .. } = *self;
        match self.rules.mobility {
            Mobility::KubeletAnswers => return None,
            Mobility::MoveNothing => return Some(Decision::Wait(Reason::NodeSilent)),
            Mobility::MoveOnlySafePods => {}
        }
        let stays = |and| Some(Decision::NeedsFence(Reason::NoProof { and }));
        match p.inputs.policy.pod_settings(pod).move_without_proof {
            Some(true) => return None,
            Some(false) => return stays("it opted out of moving without proof"),
            None if pod.outwaits_unreachable => return stays("it tolerates an unreachable node for over 300 s"),
            None if !pod.can_be_detached => return stays("it must not run twice"),
            None => {}
        }
        // A rolling update runs an old and a new pod side by side, so the workload's authors accept that.
        let may_overlap =
            |it: &WorkloadState| matches!(it.size, Size::Replicas(_)) && it.obstacle != Some(Obstacle::Recreate);
        match (replacing::replicator(p, pod), known(replace::has_single_writer(pod, &p.answers), "its volume claim")) {
            (_, Ok(true)) => stays("it has a single-writer volume"),
            (Err(waiting), _) | (_, Err(waiting)) => Some(waiting),
            (Ok(Some(workload)), _) if may_overlap(workload) => None,
            _ => stays("it is not part of a rolling-update Deployment"),
        }
    }

    /// Holds the last Ready pod of a workload with several replicas, in a drain that takes turns.
    fn keep_last_replica(&self) -> Option<Decision> {
        let Self { p, pod, .. } = *self;
        let s = p.inputs;
        let can_wait = self.rules.has_turn && !self.drain.machine_is_going_down && !s.has_hook();
        let is_serving = pod.ready && pod.detached_at.is_none() && !s.is_unresponsive();
        let key = pod.service_workload().filter(|_| can_wait && is_serving && !s.fleet.returns_to_only_node)?;
        let serves = |node: &str| s.keeps_serving(node);
        // A Deployment has been read already, which saves a second read in the usual case.
        let deployment = pod.is_owned_by("Deployment").then(|| replacing::replicator(p, pod).ok().flatten()).flatten();
        if deployment.is_some_and(|it| it.is_ready_on(serves) || matches!(it.size, Size::Replicas(..2))) {
            return None;
        }
        p.answers.refresh_every(Read::Workload(key.clone()), Duration::from_secs(1));
        let workload = match known(p.answers.workload(key.clone()), "its workload") {
            Ok(workload) => workload,
            Err(waiting) => return Some(waiting),
        };
        let expected = workload.replicas().is_none().then(|| expected_size(p, &key, workload)).flatten();
        let kept = recovery::pod_to_keep(workload, expected, serves, s.turn_of);
        (kept == Some(&pod.name)).then_some(Decision::Wait(Reason::LastReadyReplica))
    }
}

/// For a workload whose size cannot be read: how many pods were Ready when the turn began. It is `None` once the owner
/// has had its time to make another pod and has made none, since it may have been deleted or scaled down.
fn expected_size(p: &Planner, key: &WorkloadRef, workload: &WorkloadState) -> Option<usize> {
    let (status, label) = (p.inputs.status, key.label());
    let turn = status.turn.as_ref()?;
    let ready_before = turn.workloads.iter().find(|it| it.key() == *key)?.ready_before?;
    let own = || status.pods.iter().filter(|it| it.namespace == key.namespace && it.workload.as_ref() == Some(&label));
    let is_one_stopping = own().any(|it| it.asked_at.is_some() && it.gone_at.is_none());
    let last_left_at = own().filter_map(|it| it.gone_at).max().unwrap_or(turn.taken_at);
    let may_make_another =
        is_one_stopping || !workload.unready.is_empty() || !p.reached(last_left_at.plus(recovery::OWNER_PATIENCE));
    usize::try_from(ready_before).ok().filter(|_| may_make_another)
}

/// What refused the pod's eviction, in words for the record.
fn blocker(failed: Option<&FailedStep>, budgets: &[&BudgetView]) -> Option<String> {
    let names = || budgets.iter().map(|budget| budget.name.as_str()).collect::<Vec<_>>().join(" and ");
    match &failed?.refusal {
        Refusal::Budget { .. } | Refusal::SeveralBudgets if budgets.is_empty() => Some("a budget".to_owned()),
        Refusal::Budget { .. } => Some(format!("budget {}", names())),
        Refusal::SeveralBudgets => Some(format!("budgets {}", names())),
        Refusal::Admission(message) => Some(format!("admission control ({message})")),
        Refusal::Failed(_) => None,
    }
}

/// Whether the budgets have changed since the refusal, so that an eviction may now go through.
fn has_opened(failed: &FailedStep, budgets: &[&BudgetView], pod: &PodView) -> bool {
    match (&failed.refusal, budgets) {
        // A pod that is not Ready can be evicted without using the allowance.
        (Refusal::Budget { version }, [budget]) => {
            version.as_ref() != Some(&budget.version) && (budget.allowed > 0 || !pod.ready)
        }
        (Refusal::Budget { version }, []) => version.is_some(),
        (Refusal::SeveralBudgets, [_]) => true,
        _ => false,
    }
}
