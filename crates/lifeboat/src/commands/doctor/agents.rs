//! Which nodes have no agent that relays their machine's notices.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use lifeboat_api::names;
use lifeboat_cluster::{
    kube::Kube,
    objects::{Node, ReplicaReport},
    store::agent_reports,
};
use lifeboat_core::{
    model::agent::AgentProblem,
    util::text::{count, some_of},
};

use super::{CheckResult, CheckStatus};

const CHECK: &str = "agents";
const MOST_NAMED: usize = 10;

/// Empty for an installation without agents.
pub async fn check(kube: &Kube, leader: &ReplicaReport) -> anyhow::Result<Vec<CheckResult>> {
    let mut reports = BTreeMap::new();
    if agent_reports::are_served(kube).await? {
        reports.extend(kube.list(&kube.all(), ListParams::default(), agent_reports::view).await?);
    }
    if reports.is_empty() && leader.agent_labels.is_none() {
        return Ok(Vec::new());
    }
    // An agent that was killed has had no time to say so, and only its pod shows that.
    for node in kube.list(&kube.all(), ListParams::default().labels(names::AGENT), node_unless_ready).await? {
        reports.remove(&node);
    }
    let view = |node: Node| Some(node.into_view_among_agents(&Default::default(), leader.agent_labels.as_ref()));
    let nodes = kube.list(&kube.all(), ListParams::default(), view).await?;
    let (mut missing, mut unreading) = (Vec::new(), Vec::new());
    for node in &nodes {
        match AgentProblem::of(node, reports.get(&node.name)) {
            Some(AgentProblem::Missing) => missing.push(&node.name),
            Some(AgentProblem::CannotRead(unread)) => unreading.push((&node.name, &unread.problem)),
            None => {}
        }
    }
    let mut findings = Vec::new();
    if !missing.is_empty() {
        let detail = format!("no agent runs on {}: {}", count(missing.len(), "node"), some_of(&missing, MOST_NAMED));
        let fix = "see why with: kubectl describe daemonset,pods -A -l lifeboat.sh/agent";
        findings.push(CheckResult::new(CHECK, CheckStatus::Failed, detail, fix));
    }
    if let Some((_, problem)) = unreading.first() {
        let names = some_of(&Vec::from_iter(unreading.iter().map(|(name, _)| name)), MOST_NAMED);
        let detail = format!("the metadata service cannot be read on {names}. The first says: {problem}");
        let fix = "keep agent.hostNetwork on, and check that the machine's metadata service is enabled";
        findings.push(CheckResult::new(CHECK, CheckStatus::Failed, detail, fix));
    }
    let listening = nodes.iter().filter(|node| reports.get(&node.name).is_some_and(|it| it.is_listening())).count();
    if findings.is_empty() && listening == 0 {
        let fix = "check agent.nodeSelector, and set agent.cloud if the nodes' providerIDs name no cloud";
        findings.push(CheckResult::new(CHECK, CheckStatus::Warning, "no node has one", fix));
    } else if findings.is_empty() {
        findings.push(CheckResult::ok(CHECK, format!("listening on {}", count(listening, "node"))));
    }
    Ok(findings)
}

fn node_unless_ready(pod: Pod) -> Option<String> {
    let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
    let is_ready = conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True");
    pod.spec?.node_name.filter(|_| !is_ready && pod.metadata.deletion_timestamp.is_none())
}
