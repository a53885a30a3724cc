//! Which notices there are, and which Node and which boot each is about.
//!
//! [`identity`] places a notice that came from a queue. [`signals`], [`ec2_status`] and [`agent`] make notices out of what is
//! read again and again, and `polled` turns those into changes to a record. [`relay`] is the agent's own side, and
//! [`platform`] knows each cloud's marks.
//!
//! It imports only `util`, `model`, `policy`, `proof` and `hook`.

pub mod agent;
pub mod ec2_status;
pub mod identity;
pub mod platform;
mod polled;
pub mod relay;
pub mod signals;
