//! The tasks of a replica. The feeds, the election and the sources send to the driver, the one loop over the engine.
//!
//! It may import every other folder but `tools`.

mod clocks;
mod devices;
pub mod driver;
pub mod election;
pub mod feeds;
pub mod handle;
pub mod policy;
pub mod review;
mod sources;
