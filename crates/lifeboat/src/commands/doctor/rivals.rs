//! Other programs in the cluster that drain or repair the same nodes.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::PodTemplateSpec,
};
use kube::{ResourceExt, api::ListParams};
use lifeboat_cluster::kube::Kube;

use super::{
    CheckResult, CheckStatus,
    workloads::{is_called, setting},
};

/// Each is found in a workload's name, its `app.kubernetes.io/name` or an image.
const HANDLERS: [&str; 3] = ["node-termination-handler", "spot-termination-handler", "spot-handler"];
const REPAIRERS: [&str; 5] =
    ["node-healthcheck", "self-node-remediation", "fence-agents-remediation", "draino", "nvsentinel"];

#[derive(Default)]
struct Rival {
    name: String,
    handles: bool,
    repairs: bool,
}

pub async fn check(kube: &Kube) -> anyhow::Result<Vec<CheckResult>> {
    let (deployments, daemon_sets) = (kube.all::<Deployment>(), kube.all::<DaemonSet>());
    let mut rivals =
        kube.list(&deployments, ListParams::default(), |it| rival(&it, &it.spec.as_ref()?.template)).await?;
    rivals.extend(kube.list(&daemon_sets, ListParams::default(), |it| rival(&it, &it.spec.as_ref()?.template)).await?);
    let finding = |check, is_one: fn(&Rival) -> bool, verb, fix| {
        let names: Vec<_> = rivals.iter().filter(|it| is_one(it)).map(|it| it.name.as_str()).collect();
        match names.is_empty() {
            true => CheckResult::ok(check, "none was found"),
            false => CheckResult::new(
                check,
                CheckStatus::Warning,
                format!("{} may {verb} the same nodes", names.join(", ")),
                fix,
            ),
        }
    };
    let one_reader = "remove it; see docs/other-drainers.md";
    let one_repairer = "let only one of them power a node off or replace it; see docs/other-drainers.md";
    Ok(vec![
        finding("other handlers", |it| it.handles, "drain", one_reader),
        finding("other repairers", |it| it.repairs, "repair", one_repairer),
    ])
}

fn karpenter_may_repair(template: &PodTemplateSpec) -> bool {
    let gates = setting(template, "feature-gates");
    gates
        .is_some_and(|gates| gates.value_from.is_some() || gates.value.is_some_and(|it| it.contains("NodeRepair=true")))
}

fn rival(workload: &impl ResourceExt, template: &PodTemplateSpec) -> Option<Rival> {
    let is_called = |parts: &[&str]| is_called(workload, template, parts);
    let handles = is_called(&HANDLERS);
    let repairs = is_called(&REPAIRERS) || (is_called(&["karpenter"]) && karpenter_may_repair(template));
    (handles || repairs).then_some(Rival {
        name: format!("{}/{}", workload.namespace()?, workload.name_any()),
        handles,
        repairs,
    })
}
