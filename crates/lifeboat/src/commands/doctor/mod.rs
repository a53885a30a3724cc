//! `lifeboat doctor`. Cloud wiring is judged by what the leader reports on its Lease, so it is tested with the
//! controller's own credentials, and no notice is consumed.

mod agents;
mod drill;
mod guard;
mod karpenter;
mod machines;
mod permissions;
mod rivals;
mod workloads;

use kube::{Resource, ResourceExt, api::ListParams};
use lifeboat_api::{NodeDrain, names};
use lifeboat_cluster::{
    kube::Kube,
    objects::{Lease, Node, ReplicaReport},
    store::leases,
};
use lifeboat_core::{model::provider_id::provider_key, util::text::count};
use lifeboat_engine::Notes;
use serde::Serialize;
use serde_json::json;

pub(super) use self::guard::WEBHOOK;
use super::{controller, held_lease};
use crate::{
    cli::{DoctorArgs, Format},
    terminal::{BAD, DOUBTFUL, Exit, GOOD, paint, plain, say, say_json},
};

#[derive(Serialize)]
struct CheckResult {
    check: String,
    result: CheckStatus,
    detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckStatus {
    Ok,
    Warning,
    Failed,
}

impl CheckResult {
    fn ok(check: &str, detail: impl ToString) -> Self {
        Self::new(check, CheckStatus::Ok, detail, "")
    }

    fn new(check: &str, result: CheckStatus, detail: impl ToString, fix: &str) -> Self {
        Self { check: check.to_owned(), result, detail: detail.to_string(), fix: fix.to_owned() }
    }

