//! What a record says of one workload: whether it stayed up while the drain moved its pods.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::{
    is_false,
    periods::{Period, Periods},
    time::Timestamp,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadEntry {
    pub namespace: String,
    /// As Kind/name.
    pub workload: String,
    /// What has become of it so far.
    pub outcome: WorkloadOutcome,
    /// When the first of its pods was detached, asked to stop or lost with the node.
    pub since: Timestamp,
    /// The figures are certain up to this time.
    pub seen_until: Timestamp,
    /// Lifeboat has stopped following it, so the entry will not change.
    #[serde(skip_serializing_if = "is_false")]
    pub done: bool,
    /// How many of its pods were Ready before. It is whole again when it has as many, or all that it wants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_before: Option<i32>,
    /// The fewest pods that were seen Ready and not stopping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fewest_ready: Option<i32>,
    /// The length of its outages.
    pub down_seconds: i64,
    /// When it had no pod that was Ready and not stopping. Several records can name the same outage.
    #[serde(skip_serializing_if = "Periods::is_empty")]
    pub outages: Periods,
    /// When Lifeboat could not tell whether it had such a pod.
    #[serde(skip_serializing_if = "Periods::is_empty")]
    pub unseen: Periods,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_at: Option<Timestamp>,
    /// What kept a new pod from being made or scheduled while it was down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_for: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
pub enum WorkloadOutcome {
    JobFailed,
    Down,
    StartedOver,
    #[default]
    Unknown,
    OutageAvoided,
    Unharmed,
}

impl WorkloadEntry {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.workload)
    }

    /// All the time of which it says something.
    pub fn period(&self) -> Period {
        let ends = [self.outages.last(), self.unseen.last()].into_iter().flatten().map(|period| period.to);
        Period::new(self.since, ends.fold(self.seen_until, Timestamp::max))
    }

    /// Nobody has seen its last outage end.
    pub fn is_left_down(&self) -> bool {
        self.whole_at.is_none() && self.outages.last().is_some_and(|outage| outage.to >= self.period().to)
    }
}
