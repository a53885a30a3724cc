//! Reads a workload's own object: a Deployment, a StatefulSet, a Rollout's ReplicaSet, or another owner that has a `scale`
//! subresource.

use std::fmt::Debug;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{Deployment, DeploymentSpec, ReplicaSet, StatefulSet},
        core::v1::ReplicationController,
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    core::GroupVersion,
    discovery,
};
use lifeboat_core::{
    model::workload::{Obstacle, Size, WorkloadRef},
    util::time::{SignedDuration, secs},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    kube::{Failure, Kube},
    objects::{self, Placement},
};

/// What the object itself says.
#[derive(Clone, Default)]
pub struct WorkloadSpec {
    /// It is empty if there is no object.
    pub version: String,
    pub size: Size,
    pub ready_by_status: Option<usize>,
    /// A label query for its pods, if it could be read.
    pub query: Option<String>,
    pub accepts_a_gap: bool,
    pub min_ready: SignedDuration,
    pub placement: Placement,
    pub obstacle: Option<Obstacle>,
    /// Why it cannot create a pod.
    pub refusal: Option<String>,
    pub is_unsettled: bool,
}

pub async fn read(kube: &Kube, key: &WorkloadRef) -> Result<WorkloadSpec, Failure> {
    let WorkloadRef { namespace, name, .. } = key;
    match (key.api_version.as_deref(), key.kind.as_str()) {
        // Every Lifeboat may read these two. If it cannot, a pod waits rather than go without its replacement.
        (Some("apps/v1"), "Deployment") => {
            Ok(WorkloadSpec::of(kube.get(&kube.within(namespace), name).await?, WorkloadSpec::of_deployment))
        }
        (Some("apps/v1"), "ReplicaSet") => replica_set_with_its_rollout(kube, key).await,
        (Some(api_version), _) => scalable(kube, key, api_version).await,
        (None, "Deployment") => if_allowed(kube, key, WorkloadSpec::of_deployment).await,
        (None, "ReplicaSet") => if_allowed(kube, key, WorkloadSpec::of_replica_set).await,
        (None, "StatefulSet") => if_allowed(kube, key, WorkloadSpec::of_stateful_set).await,
        (None, "ReplicationController") => if_allowed(kube, key, WorkloadSpec::of_replication_controller).await,
        (None, _) => Ok(WorkloadSpec::unknown()),
    }
}

impl WorkloadSpec {
    /// An object that is being deleted counts as deleted.
    pub fn of<K: Resource>(found: Option<K>, convert: impl FnOnce(K) -> Self) -> Self {
        let version = found.as_ref().and_then(|found| found.resource_version()).unwrap_or_default();
        let found = found.filter(|found| found.meta().deletion_timestamp.is_none());
        Self { version, ..found.map_or_else(Self::deleted, convert) }
    }

    pub fn of_deployment(found: Deployment) -> Self {
        let (spec, status) = (found.spec.unwrap_or_default(), found.status.unwrap_or_default());
        let accepts_a_gap = may_take_all_pods(&spec);
        let is_unsettled =
            spec.paused == Some(true) || status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0);
        let strategy = spec.strategy.unwrap_or_default();
        let obstacle = if strategy.type_.as_deref() == Some("Recreate") {
            Some(Obstacle::Recreate)
        } else {
            strategy.rolling_update.and_then(|rolling| rolling.max_surge).and_then(no_surge)
        };
        let failure = status.conditions.into_iter().flatten().find(|it| is_failure(&it.type_, &it.status));
        let refusal = failure.and_then(|it| it.message);
        let (min_ready, placement) = (secs(spec.min_ready_seconds.unwrap_or(0).into()), Placement::of(spec.template));
        let sized = Self::sized(spec.replicas, status.ready_replicas, spec.selector);
        Self { accepts_a_gap, obstacle, refusal, is_unsettled, min_ready, placement, ..sized }
    }

    pub fn of_replica_set(found: ReplicaSet) -> Self {
        let (spec, status) = (found.spec.unwrap_or_default(), found.status.unwrap_or_default());
        let failure = status.conditions.into_iter().flatten().find(|it| is_failure(&it.type_, &it.status));
        let refusal = failure.and_then(|it| it.message);
        let min_ready = secs(spec.min_ready_seconds.unwrap_or(0).into());
        let placement = spec.template.map(Placement::of).unwrap_or_default();
        Self { refusal, min_ready, placement, ..Self::sized(spec.replicas, status.ready_replicas, spec.selector) }
    }

    fn of_stateful_set(found: StatefulSet) -> Self {
        let spec = found.spec.unwrap_or_default();
        Self::sized(spec.replicas, found.status.and_then(|status| status.ready_replicas), spec.selector)
    }

    fn of_replication_controller(found: ReplicationController) -> Self {
        let spec = found.spec.unwrap_or_default();
        let selector = LabelSelector { match_labels: spec.selector, match_expressions: None };
        Self::sized(spec.replicas, found.status.and_then(|status| status.ready_replicas), selector)
    }

    fn sized(replicas: Option<i32>, ready: Option<i32>, selector: LabelSelector) -> Self {
        Self {
            size: Size::Replicas(count(replicas.unwrap_or(1))),
            ready_by_status: Some(count(ready.unwrap_or(0))),
            query: Some(objects::selector(selector).to_query()),
            ..Self::default()
        }
    }

    fn deleted() -> Self {
        Self { size: Size::Deleted, ..Self::default() }
    }

    fn unknown() -> Self {
        Self { size: Size::Unknown, obstacle: Some(Obstacle::UnknownOwner), ..Self::default() }
    }
}