    fn unchecked(check: &str) -> impl FnOnce(anyhow::Error) -> Self {
        move |error| {
            Self::new(check, CheckStatus::Warning, format!("not checked: {error}"), "run doctor as a cluster admin")
        }
    }
}

pub async fn doctor(kube: &Kube, args: DoctorArgs) -> anyhow::Result<Exit> {
    let mut findings = vec![crd(kube).await?];
    findings
        .extend(permissions::check(kube).await.unwrap_or_else(|it| vec![CheckResult::unchecked("permissions")(it)]));
    if let Some(lease) = leader(kube, &mut findings).await? {
        let report = &lease.report();
        let agents = agents::check(kube, report).await.unwrap_or_else(|it| vec![CheckResult::unchecked("agents")(it)]);
        findings.extend(providers(report, !agents.is_empty()));
        findings.extend(agents);
        findings.extend(policy(&lease));
        findings.extend(notifications(&lease));
        findings.extend(pause(kube, &lease).await);
        findings.extend(dry_run_beside(kube, &lease).await);
        if lease.report().has_devices {
            findings.extend(
                machines::check(kube, &lease).await.unwrap_or_else(|it| vec![CheckResult::unchecked("BMCs")(it)]),
            );
        }
        if lease.guards() {
            findings.push(guard::check(kube).await.unwrap_or_else(CheckResult::unchecked("eviction guard")));
        }
        findings.extend(noted(leases::notes(kube, &lease).await?));
        findings.push(provider_ids(kube, report).await.unwrap_or_else(CheckResult::unchecked("provider ids")));
    }
    findings.extend(guard::left_behind(kube).await.unwrap_or_else(|it| vec![CheckResult::unchecked("webhooks")(it)]));
    findings.extend(karpenter::check(kube).await.unwrap_or_else(|it| vec![CheckResult::unchecked("Karpenter")(it)]));
    findings.extend(rivals::check(kube).await.unwrap_or_else(|it| vec![CheckResult::unchecked("other handlers")(it)]));
    if let Some(node) = &args.drill {
        findings.push(drill::run(kube, node, &args).await?);
    }
    if args.output.output == Format::Json {
        say_json(&json!({"findings": findings}));
    }
    for finding in findings.iter().filter(|_| args.output.output == Format::Text) {
        let verdict = match finding.result {
            CheckStatus::Ok => paint(GOOD, "ok  "),
            CheckStatus::Warning => paint(DOUBTFUL, "warn"),
            CheckStatus::Failed => paint(BAD, "FAIL"),
        };
        say(format!("{verdict}  {}: {}", plain(&finding.check), plain(&finding.detail)));
        if !finding.fix.is_empty() {
            say(format!("      fix: {}", finding.fix));
        }
    }
    Ok(Exit::unless(findings.iter().any(|finding| finding.result == CheckStatus::Failed)))
}

async fn crd(kube: &Kube) -> anyhow::Result<CheckResult> {
    let served = match kube.read(kube.client().list_api_group_resources(&NodeDrain::api_version(&()))).await {
        Err(failure) if failure.is_not_found() => Vec::new(),
        listed => listed?.resources,
    };
    let is_missing = |kind: &&str| !served.iter().any(|resource| resource.kind == *kind);
    Ok(match [&*NodeDrain::kind(&()), names::HOLDER_KIND].into_iter().find(is_missing) {
        None => CheckResult::ok("CRD", "installed"),
        Some(kind) => {
            let fix = "install or upgrade the Helm chart, or run `lifeboat crd | kubectl apply -f -`";
            CheckResult::new("CRD", CheckStatus::Failed, format!("the {kind} CRD is not installed"), fix)
        }
    })
}

async fn leader(kube: &Kube, findings: &mut Vec<CheckResult>) -> anyhow::Result<Option<Lease>> {
    let (live, dry) = (held_lease(kube, names::LEASE).await?, held_lease(kube, names::DRY_RUN_LEASE).await?);
    let Some(lease) = live.as_ref().or(dry.as_ref()) else {
        let fix =
            "see why the pods do not run: kubectl get pods -A -l app.kubernetes.io/name=lifeboat, then their logs";
        findings.push(CheckResult::new("leader", CheckStatus::Failed, "no replica holds the Lease", fix));
        return Ok(None);
    };
    let (holder, report) = (lease.holder().unwrap_or_default(), lease.report());
    findings.push(match live {
        Some(_) => CheckResult::ok("leader", format!("{holder}, version {}", report.version)),
        None => CheckResult::new("leader", CheckStatus::Warning, "only a dry run is running", "set dryRun to false"),
    });
    let standby = held_lease(kube, &format!("{}{}", lease.name_any(), names::STANDBY_SUFFIX)).await?;
    let elsewhere = standby.filter(|standby| {
        standby.holder() != Some(holder) && (report.node.is_none() || standby.report().node != report.node)
    });
    findings.push(match elsewhere {
        Some(standby) => CheckResult::ok("standby", standby.holder().unwrap_or_default()),
        None => CheckResult::new(
            "standby",
            CheckStatus::Warning,
            "none on another node",
            "run two replicas, on different nodes",
        ),
    });
    Ok(Some(lease.clone()))
}

fn providers(report: &ReplicaReport, has_agents: bool) -> Vec<CheckResult> {
    if report.providers.is_empty() && !has_agents {
        let fix = "to hear of interruptions, set agent.enabled; to get proof, set a queue, a subscription, azure.clientId, a Redfish inventory or a fence webhook";
        return vec![CheckResult::new(
            "sources",
            CheckStatus::Warning,
            "none: only dead nodes and manual drains are handled",
            fix,
        )];
    }
    let finding = |(name, problem): (&String, &String)| {
        let (check, fix) = match name.as_str() {
            "sqs" => ("queue", "check aws.queueUrl, and the IAM role on the service account"),
            "pubsub" => ("subscription", "check gcp.subscription, and the Workload Identity binding"),
            "ec2" => (
                "EC2 power readings",
                "check the nodes' providerIDs, and allow ec2:DescribeInstances in their account and region",
            ),
            "gce" => (
                "Compute power readings",
                "check the project, zone and name in the nodes' providerIDs, and grant compute.instances.get there",
            ),
            "azure" => (
                "Azure power readings",
                "check the nodes' providerIDs, and the role and federated credential of the identity",
            ),
            "ec2-status" => ("EC2 status", "allow ec2:DescribeInstanceStatus"),
            "redfish" => ("Redfish power readings", "see the lines for each BMC and node below"),
            other => (other, "check its URL and its token, and that its inventory gives each node its own BMC"),
        };
        if problem.is_empty() {
            CheckResult::ok(check, "working")
        } else {
            CheckResult::new(check, CheckStatus::Failed, problem, fix)
        }
    };
    report.providers.iter().map(finding).collect()
}

fn policy(lease: &Lease) -> Option<CheckResult> {
    let detail = format!("the last good policy still applies: {}", lease.report().policy_problem?);
    let fix = "correct the file, and try it with `lifeboat policy FILE`";
    Some(CheckResult::new("policy", CheckStatus::Failed, detail, fix))
}

fn notifications(lease: &Lease) -> Option<CheckResult> {
    let fix = "correct it, and restart the replicas; in place of a bad template, they post Slack's format";
    Some(CheckResult::new("notifications", CheckStatus::Failed, lease.report().webhook_problem?, fix))
}

async fn pause(kube: &Kube, lease: &Lease) -> Option<CheckResult> {
    let found = controller::pause_in(kube, &lease.namespace()?).await.map_err(anyhow::Error::from).transpose()?;
    let paused = |pause| CheckResult::new("pause", CheckStatus::Warning, pause, "to end it, run: lifeboat resume");
    Some(found.map_or_else(CheckResult::unchecked("pause"), paused))
}

/// A dry run that is set to read the live controller's queue.
async fn dry_run_beside(kube: &Kube, live: &Lease) -> Option<CheckResult> {
    let dry = held_lease(kube, names::DRY_RUN_LEASE).await.ok()?.filter(|dry| dry.uid() != live.uid())?;
    let queue = dry.report().queues.into_iter().find(|queue| live.report().queues.contains(queue))?;
    let detail = format!("it refuses to read {queue}, which the live controller reads");
    Some(CheckResult::new("dry run", CheckStatus::Warning, detail, "give the dry run a queue of its own"))
}

fn noted(notes: Notes) -> impl Iterator<Item = CheckResult> {
    let uncovered = notes.uncovered.map(|nodes| {
        let fix = "add them to the fence webhook's inventory, or use `lifeboat fence` when one of them dies";
        CheckResult::new("power readings", CheckStatus::Warning, format!("no power state is reported for {nodes}"), fix)
    });
    let hooks = notes.hooks_left_alone.into_iter().map(|hook| {
        let detail = format!("left {} of group {} alone: {}", hook.name, hook.group, hook.why);
        let fix = "none, if it is someone else's; if Lifeboat should complete it, see docs/hooks.md#whose-a-hook-is";
        CheckResult::new("lifecycle hook", CheckStatus::Warning, detail, fix)
    });
    uncovered.into_iter().chain(hooks)
}

async fn provider_ids(kube: &Kube, report: &ReplicaReport) -> anyhow::Result<CheckResult> {
    let has = |source| report.providers.contains_key(source);
    if !has("sqs") && !has("pubsub") {
        return Ok(CheckResult::ok("provider ids", "not needed without a cloud"));
    }
    let is_mapped = |id: &String| {
        (has("sqs") && provider_key(id) != id)
            || (has("pubsub") && id.starts_with("gce://"))
            || id.starts_with("azure://")
    };
    let mapped = |node: Node| {
        let node = node.into_default_view();
        Some((node.machine.provider_id.as_ref().is_some_and(is_mapped), node.name))
    };
    let nodes = kube.list(&kube.all(), ListParams::default(), mapped).await?;
    let unmapped: Vec<_> = nodes.iter().filter(|(mapped, _)| !mapped).map(|(_, name)| name).collect();
    let Some(first) = unmapped.first() else {
        return Ok(CheckResult::ok("provider ids", format!("{}, all mapped to instances", count(nodes.len(), "node"))));
    };
    // EC2's private DNS names begin like this, and the controller matches such Nodes by name.
    let is_named = |name: &&String| has("sqs") && (name.starts_with("ip-") || name.starts_with("i-"));
    let verdict = if unmapped.len() == nodes.len() && !unmapped.iter().any(is_named) {
        CheckStatus::Failed
    } else {
        CheckStatus::Warning
    };
    let by_name = if has("sqs") { ", except through a private DNS name, which gives no proof" } else { "" };
    let detail = format!("no notice can reach {}, such as {first}{by_name}", count(unmapped.len(), "node"));
    let fix =
        "run a cloud controller manager, or set the kubelet's --provider-id (Fargate and hybrid nodes need neither)";
    Ok(CheckResult::new("provider ids", verdict, detail, fix))
}
