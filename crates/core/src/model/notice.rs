//! A reason to drain, as it is stored in a NodeDrain, and how notices merge.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::Machine;
use crate::util::{
    is_false, text,
    time::{self, Shift, SignedDuration, Timestamp, secs},
};

/// The most notices that one record keeps.
pub const MAX_NOTICES: usize = 32;

/// The `source` of notices that Lifeboat reads off the Node and its Lease.
pub const NODE_SOURCE: &str = "node";
/// The `source` of a deadline that a power reading stated.
pub const READING_SOURCE: &str = "reading";
/// The `source` of notices that Lifeboat asks EC2 for.
pub const STATUS_SOURCE: &str = "ec2-status";
/// The `source` of notices that the agent on a node relays.
pub const AGENT_SOURCE: &str = "agent";
/// The `source` of notices that a person gave.
pub const OPERATOR_SOURCE: &str = "operator";

/// Where a notice comes from. A record stores this as the notice's `source`.
///
/// Every rule that depends on the origin is a method here, so a new origin has to answer each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A message from SQS or Pub/Sub.
    Queue,
    /// The Node's own taints, labels and conditions, or the silence of its Lease.
    Node,
    /// A reading of the machine's power, which stated when a stop will end.
    PowerReading,
    /// EC2's status checks and scheduled events, which Lifeboat polls.
    Ec2Status,
    /// The machine's metadata service, through the agent on its node. Anyone who controls that node can forge it.
    Agent,
    /// A person.
    Operator,
}

impl Origin {
    /// A queue's notices have the queue's name as their source, and so may the notices that a program writes into a
    /// record. Both are given only once, so they are treated alike.
    fn of(source: &str) -> Self {
        match source {
            NODE_SOURCE => Self::Node,
            READING_SOURCE => Self::PowerReading,
            STATUS_SOURCE => Self::Ec2Status,
            AGENT_SOURCE => Self::Agent,
            OPERATOR_SOURCE => Self::Operator,
            _ => Self::Queue,
        }
    }

    /// The notice came in a message that has been acknowledged, so nothing would bring it back if it were dropped.
    pub fn is_given_once(self) -> bool {
        match self {
            Self::Queue => true,
            Self::Node | Self::PowerReading | Self::Ec2Status | Self::Agent | Self::Operator => false,
        }
    }

    /// The notice may tell whether a machine that reads as stopped has lost its processes, and so may make a proof.
    pub fn may_support_a_proof(self) -> bool {
        match self {
            Self::Queue | Self::Node | Self::PowerReading | Self::Ec2Status | Self::Operator => true,
            Self::Agent => false,
        }
    }

    /// The notice is about the machine and not about its Node, so it can still hold after a reboot.
    pub fn speaks_of_the_machine(self) -> bool {
        match self {
            Self::Queue | Self::PowerReading | Self::Ec2Status => true,
            // The next boot's agent says for itself what still holds.
            Self::Node | Self::Agent | Self::Operator => false,
        }
    }

    /// The cloud has said when a stop that is under way will end, so no guess at that time is needed.
    pub fn states_the_end_of_a_stop(self) -> bool {
        match self {
            Self::PowerReading => true,
            Self::Queue | Self::Node | Self::Ec2Status | Self::Agent | Self::Operator => false,
        }
    }

    /// The notice is withdrawn as soon as the machine passes the check again, so while it stands the fault is there.
    pub fn is_a_health_check(self) -> bool {
        match self {
            Self::Ec2Status => true,
            Self::Queue | Self::Node | Self::PowerReading | Self::Agent | Self::Operator => false,
        }
    }

    /// How long a notice stays cancelled once its record is closed.
    pub(crate) fn stays_cancelled(self) -> StaysCancelled {
        match self {
            Self::Node => StaysCancelled::WhileItStands,
            Self::Ec2Status | Self::Agent => StaysCancelled::ForGood,
            Self::Queue | Self::PowerReading | Self::Operator => StaysCancelled::UntilRevised,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StaysCancelled {
    /// The notice has a time of its own, and one with the same id and a later time is news.
    UntilRevised,
    /// The signal is seen again at every look. It is news only if it has ceased in between.
    WhileItStands,
    /// It is seen again at every look, and its id is never used for another event.
    ForGood,
}

// Ordered from the most to the least pressing.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::VariantNames,
    strum::VariantArray,
)]
pub enum Cause {
    Interruption,
    Shutdown,
    ScaleIn,
    Maintenance,
    Manual,
    Unhealthy,
    Unreachable,
    Rebalance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// Stays the same when the notice is redelivered, rescheduled or withdrawn.
    #[schemars(length(min = 1, max = 256))]
    pub id: String,
    pub cause: Cause,
    /// Where it came from: sqs, pubsub, agent, ec2-status, node, reading or operator.
    #[schemars(length(max = 32))]
    pub source: String,
    /// When it was issued. Of two notices with one id, the later counts.
    #[serde(deserialize_with = "time::any")]
    pub time: Timestamp,
    /// When the machine goes.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "time::any_or_none")]
    pub deadline: Option<Timestamp>,
    /// The end of a maintenance window, or the latest that a shutdown is expected to end. It is no deadline.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "time::any_or_none")]
    pub until: Option<Timestamp>,
    /// How far the source's clock was ahead of the cluster's. The three times above have been corrected for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_ahead_seconds: Option<i64>,
    /// The deadline is a guess. It cuts no grace, and overrides no budget until a second signal confirms it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub inferred: bool,
    /// The machine is frozen rather than stopped, so its processes may come back.
    #[serde(default, skip_serializing_if = "is_false")]
    pub resumable: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub withdrawn: bool,
    /// A test notice, which is recorded and never acted on.
    #[serde(default, skip_serializing_if = "is_false")]
    pub drill: bool,
    /// It is reported and never acted on, whatever the policy says of its cause.
    #[serde(default, skip_serializing_if = "is_false")]
    pub informational: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub summary: String,
    /// The cloud's id for the machine, where its name can be reused.
    #[serde(default, rename = "instanceID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub instance_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
}

/// A lifecycle action that holds the machine until it is completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    #[schemars(length(max = 255))]
    pub group: String,
    #[schemars(length(max = 255))]
    pub name: String,
    #[schemars(length(max = 255))]
    pub instance: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub token: Option<String>,
}

