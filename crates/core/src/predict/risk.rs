//! What can go wrong for a workload in a drain, and how much that weighs. The names of the kinds are part of the commands'
//! output.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Risk {
    pub kind: RiskKind,
    pub severity: RiskSeverity,
    pub detail: String,
    pub fix: &'static str,
    /// A shell command that makes the fix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

/// From the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantArray)]
pub enum RiskKind {
    Downtime,
    LostWork,
    BarePod,
    MayBeDown,
    NoRoom,
    SlowStart,
    LocalData,
    SeveralBudgets,
    BudgetNeverOpens,
    GraceCut,
    FailedRequests,
    Overlap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RiskSeverity {
    Error,
    Note,
    /// The workload's owners have said that they know of it.
    Accepted,
}

/// The kinds that a workload's annotation names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AcceptedRisks {
    pub kinds: BTreeSet<RiskKind>,
    /// The words in it that name no kind.
    pub unknown: Vec<String>,
}

impl Risk {
    pub fn new(kind: RiskKind, detail: String, fix: &'static str) -> Self {
        let severity = if RiskKind::ERRORS.contains(&kind) { RiskSeverity::Error } else { RiskSeverity::Note };
        Self { kind, severity, detail, fix, command: None }
    }
}

impl RiskKind {
    /// These are an outage or lost work.
    pub const ERRORS: [Self; 3] = [Self::Downtime, Self::LostWork, Self::BarePod];

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Downtime => "no pod of the workload would be Ready for a time",
            Self::LostWork => "a pod would be stopped before its work is done",
            Self::BarePod => "a pod would be gone for good",
            Self::MayBeDown => "the workload may have no Ready pod for a time",
            Self::NoRoom => "a new pod would lack room",
            Self::SlowStart => "a new pod would not be Ready in time",
            Self::LocalData => "data would stay behind on the node",
            Self::SeveralBudgets => "no eviction can succeed",
            Self::BudgetNeverOpens => "a disruption budget allows no eviction",
            Self::GraceCut => "a pod would get less time to stop than it asks for",
            Self::FailedRequests => "a load balancer would send requests to a pod that has stopped",
            Self::Overlap => "a single replica would run twice for a moment",
        }
    }
}

impl AcceptedRisks {
    /// Takes in an annotation's value, such as `Downtime, LostWork`.
    pub fn add(&mut self, text: &str) {
        for word in text.split([',', ' ', '\n', '\r', '\t']).filter(|word| !word.is_empty()).take(50) {
            match <RiskKind as strum::VariantArray>::VARIANTS
                .iter()
                .find(|kind| kind.to_string().eq_ignore_ascii_case(word))
            {
                Some(kind) => _ = self.kinds.insert(*kind),
                None => self.unknown.push(crate::util::text::line(word, 60)),
            }
        }
    }
}
