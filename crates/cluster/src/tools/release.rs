//! Undoing Lifeboat's marks, for `lifeboat release`.

use futures::{StreamExt, stream};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use lifeboat_api::{NodeDrain, names};
use lifeboat_core::model::{marking, news::PodsTold, node::NodeView};
use lifeboat_engine::{EventReason, PodRef, Severity};

use crate::{
    execute::{
        events, holders,
        nodes::{patch_marks, patch_news},
        placeholders, pods,
    },
    kube::{Failure, Kube, again_on_conflict},
    objects::{Lease, Node, Pod},
};

pub use crate::execute::{
    detaching::{detached_pods, hand_back},
    pods::on_node,
};

const WRITES_AT_ONCE: usize = 8;

/// Removes Lifeboat's own marks from a Node, and what its pods were told. Returns whether it had any marks.
pub async fn unmark(kube: &Kube, name: &str) -> Result<bool, Failure> {
    // The cordon goes first, so that a pod which cannot be changed does not keep it.
    let had_marks = again_on_conflict(|| take_off_the_marks(kube, name)).await?;
    Ok(again_on_conflict(|| take_back_the_news(kube, name)).await? || had_marks)
}

async fn marked_node(kube: &Kube, name: &str) -> Result<Option<NodeView>, Failure> {
    Ok(kube.get(&kube.all::<Node>(), name).await?.map(Node::into_default_view).filter(NodeView::has_any_marks))
}

async fn take_off_the_marks(kube: &Kube, name: &str) -> Result<bool, Failure> {
    let Some(node) = marked_node(kube, name).await? else { return Ok(false) };
    let unmarked = marking::with_marks(&node, None);
    if unmarked != node {
        patch_marks(kube, &node, &unmarked).await?;
    }
    Ok(true)
}

async fn take_back_the_news(kube: &Kube, name: &str) -> Result<bool, Failure> {
    let node = marked_node(kube, name).await?.filter(|node| node.news != node.news.with(&[], None));
    let Some(node) = &node else { return Ok(false) };
    let pods = pods::all_on(kube, &node.name, true).await?;
    let told = pods.iter().filter(|pod| pod.told.is_some() && pod.termination.is_none()).map(PodRef::from);
    let results =
        stream::iter(told).map(async |pod| pods::tell(kube, &pod, None).await).buffer_unordered(WRITES_AT_ONCE);
    let failure = results.collect::<Vec<_>>().await.into_iter().filter_map(Result::err).find(|it| !it.is_gone());
    // The note stays for as long as a pod has the annotations, so that a controller finds them.
    patch_news(kube, node, &node.news.with(&[], failure.as_ref().map(|_| PodsTold::default()))).await?;
    failure.map_or(Ok(true), Err)
}

/// One thing that was to be undone, and how that went.
pub type Undone = (String, Result<(), Failure>);

/// Removes the guard's mark from the pods in `scope`.
pub async fn unguard(kube: &Kube, scope: ListParams) -> Result<Vec<Undone>, Failure> {
    let mut undone = Vec::new();
    for pod in kube.list(&kube.all(), scope.labels(names::GUARDED), |pod: Pod| Some(PodRef::from(&pod.view()))).await? {
        let result = pods::set_guard(kube, &pod, None, None).await;
        let result = result.or_else(|failure| if failure.is_gone() { Ok(()) } else { Err(failure) });
        undone.push((format!("removed the guard's mark from pod {}/{}", pod.namespace, pod.name), result));
    }
    Ok(undone)
}

/// Deletes the placeholders for one node's pods, or for all.
pub async fn delete_placeholders(kube: &Kube, only: Option<&str>) -> Result<Vec<Undone>, Failure> {
    let mut undone = Vec::new();
    let placeholders = placeholders::list(kube, None, ListParams::default()).await?;
    for (_, pod) in placeholders.iter().filter(|(node, _)| only.is_none_or(|it| it == node)) {
        undone.push((format!("deleted pod {}", pod.name_any()), placeholders::delete(kube, pod).await));
    }
    Ok(undone)
}

/// Deletes every holder. A pod that still has one goes back to its own controller.
pub async fn delete_holders(kube: &Kube) -> Result<Vec<Undone>, Failure> {
    let mut undone = Vec::new();
    for holder in holders::list(kube).await?.into_iter().flatten() {
        let result = holders::delete(kube, &holder.namespace, &holder.pod_uid).await;
        undone.push((format!("deleted podholder {}/{}", holder.namespace, holder.pod_uid), result));
    }
    Ok(undone)
}

/// Deletes the leader's Lease of this name, and those that belong to it. Returns each name with whether it was there.
pub async fn delete_leases(kube: &Kube, namespace: &str, name: &str) -> Vec<(String, Result<bool, Failure>)> {
    let suffixes = ["", names::STANDBY_SUFFIX, names::NOTES_SUFFIX, names::MACHINES_SUFFIX, names::POLICY_SUFFIX];
    let pause = (name == names::LEASE).then(|| names::PAUSE_LEASE.to_owned());
    let mut results = Vec::new();
    for name in pause.into_iter().chain(suffixes.map(|suffix| format!("{name}{suffix}"))) {
        let result = match kube.write(kube.within::<Lease>(namespace).delete(&name, &DeleteParams::default())).await {
            Err(failure) if failure.is_not_found() => Ok(false),
            result => result.map(|_| true),
        };
        results.push((name, result));
    }
    results
}

/// Leaves an Event on the record's node. During an uninstall, no controller is left to do it.
pub async fn warn_of_ended_drain(kube: &Kube, record: &NodeDrain, message: &str) -> Result<(), Failure> {
    let uid = record.machine().and_then(|machine| machine.node_uid.as_ref());
    let about = events::object(("v1", "Node", None, &record.spec.node_name, uid));
    events::publish(kube, about, Severity::Warning, EventReason::UrgentDrainEnded, message, Kube::now()).await
}
