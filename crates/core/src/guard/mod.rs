//! The eviction guard. It holds someone else's eviction of a pod, while Lifeboat replaces that pod first.
//!
//! Any replica [judges](judge) an eviction, and writes a [`Guarded`] mark on the pod that it holds. The leader finds
//! the mark and makes the [attempt](next_step). There is no other state, so every replica gives the same answer.

mod attempt;
mod verdict;

pub use attempt::{Attempt, Step, next_step};
use serde::{Deserialize, Serialize};
pub use verdict::{Case, Eviction, Question, Verdict, judge};

use crate::{
    node::NodeView,
    notice::{Cause, Notice},
    planned,
    pod::PodView,
    policy::{Action, Policy},
    pulse::Pulse,
    signals,
    time::{Shift, SignedDuration, Timestamp},
    turn,
};

/// After the guard has given up on a pod, its evictions pass for this long. Cluster Autoscaler and others come back
/// only after some minutes, and must not meet a new attempt each time.
const LEFT_ALONE_FOR: SignedDuration = SignedDuration::from_hours(1);
/// Karpenter and Cluster Autoscaler set these in place of a cordon.
const DRAIN_TAINTS: [&str; 3] = ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];
/// Other handlers set these on a machine that goes soon, of which Lifeboat may not have heard.
const URGENT_TAINTS: [&str; 3] = [
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "remediator.kubernetes.azure.com/unschedulable",
];

/// The mark on a pod whose eviction the guard holds, or has given up holding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Guarded {
    pub since: Timestamp,
    /// The user who asked for the eviction.
    pub by: String,
    /// The grace that they asked for, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up_at: Option<Timestamp>,
    /// It is taken from the pod, and not stored.
    #[serde(skip)]
    pub node: String,
}

/// What is to become of a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    Stays,
    /// It is cordoned, or has an autoscaler's taint, so someone may be evicting its pods.
    MayBeDrained,
    /// It is dead or unknown, or its machine goes whatever Lifeboat does.
    Urgent,
}

impl Outlook {
    /// `notices` are those of the node's open records.
    pub fn of<'a>(
        node: Option<&NodeView>,
        pulse: Pulse,
        notices: impl IntoIterator<Item = &'a Notice>,
        policy: &Policy,
        now: Timestamp,
    ) -> Self {
        let Some(node) = node else { return Self::Urgent };
        let is_urgent = |notice: &Notice| !notice.withdrawn && !notice.drill && planned::is_urgent(notice, now);
        let has_any = |taints: &[&str]| taints.iter().any(|taint| node.has_taint(taint));
        if node.shutting_down
            || turn::is_down(node, pulse)
            || has_any(&URGENT_TAINTS)
            || notices.into_iter().any(is_urgent)
            || signals::announced(node, policy, now).iter().any(is_urgent)
        {
            Self::Urgent
        } else if node.unschedulable || has_any(&DRAIN_TAINTS) {
            Self::MayBeDrained
        } else {
            Self::Stays
        }
    }
}

impl Guarded {
    /// A mark that is stamped far ahead, by a wrong clock or by hand, must not hold an eviction for longer.
    fn times_out_at(&self, timeout: SignedDuration, now: Timestamp) -> Timestamp {
        if self.since > now.plus(timeout) { now } else { self.since.plus(timeout) }
    }
}

/// To the policy's rules, someone else's drain is a manual one.
fn is_exempt(pod: &PodView, node: &NodeView, policy: &Policy) -> bool {
    let settings = policy.settings(Cause::Manual, &node.labels);
    let opts_in = crate::workload_rules::PodSettings::of(pod, &policy.workloads).replace_first;
    settings.action == Action::Ignore || !settings.replace_first || !opts_in.unwrap_or(pod.namespace != "kube-system")
}
