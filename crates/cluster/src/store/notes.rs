//! The notes that a leader keeps on its Lease, for the next leader and for `doctor`.

pub use lifeboat_engine::{Notes, Roll};
