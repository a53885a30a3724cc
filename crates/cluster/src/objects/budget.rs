use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Resource, api::ObjectMeta};
use lifeboat_core::model::pod::BudgetView;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = PodDisruptionBudget)]
pub struct Budget {
    #[serde(deserialize_with = "super::slim")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: BudgetSpec,
    #[serde(default)]
    status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i32,
    expected_pods: i32,
    desired_healthy: i32,
    current_healthy: i32,
}

impl Budget {
    pub fn into_view(self) -> BudgetView {
        BudgetView {
            namespace: self.metadata.namespace.unwrap_or_default(),
            name: self.metadata.name.unwrap_or_default(),
            version: self.metadata.resource_version.unwrap_or_default(),
            selector: self.spec.selector.map(super::selector),
            allowed: self.status.disruptions_allowed,
            expected: self.status.expected_pods,
            desired_healthy: self.status.desired_healthy,
            current_healthy: self.status.current_healthy,
        }
    }
}
