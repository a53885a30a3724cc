//! Runs the controller's own planner ahead of time, to say what it would do with each pod of one node.

use std::collections::HashMap;

use super::risk::{Risk, RiskKind};
use crate::{
    ledger::advice::FIX_FOR_A_BARE_POD,
    model::{
        marking::{self, MarkRequest},
        pod::{BudgetView, PodView},
        reason::Reason,
    },
    plan::{self, ActiveDrain, Decision, FailedStep, Inputs, Plan, PodPlan, PodStep, Refusal, Replacement},
    replace::PodChange,
    util::time::{Shift, SignedDuration, Timestamp},
};

#[derive(Clone, Debug, PartialEq)]
pub struct PodForecast {
    pub uid: String,
    /// What would be done, as a phrase that begins with "would".
    pub course: String,
    /// Only those that can be told from the pod alone.
    pub risks: Vec<Risk>,
    pub replacement: Replacement,
    /// When its replacement would be begun, which is after any time to finish.
    pub moves_at: Timestamp,
    /// When it would be asked to stop, even if no replacement were Ready.
    pub stays_until: Option<Timestamp>,
    /// The time that it or the policy asks for its work, if it would get all of that.
    pub time_to_finish: Option<SignedDuration>,
    /// A deadline would override its budget in the end.
    pub has_deadline: bool,
}

impl PodForecast {
    pub fn is_replaced_first(&self) -> bool {
        is_replaced_first(&self.replacement)
    }
}

fn is_replaced_first(replacement: &Replacement) -> bool {
    matches!(replacement, Replacement::AwaitsQuota | Replacement::Underway | Replacement::Ready)
}

/// Plans as if the node were cordoned, and the budgets had answered as their status suggests.
pub fn look_ahead(s: &Inputs) -> (Plan, Vec<PodForecast>) {
    let wanted = plan::plan(s).marks.wanted;
    let request = wanted.map(|wanted| MarkRequest { record: String::new(), receipts: String::new(), wanted });
    let node = s.node.map(|node| marking::with_marks(node, request.as_ref()));
    let pods: HashMap<_, _> = s.pods.unwrap_or_default().iter().map(|pod| (&pod.uid, pod)).collect();
    let failed_steps: HashMap<_, _> =
        pods.values().filter_map(|pod| Some((pod.uid.clone(), expected_refusal(pod, s.budgets, s.now)?))).collect();
    let s = Inputs { node: node.as_ref(), failed_steps: &failed_steps, tainted_at: Some(Timestamp::MIN), ..*s };
    let plan = plan::plan(&s);
    let afterwards = replacements_after_finishing(&s, &plan);
    let forecast = |planned: &PodPlan| {
        Some(forecast(&s, plan.active.as_ref()?, pods.get(&planned.uid)?, planned, afterwards.get(&planned.uid)))
    };
    let forecasts = plan.pods.iter().filter_map(forecast).collect();
    (plan, forecasts)
}

/// For each pod that is left to finish with no replacement begun: when that ends, and how it would be replaced then.
fn replacements_after_finishing(s: &Inputs, plan: &Plan) -> HashMap<String, (Timestamp, Replacement)> {
    let waits = |planned: &&PodPlan| planned.replacement == Replacement::None;
    let ends: HashMap<_, _> =
        plan.pods.iter().filter(waits).filter_map(|it| Some((&it.uid, may_finish_until(&it.decision)?))).collect();
    if ends.is_empty() {
        return HashMap::new();
    }
    let mut pods = s.pods.unwrap_or_default().to_vec();
    for pod in pods.iter_mut().filter(|pod| ends.contains_key(&pod.uid)) {
        pod.finish_first = Some(SignedDuration::ZERO);
    }
    let later = plan::plan(&Inputs { pods: Some(&pods), ..*s }).pods.into_iter();
    later.filter_map(|it| ends.get(&it.uid).map(|end| (it.uid.clone(), (*end, it.replacement)))).collect()
}

fn may_finish_until(decision: &Decision) -> Option<Timestamp> {
    if let Decision::Wait(Reason::MayFinish { until }) = decision { Some(*until) } else { None }
}

