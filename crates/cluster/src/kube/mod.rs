//! How Lifeboat talks to the API server: connections, calls with a timeout, watches, and what a failure means.
//!
//! It imports no other folder of this crate.

pub(crate) mod changes;
mod client;
mod clock;
mod connections;
mod failure;
mod leadership;
pub(crate) mod watch;

use client::PAGE;
pub use client::{Kube, MISSING_CRD};
pub(crate) use client::{again_on_conflict, bounded};
pub use failure::Failure;
pub(crate) use failure::OVER_QUOTA;
pub(crate) use leadership::Leadership;
