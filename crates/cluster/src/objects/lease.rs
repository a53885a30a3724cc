use std::time::Duration;

use kube::{Resource, ResourceExt, api::ObjectMeta};
use lifeboat_api::names;
use lifeboat_core::{model::pause::Pause, proof::binding::Bindings, util::time::Timestamp};
use lifeboat_engine::Notes;
use lifeboat_provider::device::Inventory;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::ReplicaReport;

/// The duration of the leader's Lease while the API server answers within a second.
pub const SHORTEST_LEASE: Duration = Duration::from_secs(7);
/// No replica writes a longer duration. A Lease that was edited by hand must not keep them all from leading.
const LONGEST_LEASE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = k8s_openapi::api::coordination::v1::Lease)]
pub struct Lease {
    #[serde(deserialize_with = "super::slim")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<u64>,
    #[serde(deserialize_with = "super::lenient_time")]
    renew_time: Option<Timestamp>,
}

impl Lease {
    pub const NODE_NAMESPACE: &str = "kube-node-lease";

    pub fn holder(&self) -> Option<&str> {
        self.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    /// How long its holder may go without renewing it.
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.spec.lease_duration_seconds.unwrap_or(0)).clamp(SHORTEST_LEASE, LONGEST_LEASE)
    }

    pub fn renewed(&self) -> Option<Timestamp> {
        self.spec.renew_time
    }

    /// A Lease without a report that can be read gives an empty one, whose `version` is empty too.
    pub fn report(&self) -> ReplicaReport {
        self.annotation(names::REPORT).unwrap_or_default()
    }

    /// For the pause's Lease. That Lease pauses work by existing, even if its annotation cannot be read.
    pub fn pause(&self) -> Pause {
        self.annotation(names::PAUSE).unwrap_or_default()
    }

    /// They are on a Lease of their own, unless the last leader was of commit eb706ce, which keeps them on the leader's.
    pub fn notes(&self) -> Option<Notes> {
        self.annotation(names::NOTES)
    }

    /// Whether its holder replaces the pods that the guard holds. Commit eb706ce says so in its notes.
    pub fn guards(&self) -> bool {
        self.report().guards || self.annotation::<Value>(names::NOTES).is_some_and(|notes| notes["guards"] == true)
    }

    pub fn bindings(&self) -> Bindings {
        self.annotation(names::BINDINGS).unwrap_or_default()
    }

    pub fn devices(&self) -> Option<Inventory> {
        self.annotation(names::DEVICES)
    }

    fn annotation<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.annotations().get(key)?).ok()
    }
}
