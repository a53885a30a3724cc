//! Ties a Node to the system that a BMC has under its UUID.
//!
//! A kubelet reports its own UUID. One that named another machine's and fell silent would have that machine powered off,
//! and its own pods then forced. So a Node is bound once, while it heartbeats and the system is on, and the binding is kept
//! where no kubelet can write. A Node that the inventory names needs none, since the operator has said the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::PowerState;
use crate::{
    model::{heartbeat::Candidate, node::NodeView},
    util::uuid::SystemUuid,
};

/// How a witness came by the machine that it read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FoundBy {
    /// As a cloud does by the providerID. None of these rules applies.
    #[default]
    Address,
    NameAndUuid,
    Uuid,
}

/// By node. It is stored as JSON, on a Lease in Lifeboat's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bindings(BTreeMap<String, Binding>);

/// It is stored as a pair, since there is one for every node: the start of the Node's UID, and the system's UUID unless
/// the binding is broken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Binding(String, Option<SystemUuid>);

const BROKEN: &str = "its UUID has changed, or its system read as off while it heartbeated; to bind it again, name it in \
                      the inventory or delete its Node";

impl Bindings {
    /// Says why a reading of this node's system must not be used, if it must not. It binds the node where it can.
    pub fn admit<'a>(
        &mut self,
        node: &Candidate,
        found_by: FoundBy,
        state: PowerState,
        nodes: impl IntoIterator<Item = &'a NodeView>,
    ) -> Result<(), String> {
        if found_by == FoundBy::Address {
            return Ok(());
        }
        let (name, uuid) = (&node.view.name, uuid_of(node.view).ok_or("it reports no usable system UUID")?);
        if let Some(twin) = nodes.into_iter().find(|other| other.name != *name && uuid_of(other) == Some(uuid)) {
            return Err(format!("node {} reports the same system UUID", twin.name));
        }
        let uid = short_uid(node.view);
        match self.0.get(name).filter(|binding| binding.0 == uid) {
            _ if found_by == FoundBy::NameAndUuid => Ok(()),
            Some(binding) if binding.1 == Some(uuid) => Ok(()),
            Some(_) => {
                self.break_off(name);
                Err(BROKEN.to_owned())
            }
            None if node.is_heard() && node.liveness.watch_live && state == PowerState::On => {
                self.0.insert(name.clone(), Binding(uid, Some(uuid)));
                Ok(())
            }
            None => Err(
                "it is not bound yet: Lifeboat has not yet seen its BMC report it as on while the node sent heartbeats"
                    .to_owned(),
            ),
        }
    }

    /// For a node whose system has been shown not to be its own.
    pub fn break_off(&mut self, node: &str) {
        if let Some(binding) = self.0.get_mut(node) {
            binding.1 = None;
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    pub fn is_bound(&self, node: &NodeView) -> bool {
        self.0.get(&node.name).is_some_and(|it| it.0 == short_uid(node) && it.1.is_some() && it.1 == uuid_of(node))
    }

    pub fn is_broken(&self, node: &NodeView) -> bool {
        self.0.get(&node.name).is_some_and(|it| it.0 == short_uid(node)) && !self.is_bound(node)
    }
}

pub fn uuid_of(node: &NodeView) -> Option<SystemUuid> {
    SystemUuid::parse(node.system_uuid.as_ref()?)
}

fn short_uid(node: &NodeView) -> String {
    node.machine.node_uid.iter().flat_map(|uid| uid.chars().take(8)).collect()
}
