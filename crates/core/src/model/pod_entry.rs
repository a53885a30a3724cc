//! What a record says of one pod: what was done to it, and how it ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    containers::FinalState,
    reason::{Code, Reason},
    workload::{Obstacle, WorkloadRef},
};
use crate::util::{
    is_false, text,
    time::{Shift, Timestamp, secs},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodEntry {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The owning workload, as Kind/name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// It was created after the drain began.
    #[serde(default, skip_serializing_if = "is_false")]
    pub late: bool,
    /// It was Ready until it was asked to stop, or it still is. For a pod that runs once, it is enough that it ran.
    #[serde(default, skip_serializing_if = "is_false")]
    pub ready: bool,
    /// When it had ceased to be Ready, if the drain found it so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unready_since: Option<Timestamp>,
    /// It is not restarted when it ends, as with a Job's pod.
    #[serde(default, skip_serializing_if = "is_false")]
    pub runs_once: bool,
    /// The cluster refused to let it be detached from its ReplicaSet.
    #[serde(default, skip_serializing_if = "is_false")]
    pub undetachable: bool,
    /// It was detached, and no Ready replacement has been seen on another node.
    #[serde(default, skip_serializing_if = "is_false")]
    pub unreplaced: bool,
    /// Why it was not replaced first. It is missing if it was, or if another pod of its workload stayed Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_replaced_because: Option<String>,
    /// A stable word for that, for programs to read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub not_replaced_code: String,
    /// Its PersistentVolumeClaims, whose volumes a lifecycle hook waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<String>,
    /// The last thing done to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<PodAction>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detached_at: Option<Timestamp>,
    /// When it was marked as not Ready ahead of its eviction, unless that was undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn_at: Option<Timestamp>,
    /// When it was first asked to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_at: Option<Timestamp>,
    /// How its containers ended. It is missing if Lifeboat saw no final state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub final_state: Option<FinalState>,
    /// Its own grace period, in seconds.
    pub grace_wanted: i64,
    /// For a pod that was asked to stop only after its machine had gone, it is 0, or missing if the system may have
    /// been shut down in order. It is also missing if the pod had ended before Lifeboat saw the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_given: Option<i64>,
    /// What held it, now or last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Why it ended as it did or, until then, what it waits for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// A stable word for the reason, for programs to read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason_code: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodAction {
    Detached,
    Evicted,
    Overridden,
    Deleted,
    ForceDeleted,
    AlreadyTerminating,
}

// Ordered from the worst to the best.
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
    strum::IntoStaticStr,
    strum::EnumIter,
)]
pub enum Outcome {
    Stuck,
    Lost,
    Overran,
    Unknown,
    Stopped,
}

impl PodEntry {
    pub fn belongs_to(&self, namespace: &str, workload: &str) -> bool {
        self.namespace == namespace && self.workload.as_deref() == Some(workload)
    }

    /// `None` where there is no reason, or the record is from a version with other codes.
    pub fn code(&self) -> Option<Code> {
        self.reason_code.parse().ok()
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        self.not_replaced_code.parse().ok()
    }

    /// Notes why it is not replaced first, or with `None` that nothing stands against that.
    pub fn set_obstacle(&mut self, obstacle: Option<(Obstacle, &str)>) {
        self.not_replaced_code = obstacle.map(|(obstacle, _)| obstacle.to_string()).unwrap_or_default();
        self.not_replaced_because = obstacle.map(|(_, why)| text::line(why, 512));
    }

    pub fn workload_ref(&self) -> Option<WorkloadRef> {
        self.workload.as_ref().map(|label| WorkloadRef::labelled(&self.namespace, label))
    }

    /// A pod that has no owner is a workload of its own.
    pub fn workload_or_itself(&self) -> String {
        self.workload.clone().unwrap_or_else(|| format!("Pod/{}", self.name))
    }

    /// None of its containers failed or was killed.
    pub fn has_ended_cleanly(&self) -> bool {
        self.final_state.as_ref().is_some_and(|state| state.containers.is_empty())
    }

    /// Gives the pod these reasons. The first one supplies the code.
    pub fn explain<'a>(&mut self, reasons: impl IntoIterator<Item = &'a Reason>) {
        let reasons: Vec<_> = reasons.into_iter().collect();
        self.reason_code = reasons.first().map(|first| Code::from(*first).to_string()).unwrap_or_default();
        self.reason = text::line(&reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "), 512);
    }

    /// When its last container ended, or else when it left.
    pub fn ended_at(&self) -> Option<Timestamp> {
        // A kubelet rounds its times down to a second.
        let stopped_at = self.final_state.as_ref().and_then(|state| state.at).map(|at| at.plus(secs(1)));
        stopped_at.into_iter().chain(self.gone_at).min()
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
