//! Each test spoils a lawful history in one way, and the judge must name the rule that this breaks.

mod comparison;
mod costs;
mod example;
mod invariants;
mod records;
