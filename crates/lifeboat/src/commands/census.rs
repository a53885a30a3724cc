//! Reads the cluster for a prediction, with no more rights than the controller has.

use std::collections::HashMap;

use kube::{api::ApiResource, core::GroupVersion};
use lifeboat_cluster::{kube::Kube, tools::census};
use lifeboat_core::{
    model::{
        reads::{Answer, Read, Value},
        workload::{Obstacle, WorkloadRef, WorkloadState},
    },
    policy::Policy,
    predict::Cluster,
};

use super::account::Account;

/// The user may read an owner that the controller may not, and then that owner's pods are not replaced first.
pub async fn as_the_controller(kube: &Kube, policy: &Policy, may_go: impl Fn(&str) -> bool) -> anyhow::Result<Cluster> {
    let mut cluster = census::take(kube, policy, may_go).await?;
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

async fn may_replace(kube: &Kube, WorkloadRef { api_version, kind, .. }: &WorkloadRef) -> anyhow::Result<bool> {
    let account = Account::find(kube).await?;
    let api_version = api_version.as_deref().unwrap_or_default();
    let owner = ApiResource::from_gvk(&api_version.parse::<GroupVersion>()?.with_kind(kind));
    let scale = format!("{}/scale", owner.plural);
    let (group, resource) = if kind == "ReplicaSet" { ("argoproj.io", "rollouts") } else { (&*owner.group, &*scale) };
    Ok(account.may(kube, (group, resource, "get", "", "")).await?
        && (account.is_dry_run || account.may(kube, ("lifeboat.sh", "podholders", "create", "", "")).await?))
}
