//! `lifeboat policy`: validates a file, and shows what it comes to for a node.

use anyhow::Context;
use lifeboat_cluster::{kube::Kube, objects::Node};
use lifeboat_core::{
    model::{labels::Labels, notice::Cause, selector::Selector},
    policy::{Action, Limit, Policy, Pool, window},
    util::{
        text::count,
        time::{SignedDuration, to_second},
    },
};
use serde_json::{Map, json};

use crate::{
    cli::{ClusterArgs, Format, ShowPolicyArgs},
    policy_file,
    terminal::{Exit, STRONG, paint, plain, say, say_json},
};

const CAUSES: [Cause; 8] = {
    use Cause::*;
    [Interruption, Shutdown, ScaleIn, Maintenance, Manual, Unhealthy, Unreachable, Rebalance]
};

pub async fn show(cluster: &ClusterArgs, args: ShowPolicyArgs) -> anyhow::Result<Exit> {
    let policy = policy_file::load(&args.file, false)?;
    let mut causes = Vec::new();
    if let Some(name) = &args.node {
        let kube = cluster.connect().await?;
        let node = kube.get(&kube.all::<Node>(), name).await?.with_context(|| format!("there is no node {name:?}"))?;
        let labels = node.into_view(&policy).labels;
        causes.extend(CAUSES.map(|cause| (cause, settings(&policy, cause, &labels))));
    }
    let (rules, workloads) = (policy.rules.len(), policy.workloads.len());
    if args.output.output == Format::Json {
        let object = |settings: Vec<(&str, String)>| {
            json!(Map::from_iter(settings.into_iter().map(|(key, value)| (key.to_owned(), json!(value)))))
        };
        let causes: Map<_, _> = causes.into_iter().map(|(cause, it)| (cause.to_string(), object(it))).collect();
        say_json(&json!({"rules": rules, "workloads": workloads, "node": args.node, "causes": causes}));
        return Ok(Exit::Fine);
    }
    let (rules, workloads) = (count(rules, "rule"), count(workloads, "workload rule"));
    say(format!("{} is valid. It has {rules} and {workloads}.", args.file.display()));
    for (cause, settings) in causes {
        say(format!("\n{}", paint(STRONG, cause)));
        settings.iter().for_each(|(key, value)| say(format!("  {key}: {}", plain(value))));
    }
    Ok(Exit::Fine)
}

/// The keys that bear on this cause, with their values.
fn settings(policy: &Policy, cause: Cause, labels: &Labels) -> Vec<(&'static str, String)> {
    let (it, span) = (policy.settings(cause, labels), |span: SignedDuration| format!("{span:#}"));
    let mut keys = vec![("action", Some(format!("{:?}", it.action).to_lowercase()))];
    let can_repair = matches!(cause, Cause::Unhealthy | Cause::Unreachable);
    let is_planned = matches!(cause, Cause::Maintenance | Cause::Manual | Cause::Unhealthy | Cause::Rebalance);
    if it.action >= Action::Cordon && (is_planned || (can_repair && it.repair)) {
        let windows = policy.windows(cause, labels);
        let listed = windows.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        keys.extend([
            ("maxUnavailable", Some(policy.limit(cause, labels).map_or("no limit".to_owned(), describe))),
            ("windows", Some(if windows.is_empty() { "any time".to_owned() } else { listed })),
            ("nextOpen", window::next_open(windows, Kube::now()).map(to_second)),
            ("settle", is_planned.then(|| span(it.settle))),
            ("giveUpAfter", it.give_up_after.filter(|_| is_planned).map(span)),
        ]);
    }
    if it.action == Action::Drain {
        keys.extend([
            ("lead", it.lead.map(span)),
            ("deadline", it.deadline.filter(|_| cause != Cause::Unreachable).map(span)),
            ("margin", Some(span(it.margin))),
            ("minGrace", Some(span(it.min_grace))),
            ("maxGrace", it.max_grace.map(span)),
            ("replaceFirst", Some(it.replace_first.to_string())),
            ("replaceTimeout", it.replace_timeout.map(span)),
            ("balancerDelay", Some(span(it.balancer_delay))),
            ("withdrawFor", Some(span(it.withdraw_for))),
            ("guardTimeout", (cause == Cause::Manual).then(|| span(it.guard_timeout))),
            ("reserveCapacity", Some(it.reserve_capacity.to_string())),
            ("releaseAfter", Some(span(it.release_after))),
            ("repair", can_repair.then(|| it.repair.to_string())),
            ("powerOn", (can_repair && it.repair).then(|| it.power_on.to_string())),
            ("repairAfter", (cause == Cause::Unreachable && it.repair).then(|| span(it.repair_after))),
        ]);
    }
    keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn describe(limit: Limit) -> String {
    match limit.pool {
        Pool::Selected(nodes) if nodes != Selector::default() => {
            format!("{} of the nodes with {}", limit.max, nodes.to_query())
        }
        Pool::Selected(_) | Pool::Batch(_) => format!("{} of all nodes", limit.max),
    }
}
