//! What the leader lends to each of its parts while that runs.

use std::time::Duration;

use lifeboat_core::{hook::Instance, proof::trust::Trust, schedule::Outlook};
use lifeboat_provider::message::Signal;

use crate::{
    cache::{Cache, CachedNode},
    effects::{Effects, part::Part},
    fleet::Fleet,
    io::{announcement::Handling, config::EngineConfig, stored::Notes},
    power::{Power, Ticket, ec2_status::Ec2Status},
    reads::{
        Reads,
        instances::{Instances, NotDescribed, WhichInstance},
    },
    replacements::Replacements,
};

pub struct Context<'a> {
    pub config: &'a EngineConfig,
    pub cache: &'a mut Cache,
    pub trust: &'a mut Trust,
    pub effects: &'a mut Effects,
    pub shared: &'a mut Shared,
}

/// The part of a leader's state that is not any one node's or message's.
#[derive(Default)]
pub struct Shared {
    pub power: Power,
    pub reads: Reads,
    pub replacements: Replacements,
    pub instances: Instances,
    pub statuses: Ec2Status,
    pub fleet: Fleet,
    pub notes: Notes,
    /// Notices that still hold, of records that were closed because their Node was deleted.
    pub without_a_node: Vec<Signal>,
    /// What became of the notices that the intake offered to nodes, by job.
    pub offers_handled: Vec<(u64, Handling)>,
}

impl Context<'_> {
    /// The cache's outlook for a node, and what only the leader knows: which nodes it is about to cordon.
    pub fn outlook(&self, name: &str) -> Outlook {
        let is_next = self.effects.outbox.is_held_for(name) || self.shared.fleet.turn_of(name).is_some();
        let cached = self.cache.outlook(name, &self.config.policy, self.effects.now.wall);
        if is_next { cached.max(Outlook::Draining) } else { cached }
    }

    pub fn ask_power(&mut self, known: &CachedNode, asker: Part) -> Option<Ticket> {
        self.shared.power.ask(known, asker, self.config, self.cache, self.effects)
    }

    pub fn describe(&mut self, which: WhichInstance, since: Duration, part: &Part) -> Result<Instance, NotDescribed> {
        self.shared.instances.describe(which, since, part, self.cache, self.effects)
    }
}
