//! Reads the object that would make a pod's replacement: a Deployment, a Rollout's ReplicaSet, or another owner that has
//! a `scale` subresource.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet},
        core::v1::ResourceQuota,
    },
    apimachinery::pkg::{apis::meta::v1::OwnerReference, util::intstr::IntOrString},
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    core::GroupVersion,
    discovery,
};
use lifeboat_core::{
    pod::{DeploymentView, Key, Workload},
    replacement::{self, ReadyPods},
    text,
    time::Timestamp,
};
use lifeboat_engine::Reply;
use serde_json::Value;

use super::lookups::{COUNTED_REPLICAS, serving_nodes, some_pods};
use crate::{
    kube::{Failure, Kube},
    objects::{self, Pod, quota::has_room},
};

#[derive(Clone, Debug)]
pub struct ReplicatorState {
    view: DeploymentView,
    ready_on: BTreeSet<String>,
    ready: ReadyPods,
    /// What keeps a new pod from being Ready.
    waits_for: Option<String>,
}

/// What the object itself says.
#[derive(Default)]
struct ReplicatorSpec {
    /// Empty if Lifeboat cannot judge it.
    uid: String,
    replicas: Option<i32>,
    ready_by_status: Option<i32>,
    /// A label query for its pods.
    query: String,
    cannot_overlap: bool,
    has_no_surge: bool,
    /// Why it cannot create a pod.
    refusal: Option<String>,
}

impl ReplicatorSpec {
    /// `None` if it is being deleted.
    fn of_deployment(found: Deployment) -> Option<Self> {
        let uid = found.uid().filter(|_| found.metadata.deletion_timestamp.is_none())?;
        let (spec, status) = (found.spec.unwrap_or_default(), found.status.unwrap_or_default());
        let (strategy, mut conditions) = (spec.strategy.unwrap_or_default(), status.conditions.into_iter().flatten());
        Some(Self {
            uid,
            replicas: spec.replicas,
            ready_by_status: Some(status.ready_replicas.unwrap_or(0)),
            query: objects::selector(spec.selector).to_query(),
            cannot_overlap: strategy.type_.as_deref() == Some("Recreate"),
            has_no_surge: strategy.rolling_update.and_then(|rolling| rolling.max_surge).is_some_and(is_zero),
            refusal: conditions
                .find(|it| it.type_ == "ReplicaFailure" && it.status == "True")
                .and_then(|it| it.message),
        })
    }

    fn replicas(&self) -> usize {
        usize::try_from(self.replicas.unwrap_or(1)).unwrap_or(0)
    }

    /// `sample` is any one of its pods.
    fn view(&self, read_at: Timestamp, sample: Option<&Pod>, quotas: &[ResourceQuota]) -> DeploymentView {
        DeploymentView {
            uid: self.uid.clone(),
            read_at,
            rolling: !self.cannot_overlap,
            can_surge: !self.has_no_surge,
            quota_full: sample.is_some_and(|pod| quotas.iter().any(|quota| !has_room(quota, pod))),
            replicas: self.replicas(),
            ready: usize::try_from(self.ready_by_status.unwrap_or(0)).unwrap_or(0),
            ready_elsewhere: false,
        }
    }
}

impl ReplicatorState {
    /// Which nodes are going away changes faster than the reading does.
    pub fn view(&self, is_victim: impl Fn(&str) -> bool) -> DeploymentView {
        DeploymentView { ready_elsewhere: self.ready_on.iter().any(|node| !is_victim(node)), ..self.view.clone() }
    }

    pub fn reply(reading: Option<Self>) -> Reply {
        let parts = reading.map(|it| (Some(it.view), it.ready_on, it.ready, it.waits_for));
        let (view, ready_on, ready, waits_for) = parts.unwrap_or_default();
        Reply::Deployment { view, ready_on, ready, waits_for }
    }
}

/// `None` if it has been deleted.
pub async fn read(kube: &Kube, key: &Key) -> Result<Option<ReplicatorState>, Failure> {
    let (read_at, (namespace, name)) = (Kube::now(), key);
    let spec = async {
        match Workload::of_replicator(key) {
            None => Ok(kube.get(&kube.within(namespace), name).await?.and_then(ReplicatorSpec::of_deployment)),
            Some(it) if it.api_version == "apps/v1" && it.kind == "ReplicaSet" => {
                replica_set(kube, namespace, &it.name).await
            }
            Some(owner) => scalable(kube, namespace, &owner).await,
        }
    };
    let quotas = kube.within::<ResourceQuota>(namespace);
    let (spec, quotas) = tokio::try_join!(spec, kube.list(&quotas, ListParams::default().match_any(), Some))?;
    let Some(spec) = spec else { return Ok(None) };
    if spec.uid.is_empty() {
        let (ready_on, ready, waits_for) = Default::default();
        return Ok(Some(ReplicatorState { view: replacement::unknown_owner(read_at), ready_on, ready, waits_for }));
    }
    let pods = some_pods(kube, namespace, &spec.query, spec.replicas()).await?;
    // The selector may match another workload's pods too.
    let is_own = |pod: &&Pod| {
        let view = pod.view();
        view.detached_at.is_none() && view.replicator().as_ref() == Some(key)
    };
    let own: Vec<_> = pods.iter().filter(is_own).collect();
    let ready: ReadyPods =
        own.iter().filter(|pod| pod.is_serving()).map(|pod| (pod.name_any(), pod.ungated_ready_since())).collect();
    let refusal = spec.refusal.as_ref().map(|why| text::line(&format!("it cannot be created: {why}"), 400));
    let mut view = spec.view(read_at, pods.first(), &quotas);
    if spec.ready_by_status.is_none() || view.replicas <= COUNTED_REPLICAS {
        view.ready = ready.len();
    }
    let waits_for = own.iter().filter_map(|pod| pod.waits_for()).min().or(refusal);
    Ok(Some(ReplicatorState { view, ready_on: serving_nodes(own), ready, waits_for }))
}

