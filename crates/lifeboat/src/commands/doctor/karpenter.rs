//! What has to hold where Karpenter runs too. It keeps its own interruption queue, and so drains the same nodes.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, EnvVar, Node, Service},
};
use kube::{ResourceExt, api::ListParams};
use lifeboat_api::names;
use lifeboat_cluster::{kube::Kube, objects::Lease};
use lifeboat_core::util::text::count;

use super::{
    CheckResult, CheckStatus,
    workloads::{is_called, setting},
};
use crate::commands::held_lease;

const QUEUE: &str = "Karpenter's queue";
const NODE_LABEL: &str = "karpenter.sh/nodepool";

struct Karpenter {
    namespace: String,
    name: String,
    queue: Option<EnvVar>,
}

pub async fn check(kube: &Kube) -> anyhow::Result<Vec<CheckResult>> {
    let found = kube.list(&kube.all(), ListParams::default(), karpenter).await?;
    // Where the cloud runs Karpenter, only its nodes show it.
    let its_nodes = ListParams::default().labels(NODE_LABEL).limit(1);
    if found.is_empty() && kube.read(kube.all::<Node>().list_metadata(&its_nodes)).await?.items.is_empty() {
        return Ok(Vec::new());
    }
    let (live, dry) = (held_lease(kube, names::LEASE).await?, held_lease(kube, names::DRY_RUN_LEASE).await?);
    let ours: Vec<_> = live.iter().chain(&dry).flat_map(|lease| lease.report().queues).collect();
    let mut findings = Vec::new();
    for karpenter in found.iter().filter(|_| !ours.is_empty()) {
        let finding = queue(kube, karpenter, &ours).await;
        findings.extend(finding.unwrap_or_else(|it| Some(CheckResult::unchecked(QUEUE)(it))));
    }
    findings.extend(live.as_ref().map(guard));
    findings.extend(local_services(kube).await?);
    Ok(findings)
}

fn karpenter(deployment: Deployment) -> Option<Karpenter> {
    let template = &deployment.spec.as_ref().filter(|spec| spec.replicas != Some(0))?.template;
    is_called(&deployment, template, &["karpenter"]).then(|| Karpenter {
        namespace: deployment.namespace().unwrap_or_default(),
        name: deployment.name_any(),
        queue: setting(template, "interruption-queue"),
    })
}

/// Karpenter is given a queue's name, which is the last part of its URL.
async fn queue(kube: &Kube, karpenter: &Karpenter, ours: &[String]) -> anyhow::Result<Option<CheckResult>> {
    let Karpenter { namespace, name, queue: Some(queue) } = karpenter else { return Ok(None) };
    let theirs = match &queue.value_from {
        None => Some(queue.value.clone().unwrap_or_default()),
        Some(source) => match &source.config_map_key_ref {
            Some(key) => {
                let map = kube.get(&kube.within::<ConfigMap>(namespace), &key.name).await?;
                map.and_then(|map| map.data?.remove(&key.key))
            }
            None => None,
        },
    };
    let is_ours = |theirs: &str| ours.iter().any(|url| url.trim_end_matches('/').rsplit('/').next() == Some(theirs));
    Ok(match theirs.as_deref() {
        Some("") => None,
        Some(theirs) if is_ours(theirs) => Some(CheckResult::new(
            QUEUE,
            CheckStatus::Failed,
            format!(
                "{namespace}/{name} and Lifeboat both read {theirs}, so each misses the notices that the other takes"
            ),
            "give Lifeboat a queue and rules of its own; see docs/install-eks.md#beside-karpenter",
        )),
        Some(theirs) => Some(CheckResult::ok(QUEUE, format!("{theirs} is not Lifeboat's"))),
        None => Some(CheckResult::new(
            QUEUE,
            CheckStatus::Warning,
            format!("not checked: the Deployment {namespace}/{name} does not show which queue it reads"),
            "make sure that it is not Lifeboat's",
        )),
    })
}

fn guard(leader: &Lease) -> CheckResult {
    if leader.guards() {
        return CheckResult::ok("Karpenter", "the eviction guard is on");
    }
    let detail = "the eviction guard is off, so Karpenter's drains take single replicas down";
    CheckResult::new("Karpenter", CheckStatus::Warning, detail, "set the chart's evictionGuard.enabled")
}

/// Karpenter takes a node out of load balancers as its drain begins, and such a Service has no other way to a pod there.
async fn local_services(kube: &Kube) -> anyhow::Result<Option<CheckResult>> {
    let local = |service: Service| {
        let is_local = service.spec.as_ref()?.external_traffic_policy.as_deref() == Some("Local");
        is_local.then_some(format!("{}/{}", service.namespace()?, service.name_any()))
    };
    let services = kube.list(&kube.all(), ListParams::default(), local).await?;
    Ok(services.first().map(|first| {
        let detail = format!(
            "externalTrafficPolicy is Local on {}, such as {first}, so a balancer that targets nodes sends nothing to a \
             pod that is held on a node which Karpenter drains",
            count(services.len(), "Service")
        );
        let fix = "have the balancer target pods, or set the policy to Cluster; see docs/install-eks.md#beside-karpenter";
        CheckResult::new("Karpenter and balancers", CheckStatus::Warning, detail, fix)
    }))
}
