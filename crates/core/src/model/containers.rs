//! How a pod's containers ended, as its kubelet reported it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::{is_false, text, time::Timestamp};

/// Keeps a record small, however many containers its pods have.
const MOST_NAMED: usize = 3;
const SIGKILL: i32 = 137;

/// The final state of all of a pod's containers, sidecars and init containers included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FinalState {
    /// When the last container ended, on the node's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Up to three containers whose exit code was not 0, those that were killed first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerEnd>,
    /// None of its containers had started.
    #[serde(skip_serializing_if = "is_false")]
    pub never_started: bool,
    /// The kubelet stopped it because the node was shutting down.
    #[serde(skip_serializing_if = "is_false")]
    pub by_shutdown: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerEnd {
    pub name: String,
    pub exit_code: i32,
    /// The container runtime's word for it, such as Error or OOMKilled.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
}

impl FinalState {
    /// `ends` has every container that ever started.
    pub fn new(mut ends: Vec<ContainerEnd>, by_shutdown: bool) -> Self {
        let (at, never_started) = (ends.iter().filter_map(|end| end.at).max(), ends.is_empty());
        ends.retain(|end| end.exit_code != 0 || end.ran_out_of_memory());
        ends.sort_by_key(|end| (!end.was_killed(), !end.ran_out_of_memory(), std::cmp::Reverse(end.at)));
        ends.truncate(MOST_NAMED);
        Self { at, containers: ends, never_started, by_shutdown }
    }
}

impl ContainerEnd {
    pub fn new(name: &str, exit_code: i32, reason: &str, at: Option<Timestamp>) -> Self {
        Self { name: text::line(name, 63), exit_code, reason: text::line(reason, 40), at }
    }

    /// It ended on SIGKILL, and not for lack of memory.
    pub(crate) fn was_killed(&self) -> bool {
        self.exit_code == SIGKILL && !self.ran_out_of_memory()
    }

    pub(crate) fn ran_out_of_memory(&self) -> bool {
        self.reason == "OOMKilled"
    }
}

impl fmt::Display for ContainerEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, exit_code, reason, .. } = self;
        let who = if name.is_empty() { "a container".to_owned() } else { format!("container {name}") };
        match reason.as_str() {
            _ if self.ran_out_of_memory() => write!(f, "{who} was killed for lack of memory (exit code {exit_code})"),
            _ if self.was_killed() => write!(f, "{who} ended on SIGKILL (exit code {exit_code})"),
            "" | "Error" => write!(f, "{who} exited with code {exit_code}"),
            _ => write!(f, "{who} exited with code {exit_code} ({reason})"),
        }
    }
}