/// For a caller that has listed the pods already, and so knows where the Ready ones are.
pub fn deployment_view(found: Deployment, sample: &Pod, quotas: &[ResourceQuota]) -> Option<DeploymentView> {
    Some(ReplicatorSpec::of_deployment(found)?.view(Kube::now(), Some(sample), quotas))
}

async fn replica_set(kube: &Kube, namespace: &str, name: &str) -> Result<Option<ReplicatorSpec>, Failure> {
    let found = kube.get(&kube.within::<ReplicaSet>(namespace), name).await?;
    let Some(found) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else { return Ok(None) };
    let rollout = match found.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) => rollout(kube, namespace, owner).await?,
        None => Some(Value::Null),
    };
    let Some(rollout) = rollout else { return Ok(Some(ReplicatorSpec::default())) };
    let uid = found.uid().unwrap_or_default();
    let (spec, status) = (found.spec.unwrap_or_default(), found.status.unwrap_or_default());
    let surge = serde_json::from_value(rollout["spec"]["strategy"]["canary"]["maxSurge"].clone());
    let mut conditions = status.conditions.into_iter().flatten();
    Ok(Some(ReplicatorSpec {
        uid,
        replicas: spec.replicas,
        ready_by_status: Some(status.ready_replicas.unwrap_or(0)),
        query: objects::selector(spec.selector).to_query(),
        // Its generation would not do: an autoscaler changes that too.
        cannot_overlap: rollout["status"]["currentPodHash"] != rollout["status"]["stableRS"],
        has_no_surge: surge.is_ok_and(is_zero),
        refusal: conditions.find(|it| it.type_ == "ReplicaFailure" && it.status == "True").and_then(|it| it.message),
    }))
}

/// `None` if the owner is not a Rollout, or Lifeboat may not read it.
async fn rollout(kube: &Kube, namespace: &str, owner: &OwnerReference) -> Result<Option<Value>, Failure> {
    let version = owner.api_version.parse::<GroupVersion>().ok();
    let Some(version) = version.filter(|it| it.group == "argoproj.io" && owner.kind == "Rollout") else {
        return Ok(None);
    };
    let resource = ApiResource::from_gvk(&version.with_kind(&owner.kind));
    let api = Api::<DynamicObject>::namespaced_with(kube.client(), namespace, &resource);
    Ok(kube.read_if_allowed(api.get_opt(&owner.name)).await?.flatten().map(|rollout| rollout.data))
}

async fn scalable(kube: &Kube, namespace: &str, owner: &Workload) -> Result<Option<ReplicatorSpec>, Failure> {
    let Ok(version) = owner.api_version.parse::<GroupVersion>() else { return Ok(Some(ReplicatorSpec::default())) };
    let group = match kube.read(discovery::pinned_group(&kube.client(), &version)).await {
        Err(failure) if failure.is_not_found() => return Ok(None),
        result => result?,
    };
    let kind = group.recommended_kind(&owner.kind);
    let Some((resource, _)) = kind.filter(|(_, can)| can.subresources.iter().any(|(sub, _)| sub.plural == "scale"))
    else {
        return Ok(Some(ReplicatorSpec::default()));
    };
    let api = Api::<DynamicObject>::namespaced_with(kube.client(), namespace, &resource);
    let scale = match kube.read_if_allowed(api.get_scale(&owner.name)).await {
        Err(failure) if failure.is_not_found() => return Ok(None),
        result => result?,
    };
    Ok(Some(scale.map_or_else(ReplicatorSpec::default, |scale| ReplicatorSpec {
        uid: scale.uid().unwrap_or_default(),
        // A Scale leaves out a count of 0.
        replicas: Some(scale.spec.and_then(|spec| spec.replicas).unwrap_or(0)),
        query: scale.status.and_then(|status| status.selector).unwrap_or_default(),
        ..ReplicatorSpec::default()
    })))
}

fn is_zero(surge: IntOrString) -> bool {
    match surge {
        IntOrString::Int(pods) => pods == 0,
        IntOrString::String(percent) => percent.trim_end_matches('%') == "0",
    }
}
