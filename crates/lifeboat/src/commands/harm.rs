//! Lays out what drains cost, for `report` and `explain`.

use lifeboat_core::{ledger::harm::Harm, util::text::some_of};

use crate::terminal::{BAD, paint, plain, wrap};

const NAMED: usize = 5;

/// What happened, why, and what to change.
pub fn lines(harm: &Harm) -> [String; 3] {
    [
        wrap(2, &paint(BAD, plain(&harm.headline()))),
        wrap(4, &format!("why: {}", plain(&harm.cause))),
        wrap(4, &format!("fix: {}", plain(&harm.fix))),
    ]
}

/// The first few names, unless `all` are wanted.
pub fn names(names: &[String], all: bool) -> String {
    wrap(2, &some_of(&names.iter().map(|name| plain(name)).collect::<Vec<_>>(), if all { usize::MAX } else { NAMED }))
}
