//! What the intake and the nodes both need for lifecycle hooks: to find out whose one is, and to tell people of it.

use std::time::Duration;

use lifeboat_core::{
    hook::{self, HookKind, Instance, NodeState, Ownership},
    model::notice::Hook,
};

use crate::{
    context::Context,
    effects::part::Part,
    io::{announcement::Announcement, reply::Fault, stored::HookLeftAlone},
    reads::instances::{NotDescribed, WhichInstance},
};

const MOST_HOOKS_NOTED: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum HookOwner {
    Lifeboat,
    SomeoneElse,
    /// A read is under way, and the asker will be woken.
    Reading,
    /// A read has failed, or the Node is not Ready yet.
    NotKnown,
}

/// Reads what it takes to say whose a hook is. `since` is when the asker first wanted to know.
pub fn owner(
    hook: &Hook,
    kind: HookKind,
    node: NodeState,
    since: Duration,
    part: &Part,
    cx: &mut Context,
) -> HookOwner {
    let (mut instance, mut ours) = (None, None);
    let why = loop {
        let affiliations = ours.as_ref().map(|ours: &Instance| &ours.affiliations);
        let (slot, which) = match hook::ownership(&cx.config.policy, hook, kind, node, instance.as_ref(), affiliations)
        {
            Ownership::Ours => return HookOwner::Lifeboat,
            Ownership::Theirs(why) => break why,
            Ownership::NeedsInstance => (&mut instance, WhichInstance::WithId(hook.instance.clone())),
            Ownership::NeedsAffiliations => (&mut ours, WhichInstance::OurOwn),
            Ownership::NeedsReadyNode => return HookOwner::NotKnown,
        };
        match cx.describe(which, since, part) {
            Ok(found) => *slot = Some(found),
            Err(NotDescribed::Denied) => break "Lifeboat may not read its instance's tags",
            Err(NotDescribed::Reading) => return HookOwner::Reading,
            Err(NotDescribed::Failed) => return HookOwner::NotKnown,
        }
    };
    leave_alone(hook, why, cx);
    HookOwner::SomeoneElse
}

/// Logs that a hook is not completed, and notes it for `doctor`.
pub fn leave_alone(hook: &Hook, why: &str, cx: &mut Context) {
    tell(hook, &format!("left a lifecycle hook alone: {why}"), cx);
    let noted = HookLeftAlone { group: hook.group.clone(), name: hook.name.clone(), why: why.to_owned() };
    let hooks = &mut cx.shared.notes.hooks_left_alone;
    hooks.retain(|known| *known != noted);
    hooks.insert(0, noted);
    hooks.truncate(MOST_HOOKS_NOTED);
}

pub fn tell_completed(hook: &Hook, cx: &mut Context) {
    tell(hook, "completed the lifecycle hook", cx);
}

pub fn tell_failed(fault: &Fault, cx: &mut Context) {
    if let Some(provider) = cx.config.hook_provider {
        cx.effects.announce(Announcement::ProviderFailed { provider, problem: fault.message.clone() });
    }
}

fn tell(hook: &Hook, what: &str, cx: &mut Context) {
    let (name, instance) = (hook.name.clone(), hook.instance.clone());
    cx.effects.announce(Announcement::Hook { name, instance, what: what.to_owned() });
}
