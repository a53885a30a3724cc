//! `lifeboat drain --dry-run`: the order in which nodes would be drained, and what each step would break.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_cluster::{kube::Kube, tools::census::workloads_by_node};
use lifeboat_core::schedule;
use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        node::NodeView,
        notice::{Cause, Notice, OPERATOR_SOURCE},
    },
    policy::{Action, Limit, MaxUnavailable, Policy, Pool, window},
    predict::{Prediction, Risk, RiskKind, RiskSeverity, Supposition, forecast_turns, predict},
    schedule::{Outlook, QueuedNode},
    util::{
        text::count,
        time::{Shift, to_second},
    },
};
use serde::Serialize;

use super::{census, controller};
use crate::{
    cli::DrainArgs,
    terminal::{BAD, DOUBTFUL, STRONG, paint, plain},
};

/// Without a deadline, a drain that meets one of these does not end by itself.
const HOLD_FOR_EVER: [RiskKind; 3] = [RiskKind::NoRoom, RiskKind::SeveralBudgets, RiskKind::BudgetNeverOpens];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// How many nodes would be unavailable at once, if they take turns.
    max_unavailable: Option<usize>,
    /// Each step begins only when the nodes of the one before are back or deleted.
    awaits_return: bool,
    /// In the end, no node would take pods.
    leaves_no_node: bool,
    steps: Vec<PreviewStep>,
    /// The nodes that would not get a turn as things stand, each with the reason.
    held: BTreeMap<String, String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct PreviewStep {
    nodes: Vec<String>,
    pods: usize,
    /// By namespace and workload.
    risks: BTreeMap<String, Vec<Risk>>,
    /// What could not be judged, by namespace and workload.
    unjudged: BTreeMap<String, BTreeSet<String>>,
}

impl PreviewStep {
    fn new(nodes: Vec<String>, prediction: Prediction) -> Self {
        let mut step = Self { nodes, pods: prediction.pods, risks: BTreeMap::new(), unjudged: BTreeMap::new() };
        for ((namespace, name), found) in prediction.workloads {
            let workload = format!("{namespace}/{name}");
            if !found.risks.is_empty() {
                step.risks.insert(workload.clone(), found.risks.into_values().collect());
            }
            if !found.doubts.is_empty() {
                step.unjudged.insert(workload, found.doubts);
            }
        }
        step
    }
}

impl Preview {
    /// `max_unavailable` is the limit that the records would carry.
    pub async fn of(
        kube: &Kube,
        names: &BTreeSet<&str>,
        max_unavailable: Option<MaxUnavailable>,
        args: &DrainArgs,
    ) -> anyhow::Result<Self> {
        let (policy, now) = (controller::policy(kube).await?, Kube::now());
        let cluster = census::as_the_controller(kube, &policy, None, |node| names.contains(node)).await?;
        let all: BTreeMap<_, _> = cluster.hosts.iter().map(|host| (host.view.name.as_str(), &host.view)).collect();
        let chosen: Vec<_> = names.iter().filter_map(|name| all.get(name).copied()).collect();
        let deadline = args.deadline.map(|after| now.plus(after));
        let notice = Notice { deadline, ..Notice::new("preview", Cause::Manual, OPERATOR_SOURCE, now, "") };
        let is_down = |node: &NodeView| Liveness::default().is_down(node);
        let stays =
            |name: &str| Outlook::of(all.get(name).copied(), Liveness::default(), [], &policy, now).keeps_serving();
        let by_command = max_unavailable.map(|max| Limit::of_command(max, (names.len() > 1).then(String::new)));
        let limit = by_command.or_else(|| chosen.iter().find_map(|node| policy.limit(Cause::Manual, &node.labels)));
        let mut preview =
            Self { warnings: warnings(kube, &policy, &notice, &chosen, args.now).await, ..Self::default() };
        let steps = match limit.filter(|_| !schedule::is_urgent(&notice, now)) {
            None => vec![names.iter().map(ToString::to_string).collect()],
            Some(Limit { max, pool, .. }) => {
                let pool: Vec<_> = match pool {
                    Pool::Selected(selector) => {
                        all.values().copied().filter(|node| selector.matches(&node.labels)).collect()
                    }
                    Pool::Batch(_) => chosen.clone(),
                };
                let down = pool.iter().filter(|node| is_down(node)).map(|node| node.name.clone()).collect();
                let control_plane = all.values().filter(|node| node.is_control_plane && is_down(node));
                let control_plane_down = control_plane.map(|node| node.name.clone()).collect();
                let queue = chosen.iter().map(|node| QueuedNode::of(node, max, None)).collect();
                let limit = *preview.max_unavailable.insert(max.of(pool.len()));
                let workloads = workloads_by_node(kube, &cluster, names).await?;
                let turns = forecast_turns(queue, &workloads, limit, [&down, &control_plane_down], stays);
                preview.awaits_return = !args.retire;
                preview.held = turns.held.into_iter().collect();
                turns.steps
            }
        };
        let takes_pods = |node: &&NodeView| !node.unschedulable && !is_down(node);
        let is_one_left =
            |out: &[String]| all.values().copied().filter(takes_pods).any(|node| !out.contains(&node.name));
        preview.leaves_no_node = match preview.awaits_return {
            true => !steps.iter().all(|step| is_one_left(step)),
            false => !is_one_left(&steps.concat()),
        };
        let nowhere =
            "no other node takes pods, so the last of them will have nowhere to go until one is added or returns";
        preview.warnings.extend(preview.leaves_no_node.then(|| nowhere.to_owned()));
        let numbers: BTreeMap<_, _> = cluster.hosts.iter().map(|host| &host.view.name).zip(0..).collect();
        let group = |step: &Vec<String>| step.iter().filter_map(|name| numbers.get(name).copied()).collect();
        let groups: Vec<_> = steps.iter().map(group).collect();
        let supposition = Supposition { notice: &notice, takes_turns: preview.max_unavailable.is_some() };
        let mut predictions = predict(&cluster, &policy, &groups, supposition);
        let errors = [&RiskKind::ERRORS[..], if deadline.is_none() { &HOLD_FOR_EVER } else { &[] }].concat();
        census::weigh(kube, &cluster, &mut predictions, &errors).await?;
        preview.steps = steps.into_iter().zip(predictions).map(|(nodes, it)| PreviewStep::new(nodes, it)).collect();
        Ok(preview)
    }

