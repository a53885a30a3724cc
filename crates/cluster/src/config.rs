//! What a controller is given when it is made, and what it gives the webhook.

use std::sync::Arc;

use lifeboat_api::names;
use lifeboat_core::{policy::Policy, status::Status};
use lifeboat_engine::{EngineConfig, Occasion, WitnessConfig};
use lifeboat_provider::{Hooks, Power, Source};

pub struct Config {
    /// Where the Lease lives.
    pub namespace: String,
    pub node_name: Option<String>,
    pub pod_name: Option<String>,
    pub dry_run: bool,
    pub policy: Policy,
}

/// What a controller does only when it is asked to.
#[derive(Clone, Debug)]
pub struct Options {
    /// The eviction guard is served, so a leader replaces the pods that it holds.
    pub guards: bool,
    pub placeholder_image: String,
    pub placeholder_priority_class: String,
}

impl Default for Options {
    fn default() -> Self {
        let (image, class) = ("registry.k8s.io/pause:3.10", "lifeboat-placeholder");
        Self { guards: false, placeholder_image: image.to_owned(), placeholder_priority_class: class.to_owned() }
    }
}

#[derive(Default)]
pub struct Providers {
    pub sources: Vec<Arc<dyn Source>>,
    /// The first that knows a machine answers for it.
    pub power: Vec<Arc<dyn Power>>,
    pub hooks: Option<Arc<dyn Hooks>>,
}

/// The start or the end of a drain, for the webhook.
#[derive(Clone, Debug)]
pub struct Notification {
    pub finished: bool,
    pub node: String,
    pub record: String,
    pub text: String,
    pub status: Status,
}

/// A notification of any kind. One that concerns the whole cluster has no node.
#[derive(Clone, Debug)]
pub struct Bulletin {
    pub occasion: Occasion,
    pub notification: Notification,
}

impl Bulletin {
    pub fn new(occasion: Occasion, notification: Notification) -> Self {
        Self { occasion, notification }
    }
}

/// Takes a bulletin without waiting, and returns false if it had to drop it.
pub type Outlet = Arc<dyn Fn(Bulletin) -> bool + Send + Sync>;

impl Config {
    pub(crate) fn lease_name(&self) -> &'static str {
        if self.dry_run { names::DRY_RUN_LEASE } else { names::LEASE }
    }

    pub(crate) fn machines_lease_name(&self) -> String {
        format!("{}{}", self.lease_name(), names::MACHINES_SUFFIX)
    }

    pub(crate) fn for_engine(&self, providers: &Providers, options: &Options) -> EngineConfig {
        let witness = |power: &Arc<dyn Power>| {
            let asked = power.clone();
            let mut witness = WitnessConfig::new(power.name(), power.witness(), Arc::new(move |it| asked.batch(it)));
            witness.abilities = power.abilities();
            witness
        };
        let mut config = EngineConfig::default();
        (config.policy, config.dry_run, config.guards) = (self.policy.clone(), self.dry_run, options.guards);
        config.own_pod = self.pod_name.clone().map(|name| (self.namespace.clone(), name));
        config.witnesses = providers.power.iter().map(witness).collect();
        config.hook_provider = providers.hooks.is_some().then_some("autoscaling");
        config
    }
}
