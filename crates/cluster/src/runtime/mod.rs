//! The tasks of a replica. The feeds, the election and the sources send to the driver, the one loop over the engine.
//!
//! It may import every other folder but `tools`.

mod agents;
mod clocks;
mod devices;
pub mod driver;
pub mod election;
pub mod feeds;
mod followed;
pub mod guard_client;
pub mod handle;
pub mod policy;
pub mod recent_reads;
pub mod review;
mod sources;
