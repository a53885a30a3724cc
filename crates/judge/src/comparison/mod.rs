//! Invariant 8: never worse than without Lifeboat. Each file compares one measure, and `excuses` has what they share.
//!
//! A history and its twin have the same nodes and workloads, and begin with the same pods, all in the same order.

mod churn;
mod downtime;
mod excuses;
mod lost_work;
mod placement;

use crate::{history::History, verdict::Verdict};

/// Compares a history with its twin, in which the same events happen without Lifeboat.
pub fn compare(history: &History, twin: &History) -> Verdict {
    let mut verdict = Verdict::default();
    for check in [downtime::check, placement::check, lost_work::check, churn::check] {
        check(history, twin, &mut verdict);
    }
    verdict
}
