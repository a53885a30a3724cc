//! The requests about pods. Each write carries the pod's UID.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, ResourceExt,
    api::{
        DeleteParams, EvictParams, ListParams, ObjectList, Patch, PatchParams, PostParams, Preconditions, VersionMatch,
    },
};
use lifeboat_api::names;
use lifeboat_core::model::{
    grace::Grace,
    pod::{GuardMark, Key, PodView},
    pod_entry::PodAction,
    pod_notice::PodNotice,
    workload::MOST_LISTED_REPLICAS,
};
use lifeboat_engine::{PodRef, Reply};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    kube::{Failure, Kube},
    objects::{OVERRIDE_REASON, Pod},
};

/// An override first tries an eviction, and then marks the pod as disrupted. Each gets this long before the delete is
/// sent.
const COURTESY: Duration = Duration::from_secs(1);
/// Past the API server's own 34 s. An eviction that is cut short may have charged its budget, which then stays shut
/// for two minutes. An override does not wait for it.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(35);

/// Deletes a pod past whatever holds it, after one quick eviction if `ask_first`.
pub async fn override_hold(kube: &Kube, pod: &PodRef, grace: Grace, ask_first: bool) -> Result<Reply, Failure> {
    if ask_first && let Ok(Ok(accepted)) = timeout(COURTESY, evict(kube, pod, grace)).await {
        return Ok(accepted);
    }
    let _ = timeout(COURTESY, mark_disrupted(kube, pod, "its node is about to go", None)).await;
    delete(kube, pod, PodAction::Overridden, grace.at(Kube::now()), None).await
}

pub async fn force(kube: &Kube, pod: &PodRef, fail_first: bool, version: Option<String>) -> Result<Reply, Failure> {
    if fail_first {
        // A Job with a failure policy replaces no pod whose phase is still Running.
        mark_disrupted(kube, pod, "its machine is proven off", Some("Failed")).await?;
    }
    delete(kube, pod, PodAction::ForceDeleted, 0, version).await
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

/// All the pods of the node, from etcd if `consistent`.
pub async fn all_on(kube: &Kube, node: &str, consistent: bool) -> Result<Vec<PodView>, Failure> {
    let params = if consistent { on_node(node) } else { on_node(node).match_any() };
    kube.list(&kube.all(), params, |pod: Pod| Some(pod.view())).await
}

/// The pods that match a label query or, if there `may_be_many`, one page of them. A whole list comes from the server's
/// cache, and is no older than the version `since`.
pub(super) async fn matching(
    kube: &Kube,
    (namespace, query): (&str, &str),
    may_be_many: bool,
    since: Option<&str>,
) -> Result<ObjectList<Pod>, Failure> {
    let params = ListParams::default().labels(query);
    // A list from the server's cache cannot be cut short.
    let params = match since {
        _ if may_be_many => params.limit(MOST_LISTED_REPLICAS as u32),
        Some(version) => params.at(version).matching(VersionMatch::NotOlderThan),
        None => params.match_any(),
    };
    kube.read(kube.within::<Pod>(namespace).list(&params)).await
}

/// One pod is read with a list, since Lifeboat's role may not get a single pod.
fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

/// The pod as etcd has it, unless it is gone.
pub(super) async fn current(kube: &Kube, pod: &PodRef) -> Result<Option<Pod>, Failure> {
    let same = |found: Pod| Some(found).filter(|found| found.uid().as_ref() == Some(&pod.uid));
    Ok(kube.list(&api(kube, pod), named(&pod.name), same).await?.pop())
}

pub async fn version(kube: &Kube, pod: &PodRef) -> Result<Reply, Failure> {
    let found = current(kube, pod).await?;
    let has_ended = found.as_ref().is_some_and(|found| found.view().finished);
    Ok(Reply::PodVersion { version: found.and_then(|found| found.resource_version()), has_ended })
}

pub fn on_node(node: &str) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={node}"))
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

pub async fn tell(kube: &Kube, pod: &PodRef, notice: Option<&PodNotice>) -> Result<(), Failure> {
    let (cause, deadline) = (notice.map(|it| &it.cause), notice.and_then(|it| it.deadline.as_ref()));
    let annotations = json!({names::CAUSE: cause, names::DEADLINE: deadline});
    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid, "annotations": annotations}}));
    kube.write(api(kube, pod).patch_metadata(&pod.name, &PatchParams::default(), &patch)).await.map(drop)
}

pub async fn evict(kube: &Kube, pod: &PodRef, grace: Grace) -> Result<Reply, Failure> {
    let at = Kube::now();
    let grace = grace.at(at);
    // The guard knows Lifeboat's own evictions by this name, whichever account makes them.
    let post_options = PostParams { field_manager: Some(names::MANAGER.to_owned()), dry_run: false };
    let params = EvictParams { delete_options: Some(deletion(pod, grace, None)), post_options };
    kube.write_within(EVICTION_TIMEOUT, api(kube, pod).evict(&pod.name, &params)).await?;
    Ok(Reply::Accepted { action: PodAction::Evicted, grace, at })
}

/// Asks by a dry run, which meets admission control before it meets the pod's budget.
pub async fn refusal_of_eviction(kube: &Kube, (namespace, name): &Key) -> Result<Option<String>, Failure> {
    let result = try_eviction(kube, namespace, name, None).await;
    Ok(result.err().filter(Failure::is_denied_by_admission).map(|failure| failure.to_string()))
}

/// A dry run, which changes neither the pod nor its budget.
pub(super) async fn try_eviction(kube: &Kube, namespace: &str, name: &str, uid: Option<&str>) -> Result<(), Failure> {
    let post_options = PostParams { field_manager: Some(names::MANAGER.to_owned()), dry_run: true };
    let only = |uid: &str| Preconditions { uid: Some(uid.to_owned()), resource_version: None };
    let delete_options = uid.map(|uid| DeleteParams::default().preconditions(only(uid)).dry_run());
    kube.read(kube.within::<Pod>(namespace).evict(name, &EvictParams { delete_options, post_options })).await.map(drop)
}

pub async fn delete(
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
pub(super) async fn mark(
    kube: &Kube,
    pod: &PodRef,
    key: &str,
    note: Option<Value>,
    mut metadata: Value,
) -> Result<(), Failure> {
    metadata["uid"] = json!(pod.uid);
    metadata["labels"][key] = json!(note.as_ref().map(|_| "true"));
    metadata["annotations"][key] = json!(note.map(|note| note.to_string()));
    let patch = Patch::Strategic(json!({"metadata": metadata}));
    kube.write(api(kube, pod).patch(&pod.name, &PatchParams::default(), &patch)).await.map(drop)
}

fn api(kube: &Kube, pod: &PodRef) -> Api<Pod> {
    kube.within(&pod.namespace)
}
