//! The faults that Lifeboat is known to have. Each is recognised by its cause, so that it hides no other finding.
//!
//! The usual seeds must show each of them. So the test fails when one is mended, until it is taken out of these lists.

mod case;

mod others;
mod replace_first;

use lifeboat_judge::{Finding, Rule};

use self::case::Case;
use crate::script::Played;

pub struct KnownFault {
    pub name: &'static str,
    /// The rules that it can break.
    rules: &'static [Rule],
    is_cause: fn(&Case) -> bool,
}

pub fn all() -> impl Iterator<Item = &'static KnownFault> {
    replace_first::FAULTS.iter().chain(others::FAULTS)
}

pub fn recognise(played: &Played, finding: &Finding) -> Option<&'static KnownFault> {
    let case = Case { played, history: &played.history, subject: finding.subject, at: finding.at };
    all().find(|fault| fault.rules.contains(&finding.rule) && (fault.is_cause)(&case))
}
