//! Runs the planner ahead of time, for dry runs and `lifeboat check`.

use std::collections::HashMap;

use serde::Serialize;

use crate::{
    marks::{self, Claim},
    node::NodeView,
    notice::Notice,
    plan::{self, Attempt, Decision, Plan, PodStep, Refusal, Situation},
    pod::{BudgetView, Facts, Lookup, PodView},
    policy::Policy,
    status::Status,
    time::{Shift, Timestamp},
    turn::Replicas,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    pub uid: String,
    /// What would be done, as a phrase that begins with "would".
    pub course: String,
    pub risks: Vec<Risk>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    pub detail: String,
    pub fix: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum RiskKind {
    Downtime,
    BarePod,
    SeveralBudgets,
    BudgetNeverOpens,
    GraceCut,
}

/// A forecast, with what is needed to tell whether the pod's workload would go on serving.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    pub forecast: Forecast,
    pub is_replaced_first: bool,
    /// Why not, for the last Ready pod of an owner that can be made to start another.
    pub obstacle: Option<&'static str>,
    /// When it would be asked to stop, even if no replacement were Ready.
    pub stays_until: Option<Timestamp>,
}

/// What a notice would do to the pods of a healthy node, by their UID.
pub fn outlooks(
    node: &NodeView,
    pods: &[PodView],
    budgets: &[BudgetView],
    facts: &Facts,
    notice: &Notice,
    policy: &Policy,
) -> HashMap<String, Outlook> {
    let situation = Situation {
        now: notice.time,
        policy,
        machine: &node.machine,
        notices: std::slice::from_ref(notice),
        status: &Status::default(),
        node: Some(node),
        labels: &node.labels,
        pulse: Default::default(),
        reading: None,
        fence: None,
        tainted_at: None,
        clearance: Default::default(),
        pods: Some(pods),
        pods_seen_since_cordon: false,
        volumes_detached: false,
        budgets,
        facts,
        attempts: &HashMap::new(),
        own_pod: None,
    };
    look_ahead(&situation).1.into_iter().map(|outlook| (outlook.forecast.uid.clone(), outlook)).collect()
}

/// Plans as if the node were cordoned and the budgets had answered as their status suggests.
pub fn forecast(s: &Situation) -> (Plan, Vec<Forecast>) {
    let (plan, outlooks) = look_ahead(s);
    (plan, outlooks.into_iter().map(|outlook| outlook.forecast).collect())
}

fn look_ahead(s: &Situation) -> (Plan, Vec<Outlook>) {
    let first = plan::plan(s);
    let claim = first.marks.map(|wanted| Claim { record: String::new(), receipts: String::new(), wanted });
    let node = s.node.map(|node| marks::remark(node, claim.as_ref()));
    let pods = s.pods.unwrap_or_default();
    let attempts: HashMap<_, _> =
        pods.iter().filter_map(|pod| Some((pod.uid.clone(), expected_refusal(pod, s.budgets, s.now)?))).collect();
    let s = Situation { node: node.as_ref(), attempts: &attempts, tainted_at: Some(Timestamp::MIN), ..*s };
    let plan = plan::plan(&s);
    let forecasts = plan.pods.iter().filter_map(|planned| {
        let pod = pods.iter().find(|pod| pod.uid == planned.uid)?;
        let is_replaced_first = planned.decision == Decision::Send(PodStep::Detach);
        let obstacle = obstacle(&s, &plan, pod).filter(|_| !is_replaced_first);
        let (course, risks) = (course(&planned.decision, s.now), risks(&s, &plan, pod, is_replaced_first, obstacle));
        let forecast = Forecast { uid: pod.uid.clone(), course, risks };
        Some(Outlook { forecast, is_replaced_first, obstacle, stays_until: stays_until(&s, &plan, pod) })
    });
    let forecasts = forecasts.collect();
    (plan, forecasts)
}

/// The downtime of a workload that is not a Deployment, when the nodes that are `going` are drained together. With
/// turns, only a single replica has any, since the last of several waits.
pub fn downtime(replicas: &Replicas, going: impl Fn(&str) -> bool, takes_turns: bool) -> Option<Risk> {
    let (detail, fix) = match replicas.size() {
        _ if replicas.count(|node| !going(node)) > 0 || replicas.count(going) == 0 => return None,
        1 => ("it has one replica, which is down until it has started elsewhere", "add a replica"),
        _ if takes_turns => return None,
        _ => ("all its Ready pods are on nodes that go together", "use --max-unavailable, or give it a budget"),
    };
    Some(Risk { kind: RiskKind::Downtime, detail: detail.to_owned(), fix })
}

