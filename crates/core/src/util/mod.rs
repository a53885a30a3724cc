//! Handling of text, times and ids that come from outside and cannot be trusted to be sensible.
//!
//! It imports no other folder.

pub(crate) mod any_case;
pub mod clock;
pub mod periods;
pub mod text;
pub mod time;
pub mod uuid;
pub mod yaml;

/// Lets serde leave a flag out of a stored object while it is false.
pub fn is_false(value: &bool) -> bool {
    !value
}

/// Compares two `resourceVersion`s of one kind of object. They are decimal numbers that only grow.
pub fn is_newer(version: &str, than: &str) -> bool {
    (version.len(), version) > (than.len(), than)
}
