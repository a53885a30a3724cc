//! Reads the cluster for a prediction, with no more rights than the controller has.

use std::collections::HashMap;

use kube::{api::ApiResource, core::GroupVersion};
use lifeboat_api::names;
use lifeboat_cluster::{kube::Kube, tools::census};
use lifeboat_core::{
    model::{
        reads::{Answer, Read, Value},
        workload::{Obstacle, WorkloadRef, WorkloadState},
    },
    policy::Policy,
    predict::{AcceptedRisks, Cluster, Prediction, RiskKind},
};
use strum::VariantArray;

use super::account::Account;
use crate::terminal::{plain, warn};

/// The user may read an owner that the controller may not, and then that owner's pods are not replaced first.
pub async fn as_the_controller(
    kube: &Kube,
    policy: &Policy,
    only: Option<&str>,
    may_go: impl Fn(&str) -> bool,
) -> anyhow::Result<Cluster> {
    let mut cluster = census::take(kube, policy, only, may_go).await?;
    let mut rights = HashMap::new();
    for (read, answer) in &mut cluster.answers {
        let Read::Workload(workload) = read else { continue };
        if workload.is_deployment() {
            continue;
        }
        let kind = (workload.api_version.clone(), workload.kind.clone());
        if !rights.contains_key(&kind) {
            rights.insert(kind.clone(), may_replace(kube, workload).await);
        }
        match &rights[&kind] {
            Ok(true) => {}
            Ok(false) => {
                let state = WorkloadState { obstacle: Some(Obstacle::UnknownOwner), ..WorkloadState::default() };
                *answer = Answer::Known(Value::Workload(state));
            }
            Err(error) => *answer = Answer::Failed(error.to_string().into()),
        }
    }
    Ok(cluster)
}

/// Gives each risk its severity, by these kinds of `errors` and by what its workload's annotation accepts.
pub async fn weigh(
    kube: &Kube,
    cluster: &Cluster,
    predictions: &mut [Prediction],
    errors: &[RiskKind],
) -> anyhow::Result<()> {
    let workloads = predictions.iter().flat_map(|prediction| &prediction.workloads);
    let at_risk = workloads.filter(|(_, workload)| !workload.risks.is_empty()).map(|(key, _)| key).collect();
    let census::annotations::Annotations { accepted, misplaced } =
        census::annotations::read(kube, cluster, &at_risk).await?;
    for ((namespace, workload), annotation) in misplaced {
        warn(plain(&format!(
            "{namespace}/{workload} has the annotation {annotation}, which counts only on a pod: it belongs in the pod template"
        )));
    }
    for ((namespace, workload), AcceptedRisks { unknown, .. }) in
        accepted.iter().filter(|(_, it)| !it.unknown.is_empty())
    {
        let kinds = RiskKind::VARIANTS.iter().map(RiskKind::to_string).collect::<Vec<_>>().join(", ");
        let words = unknown.join(", ");
        warn(plain(&format!(
            "{namespace}/{workload} has {words} in its annotation {}, which takes only {kinds}",
            names::ACCEPT
        )));
    }
    predictions.iter_mut().for_each(|prediction| prediction.weigh(errors, &accepted));
    Ok(())
}

async fn may_replace(kube: &Kube, WorkloadRef { api_version, kind, .. }: &WorkloadRef) -> anyhow::Result<bool> {
    let account = Account::find(kube).await?;
    let api_version = api_version.as_deref().unwrap_or_default();
    let owner = ApiResource::from_gvk(&api_version.parse::<GroupVersion>()?.with_kind(kind));
    let scale = format!("{}/scale", owner.plural);
    let (group, resource) = if kind == "ReplicaSet" { ("argoproj.io", "rollouts") } else { (&*owner.group, &*scale) };
    Ok(account.may(kube, (group, resource, "get", "", "")).await?
        && (account.is_dry_run || account.may(kube, ("lifeboat.sh", "podholders", "create", "", "")).await?))
}