    pub fn has_problems(&self) -> bool {
        let strands_pods = self.leaves_no_node && self.steps.iter().any(|step| step.pods > 0);
        let mut risks = self.steps.iter().flat_map(|step| step.risks.values().flatten());
        strands_pods || !self.held.is_empty() || risks.any(|risk| risk.severity == RiskSeverity::Error)
    }

    pub fn lines(&self) -> Vec<String> {
        let nodes = count(self.held.len() + self.steps.iter().map(|step| step.nodes.len()).sum::<usize>(), "node");
        let mut lines = vec![match self.max_unavailable {
            Some(limit) => format!("{nodes} would be drained in turns, at most {limit} at a time."),
            None => format!("{nodes} would be drained at once."),
        }];
        if self.awaits_return && self.steps.len() > 1 {
            lines.push("Each step waits until the nodes before it are back from a reboot, or deleted.".to_owned());
        }
        for (step, number) in self.steps.iter().zip(1..) {
            let heading = paint(STRONG, format!("Step {number}"));
            lines.push(format!("{heading}: {} ({})", step.nodes.join(", "), count(step.pods, "pod")));
            for (workload, risks) in &step.risks {
                lines.extend(risks.iter().map(|Risk { kind, severity, detail, fix, command }| {
                    let kind = match severity {
                        RiskSeverity::Error => paint(BAD, kind),
                        RiskSeverity::Note => paint(DOUBTFUL, format!("{kind} (note)")),
                        RiskSeverity::Accepted => format!("{kind} (accepted)"),
                    };
                    let command = command.as_ref().map(|it| format!("\n      {}", plain(it))).unwrap_or_default();
                    format!("  {}: {kind}: {}\n    fix: {fix}{command}", plain(workload), plain(detail))
                }));
            }
            for (workload, doubts) in &step.unjudged {
                lines.extend(doubts.iter().map(|doubt| format!("  {}: Not judged: {}", plain(workload), plain(doubt))));
            }
        }
        lines.extend(self.held.iter().map(|(node, why)| format!("{}: {node} {}", paint(STRONG, "Held"), plain(why))));
        lines.extend(self.warnings.iter().map(|warning| format!("{}: {}", paint(DOUBTFUL, "warning"), plain(warning))));
        lines
    }
}

async fn warnings(
    kube: &Kube,
    policy: &Policy,
    notice: &Notice,
    chosen: &[&NodeView],
    ignores_windows: bool,
) -> Vec<String> {
    let (now, can_wait) = (notice.time, !schedule::is_urgent(notice, notice.time));
    let opens = chosen.iter().filter_map(|node| window::next_open(policy.windows(Cause::Manual, &node.labels), now));
    let spared = chosen.iter().find(|node| policy.settings(Cause::Manual, &node.labels).action != Action::Drain);
    let pause = controller::pause(kube).await.filter(|pause| can_wait || pause.all);
    [
        (!can_wait).then(|| "the deadline leaves no time to wait for a turn, a window or a pause".to_owned()),
        opens
            .max()
            .filter(|at| *at > now && can_wait && !ignores_windows)
            .map(|at| format!("the next window opens at {}", to_second(at))),
        spared.map(|node| format!("the policy's action for a manual drain of {} is not `drain`", node.name)),
        pause.map(|pause| pause.to_string()),
    ]
    .into_iter()
    .flatten()
    .collect()
}
