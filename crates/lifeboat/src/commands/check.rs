//! `lifeboat check`: what an interruption would break, by workload.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use kube::api::ListParams;
use lifeboat_cluster::{kube::Kube, objects::Node};
use lifeboat_core::{
    model::{
        notice::{Cause, Notice, OPERATOR_SOURCE},
        pod::Key,
    },
    policy::Policy,
    predict::{Cluster, Prediction, RiskSeverity, Supposition, WorkloadRisks, predict},
    util::{text::count, time::Shift},
};
use serde_json::{Value, json};

use super::{census, controller, tenant};
use crate::{
    cli::{CheckArgs, Format, NodesArgs},
    terminal::{BAD, DOUBTFUL, Exit, STRONG, paint, plain, say, say_json, warn, wrap},
};

/// What the prediction starts from.
struct Reading {
    policy: Policy,
    cluster: Cluster,
    /// The nodes that were asked about. It is empty for all.
    chosen: BTreeSet<String>,
}

pub async fn check(kube: &Kube, policy: Option<Policy>, mut args: CheckArgs) -> anyhow::Result<Exit> {
    // Someone who may list the nodes means the whole cluster, so any other right that they lack is an error.
    let nodes = kube.read(kube.all::<Node>().list_metadata(&ListParams::default().limit(1))).await;
    let Reading { policy, cluster, chosen } = match nodes {
        Err(failure) if failure.is_forbidden_by_rbac() && args.selector.is_none() => {
            read_own(kube, policy, &mut args).await?
        }
        _ => read_all(kube, policy, &args).await?,
    };
    let hosts =
        (0..cluster.hosts.len()).filter(|host| chosen.is_empty() || chosen.contains(&cluster.hosts[*host].view.name));
    let go_alone = chosen.is_empty() || args.one_at_a_time;
    let groups = if go_alone { hosts.map(|host| BTreeSet::from([host])).collect() } else { vec![hosts.collect()] };
    let now = Kube::now();
    let notice = Notice {
        deadline: Some(now.plus(args.notice)),
        ..Notice::new("check", Cause::Interruption, OPERATOR_SOURCE, now, "")
    };
    let mut prediction =
        Prediction::sum(predict(&cluster, &policy, &groups, Supposition { notice: &notice, takes_turns: false }));
    if let Some(namespace) = &args.scope.namespace {
        if cluster.pods.iter().all(|pod| pod.view.namespace != *namespace) {
            warn(format!("no pod runs in the namespace {namespace:?}"));
        }
        prediction.workloads.retain(|(of, _), _| of == namespace);
        let own = cluster.pods.iter().filter(|pod| pod.view.namespace == *namespace && pod.is_moved_by_a_drain());
        prediction.pods = own.filter(|pod| chosen.is_empty() || chosen.contains(&pod.view.node)).count();
    }
    census::weigh(kube, &cluster, std::slice::from_mut(&mut prediction), &args.fail_on).await?;
    match args.output.output {
        Format::Json => say_json(&to_json(&prediction, args.scope.namespace.as_deref())),
        Format::Text => {
            describe(&prediction, args.all).into_iter().chain([sum_up(&prediction, go_alone, &args)]).for_each(say)
        }
    }
    Ok(Exit::unless(with(&prediction, RiskSeverity::Error) > 0))
}

async fn read_all(kube: &Kube, policy: Option<Policy>, args: &CheckArgs) -> anyhow::Result<Reading> {
    let named = NodesArgs { names: args.node.iter().cloned().collect(), selector: args.selector.clone() };
    let chosen: BTreeSet<_> = super::nodes(kube, &named).await?.into_iter().map(|node| node.name).collect();
    let policy = match policy {
        Some(policy) => policy,
        None => controller::policy(kube).await?,
    };
    let cluster =
        census::as_the_controller(kube, &policy, None, |node| chosen.is_empty() || chosen.contains(node)).await?;
    Ok(Reading { policy, cluster, chosen })
}

/// For a user who may read one namespace only.
async fn read_own(kube: &Kube, policy: Option<Policy>, args: &mut CheckArgs) -> anyhow::Result<Reading> {
    let namespace = &*args.scope.namespace.insert(tenant::namespace(kube, &args.scope));
    let by_default = if policy.is_none() { ", and goes by the default policy" } else { "" };
    let (policy, chosen) = (policy.unwrap_or_default(), BTreeSet::from_iter(args.node.clone()));
    let cluster =
        census::as_the_controller(kube, &policy, Some(namespace), |node| chosen.is_empty() || chosen.contains(node));
    let cluster = cluster.await.with_context(|| tenant::cannot_read(namespace))?;
    // A gate must not pass because it has looked at the wrong place.
    ensure!(
        !cluster.pods.is_empty(),
        "you may not read the whole cluster, and no pod runs in the namespace {namespace:?}"
    );
    if let Some(node) = chosen.iter().find(|node| cluster.hosts.iter().all(|host| host.view.name != **node)) {
        bail!("no pod of the namespace {namespace:?} is on a node {node:?}");
    }
    warn(format!("you may not read the whole cluster, so this covers only the namespace {namespace}{by_default}"));
    Ok(Reading { policy, cluster, chosen })
}