fn forecast(
    s: &Inputs,
    drain: &ActiveDrain,
    pod: &PodView,
    planned: &PodPlan,
    afterwards: Option<&(Timestamp, Replacement)>,
) -> PodForecast {
    let (moves_at, replacement) = afterwards.cloned().unwrap_or_else(|| (s.now, planned.replacement.clone()));
    let (drain, is_replaced_first) = (drain.for_pod(pod, s.policy), is_replaced_first(&replacement));
    let timed_out = drain.settings.replace_timeout.map(|timeout| moves_at.plus(timeout));
    // The policy may allow less than the pod's annotation asks.
    let asked_for = pod.finish_first.or(s.policy.pod_settings(pod).finish_first).filter(|it| it.is_positive());
    PodForecast {
        uid: pod.uid.clone(),
        time_to_finish: asked_for.filter(|it| may_finish_until(&planned.decision) >= Some(s.now.plus(*it))),
        course: course(&planned.decision, s.now),
        risks: if pod.termination.is_none() { risks(s, &drain, pod, is_replaced_first) } else { Vec::new() },
        replacement,
        moves_at,
        stays_until: drain.last_safe_moment(pod.grace).into_iter().chain(timed_out).min(),
        has_deadline: drain.override_deadline.is_some(),
    }
}

fn expected_refusal(pod: &PodView, budgets: &[BudgetView], at: Timestamp) -> Option<FailedStep> {
    let refusal = match budgets.iter().filter(|budget| budget.covers(pod)).collect::<Vec<_>>()[..] {
        [] => return None,
        [budget] if budget.allowed > 0 => return None,
        [budget] => Refusal::Budget { version: Some(budget.version.clone()) },
        _ => Refusal::SeveralBudgets,
    };
    Some(FailedStep { at, refusal })
}

fn course(decision: &Decision, now: Timestamp) -> String {
    match decision {
        Decision::Send(PodStep::Evict { grace, .. }) => format!("would be evicted with {} s of grace", grace.at(now)),
        Decision::Send(PodStep::Override { grace, .. } | PodStep::Delete { grace }) => {
            format!("would be deleted with {} s of grace", grace.at(now))
        }
        Decision::Send(PodStep::Change(PodChange::HandBack(_))) => "would be handed back, and evicted".to_owned(),
        Decision::Send(PodStep::Change(_)) => "would be replaced first".to_owned(),
        Decision::Send(PodStep::Force { .. }) => "would be force-deleted".to_owned(),
        Decision::Send(PodStep::Withdraw { lasts }) => {
            format!("would be taken out of its Services, and evicted {lasts:#} later")
        }
        Decision::Queued | Decision::Restore => "would be evicted".to_owned(),
        Decision::Stopping => "would be left to finish stopping".to_owned(),
        Decision::Wait(reason) => format!("would wait: {reason}"),
        Decision::NeedsFence(reason) | Decision::Stuck(reason) => format!("would stay: {reason}"),
    }
}

fn risks(s: &Inputs, drain: &ActiveDrain, pod: &PodView, is_replaced_first: bool) -> Vec<Risk> {
    let by_budgets = match s.budgets.iter().filter(|budget| budget.covers(pod)).collect::<Vec<_>>()[..] {
        [] => None,
        [budget] if is_replaced_first || !budget.never_opens() => None,
        [budget] => {
            let then = if drain.override_deadline.is_some() { "be overridden" } else { "hold the drain" };
            let detail = format!("budget {} never allows a disruption and would {then}", budget.name);
            Some(Risk::new(
                RiskKind::BudgetNeverOpens,
                detail,
                "loosen the budget, or add a replica if it can run as several pods",
            ))
        }
        ref several => {
            let names: Vec<_> = several.iter().map(|budget| budget.name.as_str()).collect();
            let detail = format!("budgets {} all select it, so every eviction fails", names.join(" and "));
            Some(Risk::new(
                RiskKind::SeveralBudgets,
                detail,
                "change their selectors, so that only one selects each pod",
            ))
        }
    };
    let held_until = drain.last_safe_moment(pod.grace).filter(|_| by_budgets.is_some());
    let given = drain.grace(pod.grace).at(held_until.map_or(s.now, |at| at.max(s.now)));
    let grace_cut = (given < pod.grace).then(|| {
        let detail = format!("it asks for {} s of grace and can get {given} s", pod.grace);
        Risk::new(RiskKind::GraceCut, detail, "make it stop faster, or keep it off machines with short notice")
    });
    let bare = || Risk::new(RiskKind::BarePod, "no controller would re-create it".to_owned(), FIX_FOR_A_BARE_POD);
    let bare = pod.workload.is_none().then(bare);
    [by_budgets, grace_cut, bare].into_iter().flatten().collect()
}