fn expected_refusal(pod: &PodView, budgets: &[BudgetView], at: Timestamp) -> Option<Attempt> {
    let refusal = match budgets.iter().filter(|budget| budget.covers(pod)).collect::<Vec<_>>()[..] {
        [] => return None,
        [budget] if budget.allowed > 0 => return None,
        [budget] => Refusal::Budget { version: Some(budget.version.clone()) },
        _ => Refusal::SeveralBudgets,
    };
    Some(Attempt { at, refusal })
}

fn course(decision: &Decision, now: Timestamp) -> String {
    match decision {
        Decision::Send(PodStep::Evict { grace, .. }) => format!("would be evicted with {} s of grace", grace.at(now)),
        Decision::Send(PodStep::Override { grace, .. } | PodStep::Delete { grace }) => {
            format!("would be deleted with {} s of grace", grace.at(now))
        }
        Decision::Send(PodStep::Detach) => "would be replaced first".to_owned(),
        Decision::Send(PodStep::Force { .. }) => "would be force-deleted".to_owned(),
        Decision::Queued => "would be evicted".to_owned(),
        Decision::Stopping => "would be left to finish stopping".to_owned(),
        Decision::Wait(reason) => format!("would wait: {reason}"),
        Decision::NeedsFence(reason) | Decision::Stuck(reason) => format!("would stay: {reason}"),
    }
}

fn risks(s: &Situation, plan: &Plan, pod: &PodView, replaced_first: bool, obstacle: Option<&str>) -> Vec<Risk> {
    let Some(order) = plan.order.as_ref().filter(|_| pod.termination.is_none()) else { return Vec::new() };
    let order = order.with_max_grace(s.pod_settings(pod).max_grace);
    let mut risks = Vec::new();
    let mut risk = |kind, detail: String, fix| risks.push(Risk { kind, detail, fix });
    let mut held = false;
    match s.budgets.iter().filter(|budget| budget.covers(pod)).collect::<Vec<_>>()[..] {
        [] => {}
        [budget] if replaced_first || !budget.never_opens() => {}
        [budget] => {
            held = true;
            let then = if order.firm.is_some() { "be overridden" } else { "hold the drain" };
            let detail = format!("budget {} never allows a disruption and would {then}", budget.name);
            risk(RiskKind::BudgetNeverOpens, detail, "add a replica, or loosen the budget");
        }
        ref several => {
            held = true;
            let names: Vec<_> = several.iter().map(|budget| budget.name.as_str()).collect();
            let detail = format!("budgets {} all select it, so every eviction fails", names.join(" and "));
            risk(RiskKind::SeveralBudgets, detail, "make the selectors disjoint");
        }
    }
    let asked_at = order.last_safe_moment(pod.grace).filter(|_| held).map_or(s.now, |at| at.max(s.now));
    let given = order.grace(pod.grace).at(asked_at);
    if given < pod.grace {
        let detail = format!("asks for {} s of grace and can get {given} s", pod.grace);
        risk(RiskKind::GraceCut, detail, "make it stop faster, or keep it off machines with short notice");
    }
    if pod.workload.is_none() {
        risk(RiskKind::BarePod, "no controller would re-create it".to_owned(), "run it from a Deployment or a Job");
    }
    if let Some(why) = obstacle {
        let detail = format!("it has no Ready pod on another node, and cannot be replaced first: {why}");
        risk(RiskKind::Downtime, detail, "run a replica on another node, or remove the obstacle");
    }
    risks
}

/// What would keep a Ready pod with no peer elsewhere from being replaced first, if it were not.
fn obstacle(s: &Situation, plan: &Plan, pod: &PodView) -> Option<&'static str> {
    let Lookup::Found(view) = s.facts.deployments.get(&pod.replicator()?)? else { return None };
    let order = plan.order.as_ref().filter(|_| pod.ready && !view.ready_elsewhere)?;
    let shared = |claim| s.facts.single_writer.get(&claim) == Some(&Lookup::Found(false));
    let why = plan::obstacle(pod, view, pod.inline_disk || !pod.claim_keys().all(shared));
    let is_allowed = order.settings.replace_first && s.pod_settings(pod).replace_first != Some(false);
    why.or(Some(if is_allowed { "there is no time" } else { "the policy opts out" }))
}

fn stays_until(s: &Situation, plan: &Plan, pod: &PodView) -> Option<Timestamp> {
    let order = plan.order.as_ref()?.with_max_grace(s.pod_settings(pod).max_grace);
    let is_limited = s.policy.states_replace_timeout(order.cause, s.labels);
    order
        .last_safe_moment(pod.grace)
        .into_iter()
        .chain(is_limited.then(|| s.now.plus(order.settings.replace_timeout)))
        .min()
}
