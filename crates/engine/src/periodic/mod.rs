//! What the leader does from time to time, whether or not a node is being drained.
//!
//! It imports only the modules from `io` to `context`.

pub mod bindings;
pub mod notes;
pub mod retention;
pub mod strays;
pub mod witness_checks;
