//! Other programs in the cluster that drain or repair the same nodes.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::PodTemplateSpec,
};
use kube::{ResourceExt, api::ListParams};
use lifeboat_cluster::kube::Kube;

use super::{CheckResult, CheckStatus};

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
    let one_reader = "remove it, or unset Karpenter's interruption queue; see docs/other-drainers.md";
    let one_repairer = "let only one of them power a node off or replace it; see docs/other-drainers.md";
    Ok(vec![
        finding("other handlers", |it| it.handles, "drain", one_reader),
        finding("other repairers", |it| it.repairs, "repair", one_repairer),
    ])
}

fn rival(workload: &impl ResourceExt, template: &PodTemplateSpec) -> Option<Rival> {
    let containers = || template.spec.iter().flat_map(|spec| &spec.containers);
    let label = workload.labels().get("app.kubernetes.io/name").cloned();
    let images = containers().filter_map(|container| container.image.clone());
    let names: Vec<_> = images.chain(label).chain([workload.name_any()]).collect();
    let is_called = |parts: &[&str]| names.iter().any(|name| parts.iter().any(|part| name.contains(part)));
    // Karpenter does either only when it is told to, by a flag or by the variable of the same name.
    let karpenter_has = |flag: &str, value: &str| {
        let variable = flag.to_uppercase().replace('-', "_");
        let mut variables = containers().flat_map(|it| it.env.iter().flatten()).filter(|it| it.name == variable);
        let arguments = containers().flat_map(|it| it.args.iter().flatten().cloned()).collect::<Vec<_>>().join(" ");
        let is_set = |text: &String| !text.is_empty() && text.contains(value);
        is_called(&["karpenter"])
            && (variables.any(|it| it.value.as_ref().is_some_and(is_set) || it.value_from.is_some())
                || (arguments.contains(flag) && arguments.contains(value)))
    };
    let handles = is_called(&HANDLERS) || karpenter_has("interruption-queue", "");
    let repairs = is_called(&REPAIRERS) || karpenter_has("feature-gates", "NodeRepair=true");
    (handles || repairs).then_some(Rival {
        name: format!("{}/{}", workload.namespace()?, workload.name_any()),
        handles,
        repairs,
    })
}
