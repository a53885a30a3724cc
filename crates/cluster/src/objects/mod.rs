//! Kubernetes objects, deserialised to the fields that Lifeboat uses, and what can be worked out from them.
//!
//! Nothing here makes a request. It may import `kube`.

mod ancestry;
mod attachment;
mod budget;
mod container;
#[cfg(test)]
mod final_states;
pub(crate) mod job;
mod lease;
mod node;
mod pod;
pub(crate) mod quota;
mod report;
pub(crate) mod resources;
mod template;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference, Time};
use kube::api::ObjectMeta;
use lifeboat_core::{
    model::selector::{Operator, Requirement, Selector},
    util::time::Timestamp,
};
use serde::{Deserialize, Deserializer};

pub(crate) use ancestry::{Ancestry, DetachNote, Lineage};
pub(crate) use template::Placement;

pub(crate) use attachment::Attachment;
pub use budget::Budget;
pub use lease::Lease;
pub(crate) use lease::SHORTEST_LEASE;
pub use node::Node;
pub(crate) use pod::WholePod;
pub use pod::{OVERRIDE_REASON, Pod};
pub use report::ReplicaReport;

/// Metadata without `managedFields`, which is most of an object's size.
fn slim<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        deletion_grace_period_seconds: Option<i64>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        owner_references: Option<Vec<OwnerReference>>,
        finalizers: Option<Vec<String>>,
    }
    let slim = Slim::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: slim.name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        creation_timestamp: slim.creation_timestamp,
        deletion_timestamp: slim.deletion_timestamp,
        deletion_grace_period_seconds: slim.deletion_grace_period_seconds,
        labels: slim.labels,
        annotations: slim.annotations,
        owner_references: slim.owner_references,
        finalizers: slim.finalizers,
        ..ObjectMeta::default()
    })
}

/// A time that a user or a kubelet wrote. One that is out of range must not fail a whole list.
fn lenient_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}

pub fn selector(selector: LabelSelector) -> Selector {
    let requirements = selector.match_expressions.into_iter().flatten().map(|requirement| Requirement {
        operator: match requirement.operator.as_str() {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            _ => Operator::DoesNotExist,
        },
        key: requirement.key,
        values: requirement.values.unwrap_or_default(),
    });
    Selector {
        match_labels: selector.match_labels.unwrap_or_default().into(),
        match_expressions: requirements.collect(),
    }
}