fn with(prediction: &Prediction, severity: RiskSeverity) -> usize {
    prediction.workloads.values().filter(|workload| workload.severity() == Some(severity)).count()
}

fn unjudged(prediction: &Prediction) -> impl Iterator<Item = (&Key, &WorkloadRisks)> {
    prediction.workloads.iter().filter(|(_, workload)| !workload.doubts.is_empty())
}

fn to_json(prediction: &Prediction, namespace: Option<&str>) -> Value {
    let workloads = prediction.workloads.iter().filter_map(|((namespace, workload), it)| {
        let (severity, pods, risks) = (it.severity()?, it.pods.len(), Vec::from_iter(it.risks.values()));
        Some(json!({"namespace": namespace, "workload": workload, "severity": severity, "pods": pods, "risks": risks}))
    });
    let unjudged = unjudged(prediction)
        .map(|((namespace, workload), it)| json!({"namespace": namespace, "workload": workload, "doubts": it.doubts}));
    json!({
        "namespace": namespace,
        "nodes": prediction.nodes,
        "pods": prediction.pods,
        "errors": with(prediction, RiskSeverity::Error),
        "notes": with(prediction, RiskSeverity::Note),
        "accepted": with(prediction, RiskSeverity::Accepted),
        "workloads": Vec::from_iter(workloads),
        "unjudged": Vec::from_iter(unjudged),
    })
}

/// Workloads that have the same cause share a line, and causes that have the same fix share that.
fn describe(prediction: &Prediction, all: bool) -> Vec<String> {
    let mut kinds = BTreeMap::<_, BTreeMap<_, BTreeMap<_, Vec<_>>>>::new();
    let mut doubts = BTreeMap::<_, Vec<_>>::new();
    let mut commands = BTreeMap::<_, Vec<_>>::new();
    for ((namespace, workload), found) in &prediction.workloads {
        let name = plain(&format!("{namespace}/{workload}"));
        for risk in found.risks.values().filter(|risk| all || risk.severity == RiskSeverity::Error) {
            let fixes = kinds.entry((risk.severity, risk.kind)).or_default();
            fixes.entry(risk.fix).or_default().entry(&risk.detail).or_default().push(name.clone());
            commands.entry((risk.severity, risk.kind)).or_default().extend(&risk.command);
        }
        found.doubts.iter().filter(|_| all).for_each(|doubt| doubts.entry(doubt).or_default().push(name.clone()));
    }
    let cause =
        |(why, names): (&String, Vec<String>)| wrap(2, &format!("{}: {}", paint(STRONG, names.join(", ")), plain(why)));
    let mut lines = Vec::new();
    for ((severity, kind), fixes) in kinds {
        let label = match severity {
            RiskSeverity::Error => paint(BAD, format!("error {kind}")),
            RiskSeverity::Note => paint(DOUBTFUL, format!("note {kind}")),
            RiskSeverity::Accepted => format!("accepted {kind}"),
        };
        lines.push(format!("{label}: {}", kind.meaning()));
        for (fix, causes) in fixes {
            lines.extend(causes.into_iter().map(cause));
            lines.push(wrap(4, &format!("fix: {fix}")));
        }
        // A command is not wrapped, so that it can be pasted.
        lines.extend(commands[&(severity, kind)].iter().map(|command| format!("      {}", plain(command))));
    }
    lines.extend((!doubts.is_empty()).then(|| "Not judged:".to_owned()));
    lines.into_iter().chain(doubts.into_iter().map(cause)).collect()
}

fn sum_up(prediction: &Prediction, go_alone: bool, args: &CheckArgs) -> String {
    let (pods, nodes) = (count(prediction.pods, "pod"), count(prediction.nodes, "node"));
    let how = match prediction.nodes {
        ..2 => "",
        _ if go_alone => ", each going alone",
        _ => ", all going at once",
    };
    let errors = count(with(prediction, RiskSeverity::Error), "workload");
    let mut text = format!("{errors} at risk with {:#} of notice ({pods} on {nodes}{how}).", args.notice);
    let rest = [
        (with(prediction, RiskSeverity::Note), "with notes only"),
        (with(prediction, RiskSeverity::Accepted), "with accepted risks"),
        (unjudged(prediction).count(), "not judged in full"),
    ];
    let rest: Vec<_> =
        rest.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")).collect();
    if !rest.is_empty() {
        text += &format!(" Other workloads: {}{}.", rest.join(", "), if args.all { "" } else { ", which --all shows" });
    }
    wrap(0, &text)
}
