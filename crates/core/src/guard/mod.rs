//! The eviction guard. It holds someone else's eviction of a pod, while Lifeboat replaces that pod first.
//!
//! Any replica [judges](judge) an eviction, and writes a mark on the pod that it holds. The leader finds the mark and
//! takes the [next step](next_step). There is no other state, so every replica gives the same answer.
//!
//! It imports only `util`, `model`, `policy`, `detect`, `schedule` and `replace`.

mod held;
mod site;
mod verdict;

pub use self::{
    held::{GuardStep, HeldPod, WhyEvicted, next_step},
    site::Site,
    verdict::{Case, Eviction, Verdict, judge},
};
