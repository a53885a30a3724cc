//! What an engine is told when it is made.

use std::sync::Arc;

use lifeboat_core::{
    model::{node::NodeView, pod::Key, status::Witness},
    policy::Policy,
};
use lifeboat_provider::{Abilities, Subject};

#[derive(Clone, Default)]
pub struct EngineConfig {
    pub policy: Policy,
    pub dry_run: bool,
    /// This replica serves the eviction guard.
    pub guards: bool,
    /// Lifeboat's own pod, which is drained last.
    pub own_pod: Option<Key>,
    /// The schemes of the `providerID`s for which there is a source of notices.
    pub heard_clouds: Vec<&'static str>,
    /// Agents are meant to run, so a node lacks one even if none has reported yet.
    pub expects_agents: bool,
    /// The first that knows a machine answers for it.
    pub witnesses: Vec<WitnessConfig>,
    /// The name of the provider that has lifecycle hooks, if one does.
    pub hook_provider: Option<&'static str>,
}

/// Gives the batch in which a machine is read, or `None` if it is not this witness's.
type Batching = dyn Fn(&Subject) -> Option<String> + Send + Sync;

#[derive(Clone)]
pub struct WitnessConfig {
    pub name: &'static str,
    pub kind: Witness,
    pub abilities: Abilities,
    pub batch: Arc<Batching>,
}

impl EngineConfig {
    /// The index of the witness that answers for a node's machine, and the machine's batch.
    pub(crate) fn witness_for(&self, node: &NodeView) -> Option<(usize, String)> {
        let subject = subject(node);
        self.witnesses.iter().enumerate().find_map(|(index, witness)| Some((index, (witness.batch)(&subject)?)))
    }

    pub(crate) fn abilities_for(&self, node: &NodeView) -> Abilities {
        self.witness_for(node).map(|(witness, _)| self.witnesses[witness].abilities).unwrap_or_default()
    }
}

pub(crate) fn subject(node: &NodeView) -> Subject {
    Subject {
        node: node.name.clone(),
        provider_id: node.machine.provider_id.clone(),
        boot_id: node.machine.boot_id.clone(),
        system_uuid: node.system_uuid.clone(),
    }
}
