//! How the pods that leave a namespace's nodes share the room in its quota.

use crate::{
    model::{
        reads::Answers,
        workload::{Resources, WorkloadRef},
    },
    util::time::Timestamp,
};

/// Sums of decimal fractions are not exact.
const ROUNDING: f64 = 1e-6;

/// A replacement takes room in a quota until its old pod has gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuotaLoans {
    /// How many pods are about to take room, or have so lately that the reading may not show them.
    pub unseen: usize,
    /// Some room is still to come back, or has come back too lately for the reading to show it.
    pub is_any_out: bool,
    /// When the last old pod went.
    pub returned_at: Option<Timestamp>,
    /// The workloads whose pods were evicted with no replacement. What those pods free is for their own replacements.
    pub owed_to: Vec<WorkloadRef>,
    /// One of those pods has not gone yet.
    pub is_any_leaving: bool,
}

impl QuotaLoans {
    /// Whether an evicted pod has gone, and its workload has not taken the room that it left.
    pub(super) fn is_room_spoken_for(&self, answers: &Answers) -> bool {
        self.owed_to.iter().any(|key| {
            answers.follow(key.clone());
            answers.workload(key.clone()).known().is_none_or(|it| it.stopping == 0 && it.lacks_a_pod())
        })
    }

    /// Whether a workload that lost a pod now would race an evicted pod's workload for room in the namespace's quota.
    pub fn is_contested(&self, namespace: &str, answers: &Answers) -> bool {
        !self.owed_to.is_empty()
            && answers.quota_left(namespace.to_owned()).known().is_none_or(|quota| !quota.left.is_empty())
            && (self.is_any_leaving || self.is_room_spoken_for(answers))
    }
}

/// `None` if no quota limits such pods.
pub(super) fn pods_that_fit(size: &Resources, left: &Resources) -> Option<usize> {
    let fit =
        |(name, left): (&String, &f64)| Some((left / size.get(name).filter(|it| **it > 0.0)? + ROUNDING) as usize);
    left.iter().filter_map(fit).min()
}
