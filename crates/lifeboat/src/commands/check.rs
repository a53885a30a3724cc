//! `lifeboat check`: what an interruption would break, by workload.

use std::collections::BTreeSet;

use lifeboat_cluster::kube::Kube;
use lifeboat_core::{
    model::{
        notice::{Cause, Notice, OPERATOR_SOURCE},
        pod::Key,
    },
    policy::Policy,
    predict::{Prediction, Risk, Supposition, WorkloadRisks, predict},
    util::{text::count, time::Shift},
};
use serde_json::{Value, json};

use super::census;
use crate::{
    cli::{CheckArgs, Format, NodesArgs},
    terminal::{DOUBTFUL, Exit, STRONG, paint, plain, say, say_json, wrap},
};

pub async fn check(kube: &Kube, policy: &Policy, args: CheckArgs) -> anyhow::Result<Exit> {
    let chosen =
        super::nodes(kube, &NodesArgs { names: args.node.into_iter().collect(), selector: args.selector }).await?;
    let chosen: BTreeSet<_> = chosen.iter().map(|node| node.name.as_str()).collect();
    let cluster = census::as_the_controller(kube, policy, |node| chosen.is_empty() || chosen.contains(node)).await?;
    let hosts = 0..cluster.hosts.len();
    let groups = match chosen.is_empty() {
        true => hosts.map(|host| BTreeSet::from([host])).collect(),
        false => vec![hosts.filter(|host| chosen.contains(&*cluster.hosts[*host].view.name)).collect()],
    };
    let now = Kube::now();
    let notice = Notice {
        deadline: Some(now.plus(args.notice)),
        ..Notice::new("check", Cause::Interruption, OPERATOR_SOURCE, now, "")
    };
    let supposition = Supposition { notice: &notice, takes_turns: false };
    let prediction = Prediction::sum(predict(&cluster, policy, &groups, supposition));
    let (at_risk, unjudged) = (at_risk(&prediction).count(), unjudged(&prediction).count());
    if args.output.output == Format::Json {
        say_json(&to_json(&prediction));
        return Ok(Exit::unless(at_risk > 0));
    }
    describe(&prediction).for_each(say);
    let (pods, nodes) = (count(prediction.pods, "pod"), count(prediction.nodes, "node"));
    let how = match prediction.nodes {
        ..2 => "",
        _ if chosen.is_empty() => ", each going alone",
        _ => ", all going at once",
    };
    say(wrap(
        0,
        &format!("{} at risk with {:#} of notice ({pods} on {nodes}{how}).", count(at_risk, "workload"), args.notice),
    ));
    if unjudged > 0 {
        say(format!("{} could not be judged in full.", count(unjudged, "workload")));
    }
    Ok(Exit::unless(at_risk > 0))
}

fn at_risk(prediction: &Prediction) -> impl Iterator<Item = (&Key, &WorkloadRisks)> {
    prediction.workloads.iter().filter(|(_, workload)| !workload.risks.is_empty())
}

fn unjudged(prediction: &Prediction) -> impl Iterator<Item = (&Key, &WorkloadRisks)> {
    prediction.workloads.iter().filter(|(_, workload)| !workload.doubts.is_empty())
}

fn to_json(prediction: &Prediction) -> Value {
    let workloads = at_risk(prediction).map(|((namespace, workload), it)| {
        json!({"namespace": namespace, "workload": workload, "pods": it.pods.len(), "risks": Vec::from_iter(it.risks.values())})
    });
    let unjudged = unjudged(prediction)
        .map(|((namespace, workload), it)| json!({"namespace": namespace, "workload": workload, "doubts": it.doubts}));
    json!({
        "nodes": prediction.nodes,
        "pods": prediction.pods,
        "workloads": Vec::from_iter(workloads),
        "unjudged": Vec::from_iter(unjudged),
    })
}

fn describe(prediction: &Prediction) -> impl Iterator<Item = String> {
    prediction.workloads.iter().flat_map(|((namespace, workload), WorkloadRisks { pods, risks, doubts, .. })| {
        let pods = if pods.is_empty() { String::new() } else { format!(" ({})", count(pods.len(), "pod")) };
        let heading = wrap(0, &format!("{}{pods}", paint(STRONG, plain(&format!("{namespace}/{workload}")))));
        let risks = risks.values().flat_map(|Risk { kind, detail, fix, .. }| {
            [
                wrap(2, &format!("{}: {}", paint(DOUBTFUL, format!("{kind:?}")), plain(detail))),
                wrap(4, &format!("fix: {fix}")),
            ]
        });
        let doubts = doubts.iter().map(|doubt| wrap(2, &format!("Not judged: {}", plain(doubt))));
        [heading].into_iter().chain(risks).chain(doubts)
    })
}
