//! Withdraws a pod from its Services by its condition `Ready`, and restores that.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use lifeboat_api::names;
use lifeboat_engine::{PodRef, Reply};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::pods;
use crate::{
    kube::{Failure, Kube, again_on_conflict},
    objects::Pod,
};

/// The eviction waits for the withdrawal, so a webhook that hangs must not hold that for long.
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn withdraw(kube: &Kube, pod: &PodRef) -> Result<Reply, Failure> {
    let withdraw = async {
        pods::try_eviction(kube, &pod.namespace, &pod.name, Some(&pod.uid)).await?;
        let condition = json!({
            "type": "Ready",
            "status": "False",
            "reason": names::WITHDRAWN_REASON,
            "message": "Lifeboat is about to evict the pod, and first lets its Services stop sending to it",
            "lastTransitionTime": Time(Kube::now()),
        });
        set_ready(kube, pod, None, condition).await
    };
    let patched = timeout(PATIENCE, withdraw).await.map_err(|_| Failure::TimedOut)??;
    Ok(Reply::Withdrawn { version: patched.resource_version().unwrap_or_default() })
}

/// A cancelled drain takes its annotations off the pod at the same moment, so a conflict is to be expected.
pub async fn restore(kube: &Kube, pod: &PodRef) -> Result<(), Failure> {
    again_on_conflict(|| restore_as_read(kube, pod)).await
}

/// It names the pod's version, since the kubelet may find the pod unready at any moment.
async fn restore_as_read(kube: &Kube, pod: &PodRef) -> Result<(), Failure> {
    let Some(found) = pods::current(kube, pod).await? else { return Ok(()) };
    let view = found.view();
    if view.withdrawn_at.is_none() || !view.ready || view.termination.is_some() {
        return Ok(());
    }
    // With the present time, the pod would have to sit out its minReadySeconds again.
    let since = Time(found.containers_ready_since().unwrap_or(view.created));
    let condition =
        json!({"type": "Ready", "status": "True", "reason": null, "message": null, "lastTransitionTime": since});
    set_ready(kube, pod, Some(&view.version), condition).await.map(drop)
}

async fn set_ready(kube: &Kube, pod: &PodRef, version: Option<&str>, condition: Value) -> Result<Pod, Failure> {
    let mut patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = json!(version);
    }
    let api = kube.within::<Pod>(&pod.namespace);
    kube.write(api.patch_status(&pod.name, &PatchParams::default(), &Patch::Strategic(patch))).await
}
