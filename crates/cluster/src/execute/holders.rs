//! The holders, which own pods while those are detached.
//!
//! The pod keeps its labels, since a Service may select by any of them, as those of Argo Rollouts do. It gets a PodHolder as
//! its controller, and its ReplicaSet then makes a replacement. So it never lacks a controller, which would have
//! `kubectl drain` refuse its node, and a GitOps tool prune it. The holder has a `scale` subresource with 0 replicas, without
//! which a budget that covers the pod could not be worked out. The pod's own controller stays as a second owner, so deleting
//! the holder only gives the pod back. And the pod owns its holder, so Kubernetes removes that when the pod goes, even if
//! Lifeboat does not run.

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use lifeboat_api::names;
use lifeboat_core::model::workload::Owner;
use lifeboat_engine::{Holder, PodRef};
use serde_json::{Value, json};

use crate::kube::{Failure, Kube};

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("lifeboat.sh", "v1alpha1", names::HOLDER_KIND))
}

fn api(kube: &Kube, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(kube.client(), namespace, &resource())
}

/// Makes the pod's holder, and returns the owner references that give the pod to it.
pub async fn take(kube: &Kube, pod: &PodRef, owner: &Owner) -> Result<Value, Failure> {
    let (api, resource) = (api(kube, &pod.namespace), resource());
    let mut holder = DynamicObject::new(&pod.uid, &resource).data(json!({"spec": {"replicas": 0}}));
    let by_pod = json!([{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}]);
    holder.metadata.owner_references = serde_json::from_value(by_pod).ok();
    let holder = match kube.write(api.create(&PostParams::default(), &holder)).await {
        Err(failure) if failure.is_already_there() => {
            kube.read(api.get(&pod.uid)).await.map_err(Failure::not_about_the_pod)
        }
        result => result.map_err(Failure::not_about_the_pod),
    }?;
    let held = json!({
        "apiVersion": resource.api_version, "kind": resource.kind, "name": pod.uid, "uid": holder.uid(), "controller": true,
    });
    Ok(json!([reference(owner, false), held]))
}

/// The owner references that give a pod back. If its controller is gone, Kubernetes then removes the pod, as it would
/// have done without the holder.
pub fn giving_back(owner: &Owner, holder_uid: &str) -> Value {
    json!([{"$patch": "delete", "uid": holder_uid}, reference(owner, true)])
}

fn reference(owner: &Owner, controller: bool) -> Value {
    json!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid, "controller": controller})
}

pub async fn delete(kube: &Kube, namespace: &str, pod_uid: &str) -> Result<(), Failure> {
    match kube.write(api(kube, namespace).delete(pod_uid, &DeleteParams::background())).await {
        Err(failure) if !failure.is_not_found() => Err(failure),
        _ => Ok(()),
    }
}

/// `None` if their kind is not installed, or may not be listed.
pub async fn list(kube: &Kube) -> Result<Option<Vec<Holder>>, Failure> {
    let api = Api::<DynamicObject>::all_with(kube.client(), &resource());
    let view = |found: DynamicObject| Holder {
        namespace: found.namespace().unwrap_or_default(),
        pod_uid: found.name_any(),
        created: found.creation_timestamp().map(|time| time.0).unwrap_or_default(),
    };
    match kube.read_if_allowed(api.list(&ListParams::default())).await {
        Err(failure) if failure.is_not_found() => Ok(None),
        result => Ok(result?.map(|holders| holders.into_iter().map(view).collect())),
    }
}
