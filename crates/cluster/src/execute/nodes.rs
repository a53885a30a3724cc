//! The writes to Nodes.

use kube::api::{Patch, PatchParams};
use lifeboat_api::names;
use lifeboat_core::model::node::NodeView;
use lifeboat_engine::Reply;
use serde_json::{Value, json};

use crate::{
    kube::{Failure, Kube},
    objects::Node,
    store::policy::LivePolicy,
};

/// After a conflict, the reply carries the newer Node.
pub async fn mark(kube: &Kube, from: &NodeView, to: &NodeView, policy: &LivePolicy) -> Result<Reply, Failure> {
    let (node, patched) = match patch_marks(kube, from, to).await {
        Err(failure) if failure.is_conflict() => (kube.read(kube.all::<Node>().get(&from.name)).await?, false),
        result => (result?, true),
    };
    Ok(Reply::Marked { node: Box::new(node.into_view(&policy.for_nodes())), patched })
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
