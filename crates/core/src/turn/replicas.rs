//! Where a workload's Ready pods are, and what follows from that for a turn.

use std::cmp::Reverse;

use super::TurnWorkload;
use crate::time::{SignedDuration, Timestamp, secs};

/// A pod that has run for this long without becoming Ready may be waiting for its workload's leader to go.
const STANDBY_AFTER: SignedDuration = secs(30);
/// How long an owner whose size Lifeboat cannot read gets to make its pods again.
const OWNER_PATIENCE: SignedDuration = secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replicas {
    /// It is 0 for a workload that has been deleted, and `None` for a kind whose size Lifeboat cannot read.
    pub wanted: Option<usize>,
    /// Pairs of a pod and its node.
    pub ready: Vec<(String, String)>,
    /// The further Ready pods of a workload that is too large to list.
    pub unlisted: usize,
    /// What keeps another pod from being Ready.
    pub waits_for: Option<String>,
    pub unready: Vec<Unready>,
    /// Its own rollout may take all its pods at once, as with `Recreate`. So its authors accept a moment with none.
    pub accepts_a_gap: bool,
}

/// A pod that is not Ready, and is not on its way out.
#[derive(Clone, Debug, PartialEq)]
pub struct Unready {
    /// It is empty for a pod that has no node yet.
    pub node: String,
    /// For how long all its containers have been running.
    pub has_run_for: SignedDuration,
}

impl Replicas {
    pub fn count(&self, is_counted: impl Fn(&str) -> bool) -> usize {
        self.unlisted + self.ready.iter().filter(|(_, node)| is_counted(node)).count()
    }

    pub fn size(&self) -> usize {
        self.wanted.unwrap_or_else(|| self.count(|_| true))
    }

    /// The pods that would take over from a leader. Where only the leader is ever Ready, waiting for a second Ready pod
    /// would never end.
    fn standbys(&self) -> impl Iterator<Item = &Unready> {
        self.unready.iter().filter(|pod| self.accepts_a_gap && pod.has_run_for >= STANDBY_AFTER)
    }

    /// Whether it has several replicas, and none of them is Ready, or stands by, on a node that `stays`.
    pub(super) fn is_at_risk(&self, stays: impl Fn(&str) -> bool) -> bool {
        self.size() > 1 && self.count(&stays) == 0 && !self.standbys().any(|pod| stays(&pod.node))
    }

    /// The pod that has to stay until another is Ready on a node that `stays`. Nodes that hold turns must agree on it
    /// from readings of different ages, so it is on the node whose turn began last: that one has evicted the least.
    pub fn keeper(&self, stays: impl Fn(&str) -> bool, turn_of: impl Fn(&str) -> Option<Timestamp>) -> Option<&str> {
        let held = self.ready.iter().filter_map(|(pod, node)| Some((Reverse(turn_of(node)?), pod.as_str())));
        held.min().map(|(_, pod)| pod).filter(|_| self.is_at_risk(stays))
    }

    /// Says what a turn still waits for, if this workload is not back to where it was after the turn has `waited`.
    pub fn shortfall(
        &self,
        before: &TurnWorkload,
        waited: SignedDuration,
        is_counted: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let was = before.ready_before.map(|ready| usize::try_from(ready).unwrap_or(0));
        let can_have = match self.wanted {
            Some(wanted) if was.is_none() => Some(wanted.saturating_sub(self.standbys().count()).max(wanted.min(1))),
            Some(wanted) => Some(wanted),
            // An owner that has been deleted or scaled down makes no more pods than it has.
            None => (waited >= OWNER_PATIENCE).then(|| self.count(|_| true) + self.unready.len()),
        };
        let was = was.or(self.wanted.is_none().then_some(1));
        let (needed, ready) = (was.into_iter().chain(can_have).min().unwrap_or(1), self.count(is_counted));
        let why = self.waits_for.as_ref().map(|what| format!(" ({what})")).unwrap_or_default();
        let TurnWorkload { namespace, workload, .. } = before;
        (ready < needed).then(|| format!("{namespace}/{workload} has {ready} of {needed} pods Ready{why}"))
    }
}
