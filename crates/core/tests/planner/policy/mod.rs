//! What a policy file says, and which files are refused.

mod health;
mod reading;
mod windows;
