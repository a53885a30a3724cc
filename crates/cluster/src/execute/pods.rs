//! The requests about pods. Each write carries the pod's UID.

use std::time::Duration;

use k8s_openapi::{api::apps::v1::ReplicaSet, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use lifeboat_api::names;
use lifeboat_core::{
    model::{
        grace::Grace,
        pod::{GuardMark, Key, PodView},
        pod_entry::PodAction,
        workload::MOST_LISTED_REPLICAS,
    },
    plan::PodStep,
};
use lifeboat_engine::{PodRef, Reply};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::holders;
use crate::{
    kube::{Failure, Kube},
    objects::{DetachNote, OVERRIDE_REASON, Pod},
};

/// An override first tries an eviction, and then marks the pod as disrupted. Each gets this long before the delete is
/// sent.
const COURTESY: Duration = Duration::from_secs(1);
/// Past the API server's own 34 s. An eviction that is cut short may have charged its budget, which then stays shut
/// for two minutes. An override does not wait for it.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(35);

pub async fn step(kube: &Kube, pod: &PodRef, step: &PodStep, version: Option<String>) -> Result<Reply, Failure> {
    match *step {
        PodStep::Evict { grace, .. } => evict(kube, pod, grace).await,
        PodStep::Override { grace, ask_first } => {
            if ask_first && let Ok(Ok(accepted)) = timeout(COURTESY, evict(kube, pod, grace)).await {
                return Ok(accepted);
            }
            let _ = timeout(COURTESY, mark_disrupted(kube, pod, "its node is about to go", None)).await;
            delete(kube, pod, PodAction::Overridden, grace.at(Kube::now()), None).await
        }
        PodStep::Detach { awaits_ready } => {
            let at = Kube::now();
            let change = match &pod.owner {
                Some(owner) => json!({"ownerReferences": holders::take(kube, pod, owner).await?}),
                None => json!({"labels": {Pod::TEMPLATE_HASH: null}}),
            };
            mark(kube, pod, names::DETACHED, Some(json!(DetachNote::of(pod, at, awaits_ready))), change).await?;
            Ok(Reply::Accepted { action: PodAction::Detached, grace: 0, at })
        }
        PodStep::Delete { grace } => delete(kube, pod, PodAction::Deleted, grace.at(Kube::now()), None).await,
        PodStep::Force { fail_first, .. } => {
            if fail_first {
                // A Job with a failure policy replaces no pod whose phase is still Running.
                mark_disrupted(kube, pod, "its machine is proven off", Some("Failed")).await?;
            }
            delete(kube, pod, PodAction::ForceDeleted, 0, version).await
        }
    }
}

/// Reads from the API server's cache. A stale copy does no harm, since a patch that is based on it names its version.
pub async fn read(kube: &Kube, (namespace, name): &Key) -> Result<Option<PodView>, Failure> {
    Ok(kube.list(&kube.within(namespace), named(name).match_any(), |pod: Pod| Some(pod.view())).await?.pop())
}

/// The pods that a drain of the node would move, from etcd if `consistent`.
pub async fn leaving(kube: &Kube, node: &str, consistent: bool) -> Result<Vec<PodView>, Failure> {
    let params = if consistent { on_node(node) } else { on_node(node).match_any() };
    kube.list(&kube.all(), params, Pod::leaving).await
}

/// The pods that match a label query or, if there `may_be_many`, one page of them.
pub(super) async fn matching(
    kube: &Kube,
    namespace: &str,
    query: &str,
    may_be_many: bool,
) -> Result<Vec<Pod>, Failure> {
    let params = ListParams::default().labels(query);
    // A list from the server's cache cannot be cut short.
    let params = if may_be_many { params.limit(MOST_LISTED_REPLICAS as u32) } else { params.match_any() };
    Ok(kube.read(kube.within::<Pod>(namespace).list(&params)).await?.items)
}

/// One pod is read with a list, since Lifeboat's role may not get a single pod.
fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

pub async fn version(kube: &Kube, pod: &PodRef) -> Result<Reply, Failure> {
    let same = |found: Pod| Some(found).filter(|found| found.uid().as_ref() == Some(&pod.uid));
    let found = kube.list(&api(kube, pod), named(&pod.name), same).await?.pop();
    let has_ended = found.as_ref().is_some_and(|found| found.view().finished);
    Ok(Reply::PodVersion { version: found.and_then(|found| found.resource_version()), has_ended })
}

/// Pods that Lifeboat detached and that are not on their way out.
pub async fn detached_pods(kube: &Kube, params: ListParams) -> Result<Vec<PodView>, Failure> {
    let keep = |pod: Pod| Some(pod.view()).filter(|view| view.termination.is_none() && view.detached_at.is_some());
    kube.list(&kube.all(), params.labels(names::DETACHED), keep).await
}

pub fn on_node(node: &str) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={node}"))
}

