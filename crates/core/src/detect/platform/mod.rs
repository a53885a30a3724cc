//! What each cloud's taints, labels and conditions on a Node mean. These need no credentials, so every build has them
//! all. AWS has none, since its notices all come through the queue.

pub mod azure;
pub mod gcp;

use crate::{
    model::{node::NodeView, notice::Notice},
    util::time::Timestamp,
};

/// The notices that the clouds give on the Node itself. An id is stable for as long as its signal lasts.
pub fn signals(node: &NodeView, now: Timestamp) -> impl Iterator<Item = Notice> {
    azure::signals(node, now).into_iter().chain(gcp::signals(node, now))
}
