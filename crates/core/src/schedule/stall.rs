//! The waits of planned work that only a person can end, each with what that person should do.

use super::{absence::Absence, unavailable::Unavailable};
use crate::{
    model::{pod::Key, workload::WorkloadRef},
    util::time::{SignedDuration, secs},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// The node that has the turn, or that waits for one.
    pub node: String,
    pub kind: StallKind,
    /// The namespace and `Kind/name` of what is waited for. A Node has no namespace.
    pub culprit: Key,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StallKind {
    PodHeld,
    WorkloadNotWhole,
    NodeNotBack,
    OtherNodeUnavailable,
    LastReadyPod,
    PendingDuringPause,
    UnreadableLimit,
}

impl StallKind {
    /// How long it must last before an Event and the metric show it. Most pods start within this time.
    pub fn shown_after(self) -> SignedDuration {
        secs(if matches!(self, Self::NodeNotBack | Self::PodHeld) { 60 } else { 30 })
    }

    /// How long it must last before a person is called. A healthy server can take minutes to reboot.
    pub fn needs_a_person_after(self) -> SignedDuration {
        if self == Self::NodeNotBack { secs(300) } else { self.shown_after() }
    }
}

impl Stall {
    /// The node has the turn, and a pod will not leave it.
    pub fn pod_held(node: &str, what: &str) -> Self {
        let message = format!(
            "other nodes wait for their turn while {node} cannot be drained: {what}. To go on without it, run: lifeboat \
             cancel {node}"
        );
        Self { node: node.to_owned(), kind: StallKind::PodHeld, culprit: of_node(node), message }
    }

    pub fn workload_not_whole(node: &str, workload: &WorkloadRef, shortfall: &str) -> Self {
        let message = format!(
            "other nodes wait for their turn while {shortfall}. To go on without it, run: lifeboat cancel {node}"
        );
        Self { node: node.to_owned(), kind: StallKind::WorkloadNotWhole, culprit: of_workload(workload), message }
    }

    pub fn node_not_back(node: &str, absence: &Absence) -> Self {
        let fix = match absence {
            Absence::NotRebooted => format!(
                "Reboot it, delete its Node, or give it back with: lifeboat cancel {node}. If these nodes are not coming \
                 back, run the same `lifeboat drain` again with --retire"
            ),
            Absence::NotReady => "If it does not come back by itself, mend it or delete its Node".to_owned(),
            Absence::Tainted(_) => format!("To go on without it, run: lifeboat cancel {node}"),
        };
        let message = format!("other nodes wait for their turn while {}. {fix}", absence.describe(node));
        Self { node: node.to_owned(), kind: StallKind::NodeNotBack, culprit: of_node(node), message }
    }

    /// The node waits for another that has no turn, and that nothing is going to bring back.
    pub(super) fn behind(node: &str, other: &str, why: &Unavailable) -> Self {
        let fix = match why {
            Unavailable::Down => format!("Bring it back, or run: kubectl delete node {other}"),
            _ => format!("Reboot it, delete its Node, or give it back with: lifeboat cancel {other}"),
        };
        let message = format!("{node} gets no turn while {}. {fix}", why.describe(other));
        Self { node: node.to_owned(), kind: StallKind::OtherNodeUnavailable, culprit: of_node(other), message }
    }

    /// `workload` is `None` if the node's workloads cannot be read.
    pub fn last_ready_pod(node: &str, workload: Option<&WorkloadRef>, obstacle: &str) -> Self {
        let message = format!(
            "{node} gets no turn, since {obstacle}. Mend that, or leave the node out with: lifeboat cancel {node}"
        );
        let culprit = workload.map_or_else(|| of_node(node), of_workload);
        Self { node: node.to_owned(), kind: StallKind::LastReadyPod, culprit, message }
    }

    pub fn unreadable_limit(node: &str, problem: &str) -> Self {
        let message = format!(
            "{node} is not drained, since {problem}. Correct the annotation lifeboat.sh/max-unavailable on its NodeDrain"
        );
        Self { node: node.to_owned(), kind: StallKind::UnreadableLimit, culprit: of_node(node), message }
    }

    pub fn pending_during_pause(node: &str, pods: &[String]) -> Self {
        let message = pending_during_pause(node, pods);
        Self { node: node.to_owned(), kind: StallKind::PendingDuringPause, culprit: of_node(node), message }
    }
}

pub fn pending_during_pause(node: &str, pods: &[String]) -> String {
    format!(
        "{} left {node} and {} Pending, since no other node can run {}. The pause keeps {node} cordoned: give it back \
         with `lifeboat cancel {node}`, or run `lifeboat resume`",
        pods.join(", "),
        if pods.len() == 1 { "is" } else { "are" },
        if pods.len() == 1 { "it" } else { "them" },
    )
}

fn of_workload(workload: &WorkloadRef) -> Key {
    (workload.namespace.clone(), workload.label())
}

fn of_node(node: &str) -> Key {
    (String::new(), format!("Node/{node}"))
}
