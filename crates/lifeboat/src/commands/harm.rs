//! Lays out what drains cost, for `report` and `explain`.

use lifeboat_core::{ledger::harm::Harm, util::text::some_of};

use crate::terminal::{BAD, STRONG, paint, plain, wrap};

const HARMS_SHOWN: usize = 10;
const NAMED: usize = 5;

/// For each, what happened, why, and what to change. Neighbours that have the same cause say it once.
pub fn lines(harms: &[Harm], all: bool) -> Vec<String> {
    let shown = if all { harms } else { &harms[..harms.len().min(HARMS_SHOWN)] };
    let mut lines =
        Vec::from_iter((!harms.is_empty()).then(|| format!("\n{}", paint(STRONG, "Outages and lost work"))));
    for alike in shown.chunk_by(|one, other| (&one.cause, &one.fix) == (&other.cause, &other.fix)) {
        lines.extend(alike.iter().map(|harm| wrap(2, &paint(BAD, plain(&harm.headline())))));
        lines.push(wrap(4, &format!("why: {}", plain(&alike[0].cause))));
        lines.push(wrap(4, &format!("fix: {}", plain(&alike[0].fix))));
    }
    lines.extend(
        (harms.len() > shown.len()).then(|| format!("  and {} more, which --all shows", harms.len() - shown.len())),
    );
    lines
}

/// The first few names, unless `all` are wanted.
pub fn names(names: &[String], all: bool) -> String {
    wrap(2, &some_of(&names.iter().map(|name| plain(name)).collect::<Vec<_>>(), if all { usize::MAX } else { NAMED }))
}
