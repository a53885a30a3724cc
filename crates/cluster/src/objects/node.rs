use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{Resource, api::ObjectMeta};
use lifeboat_api::names;
use lifeboat_core::{
    detect::platform::{azure, gcp},
    model::{
        labels::Labels,
        news::{LifecycleCondition, NodeNews},
        node::{
            Advisory, Condition, HOSTNAME_LABEL, Machine, NodeView, Taint, Truth, ZONE_LABEL, is_control_plane,
            is_spot, pool_of,
        },
        provider_id::Cloud,
        workload::Resources,
    },
    policy::Policy,
    util::{text, time::Timestamp},
};
use serde::Deserialize;

use super::resources::quantity;

const GKE_INSTANCE_ID: &str = "container.googleapis.com/instance_id";

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Node)]
pub struct Node {
    #[serde(deserialize_with = "super::slim")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    unschedulable: bool,
    taints: Vec<NodeTaint>,
}

/// Kubernetes accepts times that are out of Lifeboat's range, and one of them must not fail a whole list.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeTaint {
    key: String,
    value: Option<String>,
    effect: String,
    time_added: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Vec<NodeCondition>,
    node_info: Info,
    allocatable: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: Option<String>,
    #[serde(rename = "systemUUID")]
    system_uuid: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    #[serde(deserialize_with = "super::lenient_time")]
    last_heartbeat_time: Option<Timestamp>,
    #[serde(deserialize_with = "super::lenient_time")]
    last_transition_time: Option<Timestamp>,
}

impl Node {
    /// Names a field that the view leaves out because it cannot be read.
    pub(crate) fn unreadable(&self) -> Option<String> {
        let is_bad = |taint: &&NodeTaint| taint.time_added.as_ref().is_some_and(|it| it.parse::<Timestamp>().is_err());
        let (node, taint) = (self.metadata.name.as_ref()?, &self.spec.taints.iter().find(is_bad)?.key);
        Some(format!("node {node}: the timeAdded of its taint {taint} is out of range, and is taken as missing"))
    }

    pub(crate) fn allocatable(&self) -> Resources {
        self.status.allocatable.iter().map(|(name, amount)| (name.clone(), quantity(&amount.0))).collect()
    }

    /// For callers that read nothing which a policy decides.
    pub fn into_default_view(self) -> NodeView {
        self.into_view(&Policy::default())
    }

    /// For an installation whose agents run only on the nodes that have all of `agent_labels`.
    pub fn into_view_among_agents(self, policy: &Policy, agent_labels: Option<&Labels>) -> NodeView {
        let own = |key: &str| self.metadata.labels.as_ref()?.get(key).map(String::as_str);
        let is_selected = agent_labels.into_iter().flat_map(Labels::iter).all(|(key, value)| own(key) == Some(value));
        let view = self.into_view(policy);
        NodeView { wants_agent: view.wants_agent && is_selected, ..view }
    }

    pub fn into_view(self, policy: &Policy) -> NodeView {
        let Self { metadata, spec, status } = self;
        let labels = Labels::from(metadata.labels.unwrap_or_default());
        let mut annotations = metadata.annotations.unwrap_or_default();
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let machine = Machine {
            node_uid: metadata.uid,
            boot_id: status.node_info.boot_id.filter(|id| !id.is_empty()),
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            instance_id: annotations.remove(GKE_INSTANCE_ID),
            replaced_at: None,
        };
        // The host name identifies only a machine that has no cloud's providerID.
        let is_unclaimed = machine.is_unclaimed();
        let is_read = |key: &str| {
            gcp::LABELS.contains(&key) || policy.reads_label(key) || (is_unclaimed && key == HOSTNAME_LABEL)
        };
        let with_reason = |it: &NodeCondition| Condition { reason: text::line(&it.reason, 256), ..it.view() };
        let unhealthy = status.conditions.iter().map(with_reason).filter(|it| policy.effect_of(it).is_some());
        let advisories =
            status.conditions.iter().filter(|it| it.status == "True" && azure::CONDITIONS.contains(&&*it.r#type));
        let mut lifecycle: Vec<_> = status.conditions.iter().filter_map(NodeCondition::as_lifecycle).collect();
        lifecycle.sort_by_key(|condition| condition.kind);
        NodeView {
            name: metadata.name.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            wants_agent: machine.provider_id.as_deref().and_then(Cloud::of).is_some(),
            machine,
            system_uuid: status.node_info.system_uuid.filter(|uuid| !uuid.is_empty()),
            ready: ready.map(NodeCondition::view).unwrap_or_default(),
            shutting_down: ready.is_some_and(|c| c.status == "False" && c.message.contains("node is shutting down")),
            unhealthy_conditions: unhealthy.collect(),
            advisories: advisories
                .map(|it| Advisory::new(&it.message, it.last_heartbeat_time.max(it.last_transition_time)))
                .collect(),
            taints: spec.taints.into_iter().map(NodeTaint::into_view).collect(),
            unschedulable: spec.unschedulable,
            excluded_from_load_balancers: labels.contains_key(names::EXCLUDE_FROM_LOAD_BALANCERS),
            // If the annotation cannot be read, none of the Node's marks count as Lifeboat's.
            marks: annotations.get(names::MARKS).map(|json| serde_json::from_str(json).unwrap_or_default()),
            news: NodeNews {
                conditions: lifecycle,
                pods_told: annotations.get(names::PODS_TOLD).map(|json| serde_json::from_str(json).unwrap_or_default()),
            },
            pool: pool_of(&labels),
            zone: labels.get(ZONE_LABEL).map(str::to_owned),
            is_control_plane: is_control_plane(&labels),
            is_spot: is_spot(&labels),
            labels: labels.iter().filter(|(key, _)| is_read(key)).collect(),
        }
    }
}

impl NodeTaint {
    fn into_view(self) -> Taint {
        let Self { key, value, effect, time_added } = self;
        Taint { key, value, effect, time_added: time_added.and_then(|text| text.parse().ok()) }
    }
}

impl NodeCondition {
    fn as_lifecycle(&self) -> Option<LifecycleCondition> {
        let kind = self.r#type.parse().ok()?;
        let own_message = (self.reason == names::CONDITION_REASON).then(|| text::line(&self.message, 256));
        Some(LifecycleCondition { kind, is_true: self.status == "True", own_message })
    }

    fn view(&self) -> Condition {
        let status = match self.status.as_str() {
            "True" => Truth::True,
            "False" => Truth::False,
            _ => Truth::Unknown,
        };
        Condition { kind: self.r#type.clone(), status, reason: String::new(), since: self.last_transition_time }
    }
}
