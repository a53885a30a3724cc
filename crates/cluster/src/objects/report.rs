//! What a replica says of itself on its Lease, for the commands and for other replicas.

use std::collections::BTreeMap;

use lifeboat_core::model::labels::Labels;
use serde::{Deserialize, Serialize};

/// The JSON in the Lease's `report` annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaReport {
    pub version: String,
    pub node: Option<String>,
    /// Each source's and power provider's last error, or an empty string if it works.
    pub providers: BTreeMap<String, String>,
    /// Always true. The command of commit eb706ce refuses to drain without it, and that release's reboot script takes a
    /// refusal for a drained node.
    pub plans_work: bool,
    /// The queues that the replica reads. A dry run keeps off the queues of a live controller.
    pub queues: Vec<String>,
    /// Whether the policy's Lease has the policy that this leader goes by.
    pub has_published_policy: bool,
    /// Whether the replica has an inventory of BMCs, which it publishes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_devices: bool,
    /// Whether the replica, when it leads, replaces the pods that the guard holds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub guards: bool,
    /// If agents are meant to run, the labels of the nodes that should have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_labels: Option<Labels>,
    /// Why the policy file as it is now was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_problem: Option<String>,
    /// What is wrong with the template, the URL or the headers of the webhook for notifications.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_problem: Option<String>,
}
