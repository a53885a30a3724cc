//! Whether a node that a person drained takes pods again.

use crate::model::{
    heartbeat::Liveness,
    node::{CORDON_TAINT, NodeView, Truth},
    turn::{Turn, Until},
};

/// Why a node does not count as back.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    /// It still runs the boot that was drained.
    NotRebooted,
    NotReady,
    /// It is Ready, and has this taint, which it did not have before.
    Tainted(String),
}

impl Absence {
    /// `None` if the node is back or gone, or if its turn does not wait for it. `is_own_drain_open` is about the drain
    /// that took the turn, and `has_open_drain` about any.
    pub fn of(
        turn: &Turn,
        node: Option<&NodeView>,
        liveness: Liveness,
        is_own_drain_open: bool,
        has_open_drain: bool,
    ) -> Option<Self> {
        let node = node.filter(|_| turn.until == Some(Until::NodeIsBack))?;
        if liveness.is_down(node) || node.ready.status != Truth::True {
            return Some(Self::NotReady);
        }
        if is_own_drain_open {
            return Some(Self::NotRebooted);
        }
        let is_new = |key: &&str| match node.marks {
            // A later drain counts against the limit by itself, and may be waiting for this turn to end.
            Some(_) if *key == CORDON_TAINT => !has_open_drain,
            _ => turn.taints_before.iter().all(|before| before != key),
        };
        node.repelling_taints().into_iter().find(is_new).map(|key| Self::Tainted(key.to_owned()))
    }

    pub fn describe(&self, node: &str) -> String {
        match self {
            Self::NotRebooted => format!("{node} has not been rebooted"),
            Self::NotReady => format!("{node} has not come back Ready"),
            Self::Tainted(key) if key == CORDON_TAINT => format!("{node} is still cordoned"),
            Self::Tainted(key) => format!("{node} takes no pods, because of its taint {key}"),
        }
    }
}
