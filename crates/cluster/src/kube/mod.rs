//! How Lifeboat talks to the API server: connections, calls with a timeout, watches, and what a failure means.
//!
//! It imports no other folder of this crate.

mod client;
mod clock;
mod connections;
mod failure;
mod leadership;
mod pool;
pub(crate) mod watch;

pub use client::{Kube, MISSING_CRD};
pub(crate) use client::{PAGE, bounded};
pub use failure::Failure;
pub(crate) use leadership::Leadership;
