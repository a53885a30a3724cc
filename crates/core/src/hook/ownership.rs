//! Whose a hook is. A queue gets the hooks of every group in its account and region, and completing someone else's
//! ends their work halfway.

use std::collections::BTreeSet;

use crate::{
    model::{
        node::{NodeView, Truth},
        notice::Hook,
    },
    policy::Policy,
};

/// The name that Lifeboat's own templates give their hook.
const OWN_NAME: &str = "lifeboat";
/// EKS puts these on every managed node group, and completes them itself.
const NODE_GROUP_HOOKS: [&str; 2] = ["Terminate-LC-Hook", "Launch-LC-Hook"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookKind {
    Terminate,
    Launch,
    LaunchIntoWarmPool,
}

/// The hook's instance as a Node of this cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Missing,
    NotReady,
    Ready,
}

/// What the cloud says of an instance. One that it does not find has the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub private_dns_name: String,
    pub has_managed_tag: bool,
    /// The clusters and groups that its tags name, as `cluster/NAME` and `group/NAME`.
    pub affiliations: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// With the reason, for `doctor`.
    Theirs(&'static str),
    /// Ask again with the instance.
    NeedsInstance,
    /// Ask again with the affiliations of this cluster's nodes.
    NeedsAffiliations,
    /// Ask again later.
    NeedsReadyNode,
}

impl NodeState {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a NodeView>) -> Self {
        match nodes.map(|node| node.ready.status == Truth::True).max() {
            Some(true) => Self::Ready,
            Some(false) => Self::NotReady,
            None => Self::Missing,
        }
    }
}

pub fn group_affiliation(group: &str) -> String {
    format!("group/{group}")
}

/// `instance` and `our_affiliations` are `None` until they have been read, and are asked for only where they matter.
pub fn ownership(
    policy: &Policy,
    hook: &Hook,
    kind: HookKind,
    node: NodeState,
    instance: Option<&Instance>,
    our_affiliations: Option<&BTreeSet<String>>,
) -> Ownership {
    let is_listed = policy.hooks.names.contains(&hook.name);
    if !policy.hooks.owns(&hook.name) {
        return Ownership::Theirs("the policy's hooks.names does not list it");
    } else if !is_listed && NODE_GROUP_HOOKS.contains(&hook.name.as_str()) {
        return Ownership::Theirs("it belongs to a managed node group");
    } else if !is_listed && kind == HookKind::LaunchIntoWarmPool {
        return Ownership::Theirs("it is a warm pool's launch hook");
    } else if kind == HookKind::Launch && node != NodeState::Ready {
        return Ownership::NeedsReadyNode;
    }
    let is_ours_by_name = is_listed || (kind == HookKind::Terminate && hook.name == OWN_NAME);
    if is_ours_by_name && node != NodeState::Missing {
        return Ownership::Ours;
    }
    let Some(instance) = instance else { return Ownership::NeedsInstance };
    if !is_ours_by_name && !instance.has_managed_tag {
        return Ownership::Theirs("the policy's hooks.names does not list it, and its instance lacks the managed tag");
    }
    // The default tag is aws-node-termination-handler's, which every cluster in the account may use.
    if node != NodeState::Missing || (instance.has_managed_tag && policy.hooks.managed_tag.is_some()) {
        return Ownership::Ours;
    }
    let Some(ours) = our_affiliations else { return Ownership::NeedsAffiliations };
    if ours.contains(&group_affiliation(&hook.group)) || !ours.is_disjoint(&instance.affiliations) {
        return Ownership::Ours;
    }
    Ownership::Theirs("its instance has no Node here, and shares no cluster tag or group with this cluster's nodes")
}
