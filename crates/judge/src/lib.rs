//! Checks a history against the invariants, and against the same events without Lifeboat.
//!
//! The simulation, the chaos rounds and the tests on real nodes each fill a [`History`] with what truly happened.
//! [`judge`] checks it against the ten invariants of `docs/internals/reliability.md`. [`compare`] sets it beside its twin, in
//! which the same events happen without Lifeboat. Both return every [`Finding`], and count each [`Excuse`] used.

mod comparison;
pub mod history;
mod invariants;
mod node_drain;
mod questions;
mod time;
mod verdict;

pub use comparison::compare;
pub use history::History;
pub use invariants::judge;
pub use time::{FOREVER, SECOND, Span, Spans, TOLERANCE, Time};
pub use verdict::{Excuse, Finding, Rule, Subject, Verdict};
