//! The rules that one history must keep by itself. Each file says which invariant it checks.

mod budgets;
mod costs;
mod final_state;
mod finishing;
mod force;
mod grace;
mod guard;
mod hooks;
mod identity;
mod messages;
mod promptness;
mod records;
mod replacement;
mod turns;
mod waits;

use crate::{history::History, verdict::Verdict};

/// Checks a history against the ten invariants, apart from what needs a twin.
pub fn judge(history: &History) -> Verdict {
    let checks = [
        force::check,
        messages::check,
        final_state::check,
        identity::check,
        budgets::check,
        promptness::check,
        grace::check,
        finishing::check,
        hooks::check,
        guard::check,
        replacement::check,
        turns::check,
        records::check,
        costs::check,
        waits::check,
    ];
    let mut verdict = Verdict::default();
    for check in checks {
        check(history, &mut verdict);
    }
    verdict
}
