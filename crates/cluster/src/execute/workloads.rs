//! Reads a workload with its pods.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::ListParams;
use lifeboat_core::{
    model::{
        pod::PodView,
        workload::{MOST_LISTED_REPLICAS, Obstacle, Size, UnreadyPod, WorkloadRef, WorkloadState},
    },
    util::text,
};

use super::{
    owners::{self, WorkloadSpec},
    pods,
};
use crate::{
    kube::{Failure, Kube},
    objects::{Pod, quota::has_room},
};

const READS_AT_ONCE: usize = 4;

/// The workloads that keep a pod running on a node.
pub async fn on(kube: &Kube, node: &str) -> Result<Vec<(WorkloadRef, WorkloadState)>, Failure> {
    let pods = pods::leaving(kube, node, false).await?;
    let running = pods.iter().filter(|pod| pod.termination.is_none());
    let keys = running.filter_map(PodView::service_workload).collect();
    read_all(kube, keys).await
}

pub async fn read_all(kube: &Kube, keys: BTreeSet<WorkloadRef>) -> Result<Vec<(WorkloadRef, WorkloadState)>, Failure> {
    let reads = stream::iter(keys).map(|key| async move { read(kube, &key).await.map(|state| (key, state)) });
    reads.buffered(READS_AT_ONCE).try_collect().await
}

pub async fn read(kube: &Kube, key: &WorkloadRef) -> Result<WorkloadState, Failure> {
    let (read_at, is_for_replacing) = (Kube::now(), key.api_version.is_some());
    let quotas = async {
        let api = kube.within::<ResourceQuota>(&key.namespace);
        if is_for_replacing { kube.list(&api, ListParams::default().match_any(), Some).await } else { Ok(Vec::new()) }
    };
    let (spec, quotas) = tokio::try_join!(Box::pin(owners::read(kube, key)), quotas)?;
    // A selector may match another workload's pods too.
    let own = |pod: Pod| {
        let view = pod.view();
        let is_own = view.workload.is_some_and(|owner| owner.kind == key.kind && owner.name == key.name);
        let is_counted = view.detached_at.is_none() && view.termination.is_none() && !view.finished;
        (is_own && is_counted && (is_for_replacing || !view.runs_once)).then_some(pod)
    };
    let is_large = matches!(spec.size, Size::Replicas(replicas) if replicas > MOST_LISTED_REPLICAS);
    let pods = match &spec.query {
        Some(query) => {
            pods::matching(kube, &key.namespace, query, is_large).await?.into_iter().filter_map(own).collect()
        }
        // It will make no replacement, whatever pods it has.
        None if is_for_replacing => Vec::new(),
        // An operator's own kind has no selector that Lifeboat can read, and may share a name with a built-in one.
        None => kube.list(&kube.within::<Pod>(&key.namespace), ListParams::default(), own).await?,
    };
    let ready: Vec<_> = pods.iter().filter_map(Pod::as_ready).collect();
    let unready = |pod: &Pod| UnreadyPod {
        node: pod.node_name().to_owned(),
        has_run_for: pod.all_running_since().map(|since| read_at.duration_since(since)).unwrap_or_default(),
    };
    let refusal = spec.refusal.as_ref().map(|why| text::line(&format!("it cannot be created: {why}"), 400));
    Ok(WorkloadState {
        read_at,
        unlisted: spec.ready_by_status.filter(|_| is_large).unwrap_or(0).saturating_sub(ready.len()),
        ready,
        unready: pods.iter().filter(|pod| !pod.is_serving()).map(unready).collect(),
        waits_for: pods.iter().filter_map(Pod::waits_for).min().or(refusal),
        ..without_its_pods(&spec, pods.first(), &quotas)
    })
}

/// For a caller that has listed the pods already. `sample` is any one of them, to hold against the quotas.
pub fn without_its_pods(spec: &WorkloadSpec, sample: Option<&Pod>, quotas: &[ResourceQuota]) -> WorkloadState {
    let is_quota_full = sample.is_some_and(|pod| quotas.iter().any(|quota| !has_room(quota, pod)));
    WorkloadState {
        size: spec.size,
        accepts_a_gap: spec.accepts_a_gap,
        obstacle: spec.obstacle.or(is_quota_full.then_some(Obstacle::QuotaIsFull)),
        ..WorkloadState::default()
    }
}
