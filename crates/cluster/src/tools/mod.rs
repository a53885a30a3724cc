//! The reads and writes that only the commands make. A controller runs none of this.
//!
//! It may import every other folder but `runtime`.

pub mod census;
pub mod release;
