//! Reads a workload with its pods.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{ResourceExt, api::ListParams};
use lifeboat_core::{
    model::{
        labels::Labels,
        pod::PodView,
        workload::{
            DetachedPod, MOST_LISTED_REPLICAS, ReadyPod, Refuser, Resources, Size, UnreadyPod, WorkloadRef,
            WorkloadState,
        },
    },
    util::{text, time::Timestamp},
};

use super::{
    owners::{self, WorkloadSpec},
    pods,
};
use crate::{
    kube::{Failure, Kube, OVER_QUOTA},
    objects::{Pod, quota},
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
    Ok(Workload::read(kube, key, None).await?.state())
}

/// A workload's object and its pods, in a form that a watch can keep up to date.
pub struct Workload {
    key: WorkloadRef,
    pub spec: WorkloadSpec,
    /// The version of the list of its pods.
    pub listed_at: String,
    /// By name.
    members: BTreeMap<String, Member>,
    pod_size: Option<Resources>,
    /// Those of the first pod that was seen, and the keys in which any other has differed from them.
    labels: Option<Labels>,
    varying_labels: BTreeSet<String>,
    last_pod_went_at: Option<Timestamp>,
    last_stopped_at: Option<Timestamp>,
}

enum Member {
    Ready(ReadyPod),
    Unready { node: String, running_since: Option<Timestamp>, waits_for: Option<String>, unschedulable: Option<String> },
    Detached(Timestamp, Option<ReadyPod>),
    Stopping,
}

impl Workload {
    /// Its pods are listed at the version `since`, or later.
    pub async fn read(kube: &Kube, key: &WorkloadRef, since: Option<&str>) -> Result<Self, Failure> {
        let mut workload = Self::without_pods(key, Box::pin(owners::read(kube, key)).await?);
        match workload.spec.query.clone() {
            Some(query) => {
                let list = pods::matching(kube, (&key.namespace, &query), workload.is_large(), since).await?;
                list.items.iter().for_each(|pod| workload.see(pod));
                workload.listed_at = list.metadata.resource_version.unwrap_or_default();
            }
            // It will make no replacement, whatever pods it has.
            None if key.api_version.is_some() => {}
            // An operator's own kind has no selector that Lifeboat can read, and may share a name with a built-in one.
            None => {
                let see = |pod: Pod| {
                    workload.see(&pod);
                    None::<()>
                };
                kube.list(&kube.within::<Pod>(&key.namespace), ListParams::default(), see).await?;
            }
        }
        Ok(workload)
    }

    pub fn without_pods(key: &WorkloadRef, spec: WorkloadSpec) -> Self {
        let (listed_at, members, pod_size, labels, varying_labels, last_pod_went_at, last_stopped_at) =
            Default::default();
        let key = key.clone();
        Self { key, spec, listed_at, members, pod_size, labels, varying_labels, last_pod_went_at, last_stopped_at }
    }

    /// A selector may match another workload's pods too, so only those that name this one count.
    pub fn see(&mut self, pod: &Pod) {
        let view = pod.view();
        let mut owners = view.workload.iter().chain(&view.controller);
        let is_own = owners.any(|owner| owner.kind == self.key.kind && owner.name == self.key.name);
        if is_own {
            self.last_stopped_at = self.last_stopped_at.max(view.termination.map(|it| it.asked_at));
        }
        if !is_own || view.finished || (view.runs_once && self.key.api_version.is_none()) {
            return self.lose(pod);
        }
        // Pods differ in size during an update. To guess too small costs only a refusal, which is noticed.
        let size = quota::taken_by(pod);
        for (name, least) in self.pod_size.get_or_insert_with(|| size.clone()) {
            *least = least.min(size.get(name).copied().unwrap_or(0.0));
        }
        let first = self.labels.get_or_insert_with(|| view.labels.clone());
        let varying = first.keys().chain(view.labels.keys()).filter(|key| first.get(key) != view.labels.get(key));
        self.varying_labels.extend(varying.map(str::to_owned));
        let member = match (view.termination, view.detached_at, pod.as_ready()) {
            (Some(_), ..) => Member::Stopping,
            (None, None, None) if view.withdrawn_at.is_some() => Member::Stopping,
            (None, Some(at), ready) => Member::Detached(at, ready),
            (None, None, Some(ready)) => Member::Ready(ready),
            (None, None, None) => Member::Unready {
                // The kubelet's clock may be behind the API server's.
                running_since: pod.all_running_since().map(|since| since.max(view.created)),
                waits_for: pod.waits_for(),
                unschedulable: pod.why_unschedulable().map(|message| text::line(message, 2000)),
                node: view.node,
            },
        };
        self.members.insert(view.name, member);
    }

    pub fn lose(&mut self, pod: &Pod) {
        if self.members.remove(&pod.name_any()).is_some() {
            self.last_pod_went_at = Some(Kube::now());
        }
    }

    pub fn state(&self) -> WorkloadState {
        let (spec, read_at) = (&self.spec, Kube::now());
        let refuser = |why: &String| if why.contains(OVER_QUOTA) { Refuser::Quota } else { Refuser::Admission };
        let mut state = WorkloadState {
            read_at,
            size: spec.size,
            refused_by: spec.refusal.as_ref().map(refuser),
            keeps_apart: spec.placement.keeps_apart(),
            is_tied_to_a_node: spec.placement.is_tied_to_a_node,
            min_ready: spec.min_ready,
            pod_size: self.pod_size.clone().unwrap_or_default(),
            varying_labels: self.varying_labels.clone(),
            last_pod_went_at: self.last_pod_went_at,
            last_stopped_at: self.last_stopped_at,
            is_unsettled: spec.is_unsettled,
            accepts_a_gap: spec.accepts_a_gap,
            obstacle: spec.obstacle,
            ..WorkloadState::default()
        };
        for (name, member) in &self.members {
            match member {
                Member::Ready(pod) => state.ready.push(pod.clone()),
                Member::Unready { node, running_since, waits_for, unschedulable } => {
                    let has_run_for = running_since.map(|since| read_at.duration_since(since));
                    state.unready.push(UnreadyPod { node: node.clone(), has_run_for });
                    state.waits_for = state.waits_for.or_else(|| waits_for.clone());
                    state.is_unschedulable |= unschedulable.is_some();
                    let reach = unschedulable.as_ref().and_then(|message| spec.placement.repelled_within(message));
                    state.repelled_within = state.repelled_within.max(reach);
                }
                Member::Detached(at, ready) => {
                    state.detached.push(DetachedPod { name: name.clone(), at: *at, ready: ready.clone() })
                }
                Member::Stopping => state.stopping += 1,
            }
        }
        let refusal = || spec.refusal.as_ref().map(|why| text::line(&format!("it cannot be created: {why}"), 400));
        let unlisted = spec.ready_by_status.filter(|_| self.is_large()).unwrap_or(0).saturating_sub(state.ready.len());
        WorkloadState { unlisted, waits_for: state.waits_for.clone().or_else(refusal), ..state }
    }

    fn is_large(&self) -> bool {
        matches!(self.spec.size, Size::Replicas(replicas) if replicas > MOST_LISTED_REPLICAS)
    }
}
