//! The eviction guard. Any replica can `review` someone else's eviction, and the leader replaces the pods that are `held`.
//!
//! It imports only the modules from `io` to `context`.

mod callers;
pub mod held;
pub mod records;
pub mod review;
pub mod reviewer;
