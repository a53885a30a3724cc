//! Which notices there are, and which Node and which boot each is about.
//!
//! [`identity`] places a notice that came from a queue. [`signals`] and [`ec2_status`] make notices out of what Lifeboat
//! reads again and again, and `polled` turns those into changes to a record. [`platform`] knows each cloud's marks.
//!
//! It imports only `util`, `model`, `policy`, `proof` and `hook`.

pub mod ec2_status;
pub mod identity;
pub mod platform;
mod polled;
pub mod signals;
