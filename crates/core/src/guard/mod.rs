//! The eviction guard. It holds someone else's eviction of a pod, while Lifeboat replaces that pod first.
//!
//! Any replica [judges](judge) an eviction, and writes a mark on the pod that it holds. The leader finds the mark and
//! makes the [attempt](next_step). There is no other state, so every replica gives the same answer.
//!
//! It imports only `util`, `model`, `policy`, `schedule` and `replace`.

mod attempt;
mod verdict;

pub use self::{
    attempt::{Attempt, GuardStep, next_step},
    verdict::{Case, Eviction, Verdict, judge},
};
