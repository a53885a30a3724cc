//! Lifecycle hooks: whose a hook is, how Lifeboat holds one of its own, and when it lets go.
//!
//! It imports only `util`, `model` and `policy`.

mod hold;
mod ownership;
pub(crate) mod release;

pub use hold::{HeldHook, HookAnswer, HookCall, HookTimeout};
pub use ownership::{HookKind, Instance, NodeState, Ownership, group_affiliation, ownership};

use crate::model::{notice::Notice, status::HookState};

/// The notices whose hook may still be holding the machine for Lifeboat.
pub fn pending<'a>(notices: &'a [Notice], states: &'a [HookState]) -> impl Iterator<Item = &'a Notice> {
    let is_done = |notice: &Notice| states.iter().any(|state| state.notice == notice.id && state.done);
    notices.iter().filter(move |notice| notice.hook.is_some() && !notice.withdrawn && !is_done(notice))
}
