//! Which workload a pod belongs to, and what a detached pod says of the one that it was taken from.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use lifeboat_api::names;
use lifeboat_core::{
    model::{pod::Lineage, workload::Owner},
    util::time::Timestamp,
};
use lifeboat_engine::PodRef;
use serde::{Deserialize, Serialize};

pub const TEMPLATE_HASH: &str = "pod-template-hash";
const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// Their pods cannot run beside a replacement, whatever an annotation says.
const NEVER_SURGE: [&str; 5] = ["StatefulSet", "DaemonSet", "Job", "Node", names::HOLDER_KIND];

/// The JSON in any detached pod's annotation. A Deployment's pod has a `lineage`, and a holder's an `owner`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DetachNote {
    #[serde(flatten)]
    lineage: Option<Lineage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<Owner>,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits_ready: Option<usize>,
}

pub(super) struct Ancestry {
    pub workload: Option<Owner>,
    pub controller: Option<Owner>,
    pub lineage: Option<Lineage>,
    pub uses_holder: bool,
    pub holder_uid: Option<String>,
    /// Only while the pod is still detached.
    pub note: Option<DetachNote>,
}

impl DetachNote {
    pub fn of(pod: &PodRef, at: Timestamp, awaits_ready: usize) -> Self {
        Self {
            lineage: pod.lineage.clone(),
            owner: pod.owner.as_deref().cloned(),
            at,
            awaits_ready: Some(awaits_ready),
        }
    }
}

impl Ancestry {
    /// `opts_in` says that the pod asks to be replaced first, whatever its owner's kind.
    pub fn of(pod: &ObjectMeta, opts_in: bool) -> Self {
        let label = |key| pod.labels.as_ref()?.get(key);
        let owner = pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let note =
            pod.annotations.as_ref().and_then(|all| serde_json::from_str::<DetachNote>(all.get(names::DETACHED)?).ok());
        let holder = owner.filter(|it| it.kind == names::HOLDER_KIND && it.api_version.starts_with("lifeboat.sh/"));
        let note = note.filter(|note| match &note.owner {
            Some(_) => holder.is_some(),
            None => note.lineage.is_some() && label(TEMPLATE_HASH).is_none(),
        });
        let taken_from = note.as_ref().and_then(|note| note.owner.clone());
        let holder_uid = holder.filter(|_| taken_from.is_some()).map(|holder| holder.uid.clone());
        let controller =
            taken_from.or(owner.cloned().map(|OwnerReference { api_version, kind, name, uid, .. }| Owner {
                api_version,
                kind,
                name,
                uid: Some(uid),
            }));
        let attached = controller.as_ref().filter(|owner| owner.kind == "ReplicaSet").and_then(|owner| {
            Some(Lineage { replica_set: owner.name.clone(), template_hash: label(TEMPLATE_HASH)?.clone() })
        });
        let lineage = note.as_ref().and_then(|note| note.lineage.clone()).or(attached);
        // A Deployment names its ReplicaSets after itself and the template hash, which saves reading them.
        let name = lineage.as_ref().and_then(|it| it.replica_set.strip_suffix(&it.template_hash)?.strip_suffix('-'));
        if let Some(name) = name.map(str::to_owned) {
            let workload = Some(Owner { api_version: "apps/v1".into(), kind: "Deployment".into(), name, uid: None });
            return Self { workload, controller, lineage, uses_holder: false, holder_uid, note };
        }
        let uses_holder = holder_uid.is_some()
            || controller.as_ref().is_some_and(|owner| {
                (owner.kind == "ReplicaSet" && label(ROLLOUT_HASH).is_some())
                    || (opts_in && !NEVER_SURGE.contains(&&*owner.kind))
            });
        let note = note.filter(|_| holder_uid.is_some());
        Self { workload: controller.clone(), controller, lineage: None, uses_holder, holder_uid, note }
    }
}
