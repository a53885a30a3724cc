//! Detaches a pod from its workload, renews its marks, and hands it back.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1 as full};
use kube::{
    ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use lifeboat_api::names;
use lifeboat_core::{
    model::{
        grace::Grace,
        pod::{Key, PodView},
        pod_entry::PodAction,
        workload::Owner,
    },
    replace::{PodChange, Protection},
};
use lifeboat_engine::{PodRef, Reply};
use serde_json::{Value, json};

use super::{holders, pods};
use crate::{
    kube::{Failure, Kube},
    objects::{Ancestry, DetachNote, Lineage, Pod},
};

pub async fn change(kube: &Kube, pod: &PodRef, change: &PodChange) -> Result<Reply, Failure> {
    match change {
        PodChange::Detach { owner, awaits_ready, protection } => {
            detach(kube, pod, owner, *awaits_ready, annotations(*protection)).await
        }
        PodChange::Renew(protection) => renew(kube, pod, annotations(*protection)).await,
        PodChange::HandBack(_) => hand_back(kube, pod).await.map(|()| Reply::Done),
    }
}

fn annotations(Protection { do_not_disrupt, scale_up_delay }: Protection) -> BTreeMap<String, String> {
    let values = [(Pod::KARPENTER_HOLD, do_not_disrupt), (Pod::SCALE_UP_DELAY, scale_up_delay)];
    values.into_iter().filter_map(|(key, value)| Some((key.to_owned(), format!("{}s", value?.as_secs())))).collect()
}

async fn detach(
    kube: &Kube,
    pod: &PodRef,
    owner: &Owner,
    awaits_ready: usize,
    protection: BTreeMap<String, String>,
) -> Result<Reply, Failure> {
    let change = json!({"ownerReferences": holders::take(kube, pod, owner).await?});
    let (at, owner, awaits_ready) = (Kube::now(), Some(owner.clone()), Some(awaits_ready));
    write_marks(kube, pod, DetachNote { owner, at, awaits_ready, protection, ..DetachNote::default() }, change).await?;
    Ok(Reply::Accepted { action: PodAction::Detached, grace: 0, at })
}

/// The reply is `Done` if the pod turns out not to be detached.
async fn renew(kube: &Kube, pod: &PodRef, mut protection: BTreeMap<String, String>) -> Result<Reply, Failure> {
    let Some(found) = pods::current(kube, pod).await? else { return Ok(Reply::Done) };
    let Ancestry { note: Some(note), is_detached: true, .. } = found.ancestry() else { return Ok(Reply::Done) };
    protection.retain(|key, _| found.users_protection(key).is_none());
    let (at, unchanged) = (Kube::now(), json!({"resourceVersion": found.resource_version()}));
    write_marks(kube, pod, DetachNote { renewed_at: Some(at), protection, ..note }, unchanged).await?;
    Ok(Reply::Accepted { action: PodAction::Detached, grace: 0, at })
}

/// The note says which of the autoscalers' annotations are Lifeboat's, so they all go into one patch.
async fn write_marks(kube: &Kube, pod: &PodRef, note: DetachNote, mut change: Value) -> Result<(), Failure> {
    change["annotations"] = json!(note.protection);
    pods::mark(kube, pod, names::DETACHED, Some(json!(note)), change).await
}

/// The pods that have the marks of a detached one, and that are not on their way out.
pub async fn detached_pods(kube: &Kube, params: ListParams) -> Result<Vec<PodView>, Failure> {
    let keep = |pod: Pod| Some(pod.view()).filter(|view| view.termination.is_none());
    kube.list(&kube.all(), params.labels(names::DETACHED), keep).await
}

/// Gives a detached pod back to its controller, and removes the marks that it got with that.
pub async fn hand_back(kube: &Kube, pod: &PodRef) -> Result<(), Failure> {
    if let Some(found) = pods::current(kube, pod).await?.filter(|it| it.labels().contains_key(names::DETACHED)) {
        match give_to_its_controller(kube, pod, &found).await {
            Err(failure) if !failure.is_gone() => return Err(failure),
            _ => {}
        }
    }
    // Whoever may not delete holders has made none.
    holders::delete(kube, &pod.namespace, &pod.uid)
        .await
        .or_else(|it| it.is_forbidden_by_rbac().then_some(()).ok_or(it))
}

async fn give_to_its_controller(kube: &Kube, pod: &PodRef, found: &Pod) -> Result<(), Failure> {
    let Ancestry { note, holder_uid, is_detached, .. } = found.ancestry();
    let mut change = match (note.filter(|_| is_detached), holder_uid) {
        (Some(DetachNote { owner: Some(owner), .. }), Some(holder)) => {
            json!({"ownerReferences": holders::giving_back(&owner, &holder)})
        }
        (Some(DetachNote { lineage: Some(Lineage { replica_set, template_hash }), .. }), None) => {
            let owner = kube.get(&kube.within::<ReplicaSet>(&pod.namespace), &replica_set).await?;
            if owner.is_none_or(|owner| owner.metadata.deletion_timestamp.is_some()) {
                return remove(kube, pod, Grace::own(found.view().grace)).await;
            }
            json!({"labels": {Pod::TEMPLATE_HASH: template_hash}})
        }
        _ => json!({}),
    };
    for key in
        [Pod::KARPENTER_HOLD, Pod::SCALE_UP_DELAY].into_iter().filter(|key| found.users_protection(key).is_none())
    {
        change["annotations"][key] = Value::Null;
    }
    pods::mark(kube, pod, names::DETACHED, None, change).await
}

/// A pod with no owner would have been deleted with its ReplicaSet, whatever its budget says, and nothing else would ever
/// remove it.
async fn remove(kube: &Kube, pod: &PodRef, grace: Grace) -> Result<(), Failure> {
    match pods::evict(kube, pod, grace).await {
        Err(failure) if failure.is_budget() || failure.is_several_budgets() => {
            pods::delete(kube, pod, PodAction::Deleted, grace.at(Kube::now()), None).await.map(drop)
        }
        result => result.map(drop),
    }
}

/// Makes a pod from a ReplicaSet's template in a dry run, and returns why admission control refused that, if it did.
pub async fn refusal_of_new_pods(kube: &Kube, (namespace, name): &Key) -> Result<Option<String>, Failure> {
    let Some(owner) = kube.get(&kube.within::<ReplicaSet>(namespace), name).await? else { return Ok(None) };
    let owner_references = kube::Resource::controller_owner_ref(&owner, &()).map(|reference| vec![reference]);
    let template = owner.spec.and_then(|spec| spec.template).unwrap_or_default();
    let metadata = ObjectMeta {
        generate_name: Some(format!("{name}-")),
        owner_references,
        ..template.metadata.unwrap_or_default()
    };
    let (pod, params) =
        (full::Pod { metadata, spec: template.spec, status: None }, PostParams { dry_run: true, field_manager: None });
    match kube.read_if_allowed(kube.within(namespace).create(&params, &pod)).await {
        Ok(_) => Ok(None),
        // The old pod's own room in a quota is freed by its eviction.
        Err(failure) if failure.is_over_quota() => Ok(None),
        Err(failure) if failure.is_admission() || matches!(failure.code(), Some(403 | 422)) => {
            Ok(Some(failure.to_string()))
        }
        // This is the answer of an API server whose webhook does not take dry runs, so the question cannot be asked.
        Err(failure) if failure.code() == Some(400) => Ok(None),
        Err(failure) => Err(failure),
    }
}
