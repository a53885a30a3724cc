//! Which workload a pod belongs to, and what a detached pod says of the one that it was taken from.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use lifeboat_api::names;
use lifeboat_core::{model::workload::Owner, util::time::Timestamp};
use serde::{Deserialize, Serialize};

pub const TEMPLATE_HASH: &str = "pod-template-hash";
const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// Their pods cannot run beside a replacement, whatever an annotation says.
const NEVER_SURGE: [&str; 5] = ["StatefulSet", "DaemonSet", "Job", "Node", names::HOLDER_KIND];

/// The JSON in a detached pod's annotation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DetachNote {
    /// The controller from which a holder took the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// A stored pod may have this and no `owner`. It was then detached by the removal of its template hash, and has no holder.
    #[serde(flatten)]
    pub lineage: Option<Lineage>,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits_ready: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewed_at: Option<Timestamp>,
    /// The annotations that Lifeboat has set to keep autoscalers away. One that has another value by now is a user's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub protection: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    pub replica_set: String,
    pub template_hash: String,
}

pub struct Ancestry {
    pub workload: Option<Owner>,
    pub controller: Option<Owner>,
    pub can_be_detached: bool,
    pub holder_uid: Option<String>,
    /// It outlasts the detachment if someone deletes the holder.
    pub note: Option<DetachNote>,
    pub is_detached: bool,
}

impl Ancestry {
    /// `opts_in` says that the pod asks to be replaced first, whatever its owner's kind.
    pub fn of(pod: &ObjectMeta, opts_in: bool) -> Self {
        let label = |key| pod.labels.as_ref()?.get(key);
        let owners = || pod.owner_references.iter().flatten();
        let current = owners().find(|owner| owner.controller == Some(true));
        let holder = current.filter(|it| it.kind == names::HOLDER_KIND && it.api_version.starts_with("lifeboat.sh/"));
        let note =
            pod.annotations.as_ref().and_then(|all| serde_json::from_str::<DetachNote>(all.get(names::DETACHED)?).ok());
        // Between the deletion of its holder and its adoption, a pod has no controller, and its own is still an owner.
        let is_adoptable = |owner: &Owner| current.is_none() && owners().any(|it| Some(&it.uid) == owner.uid.as_ref());
        let taken_from =
            note.as_ref().and_then(|it| it.owner.clone()).filter(|it| holder.is_some() || is_adoptable(it));
        let by_label = note.as_ref().filter(|note| note.owner.is_none() && label(TEMPLATE_HASH).is_none());
        let by_label = by_label.and_then(|note| note.lineage.as_ref());
        let is_detached = by_label.is_some() || (holder.is_some() && taken_from.is_some());
        let controller = taken_from.or(by_label.map(Lineage::owner)).or(current.map(owner));
        let hash = by_label.map(|it| &it.template_hash).or(label(TEMPLATE_HASH));
        let deployment = controller.as_ref().zip(hash).and_then(|(controller, hash)| deployment_of(controller, hash));
        let can_surge = |owner: &Owner| {
            (owner.kind == "ReplicaSet" && label(ROLLOUT_HASH).is_some())
                || (opts_in && !NEVER_SURGE.contains(&&*owner.kind))
        };
        Self {
            can_be_detached: is_detached || deployment.is_some() || controller.as_ref().is_some_and(can_surge),
            workload: deployment.or_else(|| controller.clone()),
            controller,
            holder_uid: holder.map(|holder| holder.uid.clone()),
            note,
            is_detached,
        }
    }
}

impl Lineage {
    fn owner(&self) -> Owner {
        Owner { api_version: "apps/v1".into(), kind: "ReplicaSet".into(), name: self.replica_set.clone(), uid: None }
    }
}

fn owner(reference: &OwnerReference) -> Owner {
    let OwnerReference { api_version, kind, name, uid, .. } = reference.clone();
    Owner { api_version, kind, name, uid: Some(uid) }
}

/// A Deployment names its ReplicaSets after itself and the template hash, which saves reading them.
fn deployment_of(controller: &Owner, hash: &str) -> Option<Owner> {
    let name = controller.name.strip_suffix(hash)?.strip_suffix('-').filter(|_| controller.kind == "ReplicaSet")?;
    Some(Owner { api_version: "apps/v1".into(), kind: "Deployment".into(), name: name.to_owned(), uid: None })
}
