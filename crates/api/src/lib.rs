//! The NodeDrain, PodHolder and AgentReport resources, and every label and annotation that Lifeboat writes.

mod agent_report;
mod holder;
pub mod names;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt, KubeSchema, ResourceExt};
use lifeboat_core::{
    model::{
        node::Machine,
        notice::{Cause, Notice, OPERATOR_SOURCE},
        pause::Author,
        status::Status,
    },
    util::{is_false, time::Timestamp},
};
use serde::{Deserialize, Serialize};

pub use self::agent_report::AgentReport;

/// Gets the pods off one boot of one machine, and records what happened to each.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "lifeboat.sh",
    version = "v1alpha1",
    kind = "NodeDrain",
    status = "Status",
    derive = "PartialEq",
    doc = "Gets the pods off one boot of one machine, and records what happened to each.",
    selectable = ".spec.nodeName",
    selectable = ".status.phase",
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.nodeName"}"#,
    printcolumn = r#"{"name":"Cause","type":"string","jsonPath":".status.cause"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Pods left","type":"integer","jsonPath":".status.podsLeft"}"#,
    printcolumn = r#"{"name":"Deadline","type":"string","jsonPath":".status.deadline"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message","priority":1}"#
)]
#[x_kube(validation = Rule::new("self.nodeName == oldSelf.nodeName").message("nodeName cannot be changed"))]
#[x_kube(validation = Rule::new("(has(self.dryRun) && self.dryRun) == (has(oldSelf.dryRun) && oldSelf.dryRun)")
    .message("dryRun cannot be changed"))]
#[x_kube(validation = Rule::new("!has(self.deadline) || self.deadline < timestamp('9000-01-01T00:00:00Z')")
    .message("deadline is too far away: leave it out for a drain without one"))]
#[serde(rename_all = "camelCase")]
pub struct NodeDrainSpec {
    /// The node to drain.
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub node_name: String,
    /// When the machine goes. Without a deadline, budgets are never overridden.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "lifeboat_core::util::time::any_or_none"
    )]
    pub deadline: Option<Timestamp>,
    /// The boot that this record concerns. If left out, the one that the node is in when Lifeboat first sees the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    /// Why the node is drained. A record with no notices is a manual drain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub notices: Vec<Notice>,
    /// The record belongs to a dry run, and is never executed.
    #[serde(default, skip_serializing_if = "is_false")]
    pub dry_run: bool,
}

impl NodeDrain {
    pub fn created(&self) -> Timestamp {
        self.creation_timestamp().map(|time| time.0).unwrap_or_default()
    }

    pub fn is_managed(&self) -> bool {
        self.labels().get(names::MANAGED_BY).is_some_and(|manager| manager == names::MANAGER)
    }

    pub fn is_open(&self) -> bool {
        !self.labels().contains_key(names::FINISHED) && !self.status.as_ref().is_some_and(Status::is_final)
    }

    pub fn machine(&self) -> Option<&Machine> {
        self.spec.machine.as_ref().or_else(|| self.status.as_ref()?.machine.as_ref())
    }

    /// Who made the record with a command, and why. Anyone who may write the record can claim any name.
    pub fn author(&self) -> Option<Author> {
        let [by, reason] = [names::REQUESTED_BY, names::REASON].map(|key| self.annotations().get(key));
        by.or(reason).map(|_| Author::new(by.map_or("", String::as_str), reason.map_or("", String::as_str)))
    }

    pub fn set_author(&mut self, author: &Author) {
        let stated = [(names::REQUESTED_BY, &author.by), (names::REASON, &author.reason)];
        let stated = stated.into_iter().filter(|(_, text)| !text.is_empty());
        self.annotations_mut().extend(stated.map(|(key, text)| (key.to_owned(), text.clone())));
    }

    /// The stored notices, and the one implied by a person writing the record or its deadline.
    pub fn notices(&self) -> Vec<Notice> {
        self.spec.notices.iter().cloned().chain(self.implied_notice()).collect()
    }

    /// The notice that a person gives by writing a record without notices, or with a deadline.
    pub fn implied_notice(&self) -> Option<Notice> {
        (self.spec.notices.is_empty() || self.spec.deadline.is_some()).then(|| {
            let by = self.author().map_or_else(|| format!("by {}", self.name_any()), |author| author.to_string());
            let (id, summary) = (self.uid().unwrap_or_default(), format!("requested {by}"));
            let manual = Notice::new(&format!("manual/{id}"), Cause::Manual, OPERATOR_SOURCE, self.created(), &summary);
            Notice { deadline: self.spec.deadline, ..manual }
        })
    }
}

/// Every CRD of Lifeboat's. Only an installation with agents needs the last.
pub fn crds() -> serde_json::Result<[CustomResourceDefinition; 3]> {
    Ok([NodeDrain::crd(), serde_json::from_value(holder::crd())?, AgentReport::crd()])
}
