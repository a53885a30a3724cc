//! A node as the cache has it at the start of one reconcile.

use lifeboat_core::{
    model::{heartbeat::Liveness, node::NodeView},
    util::time::Timestamp,
};

use crate::{cache::CachedNode, context::Context, effects::part::Part};

pub struct NodeSnapshot {
    pub name: String,
    pub part: Part,
    pub now: Timestamp,
    pub known: Option<CachedNode>,
    pub liveness: Liveness,
}

impl NodeSnapshot {
    pub fn of(name: &str, part: &Part, cx: &Context) -> Self {
        let (now, known) = (cx.effects.now.wall, cx.cache.known(name).cloned());
        Self { name: name.to_owned(), part: part.clone(), now, known, liveness: cx.cache.heartbeats.of(name, now) }
    }

    /// The Node, unless it has been deleted.
    pub fn node(&self) -> Option<&NodeView> {
        self.known.as_ref()?.live()
    }
}
