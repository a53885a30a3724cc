//! `lifeboat check`: what an interruption would break, by workload.

use std::collections::{BTreeSet, HashMap};

use kube::{api::ApiResource, core::GroupVersion};
use lifeboat_cluster::{kube::Kube, tools::census};
use lifeboat_core::{
    check::{self, Cluster, Danger, Verdict, Verdicts},
    pod::{Key, Lookup, Workload},
    policy::Policy,
    replacement::unknown_owner,
    text::count,
};
use serde_json::{Value, json};

use super::account::Account;
use crate::{
    cli::{CheckArgs, Format, NodesArgs},
    terminal::{DOUBTFUL, Exit, STRONG, paint, plain, say, say_json, wrap},
};

pub async fn check(kube: &Kube, policy: &Policy, args: CheckArgs) -> anyhow::Result<Exit> {
    let chosen =
        super::nodes(kube, &NodesArgs { names: args.node.into_iter().collect(), selector: args.selector }).await?;
    let chosen: BTreeSet<_> = chosen.iter().map(|node| node.name.as_str()).collect();
    let mut cluster = census::take(kube, policy, |node| chosen.is_empty() || chosen.contains(node)).await?;
    keep_to_the_controllers_rights(kube, &mut cluster).await;
    let hosts = 0..cluster.hosts.len();
    let groups = match chosen.is_empty() {
        true => hosts.map(|host| BTreeSet::from([host])).collect(),
        false => vec![hosts.filter(|host| chosen.contains(&*cluster.hosts[*host].view.name)).collect()],
    };
    let verdicts = check::check(&cluster, policy, &groups, args.notice, Kube::now());
    let (at_risk, unjudged) = (at_risk(&verdicts).count(), unjudged(&verdicts).count());
    if args.output.output == Format::Json {
        say_json(&to_json(&verdicts));
        return Ok(Exit::unless(at_risk > 0));
    }
    describe(&verdicts).for_each(say);
    let (pods, nodes) = (count(verdicts.pods, "pod"), count(verdicts.nodes, "node"));
    let how = match verdicts.nodes {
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

/// The user may read an owner that the controller may not, and then that owner's pods are not replaced first.
async fn keep_to_the_controllers_rights(kube: &Kube, cluster: &mut Cluster) {
    let mut answers = HashMap::new();
    for (key, found) in &mut cluster.facts.deployments {
        let Some(Workload { api_version, kind, .. }) = Workload::of_replicator(key) else { continue };
        let kind = (api_version, kind);
        if !answers.contains_key(&kind) {
            answers.insert(kind.clone(), may_replace(kube, &kind.0, &kind.1).await.ok());
        }
        match answers[&kind] {
            Some(true) => {}
            Some(false) => *found = Lookup::Found(unknown_owner(Kube::now())),
            None => *found = Lookup::Failed,
        }
    }
}

async fn may_replace(kube: &Kube, api_version: &str, kind: &str) -> anyhow::Result<bool> {
    let account = Account::find(kube).await?;
    let owner = ApiResource::from_gvk(&api_version.parse::<GroupVersion>()?.with_kind(kind));
    let scale = format!("{}/scale", owner.plural);
    let (group, resource) = if kind == "ReplicaSet" { ("argoproj.io", "rollouts") } else { (&*owner.group, &*scale) };
    Ok(account.may(kube, (group, resource, "get", "", "")).await?
        && (account.is_dry_run || account.may(kube, ("lifeboat.sh", "podholders", "create", "", "")).await?))
}

fn at_risk(verdicts: &Verdicts) -> impl Iterator<Item = (&Key, &Verdict)> {
    verdicts.workloads.iter().filter(|(_, verdict)| !verdict.risks.is_empty())
}

fn unjudged(verdicts: &Verdicts) -> impl Iterator<Item = (&Key, &Verdict)> {
    verdicts.workloads.iter().filter(|(_, verdict)| !verdict.doubts.is_empty())
}

fn to_json(verdicts: &Verdicts) -> Value {
    let workloads = at_risk(verdicts).map(|((namespace, workload), it)| {
        json!({"namespace": namespace, "workload": workload, "pods": it.pods.len(), "risks": Vec::from_iter(it.risks.values())})
    });
    let unjudged = unjudged(verdicts)
        .map(|((namespace, workload), it)| json!({"namespace": namespace, "workload": workload, "doubts": it.doubts}));
    json!({
        "nodes": verdicts.nodes,
        "pods": verdicts.pods,
        "workloads": Vec::from_iter(workloads),
        "unjudged": Vec::from_iter(unjudged),
    })
}

fn describe(verdicts: &Verdicts) -> impl Iterator<Item = String> {
    verdicts.workloads.iter().flat_map(|((namespace, workload), Verdict { pods, risks, doubts, .. })| {
        let pods = if pods.is_empty() { String::new() } else { format!(" ({})", count(pods.len(), "pod")) };
        let heading = wrap(0, &format!("{}{pods}", paint(STRONG, plain(&format!("{namespace}/{workload}")))));
        let risks = risks.values().flat_map(|Danger { kind, detail, fix, .. }| {
            [
                wrap(2, &format!("{}: {}", paint(DOUBTFUL, format!("{kind:?}")), plain(detail))),
                wrap(4, &format!("fix: {fix}")),
            ]
        });
        let doubts = doubts.iter().map(|doubt| wrap(2, &format!("Not judged: {}", plain(doubt))));
        [heading].into_iter().chain(risks).chain(doubts)
    })
}