/// Gives a detached pod back to its ReplicaSet. If that is gone, the pod would have been deleted with it, whatever its
/// budget says. Nothing else would ever remove it, so it is evicted, or deleted if that is refused.
pub async fn hand_back(kube: &Kube, pod: &PodView) -> Result<(), Failure> {
    let Some(lineage) = pod.lineage.as_ref().filter(|_| pod.holder_uid.is_none()) else {
        return take_from_holder(kube, pod).await;
    };
    let owner = kube.get(&kube.within::<ReplicaSet>(&pod.namespace), &lineage.replica_set).await?;
    let (reference, grace) = (PodRef::from(pod), Grace::own(pod.grace));
    let result = match owner.filter(|owner| owner.metadata.deletion_timestamp.is_none()) {
        Some(_) => {
            let change = json!({"labels": {Pod::TEMPLATE_HASH: lineage.template_hash}});
            mark(kube, &reference, names::DETACHED, None, change).await
        }
        None => match evict(kube, &reference, grace).await {
            Err(failure) if failure.is_budget() || failure.is_several_budgets() => {
                step(kube, &reference, &PodStep::Delete { grace }, None).await.map(drop)
            }
            result => result.map(drop),
        },
    };
    result.or_else(|failure| if failure.is_gone() { Ok(()) } else { Err(failure) })
}

async fn take_from_holder(kube: &Kube, pod: &PodView) -> Result<(), Failure> {
    let Some(owner) = &pod.controller else { return Ok(()) };
    let change = json!({"ownerReferences": holders::giving_back(owner, pod.holder_uid.as_ref())});
    match mark(kube, &PodRef::from(pod), names::DETACHED, None, change).await {
        Err(failure) if !failure.is_gone() => Err(failure),
        _ => holders::delete(kube, &pod.namespace, &pod.uid).await,
    }
}

pub async fn set_guard(
    kube: &Kube,
    pod: &PodRef,
    version: Option<&str>,
    guarded: Option<&GuardMark>,
) -> Result<(), Failure> {
    let change = version.map_or_else(|| json!({}), |version| json!({"resourceVersion": version}));
    mark(kube, pod, names::GUARDED, guarded.map(|guarded| json!(guarded)), change).await
}

async fn evict(kube: &Kube, pod: &PodRef, grace: Grace) -> Result<Reply, Failure> {
    let at = Kube::now();
    let grace = grace.at(at);
    // The guard knows Lifeboat's own evictions by this name, whichever account makes them.
    let post_options = PostParams { field_manager: Some(names::MANAGER.to_owned()), dry_run: false };
    let params = EvictParams { delete_options: Some(deletion(pod, grace, None)), post_options };
    kube.write_within(EVICTION_TIMEOUT, api(kube, pod).evict(&pod.name, &params)).await?;
    Ok(Reply::Accepted { action: PodAction::Evicted, grace, at })
}

async fn delete(
    kube: &Kube,
    pod: &PodRef,
    action: PodAction,
    grace: i64,
    version: Option<String>,
) -> Result<Reply, Failure> {
    let at = Kube::now();
    kube.write(api(kube, pod).delete(&pod.name, &deletion(pod, grace, version))).await?;
    Ok(Reply::Accepted { action, grace, at })
}

fn deletion(pod: &PodRef, grace: i64, resource_version: Option<String>) -> DeleteParams {
    let preconditions = Preconditions { uid: Some(pod.uid.clone()), resource_version };
    DeleteParams::default().grace_period(u32::try_from(grace).unwrap_or(u32::MAX)).preconditions(preconditions)
}

// A patch that names another UID is refused, since the field is immutable.
async fn mark_disrupted(kube: &Kube, pod: &PodRef, why: &str, phase: Option<&str>) -> Result<(), Failure> {
    let mut status = json!({"conditions": [{
        "type": "DisruptionTarget",
        "status": "True",
        "reason": OVERRIDE_REASON,
        "message": format!("Lifeboat: {why}"),
        "lastTransitionTime": Time(Kube::now()),
    }]});
    if let Some(phase) = phase {
        status["phase"] = json!(phase);
    }
    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": status}));
    kube.write(api(kube, pod).patch_status(&pod.name, &PatchParams::default(), &patch)).await.map(drop)
}

/// Sets or clears a note and the label by which it is found, in one patch with another change to the `metadata`.
async fn mark(kube: &Kube, pod: &PodRef, key: &str, note: Option<Value>, mut metadata: Value) -> Result<(), Failure> {
    metadata["uid"] = json!(pod.uid);
    metadata["labels"][key] = json!(note.as_ref().map(|_| "true"));
    metadata["annotations"][key] = json!(note.map(|note| note.to_string()));
    let patch = Patch::Strategic(json!({"metadata": metadata}));
    kube.write(api(kube, pod).patch(&pod.name, &PatchParams::default(), &patch)).await.map(drop)
}

fn api(kube: &Kube, pod: &PodRef) -> Api<Pod> {
    kube.within(&pod.namespace)
}
