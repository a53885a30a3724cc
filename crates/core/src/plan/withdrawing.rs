//! Withdrawal in a drain: what the drain tells [`withdraw::next_step`] of a pod.

use super::{
    decision::ActiveDrain,
    planner::{Need, Planner},
    pod_plan::{Decision, PodStep},
};
use crate::{
    model::{
        pod::{BudgetView, PodView},
        reason::Reason,
    },
    util::time::SignedDuration,
    withdraw::{self, Leaver, WithdrawalStep},
};

/// Asks for the Services along with the first reads that the pod needs, so that they add no round trip of their own.
pub(super) fn prepare(p: &Planner, drain: &ActiveDrain, pod: &PodView) {
    if withdraw::suits(pod) && !lasts(p, drain).is_zero() {
        p.answers.services(pod.namespace.clone());
    }
}

/// What a pod that could be evicted now does first, if anything. `budgets` are those that cover it.
pub(super) fn before_eviction(
    p: &Planner,
    drain: &ActiveDrain,
    pod: &PodView,
    budgets: &[&BudgetView],
    is_replaced: bool,
) -> Option<Decision> {
    let (s, budget) = (p.inputs, budgets.first().copied());
    let (so_far, mut shares) = (s.withdrawal_of)(pod, budget);
    shares.others += budget.map_or(0, |budget| p.withdrawals_under(budget));
    let leaver = Leaver {
        now: s.now,
        pod,
        lasts: lasts(p, drain),
        must_stop_by: drain.last_moment_with_full_grace(pod.grace),
        is_replaced,
        outlook_of: s.outlook_of,
        budget,
        shares,
        so_far: &so_far,
    };
    let (step, again_at) = withdraw::next_step(&leaver, &p.answers);
    p.reached(again_at);
    if budget.is_some() && step != WithdrawalStep::Evict {
        p.need(Need::BudgetChanges);
    }
    Some(match step {
        WithdrawalStep::Evict => return None,
        WithdrawalStep::Pending => Decision::Queued,
        WithdrawalStep::Restore => Decision::Restore,
        WithdrawalStep::Wait(until) => Decision::Wait(Reason::Withdrawn { until }),
        WithdrawalStep::AwaitBudget => {
            Decision::Wait(Reason::HeldByBudget { by: format!("budget {}", budget?.name), until: None })
        }
        WithdrawalStep::Withdraw => {
            if let Some(budget) = budget.filter(|_| !shares.itself) {
                p.withdraw_under(budget);
            }
            p.send(pod, PodStep::Withdraw { lasts: leaver.lasts })
        }
    })
}

/// A machine that may go at any moment leaves no time, and a pod on a silent node gets no requests to lose.
fn lasts(p: &Planner, drain: &ActiveDrain) -> SignedDuration {
    let is_hurried = drain.may_go_at_any_moment(p.inputs) || drain.awaits_hook || p.inputs.is_unresponsive();
    if is_hurried { SignedDuration::ZERO } else { drain.settings.withdraw_for }
}