async fn if_allowed<K>(kube: &Kube, key: &WorkloadRef, convert: fn(K) -> WorkloadSpec) -> Result<WorkloadSpec, Failure>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug,
{
    let found = kube.read_if_allowed(kube.within::<K>(&key.namespace).get_opt(&key.name)).await?;
    Ok(found.map_or_else(WorkloadSpec::unknown, |found| WorkloadSpec::of(found, convert)))
}

async fn replica_set_with_its_rollout(kube: &Kube, key: &WorkloadRef) -> Result<WorkloadSpec, Failure> {
    let found = kube.get(&kube.within::<ReplicaSet>(&key.namespace), &key.name).await?;
    let owner = found.iter().flat_map(ResourceExt::owner_references).find(|owner| owner.controller == Some(true));
    let (obstacle, accepts_a_gap) = match owner {
        Some(owner) => match rollout(kube, &key.namespace, owner).await? {
            Some(rollout) => (obstacle_in(&rollout), rollout_may_take_all_pods(&rollout)),
            None => (Some(Obstacle::UnknownOwner), false),
        },
        None => (None, false),
    };
    Ok(WorkloadSpec { obstacle, accepts_a_gap, ..WorkloadSpec::of(found, WorkloadSpec::of_replica_set) })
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

fn obstacle_in(rollout: &Value) -> Option<Obstacle> {
    // Its generation would not show an update, since an autoscaler changes that too.
    if rollout["status"]["currentPodHash"] != rollout["status"]["stableRS"] {
        return Some(Obstacle::RolloutIsUpdating);
    }
    no_surge(serde_json::from_value(rollout["spec"]["strategy"]["canary"]["maxSurge"].clone()).ok()?)
}

async fn scalable(kube: &Kube, key: &WorkloadRef, api_version: &str) -> Result<WorkloadSpec, Failure> {
    let Ok(version) = api_version.parse::<GroupVersion>() else { return Ok(WorkloadSpec::unknown()) };
    let group = match kube.read(discovery::pinned_group(&kube.client(), &version)).await {
        Err(failure) if failure.is_not_found() => return Ok(WorkloadSpec::deleted()),
        result => result?,
    };
    let kind = group.recommended_kind(&key.kind);
    let Some((resource, _)) = kind.filter(|(_, can)| can.subresources.iter().any(|(sub, _)| sub.plural == "scale"))
    else {
        return Ok(WorkloadSpec::unknown());
    };
    let api = Api::<DynamicObject>::namespaced_with(kube.client(), &key.namespace, &resource);
    let scale = match kube.read_if_allowed(api.get_scale(&key.name)).await {
        Err(failure) if failure.is_not_found() => return Ok(WorkloadSpec::deleted()),
        result => result?,
    };
    Ok(scale.map_or_else(WorkloadSpec::unknown, |scale| WorkloadSpec {
        // A Scale leaves out a count of 0.
        size: Size::Replicas(count(scale.spec.and_then(|spec| spec.replicas).unwrap_or(0))),
        query: Some(scale.status.and_then(|status| status.selector).unwrap_or_default()),
        ..WorkloadSpec::default()
    }))
}

/// Whether the Deployment's own rollout may leave it with no available pod. Kubernetes rounds a percentage down.
fn may_take_all_pods(spec: &DeploymentSpec) -> bool {
    let Some(strategy) = &spec.strategy else { return false };
    match strategy.rolling_update.as_ref().and_then(|rolling| rolling.max_unavailable.as_ref()) {
        Some(max_unavailable) => is_all_of(max_unavailable, spec.replicas.unwrap_or(1).into()),
        None => strategy.type_.as_deref() == Some("Recreate"),
    }
}

fn rollout_may_take_all_pods(rollout: &Value) -> bool {
    let max_unavailable = serde_json::from_value(rollout["spec"]["strategy"]["canary"]["maxUnavailable"].clone());
    max_unavailable.is_ok_and(|most| is_all_of(&most, rollout["spec"]["replicas"].as_i64().unwrap_or(1)))
}

fn is_all_of(share: &IntOrString, replicas: i64) -> bool {
    match share {
        IntOrString::Int(pods) => i64::from(*pods) >= replicas,
        IntOrString::String(percent) => percent == "100%",
    }
}

fn no_surge(max_surge: IntOrString) -> Option<Obstacle> {
    let is_zero = match max_surge {
        IntOrString::Int(pods) => pods == 0,
        IntOrString::String(percent) => percent.trim_end_matches('%') == "0",
    };
    is_zero.then_some(Obstacle::NoSurge)
}

fn is_failure(condition: &str, status: &str) -> bool {
    condition == "ReplicaFailure" && status == "True"
}

fn count(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}
