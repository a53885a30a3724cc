//! Whether a machine is off.

mod bindings;
mod brake;
mod evidence;
pub mod trust;
