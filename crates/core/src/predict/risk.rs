//! What can go wrong for a workload in a drain. The names of the kinds are part of the commands' output.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    pub detail: String,
    pub fix: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum RiskKind {
    Downtime,
    NoRoom,
    SlowStart,
    LocalData,
    LostWork,
    BarePod,
    SeveralBudgets,
    BudgetNeverOpens,
    GraceCut,
}
