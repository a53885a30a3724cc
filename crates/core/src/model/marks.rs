//! Lifeboat's marks on a Node, and the note that says which of them are its own.

use serde::{Deserialize, Serialize};

use crate::util::{is_false, time::Timestamp};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Asks the scheduler to avoid a node that waits for its turn. The key is Lifeboat's own, so no note has to claim it.
pub const AWAITING_TURN: &str = "lifeboat.sh/awaiting-turn";

/// Stored as JSON in a Node annotation, in the same patch as the marks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Marks {
    pub record: String,
    /// Receipts for the record's notices, so that they stay cancelled if it is deleted while no controller runs.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub receipts: String,
    #[serde(skip_serializing_if = "is_false")]
    pub cordon: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub exclusion: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub taint: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven_off: Option<ProvenOff>,
}

/// The marks stay for as long as this is the node's last heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvenOff {
    pub heartbeat: Option<Timestamp>,
}
