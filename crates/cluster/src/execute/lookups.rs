//! Reads that a plan asks for: the pods behind a selector, claims and volume attachments.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kube::{ResourceExt, api::ListParams};
use lifeboat_core::{
    pod::{BudgetView, Key, Lookup, PodView},
    selector::Selector,
};
use lifeboat_engine::Reply;

use crate::{
    kube::{Failure, Kube},
    objects::{Attachment, Pod},
};

/// Up to this size a workload's pods are counted; beyond it, its status is trusted and one page of pods sampled.
pub(super) const COUNTED_REPLICAS: usize = 200;
const READS_AT_ONCE: usize = 8;

/// Reads each key once. A failure that `is_excused` makes that one `Failed`, and any other ends them all.
pub async fn read_all<T>(
    keys: BTreeSet<Key>,
    is_excused: fn(&Failure) -> bool,
    read: impl AsyncFn(&Key) -> Result<Option<T>, Failure>,
) -> Result<HashMap<Key, Lookup<T>>, Failure> {
    let read = &read;
    let look_up = |key| async move {
        match read(&key).await {
            Ok(found) => Ok((key, found.map_or(Lookup::Missing, Lookup::Found))),
            Err(failure) if is_excused(&failure) => Ok((key, Lookup::Failed)),
            Err(failure) => Err(failure),
        }
    };
    stream::iter(keys).map(look_up).buffer_unordered(READS_AT_ONCE).try_collect().await
}

/// All the pods that match a label query if few are `expected`, and otherwise one page of them.
pub(super) async fn some_pods(kube: &Kube, namespace: &str, query: &str, expected: usize) -> Result<Vec<Pod>, Failure> {
    let params = ListParams::default().labels(query);
    // A list from the server's cache cannot be cut short.
    let params = if expected <= COUNTED_REPLICAS { params.match_any() } else { params.limit(COUNTED_REPLICAS as u32) };
    Ok(kube.read(kube.within::<Pod>(namespace).list(&params)).await?.items)
}

pub(super) fn serving_nodes<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> BTreeSet<String> {
    pods.into_iter().filter(|pod| pod.is_serving()).map(|pod| pod.node_name().to_owned()).collect()
}

/// The nodes on which a budget has Ready pods.
pub async fn budget_nodes(kube: &Kube, budget: &BudgetView) -> Result<BTreeSet<String>, Failure> {
    let (query, expected) = (budget.selector.clone().unwrap_or_default().to_query(), usize::try_from(budget.expected));
    Ok(serving_nodes(&some_pods(kube, &budget.namespace, &query, expected.unwrap_or(0)).await?))
}

/// The nodes of a pod's Ready twins. This is the guard's quick way to allow an eviction, so it reads no owner. It may
/// miss a peer with other labels, which a reading of the replicator then finds.
pub async fn peer_nodes(kube: &Kube, pod: &PodView) -> Result<BTreeSet<String>, Failure> {
    let query = Selector { match_labels: pod.labels.clone(), ..Selector::default() }.to_query();
    let is_peer = |other: &&Pod| {
        let view = other.view();
        other.name_any() != pod.name && view.workload == pod.workload && view.detached_at.is_none()
    };
    Ok(serving_nodes(some_pods(kube, &pod.namespace, &query, 0).await?.iter().filter(is_peer)))
}

pub async fn claim(kube: &Kube, (namespace, name): &Key) -> Result<Reply, Failure> {
    let claim = kube.get(&kube.within::<PersistentVolumeClaim>(namespace), name).await?;
    let Some(spec) = claim.map(|claim| claim.spec.unwrap_or_default()) else {
        return Ok(Reply::Claim { single_writer: None, volume: None });
    };
    Ok(Reply::Claim { single_writer: Some(is_single_writer(&spec)), volume: spec.volume_name })
}

pub fn is_single_writer(claim: &PersistentVolumeClaimSpec) -> bool {
    let modes = claim.access_modes.as_deref().unwrap_or_default();
    !modes.iter().any(|mode| mode == "ReadWriteMany") && modes != ["ReadOnlyMany"]
}

/// Pairs of a node and a volume that is attached to it.
pub async fn attachments(kube: &Kube) -> Result<BTreeSet<(String, String)>, Failure> {
    let cached = ListParams::default().match_any();
    Ok(kube.list(&kube.all(), cached, Attachment::into_node_and_volume).await?.into_iter().collect())
}
