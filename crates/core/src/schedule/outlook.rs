//! Whether a workload can count on its pods on a node. Drains, turns, the guard and the predictions all go by this.

use crate::{
    detect::signals,
    model::{heartbeat::Liveness, node::NodeView, notice::Notice},
    policy::Policy,
    util::time::Timestamp,
};

/// Karpenter and Cluster Autoscaler set these in place of a cordon.
const DRAIN_TAINTS: [&str; 4] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "karpenter.sh/rebooting", "ToBeDeletedByClusterAutoscaler"];
/// Other handlers set these on a machine that goes soon, of which Lifeboat may not have heard.
const URGENT_TAINTS: [&str; 3] = [
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "remediator.kubernetes.azure.com/unschedulable",
];

/// What is to become of a node, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    #[default]
    Stays,
    /// It is cordoned, or has an autoscaler's taint or `DrainInProgress`, so someone else may be evicting its pods.
    MayBeDrained,
    /// Lifeboat has cordoned it, or is about to.
    Draining,
    /// It is dead or unknown, or its machine goes whatever Lifeboat does.
    Urgent,
}

impl Outlook {
    /// `notices` are those of the node's open records.
    pub fn of<'a>(
        node: Option<&NodeView>,
        liveness: Liveness,
        notices: impl IntoIterator<Item = &'a Notice>,
        policy: &Policy,
        now: Timestamp,
    ) -> Self {
        let Some(node) = node else { return Self::Urgent };
        let is_urgent = |notice: &Notice| !notice.withdrawn && !notice.drill && super::is_urgent(notice, now);
        if notices.into_iter().any(is_urgent) || signals::announced(node, policy, now).iter().any(is_urgent) {
            return Self::Urgent;
        }
        Self::without_notices(node, liveness)
    }

    /// What the Node's own state comes to. It can only get worse with the node's notices.
    pub fn without_notices(node: &NodeView, liveness: Liveness) -> Self {
        let has_any = |taints: &[&str]| taints.iter().any(|taint| node.has_taint(taint));
        if node.shutting_down || liveness.is_down(node) || has_any(&URGENT_TAINTS) {
            Self::Urgent
        } else if node.is_victim() {
            Self::Draining
        } else if node.unschedulable || has_any(&DRAIN_TAINTS) || node.news.is_drained_by_another() {
            Self::MayBeDrained
        } else {
            Self::Stays
        }
    }

    /// A Ready pod there makes it safe to evict its workload's pod elsewhere, with no replacement first.
    pub fn stays(self) -> bool {
        self == Self::Stays
    }

    /// A Ready pod there is good enough to end a wait. A node can stay cordoned for weeks with nobody draining it, so
    /// holding out for a pod on a node that [stays](Self::stays) might never end.
    pub fn keeps_serving(self) -> bool {
        self <= Self::MayBeDrained
    }
}