impl Notice {
    pub fn new(id: &str, cause: Cause, source: &str, time: Timestamp, summary: &str) -> Self {
        Self {
            id: text::line(id, 256),
            cause,
            source: source.to_owned(),
            time,
            deadline: None,
            until: None,
            clock_ahead_seconds: None,
            inferred: false,
            resumable: false,
            withdrawn: false,
            drill: false,
            informational: false,
            summary: text::line(summary, 256),
            instance_id: None,
            hook: None,
        }
    }

    /// With a deadline that the cloud or a person stated.
    pub fn by(self, deadline: Timestamp) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// With a deadline that is a guess.
    pub fn probably_by(self, deadline: Timestamp) -> Self {
        Self { inferred: true, ..self.by(deadline) }
    }

    /// Corrects its times, which come from a clock that is `ahead_by` of Lifeboat's.
    pub fn on_our_clock(self, ahead_by: SignedDuration) -> Self {
        // The time of a drill is its sender's, and not the cloud's.
        if self.drill {
            return self;
        }
        let correct = |at: Timestamp| at.minus(secs(ahead_by.as_secs()));
        Self {
            time: correct(self.time),
            deadline: self.deadline.map(correct),
            until: self.until.map(correct),
            clock_ahead_seconds: Some(ahead_by.as_secs()).filter(|seconds| *seconds != 0),
            ..self
        }
    }

    /// Its time as the source gave it. Two leaders can correct a time differently, so only this one tells a message
    /// that is delivered again from a later one.
    pub fn source_time(&self) -> Timestamp {
        self.time.plus(secs(self.clock_ahead_seconds.unwrap_or(0)))
    }

    /// Its deadline as the source gave it.
    pub fn source_deadline(&self) -> Option<Timestamp> {
        self.deadline.map(|at| at.plus(secs(self.clock_ahead_seconds.unwrap_or(0))))
    }

    /// Whether both announce maintenance that begins in the same second.
    pub fn has_the_window_of(&self, other: &Self) -> bool {
        let start =
            |it: &Self| it.source_deadline().filter(|_| it.cause == Cause::Maintenance).map(Timestamp::as_second);
        start(self).is_some() && start(self) == start(other)
    }

    pub fn origin(&self) -> Origin {
        Origin::of(&self.source)
    }

    /// For a Node condition's notice, its id less the time at which the condition began. A replica that has just
    /// started can find a later time on the condition than the last leader did, though it has stood throughout.
    pub(crate) fn condition_id(&self) -> Option<String> {
        let mut parts = self.id.strip_prefix("unhealthy/")?.rsplitn(3, '/');
        let (boot, _since, kind) = (parts.next()?, parts.next()?, parts.next()?);
        Some(format!("unhealthy/{kind}/{boot}"))
    }

    /// The notice and the machine both have an instance id, and the two differ.
    pub fn names_another_than(&self, machine: &Machine) -> bool {
        machine.instance_id.as_ref().zip(self.instance_id.as_ref()).is_some_and(|(ours, named)| ours != named)
    }

    /// Whether it says that the machine is going down now.
    pub fn is_terminal(&self) -> bool {
        !self.withdrawn && matches!(self.cause, Cause::Interruption | Cause::Shutdown)
    }

    /// Whether it says that the machine will be frozen. A warning that states no action is resumable too, since it
    /// might be such a one, and its deadline is then a guess.
    pub(crate) fn is_hibernation(&self) -> bool {
        self.resumable && (self.cause == Cause::Shutdown || !self.inferred)
    }

    // A total order on revisions, so that the order of arrival never matters.
    fn revision(&self) -> impl Ord {
        (self.source_time(), self.withdrawn, self.source_deadline().map(Reverse), &self.summary)
    }
}

/// Adds or revises a notice, and says whether the list changed.
pub fn merge(notices: &mut Vec<Notice>, notice: Notice) -> bool {
    let before = notices.clone();
    match notices.iter_mut().find(|known| known.id == notice.id) {
        Some(known) if known.revision() >= notice.revision() => return false,
        Some(known) => *known = notice,
        None => notices.push(notice),
    }
    // A full list sheds what matters least: drills, withdrawals, then the farthest deadlines.
    notices.sort_by_cached_key(|n| {
        (n.drill, n.withdrawn, n.hook.is_none(), n.deadline.unwrap_or(Timestamp::MAX), n.cause, n.id.clone())
    });
    notices.truncate(MAX_NOTICES);
    *notices != before
}
