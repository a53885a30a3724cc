//! The ways in which a node counts against a limit on unavailable nodes.

use crate::util::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub enum Unavailable {
    Turn {
        since: Timestamp,
        waits_for: Option<String>,
    },
    /// It is being drained without a turn.
    Draining,
    /// A person has drained it without a turn, and it is not back.
    Drained,
    Down,
}

impl Unavailable {
    pub(super) fn describe(&self, node: &str) -> String {
        match self {
            Self::Turn { waits_for: Some(what), .. } => format!("the turn of {node} goes on while {what}"),
            Self::Down => format!("{node} is down"),
            Self::Drained => format!("{node} is drained and has not come back"),
            Self::Turn { .. } | Self::Draining => format!("{node} is being drained"),
        }
    }

    /// Nothing is being done to the node, so waiting will not change it.
    pub(super) fn is_at_rest(&self) -> bool {
        matches!(self, Self::Down | Self::Drained)
    }
}
