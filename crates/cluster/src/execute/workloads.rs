//! Reads where a workload's Ready pods are, for turns.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, ReplicaSet, StatefulSet},
        core::v1::ReplicationController,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{ResourceExt, api::ListParams};
use lifeboat_core::{
    pod::Key,
    turn::{Replicas, Unready},
};

use super::{
    lookups::{COUNTED_REPLICAS, some_pods},
    pods::on_node,
};
use crate::{
    kube::{Failure, Kube},
    objects::{self, Pod},
};

const READS_AT_ONCE: usize = 4;

/// What a workload's own object says.
enum WorkloadObject {
    Found {
        wanted: Option<i32>,
        ready: Option<i32>,
        selector: LabelSelector,
        accepts_a_gap: bool,
    },
    Missing,
    /// It is of a kind that Lifeboat does not know, or may not read.
    Unreadable,
}

/// The workloads that keep a pod running on a node.
pub async fn on(kube: &Kube, node: &str) -> Result<Vec<(Key, Replicas)>, Failure> {
    let workload = |pod: Pod| pod.leaving().filter(|pod| pod.termination.is_none())?.service_workload();
    read_all(kube, kube.list(&kube.all(), on_node(node).match_any(), workload).await?.into_iter().collect()).await
}

pub async fn read_all(kube: &Kube, keys: BTreeSet<Key>) -> Result<Vec<(Key, Replicas)>, Failure> {
    let reads = stream::iter(keys).map(|key| async move { read(kube, &key).await.map(|replicas| (key, replicas)) });
    reads.buffered(READS_AT_ONCE).try_collect().await
}

async fn read(kube: &Kube, key: &Key) -> Result<Replicas, Failure> {
    let api = kube.within::<Pod>(&key.0);
    let own = |pod: Pod| {
        let view = pod.view();
        let is_own = view.detached_at.is_none() && view.service_workload().as_ref() == Some(key);
        (is_own && view.termination.is_none() && !view.finished).then_some(pod)
    };
    let count = |number: i32| usize::try_from(number).unwrap_or(0);
    let owner = owner(kube, key).await?;
    let accepts_a_gap = matches!(owner, WorkloadObject::Found { accepts_a_gap: true, .. });
    let (pods, wanted, ready_by_status): (Vec<Pod>, _, _) = match owner {
        WorkloadObject::Found { wanted, ready, selector, .. } => {
            let wanted = count(wanted.unwrap_or(1));
            let listed = some_pods(kube, &key.0, &objects::selector(selector).to_query(), wanted).await?;
            (listed.into_iter().filter_map(own).collect(), Some(wanted), ready.filter(|_| wanted > COUNTED_REPLICAS))
        }
        // An operator's own kind has no selector that Lifeboat can read, and may share a name with a built-in one.
        owner @ (WorkloadObject::Missing | WorkloadObject::Unreadable) => {
            let pods = kube.list(&api, ListParams::default(), own).await?;
            let wanted = (pods.is_empty() && matches!(owner, WorkloadObject::Missing)).then_some(0);
            (pods, wanted, None)
        }
    };
    let serving = pods.iter().filter(|pod| pod.is_serving());
    let ready = serving.clone().map(|pod| (pod.name_any(), pod.node_name().to_owned())).collect();
    let unready = |pod: &Pod| {
        let has_run_for = pod.all_running_since().map(|since| Kube::now().duration_since(since)).unwrap_or_default();
        Unready { node: pod.node_name().to_owned(), has_run_for }
    };
    Ok(Replicas {
        wanted,
        accepts_a_gap,
        ready,
        unlisted: ready_by_status.map_or(0, count).saturating_sub(serving.count()),
        unready: pods.iter().filter(|pod| !pod.is_serving()).map(unready).collect(),
        waits_for: pods.iter().filter_map(Pod::waits_for).min(),
    })
}

async fn owner(kube: &Kube, (namespace, label): &Key) -> Result<WorkloadObject, Failure> {
    macro_rules! read {
        ($kind:ty, $name:expr, |$spec:ident| $selector:expr, $accepts_a_gap:expr) => {
            match kube.read_if_allowed(kube.within::<$kind>(namespace).get_opt($name)).await? {
                None => WorkloadObject::Unreadable,
                Some(found) => (found.filter(|found| found.metadata.deletion_timestamp.is_none()))
                    .and_then(|found| {
                        let ($spec, ready) = (found.spec?, found.status.and_then(|status| status.ready_replicas));
                        let (wanted, accepts_a_gap) = ($spec.replicas, $accepts_a_gap);
                        Some(WorkloadObject::Found { wanted, ready, selector: $selector, accepts_a_gap })
                    })
                    .unwrap_or(WorkloadObject::Missing),
            }
        };
    }
    let of_labels = |match_labels| LabelSelector { match_labels, match_expressions: None };
    Ok(match label.split_once('/') {
        Some(("Deployment", name)) => read!(Deployment, name, |spec| spec.selector, may_take_all_pods(&spec)),
        Some(("StatefulSet", name)) => read!(StatefulSet, name, |spec| spec.selector, false),
        Some(("ReplicaSet", name)) => read!(ReplicaSet, name, |spec| spec.selector, false),
        Some(("ReplicationController", name)) => {
            read!(ReplicationController, name, |spec| of_labels(spec.selector), false)
        }
        _ => WorkloadObject::Unreadable,
    })
}

/// Whether the Deployment's own rollout may leave it with no available pod. Kubernetes rounds a percentage down.
fn may_take_all_pods(spec: &DeploymentSpec) -> bool {
    let Some(strategy) = &spec.strategy else { return false };
    match strategy.rolling_update.as_ref().and_then(|rolling| rolling.max_unavailable.as_ref()) {
        Some(IntOrString::Int(pods)) => *pods >= spec.replicas.unwrap_or(1),
        Some(IntOrString::String(percent)) => percent == "100%",
        None => strategy.type_.as_deref() == Some("Recreate"),
    }
}
