//! Reads and writes AgentReports.

use kube::{
    Resource,
    api::{Patch, PatchParams},
    core::DeserializeGuard,
};
use lifeboat_api::{AgentReport, names};
use lifeboat_core::model::{agent::AgentState, node::NodeView};
use serde_json::json;

use crate::kube::{Failure, Kube};

/// The report's node, and what it says. `None` if it cannot be read, as when a later release has written it.
pub fn view(report: DeserializeGuard<AgentReport>) -> Option<(String, AgentState)> {
    let report = report.0.ok()?;
    Some((report.metadata.name?, report.spec.state))
}

/// What is stored for this very Node. One that an earlier Node of the name owns is about to be collected.
pub async fn stored(kube: &Kube, node: &NodeView) -> Result<Option<AgentState>, Failure> {
    let is_own = |report: &DeserializeGuard<AgentReport>| {
        report.meta().owner_references.iter().flatten().any(|owner| Some(&owner.uid) == node.machine.node_uid.as_ref())
    };
    Ok(kube.get(&kube.all(), &node.name).await?.filter(is_own).and_then(view).map(|(_, state)| state))
}

/// The Node owns its report, so that Kubernetes removes the two together.
pub async fn store(kube: &Kube, node: &NodeView, state: &AgentState) -> Result<(), Failure> {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.machine.node_uid});
    // An apply that takes a map's last field away leaves `null`, which the schema refuses.
    let mut spec = json!(state);
    spec["events"] = json!(state.events);
    let report = Patch::Apply(json!({
        "apiVersion": AgentReport::api_version(&()),
        "kind": AgentReport::kind(&()),
        "metadata": {"name": node.name, "ownerReferences": [owner]},
        "spec": spec,
    }));
    let params = PatchParams::apply(names::MANAGER).force();
    kube.write(kube.all::<AgentReport>().patch_metadata(&node.name, &params, &report)).await.map(drop)
}

/// Whether the cluster has the kind. Anyone may ask that, so an installation without agents is refused nothing.
pub async fn are_served(kube: &Kube) -> Result<bool, Failure> {
    let served = kube.read(async {
        match kube.client().list_api_group_resources(&AgentReport::api_version(&())).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Vec::new()),
            listed => listed.map(|list| list.resources),
        }
    });
    Ok(served.await?.iter().any(|resource| resource.kind == AgentReport::kind(&())))
}
