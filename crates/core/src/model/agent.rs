//! What the agent on a node says of its machine, as it is stored in an AgentReport.
//!
//! It keeps the cloud's own words, and holds no cause, no proof and no other node. So whoever takes over a node can say
//! only what that machine's metadata service could have said.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::{Machine, NodeView, Truth};
use crate::util::{
    is_false,
    time::{self, Timestamp},
};

/// The most events that one report holds.
pub const MAX_EVENTS: usize = 32;
/// The longest word or id of a cloud's that an event holds, in bytes.
pub const LONGEST_WORD: usize = 64;
pub const LONGEST_PROBLEM: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentState {
    /// What the machine's metadata service announced when it was last read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_EVENTS))]
    pub events: Vec<MachineEvent>,
    /// The boot that the events are about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Box<Machine>>,
    /// What the agent cannot read. The events of these topics are the last that it did read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub unread: Vec<UnreadTopic>,
    /// The agent was told to exit, and none has started since.
    #[serde(skip_serializing_if = "is_false")]
    pub stopped: bool,
}

/// One thing that a metadata service can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Topic {
    Ec2Spot,
    Ec2Rebalance,
    Ec2Maintenance,
    Ec2Lifecycle,
    GcePreempted,
    GceMaintenanceEvent,
    GceUpcomingMaintenance,
    AzureEvents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineEvent {
    pub topic: Topic,
    /// The cloud's word for what happens, such as terminate or Preempt.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = LONGEST_WORD))]
    pub action: String,
    /// The cloud's word for how far that has come, such as Scheduled.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = LONGEST_WORD))]
    pub status: String,
    /// The time that the cloud gives, on its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "time::any_or_none")]
    pub at: Option<Timestamp>,
    /// The end of a maintenance window, on the cloud's clock.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "time::any_or_none")]
    pub until: Option<Timestamp>,
    /// Where the cloud gives no time: how long after its first announcement the machine goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 3600))]
    pub notice_seconds: Option<u16>,
    /// When the agent first saw it, on the API server's clock.
    #[serde(deserialize_with = "time::any")]
    pub seen_at: Timestamp,
    /// The agent had not been able to look just before, so the event may be older than that.
    #[serde(default, skip_serializing_if = "is_false")]
    pub seen_late: bool,
    /// How far the cloud's clock was ahead of the API server's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_ahead_seconds: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnreadTopic {
    pub topic: Topic,
    #[schemars(length(max = LONGEST_PROBLEM))]
    pub problem: String,
}

/// Why a notice inside a machine might not reach Lifeboat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentProblem<'a> {
    Missing,
    CannotRead(&'a UnreadTopic),
}

impl MachineEvent {
    /// An event as it is read. It has not been given the time of its first sight yet.
    pub fn new(topic: Topic, action: &str) -> Self {
        Self {
            topic,
            action: crate::util::text::line(action, LONGEST_WORD),
            status: String::new(),
            at: None,
            until: None,
            notice_seconds: None,
            seen_at: Timestamp::UNIX_EPOCH,
            seen_late: false,
            clock_ahead_seconds: None,
        }
    }

    pub fn with_status(self, status: &str) -> Self {
        Self { status: crate::util::text::line(status, LONGEST_WORD), ..self }
    }

    /// Whether the cloud says the same in both, whenever each was seen.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        (self.topic, &self.action, &self.status, self.at, self.until)
            == (other.topic, &other.action, &other.status, other.at, other.until)
    }
}

impl AgentState {
    /// A report with events names its boot. One from an earlier boot says nothing of this one.
    pub fn is_about(&self, machine: &Machine) -> bool {
        self.machine.as_ref().map_or(self.events.is_empty(), |own| own.is_same_boot(machine))
    }

    /// Whether a notice inside the machine would be relayed.
    pub fn is_listening(&self) -> bool {
        !self.stopped && self.unread.is_empty()
    }
}

impl<'a> AgentProblem<'a> {
    /// A node that is not Ready has a greater problem, which others report.
    pub fn of(node: &NodeView, state: Option<&'a AgentState>) -> Option<Self> {
        match state.filter(|state| !state.stopped) {
            _ if node.ready.status != Truth::True => None,
            Some(state) => state.unread.first().map(Self::CannotRead),
            None => node.wants_agent.then_some(Self::Missing),
        }
    }
}
