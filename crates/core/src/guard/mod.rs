//! The eviction guard. It holds someone else's eviction of a pod, while that finishes its work, is replaced first
//! or is withdrawn.
//!
//! Any replica [judges](judge) an eviction, and writes a mark on the pod that it holds. The leader finds the mark and
//! takes the [next step](next_step). A hold has no other state, so every replica gives the same answer.
//!
//! It imports only `util`, `model`, `policy`, `detect`, `schedule`, `replace` and `withdraw`.

mod held;
mod site;
mod verdict;

pub use self::{
    held::{GuardStep, HeldPod, WhyEvicted, next_step},
    site::Site,
    verdict::{Case, Eviction, Verdict, judge},
};
