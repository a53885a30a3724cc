//! What a controller is given when it is made.

use std::sync::Arc;

use lifeboat_api::names;
use lifeboat_core::{
    model::{
        labels::Labels,
        provider_id::{AWS_SCHEME, GCE_SCHEME},
    },
    policy::Policy,
};
use lifeboat_engine::{EngineConfig, WitnessConfig};
use lifeboat_provider::{Hooks, Power, Source, Subject};

pub struct Config {
    /// Where the Lease lives.
    pub namespace: String,
    pub node_name: Option<String>,
    pub pod_name: Option<String>,
    pub dry_run: bool,
    /// The policy that the replica starts with.
    pub policy: Policy,
    /// Whether the eviction guard is served. If so, the leader replaces the pods that the guard holds.
    pub guards: bool,
    /// If agents are meant to run, the labels of the nodes that should have one.
    pub agent_labels: Option<Labels>,
    pub placeholder_image: String,
    pub placeholder_priority_class: String,
}

#[derive(Default)]
pub struct Providers {
    pub sources: Vec<Arc<dyn Source>>,
    /// A machine is read through the first of these that knows it.
    pub power: Vec<Arc<dyn Power>>,
    pub hooks: Option<Arc<dyn Hooks>>,
}

impl Config {
    pub(crate) fn lease_name(&self) -> &'static str {
        if self.dry_run { names::DRY_RUN_LEASE } else { names::LEASE }
    }

    pub(crate) fn notes_lease_name(&self) -> String {
        format!("{}{}", self.lease_name(), names::NOTES_SUFFIX)
    }

    pub(crate) fn machines_lease_name(&self) -> String {
        format!("{}{}", self.lease_name(), names::MACHINES_SUFFIX)
    }

    pub(crate) fn for_engine(&self, providers: &Providers) -> EngineConfig {
        let witness = |power: &Arc<dyn Power>| {
            let asked = power.clone();
            let batch = Arc::new(move |subject: &Subject| asked.batch(subject));
            WitnessConfig { name: power.name(), kind: power.witness(), abilities: power.abilities(), batch }
        };
        EngineConfig {
            policy: self.policy.clone(),
            dry_run: self.dry_run,
            guards: self.guards,
            heard_clouds: providers.sources.iter().filter_map(|source| scheme_of(source.name())).collect(),
            expects_agents: self.agent_labels.is_some(),
            own_pod: self.pod_name.clone().map(|name| (self.namespace.clone(), name)),
            witnesses: providers.power.iter().map(witness).collect(),
            hook_provider: providers.hooks.is_some().then_some("autoscaling"),
        }
    }
}

/// The scheme of the `providerID`s of whose machines a source has notices.
fn scheme_of(source: &str) -> Option<&'static str> {
    match source {
        "sqs" => Some(AWS_SCHEME),
        "pubsub" => Some(GCE_SCHEME),
        _ => None,
    }
}
