//! The writes to Nodes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use lifeboat_api::names;
use lifeboat_core::model::{
    news::{LifecycleCondition, NodeNews},
    node::NodeView,
};
use lifeboat_engine::Reply;
use serde_json::{Value, json};

use crate::{
    kube::{Failure, Kube},
    objects::Node,
    store::policy::LivePolicy,
};

/// After a conflict, the reply carries the newer Node.
pub async fn reply(
    kube: &Kube,
    from: &NodeView,
    patched: Result<Node, Failure>,
    policy: &LivePolicy,
) -> Result<Reply, Failure> {
    let (node, patched) = match patched {
        Err(failure) if failure.is_conflict() => (kube.read(kube.all::<Node>().get(&from.name)).await?, false),
        result => (result?, true),
    };
    Ok(Reply::Marked { node: Box::new(policy.view_of(node)), patched })
}

/// Changes a Node's marks in one patch. It conflicts if the Node has changed, since ownership follows from what it was.
pub async fn patch_marks(kube: &Kube, from: &NodeView, to: &NodeView) -> Result<Node, Failure> {
    let note = to.marks.as_ref().map(|marks| json!(marks).to_string());
    let mut patch = json!({
        "metadata": {"resourceVersion": from.version, "annotations": {names::MARKS: note}},
        "spec": {"unschedulable": to.unschedulable},
    });
    if from.excluded_from_load_balancers != to.excluded_from_load_balancers {
        let value = if to.excluded_from_load_balancers { json!(names::MANAGER) } else { Value::Null };
        patch["metadata"]["labels"] = json!({names::EXCLUDE_FROM_LOAD_BALANCERS: value});
    }
    if from.taints != to.taints {
        patch["spec"]["taints"] = json!(to.taints);
    }
    kube.write(kube.all::<Node>().patch(&from.name, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// The same for its lifecycle conditions, and the note that its pods are told. A patch of a Node's status can change its
/// annotations too, as the kubelet's does.
pub async fn patch_news(kube: &Kube, from: &NodeView, to: &NodeNews) -> Result<Node, Failure> {
    let set = |condition: &LifecycleCondition| {
        let (LifecycleCondition { kind, is_true, own_message }, now) = (condition, Time(Kube::now()));
        let status = if *is_true { "True" } else { "False" };
        let mut value = json!({"type": kind.to_string(), "status": status, "reason": names::CONDITION_REASON, "message": own_message, "lastHeartbeatTime": now});
        if from.news.condition(*kind).is_none_or(|before| before.is_true != *is_true) {
            value["lastTransitionTime"] = json!(now);
        }
        value
    };
    let changed = to.conditions.iter().filter(|it| !from.news.conditions.contains(it)).map(set);
    let removed = from.news.conditions.iter().filter(|it| to.condition(it.kind).is_none());
    let removed = removed.map(|it| json!({"type": it.kind.to_string(), "$patch": "delete"}));
    let note = to.pods_told.map(|note| json!(note).to_string());
    let patch = Patch::Strategic(json!({
        "metadata": {"resourceVersion": from.version, "annotations": {names::PODS_TOLD: note}},
        "status": {"conditions": Vec::from_iter(changed.chain(removed))},
    }));
    kube.write(kube.all::<Node>().patch_status(&from.name, &PatchParams::default(), &patch)).await
}
