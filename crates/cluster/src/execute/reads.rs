//! Answers the reads that the rules ask for.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kube::api::ListParams;
use lifeboat_core::model::{
    pod::Key,
    reads::{AdmissionView, ClaimView, PodQuery, QuotaView, Read, Value},
    workload::ReadyPod,
};

use super::{detaching, pods, services, workloads};
use crate::{
    kube::{Failure, Kube},
    objects::{Attachment, Node, Pod, job, quota},
    store::policy::LivePolicy,
};

pub async fn read(kube: &Kube, read: &Read, policy: &LivePolicy) -> Result<Value, Failure> {
    match read {
        Read::Workload(key) => workloads::read(kube, key).await.map(Value::Workload),
        Read::WorkloadsOn(node) => workloads::on(kube, node).await.map(Value::WorkloadsOn),
        Read::Job((namespace, name)) => {
            let found = kube.read_if_allowed(kube.within(namespace).get_opt(name)).await?;
            Ok(Value::Job(found.flatten().map(job::view)))
        }
        Read::Claim(key) => claim(kube, key).await.map(Value::Claim),
        Read::QuotaLeft(namespace) => {
            let read_at = Kube::now();
            let quotas = kube.list(&kube.within(namespace), ListParams::default().match_any(), Some).await?;
            Ok(Value::QuotaLeft(QuotaView { read_at, left: quota::left_of(&quotas) }))
        }
        Read::AdmissionOfNewPods(key) => {
            let read_at = Kube::now();
            let refusal = detaching::refusal_of_new_pods(kube, key).await?;
            Ok(Value::AdmissionOfNewPods(AdmissionView { read_at, refusal }))
        }
        Read::RefusalOfEviction(key) => pods::refusal_of_eviction(kube, key).await.map(Value::RefusalOfEviction),
        Read::HasBalancers(()) => services::has_balancers(kube).await.map(Value::HasBalancers),
        Read::Services(namespace) => services::selecting(kube, Some(namespace)).await.map(Value::Services),
        Read::LocalServices(()) => services::local(kube).await.map(Value::LocalServices),
        Read::ReadyPods(query) => ready_pods(kube, query).await.map(Value::ReadyPods),
        Read::PodsOn(node) => pods::leaving(kube, node, false).await.map(Value::PodsOn),
        Read::Attachments(()) => attachments(kube).await.map(Value::Attachments),
        Read::Pod(key) => pods::read(kube, key).await.map(|pod| Value::Pod(pod.map(Box::new))),
        Read::Node(name) => {
            let node = kube.get(&kube.all::<Node>(), name).await?;
            Ok(Value::Node(node.map(|node| Box::new(policy.view_of(node)))))
        }
    }
}

async fn ready_pods(kube: &Kube, query: &PodQuery) -> Result<Vec<ReadyPod>, Failure> {
    let is_counted = |pod: &&Pod| {
        query.workload.as_ref().is_none_or(|workload| {
            let view = pod.view();
            view.workload.as_ref() == Some(workload) && view.detached_at.is_none()
        })
    };
    let pods = pods::matching(kube, (&query.namespace, &query.selector.to_query()), query.may_be_many, None).await?;
    Ok(pods.iter().filter(is_counted).filter_map(Pod::as_ready).collect())
}

async fn claim(kube: &Kube, (namespace, name): &Key) -> Result<Option<ClaimView>, Failure> {
    let claim = kube.get(&kube.within::<PersistentVolumeClaim>(namespace), name).await?;
    Ok(claim.map(|claim| claim_view(claim.spec.unwrap_or_default())))
}

pub fn claim_view(claim: PersistentVolumeClaimSpec) -> ClaimView {
    let modes = claim.access_modes.unwrap_or_default();
    let is_single_writer = !modes.iter().any(|mode| mode == "ReadWriteMany") && modes != ["ReadOnlyMany"];
    ClaimView { is_single_writer, volume: claim.volume_name }
}

async fn attachments(kube: &Kube) -> Result<BTreeSet<(String, String)>, Failure> {
    let cached = ListParams::default().match_any();
    Ok(kube.list(&kube.all(), cached, Attachment::into_node_and_volume).await?.into_iter().collect())
}
