//! The AgentReport resource, in which the agent on a node relays what its machine has been told.

use kube::CustomResource;
use lifeboat_core::model::agent::AgentState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the metadata service of one node's machine announces. It has the node's name, and only that node's agent writes it.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "lifeboat.sh",
    version = "v1alpha1",
    kind = "AgentReport",
    doc = "What the metadata service of one node's machine announces.",
    printcolumn = r#"{"name":"Event","type":"string","jsonPath":".spec.events[0].topic"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".spec.unread[0].problem"}"#,
    printcolumn = r#"{"name":"Stopped","type":"boolean","jsonPath":".spec.stopped"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct AgentReportSpec {
    #[serde(flatten)]
    pub state: AgentState,
}
